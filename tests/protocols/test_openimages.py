"""The Open Images protocol against a plain reference, and the expansion of a class hierarchy."""

import pickle

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics.numpy import MeanAveragePrecision
from tests.backends import to_numpy
from tests.detection.factories import BOX_A, BOX_B, make_preds, make_targets
from tests.extension_points.ranks import make_sync_keywords
from tests.protocols import openimages_reference as reference
from tests.protocols.openimages_reference import CLASS_COUNT, PARENTS, generate_dataset

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SETTINGS = {"protocol": "openimages", "num_classes": CLASS_COUNT}
LIST_KEYS = ("negative_labels", "positive_labels")


def evaluate_image(pred, target, **settings):
    return am.mean_average_precision([pred], [target], **SETTINGS | settings)


def to_flat_table(images):
    keys = images[0].keys() - LIST_KEYS
    table = {key: np.concat([image[key] for image in images]) for key in keys}
    table["image_id"] = np.repeat(np.arange(len(images)), [len(x["labels"]) for x in images])
    for key in images[0].keys() - keys:
        rows = [[*image[key], *[-1] * CLASS_COUNT][:CLASS_COUNT] for image in images]
        table[key] = np.array(rows)
    return table


@pytest.mark.backends("numpy", "strict32", "torch")
def test_function_matches_reference(backend):
    for seed in range(8 if backend.name == "numpy" else 1):
        dataset = generate_dataset(seed)
        result = am.mean_average_precision(
            *backend.convert(dataset), **SETTINGS, class_metrics=True
        )
        assert to_numpy(result["map_per_class"]) == pytest.approx(
            reference.compute_class_aps(*dataset), abs=backend.tolerance
        )
    assert list(result)[:3] == ["map", "map_50", "mar_10000"]


@pytest.mark.parametrize("split_lane_rows", [0, 2**16])
def test_small_chunks_and_several_thresholds_match_reference(tuning, split_lane_rows):
    tuning(block_rows=200, chunk_cells=256, split_lane_rows=split_lane_rows)
    dataset = generate_dataset(1)
    result = am.mean_average_precision(*dataset, **SETTINGS, iou_thresholds=[0.25, 0.5, 0.75])
    expected = [reference.compute_map(*dataset, iou) for iou in (0.25, 0.5, 0.75)]
    actual = [result[key] for key in ("map", "map_50", "map_75")]
    assert actual == pytest.approx([np.mean(expected), *expected[1:]], abs=1e-12)


def test_flat_tables_and_pickled_class_match_reference():
    preds, target = generate_dataset(2)
    expected = pytest.approx(reference.compute_map(preds, target), abs=1e-12)
    tables, image_ids = map(to_flat_table, (preds, target)), np.arange(len(preds))
    assert am.mean_average_precision(*tables, image_ids=image_ids, **SETTINGS)["map"] == expected
    metric = MeanAveragePrecision(**SETTINGS)
    metric.update(preds[:7], target[:7])
    metric = pickle.loads(pickle.dumps(metric))
    metric.update(preds[7:], target[7:])
    assert metric.compute()["map"] == expected


@pytest.mark.backends("torch")
def test_torch_class_matches_reference_across_ranks_and_checkpoints(backend):
    from arraymetrics.torch import MeanAveragePrecision

    dataset = generate_dataset(3)
    first_rank = MeanAveragePrecision(**SETTINGS).to(backend.device)
    first_rank.update(*backend.convert([images[:7] for images in dataset]))
    first_rank.persistent(True)
    restored = MeanAveragePrecision(**SETTINGS).to(backend.device)
    restored.load_state_dict(first_rank.state_dict())
    metric = MeanAveragePrecision(**SETTINGS, **make_sync_keywords(restored)).to(backend.device)
    metric.update(*backend.convert([images[7:] for images in dataset]))
    assert float(metric.compute()["map"]) == pytest.approx(reference.compute_map(*dataset), 1e-6)


@pytest.mark.backends("jax")
def test_jax_class_matches_reference_under_jit(backend):
    from arraymetrics.jax import MeanAveragePrecision, pad_batch

    metric = MeanAveragePrecision(**SETTINGS, num_images=16, diagnostics=True)
    assert metric.capacity == 16 * 300
    update = backend.jit(metric.update)
    for seed in range(3):
        preds, target = generate_dataset(seed)
        sizes = {"batch_size": 9, "pred_width": 32, "target_width": 8}
        states = [
            update(metric.init(), **pad_batch(metric, preds[rows], target[rows], **sizes))
            for rows in (slice(8), slice(8, None))
        ]
        report, expected = (
            metric.report(metric.merge(*states)),
            am.detection_report(preds, target, **SETTINGS),
        )
        assert report.summary["map"] == pytest.approx(reference.compute_map(preds, target), 1e-6)
        for key in ("outcome", "partner", "error"):
            actual_column = report.matches().predictions[key]
            assert actual_column.tolist() == expected.matches().predictions[key].tolist()


def test_report_agrees_with_reference():
    preds, target = generate_dataset(4, image_count=30)
    report = am.detection_report(preds, target, **SETTINGS)
    assert report.summary["map"] == pytest.approx(reference.compute_map(preds, target), abs=1e-12)
    outcomes = np.concat(list(map(reference.list_outcomes, preds, target)))
    matches, point = report.matches(-1), report.at(-1).micro
    assert matches.predictions["outcome"].tolist() == outcomes.tolist()
    assert (point.tp, point.fp) == (sum(outcomes == "tp"), sum(outcomes == "fp"))
    assert point[1:4:2] == tuple(sum(matches.targets["outcome"] == key) for key in ("tp", "fn"))


