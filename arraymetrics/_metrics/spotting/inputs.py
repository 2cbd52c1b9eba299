"""The input schema of text spotting: polygons or boxes with an optional text, and no class."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from arraymetrics._array.backend import (
    as_floats,
    detach_array,
    full,
    get_dtype_kind,
    get_namespace,
    has_fixed_shapes,
    is_array,
    is_integral,
)
from arraymetrics._array.sequences import as_indices
from arraymetrics._array.typing import Array, DType
from arraymetrics._core.arguments import InputTypeError
from arraymetrics._instances.geometry.box_ops import BoxFormat
from arraymetrics._instances.geometry.boxes import BoxGeometry
from arraymetrics._instances.geometry.polygons import POLYGONS, PolygonGeometry
from arraymetrics._instances.inputs.fields import (
    LABELS,
    VALID,
    Field,
    FieldChunks,
    LazyArray,
    Role,
    Shape,
)
from arraymetrics._instances.inputs.formats import InputFormat
from arraymetrics._instances.inputs.target_flags import TARGET_FLAGS
from arraymetrics._instances.schema import InputSchema, build_schema
from arraymetrics._metrics.text.decoding.rows import check_input_formats
from arraymetrics._metrics.text.inputs.ragged import PADDED_LOGIT
from arraymetrics._metrics.text.inputs.tokens import TokenBatch, character_codes, encode_strings
from arraymetrics._metrics.text.settings import TextSettings

TEXTS = "texts"
# Texts are padded to a multiple of this, so that batches share a buffer or compiled code.
TEXT_WIDTH_MULTIPLE = 32
_MAX_TEXT_LENGTH = 4_096
_TEXT_MISSPELLINGS = (
    "text",
    "transcript",
    "transcripts",
    "transcription",
    "transcriptions",
    "rectexts",
)

# Labels only mark padding, and scores only set the order of matching, so both have a default. The
# shapes are then the first required field, and determine the number of words.
_OPTIONAL_LABELS = replace(LABELS, default=0)
_OPTIONAL_SCORES = Field(default=0.0, misspellings=("score", "confidence", "confidences"))
_COMMON_FIELDS: dict[Role, dict[str, Field]] = {
    "preds": {"labels": _OPTIONAL_LABELS, "valid": VALID, "scores": _OPTIONAL_SCORES},
    "target": {"labels": _OPTIONAL_LABELS, "valid": VALID},
}


class _LazyStrings(LazyArray):
    """One image's strings, which are encoded together with those of its whole block."""

    def __init__(self, strings: Sequence[str]) -> None:
        self.strings = strings
        self.shape = len(strings), max(map(len, strings), default=0)

    def decode(self) -> np.ndarray:
        return character_codes(self.strings)


