"""The options and the output that all detection subcommands have in common."""

import argparse
import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from arraymetrics._metrics.average_precision.options import parse_settings
from arraymetrics._metrics.average_precision.protocols import PROTOCOLS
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
from arraymetrics.cli._operating_point import (
    RATE_KEYS,
    build_operating_point_table,
    flatten_operating_point,
)
from arraymetrics.cli._output import (
    add_image_directory_argument,
    add_output_arguments,
    check_page_options,
    format_json,
    format_page_title,
    parse_score,
    print_and_save,
)
from arraymetrics.cli._output_paths import add_output_file_argument
from arraymetrics.io._dataset import DataSet
from arraymetrics.report import DetectionReport
from arraymetrics.report._csv import save_columns
from arraymetrics.report._detection.comparison_tables import DetectionComparison
from arraymetrics.report._detection.errors import flatten_errors
from arraymetrics.report._tables import format_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Takes the path of the ground truth and the path of the results.
DataSetLoader: TypeAlias = Callable[[Path, Path], DataSet]

_RESAMPLE_COUNT = 1000  # for confidence intervals
_CLASS_ROWS = 10  # that --compare prints without --per-class
_GATED_KEY_PREFIXES = ("map", "mar", "best_precision", "best_recall", "best_f1")


def add_directory_arguments(
    parser: argparse.ArgumentParser, label_contents: str, result_contents: str
) -> None:
    """Add the input arguments of a format with many files.

    Args:
        parser: The subcommand's parser.
        label_contents: Describes the files in the label directory, for the help text.
        result_contents: Describes the files in the results directory.
    """
    add = parser.add_argument
    container = "a directory or zip file"
    add("ground_truth", type=Path, metavar="LABELS", help=f"{container} with {label_contents}")
    add("results", type=Path, metavar="RESULTS", help=f"{container} with {result_contents}")
    add("--images", type=Path, metavar="FILE", help="evaluate only these images, one per line")


def add_evaluation_arguments(parser: argparse.ArgumentParser, default_protocol: str) -> None:
    """Add the options that `evaluate_files` reads. `default_protocol` is only for the help text."""
    add = parser.add_argument
    add(
        "--protocol",
        choices=list(PROTOCOLS),
        help=f"the evaluation protocol (default: {default_protocol})",
    )
    add(
        "--max-dets",
        type=int,
        nargs="+",
        metavar="N",
        help="the maximum numbers of detections to evaluate (default: set by the protocol, such "
        "as 1 10 100 for coco)",
    )
    add("--per-class", action="store_true", help="add AP, AR and the best F1 of each class")
    add("--errors", action="store_true", help="add the error types and their effect on AP")
    add("--score", type=parse_score, help="add precision and recall at this score threshold")
    add("--compare", type=Path, metavar="OTHER", help="compare with another model's results")
    add_output_file_argument(
        parser, "--matches", "FILE.csv", "save the match outcome of each object", ".csv"
    )
    add_output_file_argument(
        parser, "--changes", "FILE.csv", "save the targets that OTHER fixes or breaks", ".csv"
    )
    plot_help = "save the plots; the suffix selects PNG, SVG or PDF"
    add_output_file_argument(parser, "--plot", "FILE", plot_help, ".png", ".svg", ".pdf")
    add_output_arguments(parser)
    add_image_directory_argument(parser)
    add_gate_arguments(parser, "--fail-under", "--max-drop", "--max-class-drop")


def evaluate_files(
    options: argparse.Namespace,
    load_dataset: DataSetLoader,
    iou_type: str = "bbox",
    **settings: Any,
) -> None:
    """Load and evaluate the files, print the report, and save the requested output files.

    Args:
        options: The parsed command line.
        load_dataset: The reader of the subcommand's format.
        iou_type: The IoU type of the data sets that `load_dataset` returns.
        **settings: Additional arguments for `DataSet.report`.
    """
    # Validate the options before the files are loaded, which is slow.
    _check_plot_options(options)
    check_page_options(options)
    if options.changes and not options.compare:
        raise ValueError("--changes requires --compare with the other model's results.")
    common_settings = {"protocol": options.protocol, "max_detection_thresholds": options.max_dets}
    parse_settings(common_settings | {"iou_type": iou_type, "protocol": options.protocol or "coco"})
    settings |= common_settings | {"progress": True}

    dataset = load_dataset(options.ground_truth, options.results)
    other_dataset = load_dataset(options.ground_truth, options.compare) if options.compare else None
    needs_diagnostics = bool(options.html or options.errors or options.matches or options.compare)
    report = _add_missing_images(dataset, other_dataset).report(
        diagnostics=needs_diagnostics, **settings
    )
    other_report = None
    if other_dataset is not None:
        other_report = _add_missing_images(other_dataset, dataset).report(
            diagnostics=True, **settings
        )
    failures = _find_gate_failures(options, report, other_report)
    json_values, text_tables = _summarize_report(options, dataset, report)
    comparison, named_reports = None, [("all classes", report)]
    if other_report is not None:
        model_names = format_model_names(options.results, options.compare)
        named_reports = list(zip(model_names, (report, other_report), strict=True))
        evaluations = report._evaluation, other_report._evaluation
        comparison = DetectionComparison(*evaluations, model_names, _RESAMPLE_COUNT, options.score)
        if options.json:
            json_values |= _flatten_comparison(comparison, options.per_class)
            if options.score is not None:
                values = flatten_operating_point(other_report, options.score)
                json_values |= {f"other_{key}": value for key, value in values.items()}
        else:
            class_table = comparison.build_class_table(None if options.per_class else _CLASS_ROWS)
            text_tables += map(format_table, (comparison.build_summary_table(), class_table))
    if options.score is not None:
        table = build_operating_point_table(named_reports, options.score, options.per_class)
        text_tables.append(format_table(table))
    if options.json:  # which has no room for the notes below the tables
        warn_about_unpredicted_classes(report.unpredicted_classes, comparison)

    def save_matches(path: Path) -> None:
        min_score = -math.inf if options.score is None else options.score
        report.matches(min_score, report.iou).save_csv(path)

    def save_changes(path: Path) -> None:
        assert comparison is not None
        save_columns(path, [comparison.changed_targets.columns])

    def save_html(path: Path) -> None:
        from arraymetrics.report._detection.comparison_sections import build_comparison_sections
        from arraymetrics.report._detection.sections import save_detection_page

        title = format_page_title(options.results, options.ground_truth)
        sections = build_comparison_sections(comparison) if comparison else {}
        save_detection_page(
            path, title, report._evaluation, None, options.image_directory, sections, options.score
        )

    print_and_save(
        format_json(json_values) if options.json else "\n\n".join(text_tables),
        (options.matches, save_matches),
        (options.changes, save_changes),
        (options.plot, lambda path: report.plot(figure=_create_figure()).savefig(path)),
        (options.html, save_html),
    )
    enforce_gates(failures)


