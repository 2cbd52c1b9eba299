"""The options and the output that the `semantic` and `panoptic` subcommands have in common."""

import argparse
import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from arraymetrics.cli._comparison import (
    flatten_class_comparison,
    flatten_differences,
    format_model_names,
    warn_about_unpredicted_classes,
)
from arraymetrics.cli._gates import (
    ModelResults,
    add_gate_arguments,
    enforce_gates,
    find_gate_failures,
)
from arraymetrics.cli._output import (
    add_image_directory_argument,
    add_output_arguments,
    check_page_options,
    format_json,
    format_page_title,
    parse_count,
    print_and_save,
)
from arraymetrics.cli._output_paths import add_output_file_argument
from arraymetrics.report._comparison import ModelComparison
from arraymetrics.report._segmentation import tables
from arraymetrics.report._segmentation.report import PanopticReport, SegmentationReport
from arraymetrics.report._tables import Table, format_table

_RESAMPLE_COUNT = 1000  # for confidence intervals
_CLASS_ROWS = 10  # that --compare prints without --per-class
_CONFUSION_ROWS = 10  # that --errors prints
_CSV_OPTIONS = {
    "classes": "--class-csv",
    "images": "--image-csv",
    "confusions": "--confusion-csv",
    "segments": "--segment-csv",
}


def add_evaluation_arguments(parser: argparse.ArgumentParser, *extra_csv_tables: str) -> None:
    """Add the options that `evaluate_files` reads."""
    add = parser.add_argument
    add("--per-class", action="store_true", help="add the scores of each class")
    add("--errors", action="store_true", help="add the errors that lower the score the most")
    add("--worst", type=parse_count, metavar="N", help="add the N images with the lowest scores")
    add("--intervals", action="store_true", help="add 95%% confidence intervals")
    add("--compare", type=Path, metavar="OTHER", help="compare with another model's results")
    for table in ("classes", "images", "confusions", *extra_csv_tables):
        description = f"save the table of {table}"
        add_output_file_argument(parser, _CSV_OPTIONS[table], "FILE.csv", description, ".csv")
    add_output_arguments(parser)
    add_image_directory_argument(parser)
    add_gate_arguments(parser, "--fail-under", "--max-drop", "--max-class-drop")


def evaluate_files(
    options: argparse.Namespace, evaluate_results: Callable[[Path], SegmentationReport]
) -> None:
    """Evaluate the results and those of --compare, print the report, and save the output files."""
    check_page_options(options)  # before the files are read, which is slow
    paths = [path for path in (options.results, options.compare) if path is not None]
    report, *other_reports = reports = [evaluate_results(path) for path in paths]
    failures = find_gate_failures(options, list(map(_collect_gated_values, paths, reports)))
    json_values, text_tables = _summarize_report(options, report)
    comparison = None
    for other_report in other_reports:
        model_names = format_model_names(options.results, options.compare)
        comparison = report._build_comparison(other_report, model_names, _RESAMPLE_COUNT)
        if options.json:
            json_values |= _flatten_comparison(comparison, report, options.per_class)
        else:
            class_table = comparison.build_class_table(None if options.per_class else _CLASS_ROWS)
            text_tables += [comparison.build_summary_table(), class_table]
    if options.json:  # which has no room for the notes below the tables
        warn_about_unpredicted_classes(report.unpredicted_classes, comparison)

    def save_html(path: Path) -> None:
        from arraymetrics.report._segmentation.sections import save_segmentation_page

        title = format_page_title(options.results, options.ground_truth)
        save_segmentation_page(
            path,
            title,
            report._evaluation,
            _RESAMPLE_COUNT,
            options.image_directory,
            None,
            comparison,
        )

    csv_outputs = [
        (
            getattr(options, option.removeprefix("--").replace("-", "_"), None),
            functools.partial(report.save_csv, table=table),
        )
        for table, option in _CSV_OPTIONS.items()
    ]
    text = format_json(json_values) if options.json else "\n\n".join(map(format_table, text_tables))
    print_and_save(text, *csv_outputs, (options.html, save_html))
    enforce_gates(failures)


def _collect_gated_values(path: Path, report: SegmentationReport) -> ModelResults:
    evaluation = report._evaluation
    scores = report.per_class[evaluation.score_keys[0]].tolist()
    rows = zip(report.class_names, scores, evaluation.has_targets, strict=True)
    class_scores = {name: score for name, score, has_targets in rows if has_targets}
    return ModelResults(path, report.summary | report.to_dict(), class_scores)


def _summarize_report(
    options: argparse.Namespace, report: SegmentationReport
) -> tuple[dict[str, Any], list[Table]]:
    """Return the requested parts of `report`, both as values for --json and as tables."""
    evaluation, values = report._evaluation, dict[str, Any](report.summary)
    intervals = report.interval(_RESAMPLE_COUNT) if options.intervals else None
    for key, (low, high) in (intervals or {}).items():
        values |= {f"{key}_low": low, f"{key}_high": high}
    text_tables = [tables.build_summary_table(evaluation, intervals)]
    if options.per_class:
        values |= {"classes": report.classes.tolist(), "class_names": report.class_names}
        values |= {f"{key}_per_class": column.tolist() for key, column in report.per_class.items()}
        text_tables.append(tables.build_class_table(evaluation))
    if options.errors:
        if isinstance(report, PanopticReport):
            for name, count, loss in zip(*report.errors().values(), strict=True):
                values |= {f"{name}_count": int(count), f"{name}_loss": float(loss)}
        confusions = report.confusions(_CONFUSION_ROWS)
        values |= {f"confusion_{key}": column.tolist() for key, column in confusions.items()}
        text_tables += evaluation.build_error_tables()
        text_tables.append(tables.build_confusion_table(evaluation, _CONFUSION_ROWS))
    if options.worst is not None:
        values["worst"] = report.worst(options.worst)["image"].tolist()
        text_tables += [tables.build_worst_image_table(evaluation, options.worst)] * (
            options.worst > 0
        )
    return values, text_tables


def _flatten_comparison(
    comparison: ModelComparison, report: SegmentationReport, per_class: bool
) -> dict[str, Any]:
    """Return the output of --compare as values for --json."""
    values: dict[str, Any] = {f"other_{key}": x for key, x in comparison.summary.second.items()}
    values |= flatten_differences(comparison.summary.differences)
    if per_class:
        key = report._evaluation.score_keys[0]
        values |= flatten_class_comparison(comparison.classes, report.class_names, key, math.nan)
    return values
