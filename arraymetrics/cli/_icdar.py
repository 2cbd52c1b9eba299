"""Evaluate text detection and spotting in ICDAR 2015's format."""

import argparse
from pathlib import Path

import numpy as np

from arraymetrics.cli._gates import (
    ModelResults,
    add_gate_arguments,
    enforce_gates,
    find_gate_failures,
)
from arraymetrics.cli._normalization import add_normalization_arguments, read_normalization_settings
from arraymetrics.cli._output import (
    add_output_arguments,
    format_json,
    format_page_title,
    parse_score,
    print_and_save,
)
from arraymetrics.io._icdar import count_regions, load_icdar
from arraymetrics.io._icdar_lines import ICDAR_SHAPES
from arraymetrics.report._html import save_page
from arraymetrics.report._tables import Table, format_table

_METRIC_NAMES = ("precision", "recall", "hmean")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of the `icdar` subcommand."""
    add = parser.add_argument
    container = "a directory or zip file"
    add("ground_truth", type=Path, metavar="GT", help=f"{container} with gt_img_1.txt, ...")
    add("results", type=Path, metavar="RESULTS", help=f"{container} with res_img_1.txt, ...")
    add(
        "--word-spotting",
        action="store_true",
        help="evaluate only targets that are dictionary words",
    )
    add(
        "--shape",
        choices=ICDAR_SHAPES,
        help="whether a line has two corners, four or any number (default: what the lines prove)",
    )
    add(
        "--scores",
        action=argparse.BooleanOptionalAction,
        help="whether each result has a score between the coordinates and the text",
    )
    add("--score", type=parse_score, help="evaluate only the results with at least this score")
    add(
        "--ignore-mark",
        choices=["###", "#"],
        help="the text of a don't-care region: ICDAR's ### (default), or also Total-Text's #",
    )
    add_normalization_arguments(parser, strip=False, ignore_case=True)
    add_output_arguments(parser)
    add_gate_arguments(parser, "--fail-under")


def run_command(options: argparse.Namespace) -> None:
    """Run the `icdar` subcommand."""
    from arraymetrics._metrics.spotting import text_spotting

    preds, targets = load_icdar(
        options.ground_truth,
        options.results,
        shape=options.shape,
        scores=options.scores,
        progress=True,
    )
    for path, images in (options.ground_truth, targets), (options.results, preds):
        if options.word_spotting and "texts" not in images[0]:
            raise ValueError(f"--word-spotting requires texts, but the lines in {path} have none.")
    if options.score is not None:
        if "scores" not in preds[0] and count_regions(preds):
            raise ValueError(
                f"--score requires scores, but the lines in {options.results} have none."
            )
        preds = [
            image | {"valid": image.get("scores", np.empty(0)) >= options.score} for image in preds
        ]
    result = text_spotting(
        preds,
        targets,
        word_spotting=options.word_spotting,
        ignore_mark=options.ignore_mark,
        **read_normalization_settings(options),
    )
    metrics = {name: float(value) for name, value in result.items()}

    note = (
        f"{len(targets):,} images, with {count_regions(targets):,} regions and "
        f"{count_regions(preds):,} results."
    )
    if options.score is not None:
        note += f" Results with a score below {options.score:g} are dropped."
    table = _build_summary_table(metrics, options.word_spotting, note)
    title = format_page_title(options.results, options.ground_truth)
    failures = find_gate_failures(options, [ModelResults(options.results, metrics)])
    print_and_save(
        format_json(metrics) if options.json else format_table(table),
        (options.html, lambda path: save_page(path, title, {"Summary": [table]})),
    )
    enforce_gates(failures)


def _build_summary_table(metrics: dict[str, float], word_spotting: bool, note: str) -> Table:
    """Build a table with a row for detection, and one for recognition if `metrics` includes it."""
    task_by_prefix = {"": "detection", "e2e_": "word spotting" if word_spotting else "end to end"}
    rows = [
        [task, *(f"{metrics[prefix + name]:.4f}" for name in _METRIC_NAMES)]
        for prefix, task in task_by_prefix.items()
        if f"{prefix}hmean" in metrics
    ]
    return Table("ICDAR 2015 summary", ["task", "precision", "recall", "H-mean"], rows, note)
