"""Build the sections of a page that compare two detectors."""

from collections.abc import Iterator

import numpy as np

from arraymetrics._metrics.average_precision.state.tables import TARGETS
from arraymetrics.report._detection.comparison_tables import DetectionComparison
from arraymetrics.report._detection.gallery.lists import ObjectList
from arraymetrics.report._html import Part
from arraymetrics.report._tables import format_score


def build_comparison_sections(
    comparison: DetectionComparison,
) -> dict[str, list[Part | ObjectList]]:
    """Build the parts under each heading. They precede the sections on the first model."""
    scope = f"The sections after the comparison describe {comparison.model_names[0]} alone."
    return {
        "Comparison": [comparison.build_summary_table(), comparison.build_class_table(), scope],
        "Broken and fixed objects": list(_iter_object_parts(comparison)),
    }


def _iter_object_parts(comparison: DetectionComparison) -> Iterator[Part | ObjectList]:
    """Yield the broken and the fixed targets as crops, highest scores first."""
    if not comparison.has_diagnostics:
        yield "Evaluate both models with diagnostics=True to list these objects."
        return
    yield comparison.describe_changed_targets()
    yield f"The crops draw the predictions of {comparison.model_names[0]}, whatever their scores."
    columns, first_rows, _ = comparison.changed_targets
    for change, model_name in zip(("broken", "fixed"), comparison.model_names, strict=True):
        indices = np.flatnonzero(columns["change"] == change)
        if len(indices):
            scores = map(format_score, columns["score"][indices].tolist())
            captions = [f"{change}: only {model_name} finds it, at {score}" for score in scores]
            title = f"{change.capitalize()}: targets that only {model_name} finds"
            yield ObjectList(title, TARGETS, first_rows[indices], captions)
