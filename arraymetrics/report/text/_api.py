"""The function that builds a text report from the inputs of the text metrics."""

import dataclasses
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any, cast

import numpy as np

from arraymetrics._array.backend import is_array
from arraymetrics._array.transfer import as_host_array, to_host
from arraymetrics._array.typing import Array, InputArray
from arraymetrics._core.arguments import InputTypeError, describe_unknown_keyword, get_type_name
from arraymetrics._metrics.text.api import transcribe_inputs
from arraymetrics._metrics.text.inputs.tokens import Texts
from arraymetrics._metrics.text.settings import TextSettings
from arraymetrics.report._resampling import to_builtin_id
from arraymetrics.report.text._report import TextReport


def text_report(
    preds: Texts,
    target: Texts,
    ids: Iterable[Hashable] | None = None,
    *,
    lengths: InputArray | None = None,
    target_lengths: InputArray | None = None,
    valid: InputArray | None = None,
    **settings: Any,
) -> TextReport:
    """Compute all text metrics at once, with their errors by type and by text.

    The arguments are those of [`char_error_rate`][arraymetrics.char_error_rate]. Logits are
    decoded on their device, and only the texts and their confidences are copied to the host.

    Args:
        preds: Logits, integers or strings.
        target: Classes, character codes or strings.
        ids: A distinct string or integer for each text; by default its index.
        lengths: The number of frames of each prediction, without padding.
        target_lengths: The length of each target.
        valid: False or 0 for texts that only pad the batch.
        **settings: The fields of [`TextSettings`][arraymetrics.TextSettings].

    Examples:
        >>> import arraymetrics as am
        >>> report = am.text_report(["the bat sat down"], ["the cat sat"])
        >>> print(report.alignment(0))
        target  the cat sat ****
        pred    the bat sat down
                    S       I
    """
    setting_names = {field.name for field in dataclasses.fields(TextSettings)}
    for unknown_name in settings.keys() - setting_names:
        keywords = {*setting_names, "ids", "lengths", "valid"}
        raise TypeError(describe_unknown_keyword("text_report", unknown_name, keywords))
    text_settings = TextSettings(**settings)
    texts = transcribe_inputs(text_settings, preds, target, lengths, target_lengths, valid)
    is_valid = np.ones(len(texts.preds), bool) if valid is None else as_host_array(valid) != 0
    return TextReport(texts, text_settings, _parse_ids(ids, is_valid))


def _parse_ids(ids: Any, is_valid: np.ndarray) -> list[Hashable]:
    """Validate the argument `ids`, and return the ids of the texts where `is_valid [text]`."""
    valid_rows = np.flatnonzero(is_valid).tolist()
    if ids is None:
        return list(valid_rows)
    if isinstance(ids, str | bytes | set) or not np.iterable(ids):
        raise InputTypeError(
            f"Expected `ids` to be a list with an id for each text, got {get_type_name(ids)}."
        )
    all_ids = to_host(cast(Array, ids)).tolist() if is_array(ids) else list(ids)
    if len(all_ids) != len(is_valid):
        raise ValueError(f"Got {len(all_ids):,} `ids` for {len(is_valid):,} texts.")
    valid_ids = [to_builtin_id(all_ids[row]) for row in valid_rows]
    if unhashable_ids := [text_id for text_id in valid_ids if not isinstance(text_id, Hashable)]:
        raise InputTypeError(
            f"Expected `ids` to be strings or integers, got {get_type_name(unhashable_ids[0])}."
        )
    if len(id_counts := Counter(valid_ids)) < len(valid_ids):
        repeated_id, count = id_counts.most_common(1)[0]
        raise ValueError(f"Expected distinct `ids`, but {repeated_id!r} occurs {count:,} times.")
    return valid_ids
