"""Format the tables of a segmentation report."""

from collections.abc import Mapping

import numpy as np

from arraymetrics.report._names import describe_unpredicted_classes, escape_control_characters
from arraymetrics.report._segmentation.evaluation import Columns, Evaluation
from arraymetrics.report._tables import NO_VALUE, Table, format_fraction


def build_summary_table(
    evaluation: Evaluation, intervals: Mapping[str, tuple[float, float]] | None = None
) -> Table:
    """Tabulate the summary, with a note on the classes that lower it."""
    header = ["metric", "value"]
    rows = [[key, format_fraction(value)] for key, value in evaluation.summary.items()]
    if intervals is not None:
        header.append("95% interval")
        for row in rows:
            row.append(" to ".join(map(format_fraction, intervals.get(row[0], ()))) or NO_VALUE)
    title = f"Summary of {evaluation.task}"
    return Table(title, header, rows, "\n".join(_list_notes(evaluation)))


def build_class_table(evaluation: Evaluation) -> Table:
    """Tabulate `per_class` for the classes that have any target or prediction."""
    columns = {"class": np.array(evaluation.class_names, object), **evaluation.per_class}
    indices = np.flatnonzero(evaluation.class_weights)
    return _tabulate_columns(evaluation, "Per class", columns, indices)


def build_confusion_table(evaluation: Evaluation, max_rows: int) -> Table:
    """Tabulate the confusions with the largest loss."""
    columns, score_name = evaluation.list_confusions(), evaluation.score_name
    indices = np.arange(min(len(columns["loss"]), max_rows))
    title = f"The confusions that cost the most {score_name}"
    table = _tabulate_columns(evaluation, title, columns, indices)
    note = (
        f"The fraction is that of the true class. All confusions between two classes together "
        f"lower {score_name} by {columns['loss'].sum():.3f}."
    )
    return table._replace(
        note=note if len(indices) else "No class is confused with another.", text_column_count=2
    )


def build_worst_image_table(evaluation: Evaluation, max_rows: int) -> Table:
    """Tabulate the images with the lowest scores."""
    indices = evaluation.worst_images[:max_rows]
    title = f"The images with the lowest {get_heading(evaluation, evaluation.image_score_key)}"
    table = _tabulate_columns(evaluation, title, evaluation.per_image, indices)
    return table._replace(note="" if len(indices) else "No image has an error.")


def get_heading(evaluation: Evaluation, key: str) -> str:
    """Return the heading of the column `key`."""
    headings = {"loss": f"{evaluation.score_name} lost", "count": evaluation.unit}
    return {**headings, **evaluation.headings}.get(key, key.replace("_", " "))


def _tabulate_columns(
    evaluation: Evaluation, title: str, columns: Columns, indices: np.ndarray
) -> Table:
    """Format the rows of `columns` at `indices`. The first column is text."""

    def format_cell(key: str, value: object) -> str:
        if isinstance(value, float):
            return f"{value:.4f}" if key == "loss" else format_fraction(value)
        is_count = isinstance(value, int) and key != "image"
        return f"{value:,}" if is_count else escape_control_characters(str(value))

    rows = [
        [format_cell(key, column.item(row)) for key, column in columns.items()] for row in indices
    ]
    return Table(title, [get_heading(evaluation, key) for key in columns], rows)


def _list_notes(evaluation: Evaluation) -> list[str]:
    """Say which classes the mean covers, and which of them score 0 for lack of data."""
    class_count, target_count = (
        np.count_nonzero(evaluation.class_weights),
        evaluation.has_targets.sum(),
    )
    notes = [f"Classes in the mean: {class_count:,} of {len(evaluation.classes):,}."]
    if 0 < target_count < class_count:
        mean = evaluation.per_class[evaluation.score_keys[0]][evaluation.has_targets].mean()
        notes.append(
            f"Classes that are predicted, have no target, and so score 0: "
            f"{class_count - target_count:,}. Without them, {evaluation.score_name} is {mean:.3f}."
        )
    if evaluation.unpredicted_classes:
        notes.append(describe_unpredicted_classes(evaluation.unpredicted_classes))
    return notes + evaluation.list_notes()
