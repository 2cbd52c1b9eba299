"""The options that normalize texts, which the `text` and `icdar` subcommands share."""

import argparse
import pkgutil
from collections.abc import Callable
from typing import Any, get_args

from arraymetrics._metrics.text.normalizers import NORMALIZER_NAMES
from arraymetrics._metrics.text.settings import UnicodeForm

# The options that are passed to a metric under the same names.
_SETTING_NAMES = (
    "strip",
    "ignore_case",
    "ignore_spaces",
    "ignore_punctuation",
    "keep_characters",
    "unicode_form",
    "normalize",
)


def add_normalization_arguments(
    parser: argparse.ArgumentParser, *, strip: bool, ignore_case: bool
) -> None:
    """Add the options to `parser`, with the given defaults for `--strip` and `--ignore-case`."""
    add = parser.add_argument_group("normalizing the texts of both inputs").add_argument
    for option, default, description in (
        ("--strip", strip, "drop white space at the ends"),
        ("--ignore-case", ignore_case, "compare without case"),
    ):
        description += " (default)" if default else ""
        add(option, action=argparse.BooleanOptionalAction, default=default, help=description)
    add("--ignore-spaces", action="store_true", help="drop all white space")
    add("--ignore-punctuation", action="store_true", help="drop punctuation")
    add("--keep-characters", metavar="CHARACTERS", help="drop all others, after --ignore-case")
    add("--unicode-form", choices=get_args(UnicodeForm), help="normalize to this form")
    add(
        "--normalizer",
        type=_parse_normalizer,
        dest="normalize",
        metavar="NAME",
        help=f"{', '.join(NORMALIZER_NAMES)}, or a function of your own as MODULE:FUNCTION",
    )


def _parse_normalizer(argument: str) -> Callable[[str], str] | str:
    """Return the name of a normalizer, or import the function `MODULE:FUNCTION`."""
    if argument in NORMALIZER_NAMES:
        return argument
    if ":" not in argument:
        raise argparse.ArgumentTypeError(
            f"expected {', '.join(NORMALIZER_NAMES)} or MODULE:FUNCTION, got {argument!r}"
        )
    try:
        function: Callable[[str], str] = pkgutil.resolve_name(argument)
    except (ImportError, AttributeError, ValueError) as error:
        raise argparse.ArgumentTypeError(
            f"cannot import {argument!r}, whose module must be installed or in PYTHONPATH: {error}"
        ) from error
    if isinstance(function, type) or not callable(function):
        raise argparse.ArgumentTypeError(
            f"expected a function at {argument!r}, got {function!r:.60}"
        )
    return function


def read_normalization_settings(options: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords of a metric that the parsed `options` stand for."""
    return {name: getattr(options, name) for name in _SETTING_NAMES}