def _find_gate_failures(options: argparse.Namespace, *reports: DetectionReport | None) -> list[str]:
    """Apply the gates to the report of the results, and to that of --compare unless it is None."""
    for gate in options.gates or ():
        if gate.key in RATE_KEYS and options.score is None:
            raise ValueError(
                f"{gate.option} with the key {gate.key!r} requires --score, the threshold at which "
                f"it is measured. For the threshold with the best F1, use 'best_{gate.key}'."
            )
    models = []
    for path, report in zip((options.results, options.compare), reports, strict=True):
        if report is None or not options.gates:
            continue
        values = report.summary | {
            key: value
            for key, value in report.to_dict().items()
            if key.startswith(_GATED_KEY_PREFIXES)
        }
        if options.score is not None:
            point_values = flatten_operating_point(report, options.score)
            values |= {key: point_values[key] for key in RATE_KEYS}
        class_scores = zip(report.class_names, report.per_class["map"].tolist(), strict=True)
        models.append(
            ModelResults(path, values, {name: ap for name, ap in class_scores if ap >= 0})
        )
    return find_gate_failures(options, models)


def _check_plot_options(options: argparse.Namespace) -> None:
    """Raise an error if --plot lacks matplotlib, or has an unknown suffix."""
    if options.plot:
        supported_suffixes = _create_figure().canvas.get_supported_filetypes()
        if options.plot.suffix[1:].lower() not in supported_suffixes:
            raise ValueError(
                f"{options.plot}: --plot requires an image suffix, such as .png, .svg or .pdf."
            )


def _create_figure() -> "Figure":
    """Import matplotlib, which is optional, and create a figure without pyplot."""
    from arraymetrics.report._axes import Figure

    return Figure()


def _add_missing_images(dataset: DataSet, other: DataSet | None) -> DataSet:
    """Return `dataset` with the images that only `other` has, so that the two can be compared.

    In YOLO's format, a background image is known only to a model that has predictions on it.
    """
    if other is None:
        return dataset
    missing_ids = sorted(set(other.image_ids) - set(dataset.image_ids))
    if not missing_ids:
        return dataset
    return dataclasses.replace(dataset, image_ids=dataset.image_ids + missing_ids)


def _summarize_report(
    options: argparse.Namespace, dataset: DataSet, report: DetectionReport
) -> tuple[dict[str, Any], list[str]]:
    """Return the requested parts of `report`, both as values for --json and as text tables."""
    protocol = options.protocol or dataset.protocol
    # Scripts rely on the default output of `coco --json` containing only numbers.
    is_default_coco = protocol == options.command == "coco"
    json_values: dict[str, Any] = {} if is_default_coco else {"protocol": protocol}
    json_values |= report.summary
    text_tables = [report.to_text(options.per_class)]
    if options.per_class:
        json_values["classes"] = report.classes.tolist()
        json_values["class_names"] = list(dataset.categories.values())
        for name, column in report.per_class.items():
            json_values[f"{name}_per_class"] = column.tolist()
    if options.errors:
        errors = report.errors()
        text_tables.append(str(errors))
        json_values |= flatten_errors(errors)
    if options.score is not None:
        json_values |= flatten_operating_point(report, options.score, options.per_class)
    return json_values, text_tables


def _flatten_comparison(comparison: DetectionComparison, per_class: bool) -> dict[str, Any]:
    """Return the output of --compare as values for --json. Lists follow the first's classes."""
    differences = comparison.summary.differences
    values: dict[str, Any] = {f"other_{key}": comparison.second.summary[key] for key in differences}
    values |= flatten_differences(differences)
    values |= {f"{change}_count": count for change, count in comparison.count_changes().items()}
    if per_class:
        values |= flatten_class_comparison(
            comparison.classes, comparison.first.class_names, "map", -1.0
        )
    return values
