"""Gates: limits on the results, which make the command exit with a status of their own.

A subcommand adds the gates that suit its metrics with `add_gate_arguments`. It passes its results
to `find_gate_failures` before any output, and that list to `enforce_gates` after all output.
"""

import argparse
import functools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

_TOLERANCE = 1e-9  # a value that equals its limit passes, despite rounding errors
_CLASS_OPTION = "--max-class-drop"


class GateError(Exception):
    """Some gates failed. Each of `args` describes one failure."""


class ModelResults(NamedTuple):
    """The values of one model. One that is negative or NaN is undefined."""

    path: Path  # of the model's results, for messages
    values: Mapping[str, float]  # by key; keys with a slash are not listed in messages
    class_scores: Mapping[str, float] | None = None  # by name, for the classes that have targets


class _GateType(NamedTuple):
    is_for_error_rates: bool  # or else for scores, where higher is better
    is_relative: bool  # limits the change from the first model to the second
    description: str


class _Gate(NamedTuple):
    option: str
    key: str  # empty for `_CLASS_OPTION`
    limit: float


_GATE_TYPES = {
    "--fail-under": _GateType(False, False, "a score is below LIMIT"),
    "--fail-over": _GateType(True, False, "an error rate is above LIMIT"),
    "--max-drop": _GateType(False, True, "a score of OTHER is lower by more than LIMIT"),
    "--max-rise": _GateType(True, True, "an error rate of OTHER is higher by more than LIMIT"),
    _CLASS_OPTION: _GateType(False, True, "any class of OTHER scores lower by more than LIMIT"),
}


def add_gate_arguments(parser: argparse.ArgumentParser, *options: str) -> None:
    """Add the gates named by `options`, such as `"--fail-under"`. Each may be repeated."""
    group = parser.add_argument_group("gates, which exit with status 3 if they fail")
    for option in options:
        group.add_argument(
            option,
            dest="gates",
            action="append",
            type=functools.partial(_parse_gate, option),
            metavar="LIMIT" if option == _CLASS_OPTION else "KEY=LIMIT",
            help=f"fail if {_GATE_TYPES[option].description}",
        )


def check_gate_options(options: argparse.Namespace) -> None:
    """Raise `ValueError` if a gate needs --compare, and that is missing."""
    for gate in getattr(options, "gates", None) or ():
        if _GATE_TYPES[gate.option].is_relative and not options.compare:
            raise ValueError(f"{gate.option} requires --compare with the new model's results.")


def find_gate_failures(
    options: argparse.Namespace, models: Sequence[ModelResults], error_keys: Collection[str] = ()
) -> list[str]:
    """Describe each failure of the gates in `options`.

    Args:
        options: The parsed command line.
        models: The results of the model, and then those of --compare, if any.
        error_keys: The keys of the error rates. All other keys are scores.

    Raises:
        ValueError: If a gate's key is unknown or of the wrong type, or its value is undefined.
    """
    failures: list[str] = []
    for gate in options.gates or ():
        for name, values in _iter_gated_values(gate, models, error_keys):
            failures += _iter_failures(gate, name, values, models)
    return failures


def enforce_gates(failures: Sequence[str]) -> None:
    """Raise `GateError` if there are `failures`."""
    if failures:
        raise GateError(*failures)


def _parse_gate(option: str, argument: str) -> _Gate:
    """Parse `KEY=LIMIT`, or for `_CLASS_OPTION` only `LIMIT`."""
    key, _, limit_text = argument.rpartition("=")
    try:
        limit = float(limit_text)
    except ValueError:
        limit = math.nan
    # A percentage such as `--max-drop map=5` would pass every model.
    if not 0 <= limit <= 1 or bool(key) == (option == _CLASS_OPTION):
        form = "LIMIT" if option == _CLASS_OPTION else "KEY=LIMIT"
        raise argparse.ArgumentTypeError(
            f"expected {form}, where LIMIT is a fraction from 0 to 1, got {argument!r}"
        )
    return _Gate(option, key, limit)


def _iter_gated_values(
    gate: _Gate, models: Sequence[ModelResults], error_keys: Collection[str]
) -> Iterator[tuple[str, list[float]]]:
    """Yield the name of each value that `gate` limits, with that value `[models]`."""
    if gate.option == _CLASS_OPTION:
        class_scores = [model.class_scores or {} for model in models]
        if not class_scores[0]:
            raise ValueError(f"{gate.option} cannot be applied, since no class has targets.")
        for name in class_scores[0]:
            yield f"class {name!r}", [scores.get(name, math.nan) for scores in class_scores]
        return

    gate_type, all_keys = _GATE_TYPES[gate.option], models[0].values
    keys = [key for key in all_keys if (key in error_keys) == gate_type.is_for_error_rates]
    if gate.key in keys:
        yield gate.key, [model.values.get(gate.key, math.nan) for model in models]
    elif gate.key in all_keys:
        opposite = next(
            option
            for option, other in _GATE_TYPES.items()
            if other[:2] == (not gate_type.is_for_error_rates, gate_type.is_relative)
        )
        direction = "lower" if gate.key in error_keys else "higher"
        raise ValueError(f"A {direction} {gate.key} is better: use {opposite}, not {gate.option}.")
    else:
        choices = ", ".join(key for key in keys if "/" not in key)
        example = next((f", or a key such as {key!r}" for key in keys if "/" in key), "")
        raise ValueError(f"{gate.option} has the unknown key {gate.key!r}. Use {choices}{example}.")


def _iter_failures(
    gate: _Gate, name: str, values: Sequence[float], models: Sequence[ModelResults]
) -> Iterator[str]:
    """Describe each way in which the `values [models]` of `name` exceed the limit of `gate`."""
    for model, value in zip(models, values, strict=True):
        if not value >= 0:
            raise ValueError(
                f"{gate.option} cannot be applied: {name} is undefined for {model.path}, since no "
                "target counts toward it. Choose another key."
            )
    gate_type = _GATE_TYPES[gate.option]
    sign = 1 if gate_type.is_for_error_rates else -1  # positive toward worse values
    if gate_type.is_relative:
        before, after = values
        if (change := sign * (after - before)) > gate.limit + _TOLERANCE:
            yield (
                f"{name} {'rose' if sign > 0 else 'dropped'} by {change:.6g}, from {before:.6g} to "
                f"{after:.6g} in {models[1].path}; {gate.option} allows {gate.limit:g}."
            )
        return
    for model, value in zip(models, values, strict=True):
        if sign * (value - gate.limit) > _TOLERANCE:
            yield f"{name} is {value:.6g} in {model.path}; {gate.option} is {gate.limit:g}."