@dataclass(frozen=True)
class _TextField(Field):
    """Strings, integers `[rows, length]` or logits `[rows, frames, classes]`.

    Attributes:
        accepts_logits: Whether the texts may be logits.
        has_class_integers: Whether integers are classes of an alphabet, not character codes.
    """

    accepts_logits: bool = False
    has_class_integers: bool = False

    def adapt_values(self, values: list[Any], types: set[type], row_axes: int) -> list[Any]:
        """Wrap each image's list of strings. A padded batch cannot have strings."""
        if row_axes == 1:
            return [*map(_wrap_strings, values)]
        if not is_array(values[0]) or get_dtype_kind(values[0]) == "other":
            raise InputTypeError(
                f"In a padded batch '{TEXTS}' must be an array of numbers. For strings, pass a "
                "list with one dict per image, or encode them with `character_codes`."
            )
        return values

    def describe_shape_error(self, shape: Shape, rows: Shape) -> str | None:
        """Check the number of texts, their number of axes and their length."""
        text_counts, text_shape = shape[: len(rows)], shape[len(rows) :]
        if text_counts != rows:
            actual, expected = (" x ".join(map(str, counts)) for counts in (text_counts, rows))
            return f"has {actual} texts, but there are {expected} words."
        if not 1 <= len(text_shape) <= (2 if self.accepts_logits else 1):
            return super().describe_shape_error(shape, rows)
        if text_shape[0] > _MAX_TEXT_LENGTH:
            return f"has a text of length {text_shape[0]:,}; the limit is {_MAX_TEXT_LENGTH:,}."
        return None

    def check_consistency(self, arrays: Iterable[tuple[str, Any]], row_axes: int) -> None:
        """Raise unless all images have strings, integers, or logits of equally many classes."""
        token_shapes = set()  # None for strings, () for integers and (classes,) for logits
        for location, texts in arrays:
            is_string = isinstance(texts, _LazyStrings)
            token_shape = None if is_string else tuple(texts.shape[row_axes + 1 :])
            if token_shape == () and get_dtype_kind(texts) != "integral":
                raise InputTypeError(f"{location} has dtype {texts.dtype}; expected integers.")
            token_shapes.add(token_shape)
            if len(token_shapes) > 1:
                raise ValueError(
                    f"{location} differs in format from the texts before it. Give all images "
                    "strings, integers, or logits of equally many classes."
                )

    def make_empty_array(self, like: Array) -> _LazyStrings:
        """Create an empty list of strings, which suits all settings."""
        return _LazyStrings([])

    def build_column(self, chunks: FieldChunks) -> Array | TokenBatch:
        """Pad all texts to one width, and concatenate them. Strings become a `TokenBatch`."""
        arrays, like = chunks.arrays, chunks.like
        width = max(1, *(array.shape[1] for array in arrays))
        if has_fixed_shapes(chunks.consumer) and chunks.padded_labels is None:
            width += -width % TEXT_WIDTH_MULTIPLE
        if isinstance(arrays[0], _LazyStrings):
            strings = [*chain.from_iterable(array.strings for array in arrays)]
            tokens, lengths = encode_strings(strings, width)
            return TokenBatch(as_indices(tokens, like), as_indices(lengths, like))
        return get_namespace(like).concat([_pad_texts(array, width) for array in arrays])

    def read_rows(self, values: np.ndarray | LazyArray) -> np.ndarray:
        """Encode strings as character codes. Integers and logits keep their dtype."""
        return values.decode() if isinstance(values, LazyArray) else values

    def resolve_row_shape(
        self, role: Role, name: str, arrays: Sequence[Any], requested_shape: Shape | None
    ) -> Shape:
        """Return `(length,)`, or `(frames, classes)` for logits. Strings need a requested shape."""
        has_strings = any(isinstance(array, _LazyStrings) for array in arrays)
        if has_strings and self.has_class_integers:
            raise ValueError(
                f"This metric reads the integer texts of `{role}` as classes, so strings cannot be "
                "padded as character codes. Encode them with the alphabet."
            )
        lengths = {array.shape[1] for array in arrays}
        if requested_shape is None and (has_strings or len(lengths) != 1):
            raise ValueError(f"Pass `shapes={{'{name}': (L,)}}`: the maximum length of a text.")
        length = requested_shape[0] if requested_shape else lengths.pop()
        return (length, *arrays[0].shape[2:]) if arrays else (length,)

    def resolve_padded_dtype(self, arrays: Sequence[Any]) -> DType:
        """Choose floats for logits, because only they can hold `PADDED_LOGIT`, else integers."""
        if not arrays or len(arrays[0].shape) != 3:
            return "int"
        return "float" if is_integral(arrays[0]) else arrays[0].dtype

    def pad(self, rows: np.ndarray, row_shape: Shape) -> np.ndarray:
        """Extend each text with -1, or with frames of `PADDED_LOGIT`."""
        return np.asarray(_pad_texts(rows, row_shape[0]))


