"""Count the common pixels of pairs of run-length encodings, without decoding them to pixels.

The number of a target's set pixels before a position is a piecewise linear function, whose knots
are the edges of the target's runs. Its increase over one of a prediction's runs is the number of
pixels that this run shares with the target. All values are integers, which float64 holds exactly.
"""

from typing import NamedTuple

import numpy as np

from arraymetrics._instances.geometry.rle import list_strings
from arraymetrics._instances.geometry.rle_strings import decode_runs, iter_batches


class _PairMasks(NamedTuple):
    """One mask of each pair. The pixels of all distinct masks are numbered end to end.

    Attributes:
        edges: `[runs, 2]`, the start and stop of each set run.
        lengths: `[runs]`, the length of each.
        origins: `[pairs, 1]`, the number of the mask's first pixel.
        spans: `[pairs, 2]`, where its set pixels start and stop, relative to `origins`.
    """

    edges: np.ndarray
    lengths: np.ndarray
    origins: np.ndarray
    spans: np.ndarray


def count_rle_intersections(
    pred_rles: np.ndarray,
    target_rles: np.ndarray,
    pairs: tuple[np.ndarray, np.ndarray],
    min_intersections: np.ndarray,
) -> np.ndarray:
    """Count the pixels that are set in both masks of each pair, as int64 `[pairs]`.

    Args:
        pred_rles: A column of valid RLEs.
        target_rles: Likewise.
        pairs: The prediction `[pairs]` and the target `[pairs]` of each pair, which have one size.
        min_intersections: `[pairs]`. A pair with fewer common pixels may get 0.
    """
    order = np.argsort(pairs[0], kind="stable")  # so that a batch has the pairs of few images
    pred_index, target_index = (index[order] for index in pairs)
    min_intersections = np.maximum(min_intersections[order], 1)
    new_byte_counts = np.zeros(len(order), np.int64)
    for rles, index in ((pred_rles, pred_index), (target_rles, target_index)):
        rows, first_pairs = np.unique(index, return_index=True)
        new_byte_counts[first_pairs] += rles["stop"][rows] - rles["start"][rows]
    intersections = np.zeros(len(order), np.int64)
    for batch in iter_batches(new_byte_counts):
        preds = _decode_masks(pred_rles, pred_index[batch])
        targets = _decode_masks(target_rles, target_index[batch])
        intersections[order[batch]] = _intersect_masks(preds, targets, min_intersections[batch])
    return intersections


def _decode_masks(rles: np.ndarray, index: np.ndarray) -> _PairMasks:
    """Decode `rles[index]`, each distinct mask only once."""
    rows, slots = np.unique(index, return_inverse=True)
    runs = decode_runs(list_strings(rles.take(rows)))
    edges = runs.compute_edges()
    first_rows, last_rows = runs.offsets[slots], runs.offsets[slots + 1] - 1
    starts = edges[first_rows, 0]
    origins = (starts - runs.lengths[first_rows, 0])[:, None]
    stops = np.maximum(edges[last_rows, 0] - runs.lengths[last_rows, 0], starts)
    return _PairMasks(edges, runs.lengths[:, 1], origins, np.stack([starts, stops], 1) - origins)


def _intersect_masks(
    preds: _PairMasks, targets: _PairMasks, min_intersections: np.ndarray
) -> np.ndarray:
    """Count the common pixels `[pairs]`, or give 0 if they cannot reach `min_intersections`."""
    knots = targets.edges.ravel().astype(np.float64)
    totals = np.cumulative_sum(targets.lengths, dtype=np.int64, include_initial=True)
    knot_values = totals.astype(np.float64).repeat(2)[1:-1]

    def count_target_pixels(spans: np.ndarray) -> np.ndarray:
        before = np.interp(spans, knots, knot_values)
        return before[:, 1] - before[:, 0]

    # A target must have enough pixels within the span of its prediction.
    pairs = np.flatnonzero(count_target_pixels(preds.spans + targets.origins) >= min_intersections)
    # A run overlaps a span if it stops after its first pixel, and starts at or before its last.
    is_stop = np.array([0, 1])
    outer_pixels = (targets.spans + preds.origins)[pairs] - is_stop
    run_ranges = (preds.edges.ravel().searchsorted(outer_pixels, side="right") + is_stop) >> 1
    is_needed = run_ranges[:, 0] < run_ranges[:, 1]
    pairs, (first_runs, stop_runs) = pairs[is_needed], run_ranges[is_needed].T

    intersections = np.zeros(len(min_intersections), np.int64)
    shifts = (targets.origins - preds.origins)[pairs, 0]
    for batch in iter_batches(2 * (stop_runs - first_runs)):
        run_counts = stop_runs[batch] - first_runs[batch]
        offsets = np.cumsum(run_counts) - run_counts
        runs = np.arange(run_counts.sum()) + (first_runs[batch] - offsets).repeat(run_counts)
        spans = preds.edges.take(runs, axis=0, mode="clip")
        spans += shifts[batch].repeat(2 * run_counts).reshape(-1, 2)
        intersections[pairs[batch]] = np.add.reduceat(count_target_pixels(spans), offsets)
    return intersections
