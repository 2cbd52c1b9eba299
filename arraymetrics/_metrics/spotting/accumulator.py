"""Text spotting as an accumulator: count the matches of each block, and derive the H-mean."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from arraymetrics._array.backend import cast, clamp, divide, full, get_namespace, is_traced
from arraymetrics._array.indexing import mask_rows, take
from arraymetrics._array.scans import count_true_by_name, sum_int
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Column, Layout, State
from arraymetrics._instances.accumulator import InstanceAccumulator
from arraymetrics._instances.geometry.base import describe_instances
from arraymetrics._instances.geometry.box_ops import BoxFormat
from arraymetrics._instances.inputs.blocks import Block
from arraymetrics._instances.inputs.fields import Role
from arraymetrics._instances.inputs.target_flags import combine_ignore_flags
from arraymetrics._instances.schema import InputSchema
from arraymetrics._instances.table import build_instances, replace_nan_scores
from arraymetrics._metrics.spotting import validation
from arraymetrics._metrics.spotting.boxes import CORNER_TARGETS, convert_boxes, has_only_boxes
from arraymetrics._metrics.spotting.decoding import MARK_LENGTH, decode_transcripts
from arraymetrics._metrics.spotting.inputs import TEXTS, WordGeometry, build_word_schema
from arraymetrics._metrics.spotting.matching import WORDS, WordMatches, match_words
from arraymetrics._metrics.spotting.transcripts import (
    compare_transcripts,
    extract_dictionary_words,
    to_uppercase,
)
from arraymetrics._metrics.text.settings_accumulator import TextSettingsAccumulator

IgnoreMark: TypeAlias = Literal["###", "#"]  # of ICDAR and of Total-Text

# The prefixes of the counters and results of the two tasks. End to end, a match must also have the
# correct text.
_DETECTION, _END_TO_END = "", "e2e_"
_ROLES: tuple[Role, ...] = ("preds", "target")
_COUNT_NAMES = ("preds", "targets", "matches")


@dataclass(frozen=True)
class SpottingAccumulator(InstanceAccumulator, TextSettingsAccumulator):
    """ICDAR 2015's H-mean. The state holds only integer sums, so sharding cannot change it.

    Attributes:
        word_spotting: Whether the end-to-end task evaluates only dictionary words.
        ignore_mark: The text of an ignored target. None is "###", with an error if "#" could be.
        box_format: The format of words that are given as boxes.
    """

    word_spotting: bool = False
    ignore_mark: IgnoreMark | None = None
    box_format: BoxFormat = "xyxy"
    name = "TextSpotting"
    takes_image_ids = False

    @property
    def schema(self) -> InputSchema:
        """The keys of words that are polygons."""
        return self.select_schema({})

    def select_schema(self, arguments: Mapping[str, Any]) -> InputSchema:
        """Return the keys of words, with "boxes" for each role that has no "polygons"."""
        box_roles = tuple(role for role in _ROLES if has_only_boxes(arguments.get(role)))
        return build_word_schema(WordGeometry(self.settings, box_roles, self.box_format))

    def get_layout(self, like: Array) -> Layout:
        """Return the counters of both tasks and of `validation`."""
        names = [task + name for task in (_DETECTION, _END_TO_END) for name in _COUNT_NAMES]
        counters = dict.fromkeys([*names, *validation.COUNTERS], Column())
        counters |= dict.fromkeys(validation.OPTIONAL_COUNTERS, Column(default=0))
        if self.box_format != "xyxy":
            counters[CORNER_TARGETS] = Column()
        return Layout({**counters, **self.get_checksum_columns()}, {})

    def decode_block(self, block: Block) -> Block:
        """Convert boxes to polygons, and decode the texts to normalized code points."""
        preds = convert_boxes(block.preds, "preds", self.box_format)
        targets = convert_boxes(block.targets, "target", self.box_format)
        return Block(*decode_transcripts(self.settings, preds, targets), block.images)

    def measure_block(self, block: Block) -> State:
        """Match the words of one block, and count the outcomes of both tasks."""
        preds = build_instances(block.preds, block.images["preds"], block.images)
        targets = build_instances(block.targets, block.images["targets"], block.images)
        preds = describe_instances(preds, WORDS, "preds")
        targets = describe_instances(targets, WORDS, "target")
        rankable_preds, columns = replace_nan_scores(preds), targets.columns

        all_false = get_namespace(targets.is_valid).zeros_like(targets.is_valid)
        is_ignored = combine_ignore_flags(columns, columns.get("iscrowd", all_false))
        if MARK_LENGTH in columns:
            for mark in sorted({"###", self.ignore_mark or "###"}):
                is_ignored = is_ignored | (columns[MARK_LENGTH] == len(mark))
        matches = match_words(rankable_preds, targets, is_ignored)
        counters = _count_outcomes(_DETECTION, matches, matches.matched_pred >= 0)
        image_count = sum_int(block.images.get("valid", block.images["preds"] >= 0))
        counters |= validation.count_problems(preds, targets, is_ignored, image_count)
        for name, count in self.get_checksum_counts().items():
            counters[name] = full((), count, image_count)

        target_texts, is_correct = columns.get(TEXTS), all_false
        if target_texts is not None and self.word_spotting:
            target_texts, is_dictionary_word = extract_dictionary_words(target_texts)
            matches = match_words(rankable_preds, targets, is_ignored | ~is_dictionary_word)
        if target_texts is not None and TEXTS in preds.columns:
            is_correct = self._compare_texts(preds.columns[TEXTS], target_texts, matches)
        return State(counters | _count_outcomes(_END_TO_END, matches, is_correct), {})

    def _compare_texts(self, pred_texts: Array, target_texts: Array, matches: WordMatches) -> Array:
        """Test whether each target has a match with the correct text, as `[targets]`."""
        # An unmatched target has the index -1, and so selects this row.
        empty_text = full((1, pred_texts.shape[1]), -1, pred_texts)
        pred_texts = get_namespace(pred_texts).concat([empty_text, pred_texts])
        matched_texts = take(pred_texts, matches.matched_pred + 1)
        if self.settings.ignore_case:
            matched_texts, target_texts = to_uppercase(matched_texts), to_uppercase(target_texts)
        is_equal = compare_transcripts(matched_texts, target_texts, is_exact=self.word_spotting)
        return (matches.matched_pred >= 0) & is_equal

    def consolidate_state(self, state: State) -> State:
        """Add the derived errors. Without texts, drop "e2e_matches" unless it is traced."""
        counters = state.counters
        has_texts = _has_texts_for_both_roles(counters)
        missing_count = counters["preds_without_texts"] + counters["targets_without_texts"]
        needs_texts = cast(has_texts | self.word_spotting, missing_count.dtype)
        counters = counters | {"missing_texts": missing_count * needs_texts}
        if self.ignore_mark is None:
            # A data set that marks its ignored targets in another way uses "#" as a text.
            is_ambiguous = counters["ignored_targets"] == 0
            counters["ambiguous_marks"] = mask_rows(is_ambiguous, counters["number_sign_targets"])
        if not (is_traced(has_texts) or has_texts):
            del counters["e2e_matches"]
        return State(counters, {})

    def finalize_state(self, state: State) -> dict[str, Array]:
        """Compute the precision, the recall and their harmonic mean for each task."""
        counters, xp = state.counters, get_namespace(state.counters["matches"])
        result: dict[str, Array] = {}
        for task in (_DETECTION, _END_TO_END) if "e2e_matches" in counters else (_DETECTION,):
            pred_count, target_count, match_count = (counters[task + name] for name in _COUNT_NAMES)
            if task == _END_TO_END:
                match_count = xp.where(_has_texts_for_both_roles(counters), match_count, xp.nan)
            denominators = {
                "precision": pred_count,
                "recall": target_count,
                "hmean": (pred_count + target_count) / 2,
            }
            for key, denominator in denominators.items():
                result[task + key] = divide(match_count, clamp(denominator, 1.0))
        return result

    def get_error_messages(self) -> Mapping[str, str]:
        """Return the message of each error counter."""
        return validation.ERROR_MESSAGES

    def iter_warnings(self, counts: Mapping[str, float], state: State) -> Iterator[str]:
        """Yield the warnings that follow from the counters."""
        return validation.iter_warnings(counts)


def _count_outcomes(task: str, matches: WordMatches, is_correct: Array) -> dict[str, Array]:
    """Compute the counters of `task`, given which targets are true positives."""
    target_counts = count_true_by_name(
        {f"{task}targets": matches.is_target_evaluated, f"{task}matches": is_correct}
    )
    return {f"{task}preds": sum_int(matches.is_pred_evaluated), **target_counts}


def _has_texts_for_both_roles(counters: Mapping[str, Array]) -> Array:
    return (counters["images_with_pred_texts"] > 0) & (counters["images_with_target_texts"] > 0)
