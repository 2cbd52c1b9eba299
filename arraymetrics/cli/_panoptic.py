"""Evaluate panoptic segmentation in COCO's format: JSON files, each with its PNG files."""

import argparse
from pathlib import Path

from arraymetrics.cli._output_paths import add_implicit_inputs
from arraymetrics.cli._segmentation import add_evaluation_arguments, evaluate_files
from arraymetrics.report._segmentation.report import PanopticReport


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of the `panoptic` subcommand."""
    add = parser.add_argument
    add("ground_truth", type=Path, metavar="GT.json", help="the categories and the segments")
    add("results", type=Path, metavar="RESULTS.json", help="the predicted segments")
    for option, name in (("target", "GT"), ("pred", "RESULTS"), ("other", "OTHER")):
        description = f"the PNG files of {name} (default: its path without .json)"
        add(f"--{option}-directory", type=Path, metavar="DIR", help=description)
    add_evaluation_arguments(parser, "segments")
    add_implicit_inputs(parser, _list_default_directories)


def run_command(options: argparse.Namespace) -> None:
    """Run the `panoptic` subcommand."""
    from arraymetrics.io._panoptic.report import evaluate_panoptic_files

    if options.other_directory and not options.compare:
        raise ValueError("--other-directory requires --compare with the other model's results.")

    def evaluate_results(path: Path) -> PanopticReport:
        is_first = path is options.results  # both models may have JSON files of the same path
        return evaluate_panoptic_files(
            options.ground_truth,
            path,
            target_directory=options.target_directory,
            pred_directory=options.pred_directory if is_first else options.other_directory,
            progress=True,
        )

    evaluate_files(options, evaluate_results)


def _list_default_directories(options: argparse.Namespace) -> list[Path]:
    from arraymetrics.io._panoptic import get_default_directory

    paths = (options.ground_truth, options.results, options.compare)
    return [get_default_directory(path) for path in paths if path is not None and path.name]