def test_group_has_one_true_positive_and_absorbs_the_others_without_errors():
    pred = make_preds([[0, 0, 5, 5], [5, 5, 9, 9], [2, 2, 4, 4]], scores=[0.5, 0.9, 0.7])
    report = am.detection_report(
        [pred], [make_targets([[0, 0, 20, 20]], is_group_of=1)], **SETTINGS
    )
    predictions, targets = report.matches()
    assert predictions["outcome"].tolist() == ["ignored", "tp", "ignored"]
    assert (predictions["partner"].tolist(), targets["partner"].tolist()) == ([0, 0, 0], [1])
    assert [count for count, _ in report.errors().values()] == [0] * 6


def test_copies_of_a_box_are_not_reported_as_confusions():
    target = am.expand_hierarchy([make_targets([BOX_A], labels=1)], PARENTS)
    pred = make_preds([BOX_A] * 3, scores=[0.9, 0.8, 0.1], labels=[0, 1, 1])
    report = am.detection_report([pred], target, protocol="openimages")
    assert report.matches(0).predictions["error"].tolist() == ["", "", "duplicate"]
    assert report.confusion_matrix(0.5).tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 0]]


def test_inverted_prediction_is_left_out_with_a_warning():
    pred = make_preds([[9, 9, 1, 1], BOX_A], scores=[0.9, 0.5])
    with pytest.warns(UserWarning, match="1 predictions have an inverted box.* leave them out"):
        assert evaluate_image(pred, make_targets([BOX_A]))["map"] == 1


def test_negative_score_cannot_match_a_group_and_warns():
    with pytest.warns(UserWarning, match="only a score above 0 can match a group-of box"):
        result = evaluate_image(make_preds([BOX_A], -1.0), make_targets([BOX_A], is_group_of=1))
    assert result["map"] == 0


@pytest.mark.parametrize(
    ("fields", "settings", "message"),
    [
        ({}, {}, "Targets lack `negative_labels`.* Open Images"),
        ({"IsGroupOf": np.array([1])}, {}, "'IsGroupOf'.*'is_group_of'"),
        ({"not_exhaustive_labels": [1]}, {}, "Pass protocol='lvis'"),
        ({"is_group_of": np.array([1])}, {"protocol": "coco"}, "under protocol='openimages'"),
        ({"positive_labels": [1]}, {"protocol": "lvis"}, "Pass protocol='openimages'"),
        ({"negative_labels": [1]}, {"protocol": "voc"}, "or 'openimages'"),
        ({}, {"iou_type": "segm"}, "rules only for boxes"),
    ],
)
def test_missing_or_foreign_key_raises(fields, settings, message):
    with pytest.raises(ValueError, match=message):
        evaluate_image(make_preds([BOX_B], labels=1), make_targets([BOX_A]) | fields, **settings)


@pytest.mark.backends("numpy", "strict", "torch", "jax")
def test_expansion_copies_to_ancestors_and_negative_labels_to_descendants(backend):
    image = make_targets([BOX_A, BOX_B], labels=[3, 4], is_group_of=[1, 0])
    image |= {"negative_labels": np.array([2, -1]), "positive_labels": np.array([1])}
    expanded = am.expand_hierarchy(backend.convert(image), PARENTS)
    assert {type(column) for column in expanded.values()} == {
        type(backend.convert(image)["labels"])
    }
    columns = {key: column.tolist() for key, column in to_numpy(expanded).items()}
    assert columns["labels"] == [3, 0, 1, 2, 4]
    assert columns["boxes"] == [*[list(BOX_A)] * 4, list(BOX_B)]
    assert columns["is_group_of"] == [1, 1, 1, 1, 0]
    assert (columns["negative_labels"], columns["positive_labels"]) == ([2, 3], [0, 1])


def test_expansion_is_idempotent_and_equal_in_every_input_form():
    _, target = generate_dataset(5)
    expanded = am.expand_hierarchy(target, PARENTS)
    assert len(to_flat_table(expanded)["labels"]) > len(to_flat_table(target)["labels"])
    np.testing.assert_equal(am.expand_hierarchy(expanded, PARENTS), expanded)
    np.testing.assert_equal([am.expand_hierarchy(image, PARENTS) for image in target], expanded)
    table = am.expand_hierarchy(to_flat_table(target), PARENTS)
    for key, column in to_flat_table(expanded).items():
        np.testing.assert_equal(
            table[key], column[:, : table[key].shape[1]] if key in LIST_KEYS else column
        )


@pytest.mark.parametrize(
    ("fields", "parents", "message"),
    [
        ({}, {0: 1, 1: 0}, "has a cycle"),
        ({}, {0: -1}, "has the label -1"),
        ({}, {"cat": "animal"}, "map each integer label"),
        ({"labels": np.array([[1]])}, PARENTS, "before padding"),
        ({"area": np.ones(3)}, PARENTS, r"target\['area'\] has shape \[3\]"),
    ],
)
def test_invalid_expansion_raises(fields, parents, message):
    with pytest.raises(ValueError, match=message):
        am.expand_hierarchy(make_targets([BOX_A], labels=1) | fields, parents)
