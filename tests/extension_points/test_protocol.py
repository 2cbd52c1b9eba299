"""A protocol defined outside the package, which overrides every hook, against a naive reference."""

import functools
import itertools
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics._array.backend import asarray_like, get_namespace
from arraymetrics._core.arguments import FLAGS
from arraymetrics._instances.inputs.fields import Field
from arraymetrics._instances.matching.rules import ChoiceRule
from arraymetrics._metrics.average_precision.protocols import PROTOCOLS
from arraymetrics._metrics.average_precision.protocols.base import (
    Defaults,
    EvalProtocol,
    Roles,
    SummaryKey,
)
from tests.backends import to_numpy
from tests.detection import factories

IOUS, RECALLS, MAX_DETECTIONS = (0.25, 0.5, 0.75), (0.0, 0.25, 0.5, 0.75, 1.0), (3, 12)
AREAS = {"all": (0, 1e6), "tiny": (0, 32**2)}
WEIGHTS = np.array([1, 2, 3, 4, 6]) / 16  # from the highest recall down; uneven, so order matters
KEYS = {
    "map": SummaryKey("map", 0, 12),
    "map_25": SummaryKey("map", 0, 12, 0.25),
    "map_tiny": SummaryKey("map", 1, 12),
    "recall_at_3": SummaryKey("mar", 0, 3),
    "recall_75": SummaryKey("mar", 0, 12, 0.75),
    "recall_tiny": SummaryKey("mar", 1, 12),
}
FLAG_NAMES = {"preds": ("excluded", "uncertain"), "target": ("difficult", "group", "region")}
SEEDS = range(6)
RULES = [
    ChoiceRule(*values)
    for values in itertools.product((None, "non_ignored", "ignored"), *[(False, True)] * 3)
]
NON_COCO_RULE = ChoiceRule(priority=None, last_on_tie=False, allow_fallback=False)


@dataclass(frozen=True)
class Toy(EvalProtocol):
    title = "Toy"
    limit_scope = "image"
    choice: ChoiceRule = NON_COCO_RULE

    crowd_column = "region"
    fields: ClassVar = {
        role: dict.fromkeys(names, Field(kinds=FLAGS, dtype="bool", default=False))
        for role, names in FLAG_NAMES.items()
    }

    def get_defaults(self, geometries):
        return Defaults(IOUS, RECALLS, MAX_DETECTIONS, AREAS)

    def assign_roles(self, parameters, preds, targets, per_image):
        pred_flags, flags = preds.columns, targets.columns
        return Roles(
            preds._replace(is_excluded=pred_flags["excluded"], is_ignored=pred_flags["uncertain"]),
            targets._replace(is_ignored=flags["difficult"], is_reusable=flags["group"]),
            digest_columns=[flags[name] for name in FLAG_NAMES["target"]],
        )

    def integrate_precision(self, settings, precision):
        weights = asarray_like(WEIGHTS, precision)[:, None, None]
        return get_namespace(precision).sum(weights * precision, axis=0)

    def define_summary_keys(self, settings):
        return KEYS


def generate_flagged_image(rng):
    """Generate tied scores and IoUs. Targets keep `iscrowd`, which this protocol must ignore."""
    return [
        image | {name: rng.random(len(image["labels"])) < 0.15 for name in names}
        for image, names in zip(factories.draw_grid_boxes(rng), FLAG_NAMES.values(), strict=True)
    ]


def make_ignored_tie_image():
    """Build an image where the choice between two equally similar ignored targets matters.

    The first prediction overlaps both targets equally. The second overlaps only the first target,
    so it is a false positive if that one is taken. The random images rarely contain this case.
    """
    left, middle, right = ([x, 0, x + 32, 16] for x in (0, 16, 32))
    pred, target = (
        factories.make_preds([middle, left], [1, 0.875]),
        factories.make_targets([left, right]),
    )
    pred |= {name: np.zeros(2, bool) for name in FLAG_NAMES["preds"]}
    target |= {name: np.full(2, name == "difficult") for name in FLAG_NAMES["target"]}
    return pred, target


def split_into_rows(image):
    rows = [{key: image[key][index] for key in image} for index in range(len(image["labels"]))]
    return [row | {"box_area": np.prod(row["boxes"][2:] - row["boxes"][:2])} for row in rows]


def compute_iou(pred, target):
    a, b = pred["boxes"], target["boxes"]
    intersection = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(
        min(a[3], b[3]) - max(a[1], b[1]), 0
    )
    denominator = (
        pred["box_area"]
        if target["region"]
        else pred["box_area"] + target["box_area"] - intersection
    )
    return intersection / denominator if intersection else 0


@functools.cache
def make_case(seed):
    """Return `preds`, `target` and, per image, the reference's ranked predictions and targets."""
    preds, target = factories.generate_dataset(generate_flagged_image, seed)
    tie_pred, tie_target = make_ignored_tie_image()
    preds, target = [*preds, tie_pred], [*target, tie_target]
    images = []
    for pred_rows, target_rows in zip(
        map(split_into_rows, preds), map(split_into_rows, target), strict=True
    ):
        top_preds = sorted(pred_rows, key=lambda pred: -pred["scores"])[: MAX_DETECTIONS[-1]]
        for rank, pred in enumerate(top_preds):
            same_class = (
                index for index, row in enumerate(target_rows) if row["labels"] == pred["labels"]
            )
            pred |= {
                "rank": rank,
                "ious": {index: compute_iou(pred, target_rows[index]) for index in same_class},
            }
        images.append(([pred for pred in top_preds if not pred["excluded"]], target_rows))
    return preds, target, images


