"""Evaluate results in the VOC development kit's format against XML annotations."""

import argparse
import functools

from arraymetrics.cli._detection import (
    add_directory_arguments,
    add_evaluation_arguments,
    evaluate_files,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of the `voc` subcommand."""
    add_directory_arguments(
        parser, "one XML file per image", "one text file per class, such as comp4_det_test_dog.txt"
    )
    add_evaluation_arguments(parser, "voc, used since 2010; voc07 is VOC2007's 11-point AP")


def run_command(options: argparse.Namespace) -> None:
    """Run the `voc` subcommand."""
    # This import requires the optional defusedxml, which --help must not need.
    from arraymetrics.io._voc import load_voc

    evaluate_files(options, functools.partial(load_voc, images=options.images, progress=True))
