"""Evaluate boxes in the CSV files of Open Images, by the challenge's rules."""

import argparse
import functools
from pathlib import Path

from arraymetrics.cli._detection import add_evaluation_arguments, evaluate_files
from arraymetrics.io._openimages.files import load_openimages


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of the `openimages` subcommand."""
    add = parser.add_argument
    add("ground_truth", type=Path, metavar="BOXES.csv", help="the annotated boxes")
    add("results", type=Path, metavar="RESULTS.csv", help="the detections, one in each row")
    # The challenge's metric needs both files, so each must be given or declined.
    add_one = parser.add_mutually_exclusive_group(required=True).add_argument
    add_one("--labels", type=Path, metavar="LABELS.csv", help="the verified image-level labels")
    add_one(
        "--no-labels",
        action="store_true",
        help="evaluate every class in every image, which is not the challenge's metric",
    )
    add_one = parser.add_mutually_exclusive_group(required=True).add_argument
    add_one("--hierarchy", type=Path, metavar="HIERARCHY.json", help="the class hierarchy")
    add_one(
        "--no-hierarchy",
        action="store_true",
        help="do not expand the annotations, which is the challenge's metric only if they are "
        "expanded already",
    )
    add("--class-descriptions", type=Path, metavar="FILE.csv", help="the classes' display names")
    add("--images", type=Path, metavar="FILE", help="evaluate only these images, one per line")
    add_evaluation_arguments(parser, "openimages")


def run_command(options: argparse.Namespace) -> None:
    """Run the `openimages` subcommand."""
    load_dataset = functools.partial(
        load_openimages,
        labels=options.labels,
        hierarchy=options.hierarchy,
        class_descriptions=options.class_descriptions,
        images=options.images,
        progress=True,
    )
    evaluate_files(options, load_dataset)
