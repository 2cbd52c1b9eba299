"""CTC decoding, OCR accuracy, and character and word error rates."""

from arraymetrics._metrics.text.alphabet import Alphabet
from arraymetrics._metrics.text.api import (
    char_error_rate,
    normalized_edit_distance,
    ocr_accuracy,
    word_error_rate,
)
from arraymetrics._metrics.text.decoding.beam import ctc_beam_decode
from arraymetrics._metrics.text.decoding.ctc import ctc_confidence, ctc_greedy_decode
from arraymetrics._metrics.text.decoding.spans import ctc_decode_spans
from arraymetrics._metrics.text.distance.edits import edit_distance
from arraymetrics._metrics.text.inputs.tokens import character_codes
from arraymetrics._metrics.text.settings import TextSettings

__all__ = [
    "Alphabet",
    "TextSettings",
    "char_error_rate",
    "character_codes",
    "ctc_beam_decode",
    "ctc_confidence",
    "ctc_decode_spans",
    "ctc_greedy_decode",
    "edit_distance",
    "normalized_edit_distance",
    "ocr_accuracy",
    "word_error_rate",
]
