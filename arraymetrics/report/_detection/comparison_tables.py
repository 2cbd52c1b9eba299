"""The comparison of two detectors, as the command and the page show it."""

import functools
from collections import Counter
from collections.abc import Sequence

from arraymetrics.report._comparison import ModelComparison
from arraymetrics.report._detection.comparison import ChangedTargets, find_changed_targets
from arraymetrics.report._detection.evaluation import Evaluation
from arraymetrics.report._detection.tables import describe_operating_point
from arraymetrics.report._tables import Table


class DetectionComparison(ModelComparison):
    """Two detection evaluations on the same data.

    `score` is the threshold of the fixed and the broken targets; None selects the default.
    """

    def __init__(
        self,
        first: Evaluation,
        second: Evaluation,
        model_names: Sequence[str],
        resamples: int,
        score: float | None = None,
    ) -> None:
        super().__init__(first, second, model_names, resamples, "AP")
        self.first, self.second, self.score = first, second, score

    @functools.cached_property
    def changed_targets(self) -> ChangedTargets:
        """The fixed and the broken targets at `score`. It needs diagnostics."""
        return find_changed_targets(self.first, self.second, self.score, self.first.default_iou)

    @property
    def has_diagnostics(self) -> bool:
        """Whether both evaluations have diagnostics."""
        return self.first.settings.diagnostics and self.second.settings.diagnostics

    def build_class_table(self, max_rows: int | None = None) -> Table:
        """Add each class's numbers of targets, and of fixed and broken ones, to the table."""
        table = super().build_class_table(max_rows)
        target_counts = dict(
            zip(self.first.class_names, self.first.per_class["targets"], strict=True)
        )
        columns = {"targets": target_counts}
        note = table.note
        if self.has_diagnostics:
            changes = self.changed_targets.columns
            for change in ("fixed", "broken"):
                columns[change] = Counter(changes["name"][changes["change"] == change])
            note = f"{self.describe_changed_targets()}\n{note}"
        rows = [
            [*row, *(f"{counts[row[0]]:,}" for counts in columns.values())] for row in table.rows
        ]
        return table._replace(header=[*table.header, *columns], rows=rows, note=note)

    def count_changes(self) -> dict[str, int]:
        """Count the `"fixed"` and the `"broken"` targets."""
        changes = self.changed_targets.columns["change"]
        return {change: int((changes == change).sum()) for change in ("fixed", "broken")}

    def describe_changed_targets(self) -> str:
        """Return a sentence with the numbers of fixed and broken targets."""
        counts, first = self.count_changes(), self.first
        point = describe_operating_point(
            first.settings, self.changed_targets.score, first.default_iou
        )
        return (
            f"Targets that only the second model finds (fixed): {counts['fixed']:,}; only the "
            f"first (broken): {counts['broken']:,}; {point}."
        )
