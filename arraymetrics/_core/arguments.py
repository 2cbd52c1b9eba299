"""Validation and parsing of the settings and arguments that users pass."""

import dataclasses
import functools
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from arraymetrics._array.backend import (
    as_floats,
    detach_array,
    get_dtype_kind,
    get_namespace,
    is_array,
    is_traced,
)
from arraymetrics._array.jit import prevent_cpu_fusion
from arraymetrics._array.pytree import map_leaves
from arraymetrics._array.typing import Array

_SettingsT = TypeVar("_SettingsT")

# The dtype kinds, as `get_dtype_kind` names them, that an argument may have.
INTEGERS = ("integral",)
REALS = (*INTEGERS, "real floating")
FLAGS = (*REALS, "bool")


class InputTypeError(TypeError, ValueError):
    """An input has an invalid type or dtype.

    It is also a `ValueError`, because torchmetrics raises that for the same input.
    """


def build_settings(settings_class: type[_SettingsT], arguments: Mapping[str, Any]) -> _SettingsT:
    """Instantiate the dataclass `settings_class` from the `arguments` that are its fields.

    Other entries are ignored, so that a caller can pass `locals()`.
    """
    names = _list_init_fields(settings_class)  # type: ignore[arg-type]
    return settings_class(**{name: arguments[name] for name in names if name in arguments})


@functools.cache
def _list_init_fields(settings_class: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(settings_class) if field.init)


def describe_unknown_keyword(callable_name: str, keyword: str, known: Iterable[str]) -> str:
    """Return the error message for an unknown `keyword`, with the closest of `known` as a hint.

    This is for callables that take `**kwargs`. Python 3.13 gives such a hint for all others.
    """
    import difflib

    known = list(known)
    # A lower cutoff for names with the same prefix also matches abbreviations.
    same_prefix = [name for name in known if name[:3] == keyword[:3]]
    matches = difflib.get_close_matches(keyword, known, n=1) or difflib.get_close_matches(
        keyword, same_prefix, n=1, cutoff=0.5
    )
    hint = f" Did you mean `{matches[0]}`?" if matches else ""
    return f"{callable_name}() has no setting or argument `{keyword}`.{hint}"


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    """Raise `ValueError` unless `value`, the argument `name`, is one of `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def as_flag(name: str, value: object) -> bool:
    """Convert the argument `name` to `bool`, raising unless it equals `False` or `True`."""
    check_choice(name, value, (False, True))
    return bool(value)


def parse_positive_int(name: str, value: Any, max_value: int) -> int:
    """Convert the argument `name` to `int`, raising unless it is from 1 to `max_value`."""
    if not _is_integer(value) or not 0 < int(value) <= max_value:
        raise ValueError(
            f"Expected `{name}` to be an integer from 1 to {max_value:,}, got {value!r}."
        )
    return int(value)


def parse_non_negative_int(name: str, value: Any) -> int:
    """Convert the argument `name` to `int`, raising unless it is an integer of at least 0."""
    if not _is_integer(value) or value < 0:
        raise ValueError(f"Expected `{name}` to be an integer from 0, got {value!r}.")
    return int(value)


def _is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def parse_number_list(name: str, values: Any, max_length: int) -> tuple[Any, ...]:
    """Convert an iterable or a 1-D array of 1 to `max_length` real numbers to a tuple."""
    values = values.tolist() if hasattr(values, "tolist") else values
    items = tuple(values) if isinstance(values, Iterable) else ()
    if not items or not all(isinstance(item, numbers.Real) for item in items):
        raise ValueError(f"Expected `{name}` to be a list of numbers, got {values!r}.")
    if len(items) > max_length:
        raise ValueError(f"`{name}` has {len(items):,} values; the limit is {max_length:,}.")
    return items


def check_arrays(values_by_name: Mapping[str, Any]) -> None:
    """Raise `InputTypeError` unless all values are arrays of the same library."""
    first_name = next(iter(values_by_name), "")
    for name, value in values_by_name.items():
        if not is_array(value):
            raise InputTypeError(f"Expected {name} to be an array, got {get_type_name(value)}.")
        if get_namespace(value) is not get_namespace(values_by_name[first_name]):
            raise InputTypeError(
                f"Mixed backends: {name} is a {get_type_name(value)} but {first_name} is a "
                f"{get_type_name(values_by_name[first_name])}; use one backend."
            )


def parse_float_array(name: str, values: Array) -> Array:
    """Convert an integer or float array to floats, raising for any other dtype."""
    if get_dtype_kind(values) not in REALS:
        raise InputTypeError(f"Expected `{name}` to hold real numbers, got {values.dtype}.")
    return as_floats(values)


def get_type_name(value: object) -> str:
    """Return the type of `value` for a message, such as "list" or "torch.Tensor"."""
    package = type(value).__module__.partition(".")[0]
    return type(value).__name__ if package == "builtins" else f"{package}.{type(value).__name__}"


def parse_per_sample_array(
    name: str, argument: Any, shape: tuple[int, ...], dtype_kinds: tuple[str, ...]
) -> Array:
    """Convert an argument with one entry per image or text to a single array.

    Args:
        name: The parameter's name, for error messages.
        argument: An array, a list of arrays or a list of numbers. Arrays keep their library and
            device; numbers become a NumPy array.
        shape: The required shape, `[samples, ...]`. A trailing axis of length 1 is removed.
        dtype_kinds: The accepted dtype kinds. An argument without samples may have any.
    """
    if isinstance(argument, list | tuple) and argument and is_array(argument[0]):
        check_arrays({f"{name}[{index}]": entry for index, entry in enumerate(argument)})
        argument = get_namespace(argument[0]).stack(argument)
    values = detach_array(argument) if is_array(argument) else np.asarray(argument)
    has_samples = bool(shape[0])
    has_trailing_axis = tuple(values.shape) == (*shape, 1)
    is_empty_list = not has_samples and tuple(values.shape) == (0,)
    if has_trailing_axis or is_empty_list:
        values = get_namespace(values).reshape(values, shape)
    if tuple(values.shape) != shape:
        raise ValueError(f"{name} must have shape {shape}, got {tuple(values.shape)}.")
    if has_samples and get_dtype_kind(values) not in dtype_kinds:
        expected = "integers" if dtype_kinds == INTEGERS else "numbers"
        raise InputTypeError(f"{name} must be {expected}, got {values.dtype}.")
    return values


def check_report_state(array: Array) -> None:
    """Raise `ValueError` if `array`, from the state that a report is built of, is traced."""
    if is_traced(array):
        raise ValueError(
            "A report is built on the host, but `state` is traced. Call `report` outside `jit` "
            "and other JAX transformations."
        )


def mask_result_on_error(result: Any, error_counts: Sequence[Array]) -> Any:
    """Replace every float in the pytree `result` by NaN if a scalar in `error_counts` is nonzero.

    This reports deferred errors inside a JAX trace, where values cannot raise an exception.
    Outside a trace, `result` is returned unchanged.
    """
    if not any(map(is_traced, error_counts)):
        return result
    xp = get_namespace(next(filter(is_traced, error_counts)))
    has_error = xp.any(xp.stack([xp.astype(count, xp.bool) for count in error_counts]))
    has_error = prevent_cpu_fusion(has_error)  # or each leaf would compile a copy of all checks

    def mask_leaf(leaf: Array) -> Array:
        is_float = get_dtype_kind(leaf) == "real floating"
        return xp.where(has_error, xp.nan, leaf) if is_float else leaf

    return map_leaves(mask_leaf, result)