@dataclass(frozen=True)
class WordGeometry(PolygonGeometry):
    """Polygons or boxes that may have a text.

    Attributes:
        settings: How the texts are read.
        box_roles: The roles that have "boxes" in place of "polygons".
        box_format: The format of those boxes.
    """

    settings: TextSettings = field(default_factory=TextSettings)
    box_roles: tuple[Role, ...] = ()
    box_format: BoxFormat = "xyxy"

    def get_fields(self, role: Role) -> Mapping[str, Field]:
        """Return the field "polygons" or "boxes", and the optional "texts"."""
        texts = _TextField(
            ("L",),
            optional=True,
            misspellings=_TEXT_MISSPELLINGS,
            accepts_logits=role == "preds",
            has_class_integers=has_class_integers(self.settings, role),
        )
        geometry = BoxGeometry(self.box_format) if role in self.box_roles else PolygonGeometry()
        return {**geometry.get_fields(role), TEXTS: texts}

    def check_batch(self, preds: InputFormat, targets: InputFormat) -> None:
        """Raise if `box_format`, `ctc` or `beam_width` cannot apply to the batch."""
        if self.box_format != "xyxy" and not self.box_roles and any(targets.counts):
            raise ValueError(
                f"box_format={self.box_format!r} has no effect, because `preds` and `target` have "
                "'polygons'. Leave out the setting, or give 'boxes' in place of the polygons."
            )
        if TEXTS in preds.columns and (self.settings.ctc or self.settings.beam_width):
            arrays = preds.get_arrays(TEXTS)
            if any(isinstance(texts, _LazyStrings) and texts.strings for texts in arrays):
                check_input_formats(self.settings, "strings", "strings", crops=False)

    def estimate_row_weights(
        self, preds: InputFormat, targets: InputFormat, like: Array
    ) -> np.ndarray | float:
        """Weigh each image's words by their vertices or by their width, whichever costs more."""
        with_polygons = [inputs for inputs in (preds, targets) if POLYGONS in inputs.columns]
        weights: np.ndarray | float = 1.0  # a box has four vertices
        if with_polygons:
            weights = super().estimate_row_weights(with_polygons[0], with_polygons[-1], like)
        for inputs in (preds, targets):
            if TEXTS in inputs.columns:
                widths = [shape[0] if shape else 0 for shape in inputs.list_row_shapes(TEXTS)]
                weights = np.maximum(weights, np.array(widths) / TEXT_WIDTH_MULTIPLE)
        return weights


def has_class_integers(settings: TextSettings, role: Role) -> bool:
    """Return whether the integer texts of `role` are classes, not character codes."""
    if role == "preds":
        return settings.alphabet is not None
    return settings.target_format == "classes"


@functools.lru_cache(maxsize=32)
def build_word_schema(geometry: WordGeometry) -> InputSchema:
    """Build the schema of text spotting."""
    return build_schema(
        [geometry],
        extra_fields={"target": TARGET_FLAGS},
        label_lists={},
        common_fields=_COMMON_FIELDS,
    )


def _wrap_strings(texts: Any) -> Any:
    """Wrap a sequence of strings. Return anything else unchanged, for validation to see."""
    if isinstance(texts, np.ndarray) and texts.dtype.kind in "OUT":  # objects or strings
        texts = texts.tolist()
    if not isinstance(texts, list | tuple):
        return texts
    for item_type in set(map(type, texts)):
        if not issubclass(item_type, str):
            raise InputTypeError(
                f"An image's '{TEXTS}' must be a list of strings or one array, but the list holds "
                f"a {item_type.__name__}."
            )
    return _LazyStrings(texts)


def _pad_texts(texts: Array, width: int) -> Array:
    """Extend integers `[rows, length]` or logits `[rows, frames, classes]` to `width` in axis 1."""
    is_logits = texts.ndim == 3
    if not is_logits:
        texts = as_indices(texts, texts)
    if texts.shape[1] == width:
        return detach_array(texts)
    if is_logits:
        texts = as_floats(detach_array(texts))
    padding_shape = (texts.shape[0], width - texts.shape[1], *texts.shape[2:])
    padding = full(padding_shape, PADDED_LOGIT if is_logits else -1, texts)
    return get_namespace(texts).concat([texts, padding], axis=1)
