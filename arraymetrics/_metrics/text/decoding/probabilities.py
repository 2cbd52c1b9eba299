"""Conversion of a model's scores to log-probabilities, without a copy of all the scores."""

from typing import NamedTuple

from arraymetrics._array.backend import as_floats, get_namespace
from arraymetrics._array.sequences import make_length_mask, map_chunks
from arraymetrics._array.typing import Array, DType
from arraymetrics._metrics.text.inputs.ragged import PADDED_LOGIT

# Rounding can raise the sum of a frame's probabilities a little. Rounding, or keeping only the best
# classes, can lower it a lot. Logits are practically never this small and non-negative throughout.
_MAX_PROBABILITY = 1.005
_MAX_PROBABILITY_SUM = 1.1
_MIN_PROBABILITY_SUM = 0.5  # in at least one frame of a text
_QUANTIZATION_LEVELS = 256  # of a softmax with 8-bit output, whose lowest integer means 0


class FrameStats(NamedTuple):
    """Per-frame statistics `[text, frame]` that convert any score to a log-probability."""

    is_valid: Array  # false for padding
    max_score: Array
    log_normalizer: Array  # `logsumexp(scores - max_score)`; NaN for a frame with NaN
    are_probabilities: Array  # whether the scores are probabilities; constant within a text
    is_quantized: Array | None  # for 8-bit scores: whether they are probabilities in 256 levels

    def to_probabilities(self, scores: Array, dtype: DType) -> Array:
        """Dequantize float scores `[text, frame, k]` that were of `dtype`, where necessary."""
        if self.is_quantized is None:
            return scores
        xp = get_namespace(scores)
        return xp.where(self.is_quantized[..., None], _dequantize(scores, dtype), scores)

    def to_log_probabilities(self, scores: Array, dtype: DType) -> Array:
        """Convert scores `[text, frame, k]`, from logits of `dtype`, to log-probabilities."""
        xp, scores = get_namespace(scores), as_floats(scores)
        log_softmax = scores - self.max_score[..., None] - self.log_normalizer[..., None]
        log_scores = xp.log(self.to_probabilities(scores, dtype))
        return xp.where(self.are_probabilities[..., None], log_scores, log_softmax)

    def find_nan_texts(self) -> Array:
        """Return a mask `[text, 1]` of the texts that have NaN in a valid frame."""
        xp = get_namespace(self.is_valid)
        return xp.any(self.is_valid & xp.isnan(self.log_normalizer), axis=1)[:, None]


def compute_frame_stats(logits: Array, lengths: Array | None) -> FrameStats:
    """Compute the statistics of `logits [text, frame, class]`, given optional `lengths [text]`.

    The scores of a text are treated as probabilities if they are from 0 to 1 and no frame's sum is
    far above 1, or if that holds for 8-bit integers after dequantization. Frames of zeros are then
    padding. Otherwise the scores are logits, which includes log-probabilities.
    """
    xp, (_, frame_count, class_count) = get_namespace(logits), logits.shape

    def reduce_classes(chunk: Array) -> tuple[Array, ...]:
        scores = as_floats(chunk)
        max_score, min_score = xp.max(scores, axis=2), xp.min(scores, axis=2)
        log_normalizer = xp.log(xp.sum(xp.exp(scores - max_score[..., None]), axis=2))
        return max_score, min_score, log_normalizer, xp.sum(scores, axis=2)

    max_score, min_score, log_normalizer, score_sum = map_chunks(
        reduce_classes, logits, frame_count * class_count
    )
    is_valid = (max_score != PADDED_LOGIT) | (min_score != PADDED_LOGIT)
    if lengths is not None:
        is_valid = is_valid & make_length_mask(lengths, frame_count)
    is_checked = is_valid & ~xp.isnan(log_normalizer)
    are_probabilities = _detect_probabilities(min_score, max_score, score_sum, is_checked)
    is_padding, is_quantized = are_probabilities & (max_score == 0), None
    if logits.dtype in (xp.uint8, xp.int8):
        low, high = _dequantize(min_score, logits.dtype), _dequantize(max_score, logits.dtype)
        total = _dequantize(score_sum / class_count, logits.dtype) * class_count
        is_quantized = _detect_probabilities(low, high, total, is_checked)
        is_padding = is_padding | (is_quantized & (high == 0))
        are_probabilities = are_probabilities | is_quantized
    return FrameStats(
        is_valid & ~is_padding, max_score, log_normalizer, are_probabilities, is_quantized
    )


def _detect_probabilities(
    min_score: Array, max_score: Array, score_sum: Array, is_checked: Array
) -> Array:
    """Flag all frames of the texts whose checked frames are probabilities; all `[text, frame]`."""
    xp = get_namespace(score_sum)
    is_in_range = (min_score >= 0) & (max_score < _MAX_PROBABILITY)
    is_compatible = (is_in_range & (score_sum < _MAX_PROBABILITY_SUM)) | ~is_checked
    has_mass = xp.any(is_checked & (score_sum >= _MIN_PROBABILITY_SUM), axis=1, keepdims=True)
    return xp.broadcast_to(xp.all(is_compatible, axis=1, keepdims=True) & has_mass, score_sum.shape)


def _dequantize(scores: Array, dtype: DType) -> Array:
    """Map float `scores` from the range of the 8-bit integer `dtype` to that from 0 to 1."""
    return (scores - get_namespace(scores).iinfo(dtype).min) / _QUANTIZATION_LEVELS
