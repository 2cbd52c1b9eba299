"""Removal of the padding from the integer arrays that `edit_distance` receives."""

from typing import TypeAlias

from arraymetrics._array.backend import clamp, get_namespace
from arraymetrics._array.sequences import (
    get_upper_bound,
    make_length_mask,
    pack_left,
    shift_columns,
)
from arraymetrics._array.typing import Array
from arraymetrics._metrics.text.inputs.tokens import CODE_POINT_COUNT, TokenBatch

# Integers `[text, width]`, and their lengths `[text]` if the user passed them.
PaddedRows: TypeAlias = tuple[Array, Array | None]


def remove_padding(a: PaddedRows, b: PaddedRows) -> tuple[TokenBatch, TokenBatch]:
    """Return the tokens of `a` and of `b` with their lengths, and with 0 beyond the lengths.

    In rows without lengths, negative values are padding. Zeros are padding only if both inputs
    look like the output of `character_codes`.
    """
    has_all_lengths = a[1] is not None and b[1] is not None
    is_zero_a_token = True if has_all_lengths else ~_are_padded_codes(a, b)

    def pack_tokens(rows: Array, lengths: Array | None) -> TokenBatch:
        if lengths is None:
            rows, lengths = pack_left(rows, (rows > 0) | ((rows == 0) & is_zero_a_token))
        lengths = clamp(lengths, 0, rows.shape[1])
        rows = rows[:, : get_upper_bound(lengths, rows.shape[1])]
        is_token = make_length_mask(lengths, rows.shape[1])
        return TokenBatch(get_namespace(rows).where(is_token, rows, 0), lengths)

    return pack_tokens(*a), pack_tokens(*b)


def _are_padded_codes(a: PaddedRows, b: PaddedRows) -> Array:
    """Return whether the inputs hold only 0-padded character codes, and at least one (0-d)."""
    xp = get_namespace(a[0])
    has_only_codes = ~(_has_non_text_values(*a) | _has_non_text_values(*b))
    return has_only_codes & (xp.any(a[0] > 0) | xp.any(b[0] > 0))


def _has_non_text_values(rows: Array, lengths: Array | None) -> Array:
    """Return whether `rows [text, width]` hold anything but codes of text and padding (0-d)."""
    xp = get_namespace(rows)
    is_control_white_space = (rows >= ord("\t")) & (rows <= ord("\r"))
    is_text = is_control_white_space | ((rows >= ord(" ")) & (rows < CODE_POINT_COUNT))
    if lengths is not None:
        return xp.any(~is_text & make_length_mask(lengths, rows.shape[1]))
    is_zero = rows == 0
    follows_zero = shift_columns(is_zero, -1, False)
    return xp.any(~(is_zero | (is_text & ~follows_zero)))
