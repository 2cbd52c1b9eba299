"""The `arraymetrics` command."""

import argparse
import atexit
import gc
import importlib
import io
import sys
import warnings
from collections.abc import Sequence
from typing import Literal

from arraymetrics.cli._gates import GateError, check_gate_options
from arraymetrics.cli._output_paths import check_output_paths

# The subcommand NAME is implemented by the module `_NAME` of this package: see `_build_parser`.
COMMANDS = ("coco", "voc", "yolo", "dota", "openimages", "semantic", "panoptic", "icdar", "text")

_FAILED_GATE_STATUS = 3
_INTERRUPTED_STATUS = 130  # the shell's convention: 128 + SIGINT
# Imports and parsers allocate many objects and few cycles, so the default collects in vain.
_GC_THRESHOLD = 100_000


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with `arguments`, by default `sys.argv[1:]`, and return the exit status."""
    if arguments is None:
        arguments = sys.argv[1:]
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)  # the collections at exit take a tenth of a short run
    try:
        return _run_command(arguments)
    except KeyboardInterrupt:
        return _INTERRUPTED_STATUS


def _run_command(arguments: Sequence[str]) -> int:
    """Import and run the subcommand, print any error, and return the exit status."""
    # For a fast start, only the requested subcommand is imported.
    requested_commands = [name for name in COMMANDS if name in arguments[:1]]
    options = _build_parser(requested_commands or COMMANDS).parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A class name may have characters that the output encoding cannot represent.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _print_warning
            check_output_paths(options)
            check_gate_options(options)
            options.run_command(options)
    except GateError as error:
        for failure in error.args:
            _print_message("gate failed", failure)
        return _FAILED_GATE_STATUS
    except OSError as error:
        _print_message("error", f"{error.filename}: {error.strerror}." if error.filename else error)
    except (ValueError, ModuleNotFoundError) as error:
        _print_message("error", error)
    except MemoryError:
        _print_message("error", "Out of memory. Evaluation needs several times the files' size.")
    else:
        return 0
    return 1


def _build_parser(command_names: Sequence[str]) -> argparse.ArgumentParser:
    """Import the module of each subcommand, whose docstring is the help text, and register it."""
    parser = argparse.ArgumentParser("arraymetrics", description="Exact detection and OCR metrics.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name in command_names:
        module = importlib.import_module(f"{__name__}._{name}")
        subparser = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(subparser)
        subparser.set_defaults(run_command=module.run_command)
    return parser


def _print_warning(message: Warning | str, *_args: object, **_kwargs: object) -> None:
    """Replace `warnings.showwarning`, omitting the category and the source location."""
    _print_message("warning", message)


def _print_message(severity: Literal["warning", "error", "gate failed"], message: object) -> None:
    """Print `message` as one line on standard error."""
    # This imports NumPy, which must wait until `main` can handle Ctrl-C.
    from arraymetrics.report._names import escape_control_characters

    print(f"arraymetrics: {severity}: {escape_control_characters(str(message))}", file=sys.stderr)