def match_sequentially(rule, preds, targets, is_evaluated, threshold):
    """Yield each prediction with the index of its matched target, or None."""
    matched_indices, priority = set(), rule.priority if rule.allow_fallback else None
    for pred in preds:
        ranked_candidates = sorted(
            (
                priority == ("non_ignored" if is_evaluated[index] else "ignored"),
                iou if rule.by_similarity or not rule.allow_fallback else 1,
                index if rule.last_on_tie else -index,
                index,
            )
            for index, iou in pred["ious"].items()
            if iou >= threshold
        )
        candidates = ranked_candidates if rule.allow_fallback else ranked_candidates[-1:]
        matched_index = next(
            (index for *_, index in reversed(candidates) if index not in matched_indices), None
        )
        if matched_index is not None and not targets[matched_index]["group"]:
            matched_indices.add(matched_index)
        yield pred, matched_index


def compute_class_scores(rule, images, key, threshold):
    """Yield AP or recall for each class that has non-ignored targets."""
    (min_area, max_area), outcomes, labels = list(AREAS.values())[key.area], [], []
    for preds, targets in images:
        is_evaluated = [
            min_area <= row["box_area"] <= max_area and not (row["difficult"] or row["group"])
            for row in targets
        ]
        labels += [target["labels"] for target in itertools.compress(targets, is_evaluated)]
        for pred, index in match_sequentially(rule, preds, targets, is_evaluated, threshold):
            is_false_positive = (
                index is None and min_area <= pred["box_area"] <= max_area and not pred["uncertain"]
            )
            if pred["rank"] < key.max_detections and (
                is_false_positive or (index is not None and is_evaluated[index])
            ):
                outcomes.append((pred["labels"], pred["scores"], not is_false_positive))
    outcomes.sort(key=lambda outcome: -outcome[1])
    for label in set(labels):
        true_positives = np.cumsum(
            [
                is_true_positive
                for pred_label, _, is_true_positive in outcomes
                if pred_label == label
            ]
        )
        recall, precision = (
            true_positives / labels.count(label),
            true_positives / np.arange(1, len(true_positives) + 1),
        )
        curve = [precision[recall >= min_recall].max(initial=0) for min_recall in reversed(RECALLS)]
        yield WEIGHTS @ curve if key.metric == "map" else recall.max(initial=0)


def compute_expected_summary(rule, seed):
    images = make_case(seed)[2]
    return {
        name: np.mean(
            [
                [*compute_class_scores(rule, images, key, iou)]
                for iou in IOUS
                if key.iou in (None, iou)
            ]
        )
        for name, key in KEYS.items()
    }


def assert_summary(result, rule, seed, tolerance):
    expected = compute_expected_summary(rule, seed)
    assert list(result)[: len(KEYS)] == list(KEYS)
    actual = to_numpy([result[name] for name in KEYS])
    np.testing.assert_allclose(actual, list(expected.values()), rtol=0, atol=tolerance)


@pytest.fixture(autouse=True)
def _registered_protocol(monkeypatch):
    monkeypatch.setitem(PROTOCOLS, "toy", Toy())


def test_data_distinguishes_all_distinct_choice_rules():
    """Without `allow_fallback` only `last_on_tie` matters, so 10 of 24 rules are duplicates."""
    summaries = {
        tuple(tuple(compute_expected_summary(rule, seed).values()) for seed in SEEDS)
        for rule in RULES
    }
    assert len(summaries) == 14


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: "-".join(map(str, rule)))
def test_every_choice_rule_matches_the_reference(monkeypatch, rule):
    monkeypatch.setitem(PROTOCOLS, "toy", Toy(rule))
    for seed in SEEDS:
        result = am.mean_average_precision(*make_case(seed)[:2], protocol="toy")
        assert_summary(result, rule, seed, 1e-12)


@pytest.mark.backends("strict", "torch", "jax")
@pytest.mark.slow_on_jax
def test_other_backends_match_the_reference(backend):
    """The input is padded to one shape, so that JAX compiles once."""

    @backend.jit
    def compute_summary(preds, target):
        result = am.mean_average_precision(preds, target, protocol="toy", num_classes=2)
        return [result[name] for name in KEYS]

    for seed in range(3):
        values = compute_summary(*backend.convert(factories.pad_dataset(*make_case(seed)[:2])))
        assert_summary(dict(zip(KEYS, values, strict=True)), NON_COCO_RULE, seed, backend.tolerance)


def test_protocol_fields_distinguish_images_with_one_id():
    preds, target = (
        2 * [factories.make_preds([factories.BOX_A])],
        factories.make_targets([factories.BOX_A]),
    )
    evaluate = functools.partial(am.mean_average_precision, image_ids=[7, 7], protocol="toy")
    assert evaluate(preds, [target, target])["map"] == 1
    with pytest.raises(ValueError, match="1 images repeat the id"):
        evaluate(preds, [target, factories.make_targets([factories.BOX_A], difficult=True)])


def test_report_prints_the_protocol_title_and_summary():
    lines = str(am.detection_report(*make_case(0)[:2], protocol="toy")).splitlines()
    assert lines[0] == "Toy summary of boxes"
    rows = [
        [name, f"{value:.3f}"] for name, value in compute_expected_summary(NON_COCO_RULE, 0).items()
    ]
    assert [line.split()[:2] for line in lines[2:8]] == rows
