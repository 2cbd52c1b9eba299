"""Printing and saving of results, for every subcommand."""

import argparse
import importlib
import json
import math
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from arraymetrics.cli._output_paths import add_output_file_argument


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options --json and --html."""
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object instead of the tables"
    )
    add_output_file_argument(
        parser, "--html", "FILE", "save the report as a self-contained HTML file", ".html", ".htm"
    )


def add_image_directory_argument(parser: argparse.ArgumentParser) -> None:
    """Add the option --image-directory, which `check_page_options` validates."""
    parser.add_argument(
        "--image-directory",
        type=Path,
        metavar="DIR",
        help="the images, on which the page of --html draws the errors",
    )


def check_page_options(options: argparse.Namespace) -> None:
    """Raise an error if --html lacks matplotlib, or if --image-directory cannot be used."""
    if options.html:
        importlib.import_module("arraymetrics.report._axes")
    if options.image_directory is None:
        return
    if not options.html:
        raise ValueError("--image-directory requires --html, whose page shows the images.")
    if not options.image_directory.is_dir():
        raise ValueError(f"{options.image_directory}: --image-directory requires a directory.")


def parse_count(argument: str) -> int:
    """Parse a number of rows to print."""
    if not argument.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a non-negative integer, got {argument!r}")
    return int(argument)


def parse_score(argument: str) -> float:
    """Parse the value of --score."""
    try:
        score = float(argument)
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise argparse.ArgumentTypeError(f"expected a finite number, got {argument!r}")
    return score


def format_json(values: Mapping[str, object]) -> str:
    """Format `values` as strict JSON, in which NaN and infinities become null."""
    return json.dumps({key: _replace_non_finite(value) for key, value in values.items()})


def _replace_non_finite(value: object) -> object:
    """Replace NaN and infinities by None, recursively in lists and tuples."""
    if isinstance(value, list | tuple):
        return list(map(_replace_non_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def format_page_title(results: Path, ground_truth: Path) -> str:
    """Format an HTML report's title. It omits parent directories, since reports are shared."""
    return f"{results.absolute().name} against {ground_truth.absolute().name}"


def print_and_save(text: str, *outputs: tuple[Path | None, Callable[[Path], object]]) -> None:
    """Print `text`, then call `save(path)` for each `(path, save)` whose path is not None."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        # The reader has closed the pipe, as `| head` does. Redirect the output, or Python would
        # report the same error when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        for path, save in outputs:
            if path is not None:
                save(path)
