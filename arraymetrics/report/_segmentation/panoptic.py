"""The evaluation of panoptic segmentation, whose terms are counts of segments and their IoUs."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from arraymetrics._metrics.segmentation.panoptic.accumulator import PanopticQualityAccumulator
from arraymetrics._metrics.segmentation.panoptic.diagnostics import (
    IGNORED,
    MATCHED,
    UNMATCHED,
    SegmentRows,
    compute_id_map,
)
from arraymetrics._metrics.segmentation.panoptic.formulas import compute_scores
from arraymetrics.report._intervals import Values
from arraymetrics.report._segmentation.evaluation import Cells, Columns, Evaluation
from arraymetrics.report._segmentation.label_maps import (
    BLUE,
    NO_REGION,
    RED,
    YELLOW,
    ErrorFilter,
    Layer,
    Layers,
    MapPair,
    subsample_map,
)
from arraymetrics.report._segmentation.weighted import ClassTerms, group_terms
from arraymetrics.report._tables import Table

_IOU_SUM, _TP, _FP, _FN = range(4)
_MATCH_IOU, _MIN_OVERLAP_IOU = 0.5, 0.1
_ERROR_TYPES = {
    "boundary": "a match whose IoU is below 1",
    "classification": "a target and a prediction that would match, if their classes were equal",
    "localization": "an unmatched segment whose nearest has its class and an IoU from 0.1",
    "missed": "any other unmatched target",
    "background": "any other unmatched prediction",
}


def convert_panoptic_maps(
    accumulator: PanopticQualityAccumulator, preds: Any, target: Any, image: int
) -> MapPair:
    """Convert the image at an index of the batch `preds` and `target` to segment ids."""
    return MapPair(
        subsample_map(compute_id_map(accumulator.settings, preds, image)),
        subsample_map(compute_id_map(accumulator.settings, target, image)),
    )


@dataclasses.dataclass(frozen=True, eq=False)
class PanopticEvaluation(Evaluation):
    """The terms are the sum of the matches' IoUs, and the counts TP, FP and FN.

    Without diagnostics, `rows` are the `ClassTerms` of all images together.
    """

    task = "panoptic segmentation"
    score_name = class_score_name = "PQ"
    score_keys = ("pq", "sq", "rq")
    image_score_key = "pq"
    headings: ClassVar[Mapping[str, str]] = {
        key: key.upper() for key in ("pq", "sq", "rq", "tp", "fp", "fn")
    }
    unit, no_class_name = "segments", "no segment"
    error_legend = (
        "Unmatched targets (FN) are red, and unmatched predictions (FP) outside them are blue. "
        "Yellow pixels are in only one segment of a match."
    )

    accumulator: PanopticQualityAccumulator

    @property
    def settings(self) -> Mapping[str, object]:
        return {name: getattr(self.accumulator.settings, name) for name in ("things", "stuffs")}

    @property
    def segments(self) -> SegmentRows:
        """The segments of all images. Raises without diagnostics."""
        self.check_diagnostics()
        segments: SegmentRows = self.rows
        return segments

    @functools.cached_property
    def terms(self) -> ClassTerms:
        if isinstance(self.rows, ClassTerms):
            return self.rows
        rows = self.segments
        is_tp, is_unmatched = rows.is_target & (rows.outcome == MATCHED), rows.outcome == UNMATCHED
        is_fp, is_fn = is_unmatched & ~rows.is_target, is_unmatched & rows.is_target
        values = np.stack([rows.nearest_iou * is_tp, is_tp, is_fp, is_fn], axis=1)
        return group_terms(rows.image, rows.class_index, values)

    @functools.cached_property
    def is_confused(self) -> np.ndarray:
        """Whether each segment `[segments]` is in a pair that fails to match only by its class."""
        rows = self.segments
        candidates = np.flatnonzero((rows.outcome == UNMATCHED) & (rows.nearest_iou > _MATCH_IOU))
        # Both segments of a pair give the same key. A crowd is no candidate, and so has no pair.
        keys = np.stack(
            [
                rows.image,
                np.where(rows.is_target, rows.segment_id, rows.nearest_id),
                np.where(rows.is_target, rows.nearest_id, rows.segment_id),
            ],
            axis=1,
        )
        _, inverse, counts = np.unique(
            keys[candidates], axis=0, return_inverse=True, return_counts=True
        )
        is_confused = np.zeros(len(keys), bool)
        is_confused[candidates] = counts[inverse.ravel()] == 2
        return is_confused

    @functools.cached_property
    def cells(self) -> Cells:
        """A row for each segment. A pair is counted once, with its target."""
        rows, no_class = self.segments, len(self.classes)
        is_matched, is_unmatched = rows.outcome == MATCHED, rows.outcome == UNMATCHED
        is_paired = is_matched | self.is_confused
        other_class = np.where(is_paired, rows.nearest_class_index, no_class)
        errors = np.where(is_matched, (1 - rows.nearest_iou) * rows.is_target, 0.5 * is_unmatched)
        return Cells(
            rows.image,
            np.where(rows.is_target, rows.class_index, other_class),
            np.where(rows.is_target, other_class, rows.class_index),
            np.where(is_paired, rows.is_target, is_unmatched).astype(np.int64),
            errors * self.class_weights[rows.class_index],
        )

    @functools.cached_property
    def error_types(self) -> np.ndarray:
        """Each segment's key of `_ERROR_TYPES`, or "", as `[segments]`."""
        rows = self.segments
        is_matched = rows.outcome == MATCHED
        is_near = rows.nearest_iou >= _MIN_OVERLAP_IOU
        conditions = {
            "": (rows.outcome == IGNORED) | (is_matched & (rows.nearest_iou == 1)),
            "boundary": is_matched,
            "classification": self.is_confused,
            "localization": is_near & (rows.nearest_class_index == rows.class_index),
            "missed": rows.is_target,
        }
        return np.select(list(conditions.values()), list(conditions), "background").astype(object)

    def list_errors(self) -> Columns:
        """Sum the counts and the losses of each error type."""
        masks = [self.error_types == name for name in _ERROR_TYPES]
        return {
            "type": np.array(list(_ERROR_TYPES), object),
            "count": np.array([self.cells.counts[mask].sum() for mask in masks]),
            "loss": np.array([self.cells.loss[mask].sum() for mask in masks]),
        }

    def list_segments(self) -> Columns:
        """Describe each segment, as `PanopticReport.segments` does."""
        rows, names = self.segments, np.array([*self.class_names, ""], object)
        outcomes = np.select(
            [rows.outcome == MATCHED, rows.outcome == IGNORED, rows.is_target],
            ["tp", "ignored", "fn"],
            "fp",
        )
        return {
            "image": self.images.ids[rows.image],
            "side": np.where(rows.is_target, "target", "pred").astype(object),
            "id": rows.segment_id.copy(),
            "label": self.classes[rows.class_index],
            "name": names[rows.class_index],
            "area": rows.area.copy(),
            "outcome": outcomes.astype(object),
            "error": self.error_types.copy(),
            "nearest_id": rows.nearest_id.copy(),
            "nearest_name": names[rows.nearest_class_index],
            "nearest_iou": rows.nearest_iou.copy(),
        }

    def get_csv_tables(self) -> dict[str, Callable[[], Columns]]:
        return super().get_csv_tables() | {"segments": self.list_segments}

    def build_error_tables(self) -> list[Table]:
        if self.stored_images is None:
            return []
        rows = [
            [name, _ERROR_TYPES[name], f"{count:,}", f"{loss:.4f}"]
            for name, count, loss in zip(*self.list_errors().values(), strict=True)
        ]
        title = "Types of error, whose losses add up to the distance from PQ to 1"
        return [Table(title, ["type", "meaning", "count", "PQ lost"], rows, text_column_count=2)]

    def compute_scores(self, terms: np.ndarray) -> Values:
        iou_sums, tp, fp, fn = np.moveaxis(terms, -1, 0)
        scores: dict[str, Any] = compute_scores(tp, fp, fn, iou_sums, self.accumulator.is_thing)
        return scores

    def compute_denominators(self, terms: np.ndarray) -> np.ndarray:
        return terms[..., _TP] + 0.5 * (terms[..., _FP] + terms[..., _FN])

    def count_targets_and_preds(self, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return terms[..., _TP] + terms[..., _FN], terms[..., _TP] + terms[..., _FP]

    def list_target_areas(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows = self.segments
        return rows.image, rows.class_index, rows.area * rows.is_target

    def get_class_mask(self, summary_key: str) -> np.ndarray:
        is_thing, group = np.asarray(self.accumulator.is_thing), summary_key.partition("_")[2]
        return is_thing == (group == "things") if group else super().get_class_mask(summary_key)

    def build_count_columns(self, terms: np.ndarray) -> Columns:
        counts = terms.astype(np.int64)
        return {"tp": counts[:, _TP], "fp": counts[:, _FP], "fn": counts[:, _FN]}

    def build_image_columns(self, terms: np.ndarray) -> Columns:
        pq = terms[:, _IOU_SUM] / self.compute_denominators(terms)
        return {"pq": pq, **self.build_count_columns(terms)}

    def convert_maps(self, preds: Any, target: Any) -> MapPair:
        return convert_panoptic_maps(self.accumulator, [preds], [target], 0)

    def build_layers(self, image: int, maps: MapPair, select_errors: ErrorFilter) -> Layers:
        """Make each segment a region. Its errors keep its index in the last layer."""
        indices = np.flatnonzero(self.segments.image == image)
        rows = SegmentRows(*(column[indices] for column in self.segments))
        names, is_confused = self.class_names, self.is_confused[indices]
        targets = _find_regions(maps.target, rows.segment_id, rows.is_target)
        preds = _find_regions(maps.preds, rows.segment_id, ~rows.is_target)

        def format_segment(row: int) -> str:
            suffix = " (crowd)" if rows.is_target[row] else " (ignored)"
            return names[rows.class_index[row]] + suffix * int(rows.outcome[row] == IGNORED)

        def format_error(row: int) -> str:
            name, nearest_class = names[rows.class_index[row]], rows.nearest_class_index[row]
            if rows.outcome[row] == MATCHED or (is_confused[row] and not rows.is_target[row]):
                return ""
            if is_confused[row]:
                return f"{name} → {names[nearest_class]}"
            iou = f", IoU {rows.nearest_iou[row]:.2f}" * int(nearest_class == rows.class_index[row])
            return f"{'FN' if rows.is_target[row] else 'FP'} {name}{iou}"

        # Each flag has a last entry for `NO_REGION`.
        is_selected = select_errors(self.cells.true[indices], self.cells.predicted[indices])
        is_matched = np.append(is_selected & (rows.outcome == MATCHED), [False])
        is_unmatched = np.append(is_selected & (rows.outcome == UNMATCHED), [False])
        is_outside_match = np.append(rows.nearest_id, [0])[targets] != maps.preds
        is_beyond_match = np.append(rows.nearest_id, [0])[preds] != maps.target
        errors = np.select(
            [
                is_unmatched[targets],
                is_unmatched[preds],
                is_matched[targets] & is_outside_match,
                is_matched[preds] & is_beyond_match & (targets != NO_REGION),  # void is forgiven
            ],
            [targets, preds, targets, preds],
            NO_REGION,
        )
        colors = np.where(rows.outcome == MATCHED, YELLOW, np.where(rows.is_target, RED, BLUE))
        return Layers(
            Layer(targets, rows.class_index, format_segment),
            Layer(preds, rows.class_index, format_segment),
            Layer(errors, colors, format_error),
        )


def _find_regions(id_map: np.ndarray, segment_ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Map `id_map [H, W]` to rows of `segment_ids [rows]` in `mask [rows]`, or to `NO_REGION`."""
    rows = np.flatnonzero(mask)[np.argsort(segment_ids[mask])]
    positions = np.searchsorted(segment_ids[rows], id_map)
    is_listed = np.append(segment_ids[rows], [0])[positions] == id_map
    return np.where(is_listed, np.append(rows, [NO_REGION])[positions], NO_REGION)
