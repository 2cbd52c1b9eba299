"""The warnings of `arraymetrics text` about options that the texts may need."""

import unicodedata
import warnings

from arraymetrics._metrics.text.distance.host import compute_distances
from arraymetrics._metrics.text.settings import UnicodeForm

# Examples of the variants that each form makes equal, the less aggressive form first.
_UNICODE_VARIANTS: dict[UnicodeForm, str] = {
    "NFC": "decomposed accents",
    "NFKC": "no-break spaces or full-width letters",
}


def warn_about_emptied_references(references: list[str], targets: list[str]) -> None:
    """Warn if `references` with text became empty `targets`, which other tools leave out."""
    pairs = zip(references, targets, strict=True)
    if count := sum(bool(reference.strip()) and not target.strip() for reference, target in pairs):
        warnings.warn(
            f"Normalization leaves nothing of {count:,} of the references, so their hypotheses "
            "count as insertions. To leave them out, pass --skip-empty-references.",
            stacklevel=2,
        )


def warn_about_unicode_variants(preds: list[str], targets: list[str]) -> None:
    """Warn if a Unicode normalization would reduce the edit distance of any text.

    Editors and operating systems save the same visible text with different code points.
    """
    if all(unicodedata.is_normalized("NFKC", text) for text in (*preds, *targets)):
        return
    distances = compute_distances(preds, targets)
    for unicode_form, examples in _UNICODE_VARIANTS.items():
        normalized_distances = compute_distances(
            [unicodedata.normalize(unicode_form, text) for text in preds],
            [unicodedata.normalize(unicode_form, text) for text in targets],
        )
        if affected_count := int((normalized_distances < distances).sum()):
            warnings.warn(
                f"In {affected_count:,} of the texts, variants such as {examples} count as errors. "
                f"To treat them as equal, pass --unicode-form {unicode_form}.",
                stacklevel=2,
            )
            return
