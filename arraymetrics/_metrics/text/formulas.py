"""The definition of each text metric, for arrays, strings and the report alike.

A metric has two parts. Its *terms* are columns `[text]`, computed from a `SampleTable`; their sums
are the counters of the state, and have the same names. Its *ratio* is a function of those sums.

The ratios are elementwise, so the report also applies them to single texts, to running sums and to
resamples. Without texts they divide 0 by 0, which gives NaN.
"""

from collections.abc import Mapping

from arraymetrics._array.backend import cast, clamp, divide, get_max_float_dtype, get_namespace
from arraymetrics._array.scans import count_true_by_name, sum_int
from arraymetrics._array.typing import Array
from arraymetrics._metrics.text.sample_table import SampleTable

RANKS = ("rank_0", "rank_1", "rank_2")


def compute_rank_terms(table: SampleTable) -> dict[str, Array]:
    """Flag the texts with exactly 0, 1 and 2 mismatched positions, under the names in `RANKS`."""
    mismatches = table.count_mismatches()
    return {name: mismatches == rank for rank, name in enumerate(RANKS)}


def compute_character_terms(table: SampleTable) -> dict[str, Array]:
    """Return each text's character edits as `errors`, and its target's length as `total`."""
    distances, target_lengths = table.compare_characters()
    return {"errors": distances, "total": target_lengths}


def compute_word_terms(table: SampleTable) -> dict[str, Array]:
    """Return each text's word edits as `errors`, and its target's number of words as `total`."""
    distances, target_lengths = table.compare_words()
    return {"errors": distances, "total": target_lengths}


def compute_normalized_distance_terms(table: SampleTable) -> dict[str, Array]:
    """Return each text's character edits divided by the longer of its lengths, as `shares`."""
    distances, target_lengths = table.compare_characters()
    xp, dtype = get_namespace(distances), get_max_float_dtype(distances)
    max_lengths = clamp(xp.maximum(table.get_pred_lengths(), target_lengths), 1, None)
    return {"shares": divide(cast(distances, dtype), cast(max_lengths, dtype))}


def sum_terms(terms: dict[str, Array]) -> dict[str, Array]:
    """Sum one metric's `terms`, which all have one dtype, into 0-d counters."""
    if not terms:
        return {}
    first_term = next(iter(terms.values()))
    xp, dtype = get_namespace(first_term), first_term.dtype
    if dtype == xp.bool:
        return count_true_by_name(terms)
    if dtype == get_max_float_dtype(first_term):
        return {name: xp.sum(term, dtype=dtype) for name, term in terms.items()}
    return {name: sum_int(term) for name, term in terms.items()}


def compute_rank_fractions(sums: Mapping[str, Array], text_count: Array) -> dict[str, Array]:
    """Compute the fraction of the texts in each of `RANKS`. That of `rank_0` is the accuracy."""
    return {name: compute_text_mean(sums[name], text_count) for name in RANKS}


def compute_error_rate(errors: Array, target_length: Array, text_count: Array) -> Array:
    """Compute the character or word error rate: `errors` divided by `target_length`.

    If there are texts but every target is empty, the rate is the number of insertions, as in jiwer.
    """
    min_denominator = clamp(text_count, None, 1)
    return divide(errors, get_namespace(target_length).maximum(target_length, min_denominator))


def compute_text_mean(term_sum: Array, text_count: Array) -> Array:
    """Compute the mean of a term over the texts: the accuracy or the normalized edit distance."""
    return divide(term_sum, text_count)
