"""Evaluate oriented boxes in DOTA's format."""

import argparse
import functools

from arraymetrics.cli._detection import (
    add_directory_arguments,
    add_evaluation_arguments,
    evaluate_files,
)
from arraymetrics.io._dota import DOTA_VERSIONS, load_dota


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of the `dota` subcommand."""
    add_directory_arguments(
        parser, "one text file per image", "one text file per class, such as Task1_ship.txt"
    )
    parser.add_argument(
        "--version",
        choices=DOTA_VERSIONS,
        help="the DOTA version (default: 1.0); only 1.0 ignores difficult objects",
    )
    add_evaluation_arguments(parser, "dota")


def run_command(options: argparse.Namespace) -> None:
    """Run the `dota` subcommand."""
    load_dataset = functools.partial(
        load_dota, version=options.version, images=options.images, progress=True
    )
    evaluate_files(options, load_dataset, "polygon")
