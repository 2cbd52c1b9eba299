"""Discovery of the tables, patterns and strings that a Python callable reads.

The search follows closures, defaults, globals, the arguments of a `partial`, and the attributes
that the code names. It leaves out what commonly differs between processes with the same function:
numbers, flags, paths, the order of items, and the globals of installed packages.
"""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

_PATH = re.compile(r"(?:[A-Za-z]:|\\)\\.*|[\w.~@:=-]*(?:/[\w.~@:=, -]+)+/?")
_INSTALLED_FILE = re.compile(r"[\\/](?:site|dist)-packages[\\/]")
_MAX_DEPTH = 32


class _Scope(NamedTuple):
    """What is known about the code that reads a value."""

    names: frozenset[str] = frozenset()  # the names of its attributes and globals
    keys: frozenset[str] = frozenset()  # its string literals that are identifiers
    is_installed: bool = False  # whether it belongs to an installed package


def describe_captured_data(function: Callable[..., Any]) -> set[str]:
    """Return a canonical description of each table, pattern and string that `function` reads."""
    collector = _Collector()
    collector.visit(function, "", _Scope(), 0)
    return collector.descriptions


def iter_string_constants(value: object) -> Iterator[str]:
    """Yield the strings in a code object, a tuple or a frozenset, recursively.

    Nested code objects are included, since some Python versions compile a comprehension to one.
    """
    if isinstance(value, str):
        yield value
    elif isinstance(value, CodeType | tuple | frozenset):
        for constant in value.co_consts if isinstance(value, CodeType) else value:
            yield from iter_string_constants(constant)


class _Collector:
    """A depth-first search that runs none of the user's code."""

    def __init__(self) -> None:
        self.descriptions: set[str] = set()
        # The values are kept so that their ids stay unique.
        self._visited: dict[tuple[int, _Scope], object] = {}

    def visit(self, value: Any, name: str, scope: _Scope, depth: int) -> None:
        """Describe the data in `value`, which code of `scope` reads as the variable `name`."""
        if isinstance(value, str | re.Pattern):
            text = value if isinstance(value, str) else value.pattern
            if not _is_path(value):  # sorted, since it may have been joined from a set
                self.descriptions.add(f"{name}={sorted(text)!a}")
        elif depth < _MAX_DEPTH and (id(value), scope) not in self._visited:
            self._visited[id(value), scope] = value
            for child in self._iter_children(value, scope):
                self.visit(*child, depth + 1)

    def _iter_children(self, value: Any, scope: _Scope) -> Iterator[tuple[Any, str, _Scope]]:
        """Yield the arguments of `visit` for each value that is read through `value`."""
        if isinstance(value, dict | MappingProxyType):
            if _is_lookup_table(value, scope):
                yield from self._describe_items(list(value.items()), scope)
            else:  # a configuration, whose other entries do not concern the function
                keys = value.keys() & (scope.names | scope.keys)
                yield from ((value[key], key, scope) for key in keys)
        elif isinstance(value, list | tuple | set | frozenset):
            yield from self._describe_items(list(value), scope)
        elif isinstance(value, FunctionType):
            yield from _iter_variables(value)
        elif isinstance(value, functools.partial):
            scope = _get_scope(value.func)
            yield value.func, "", scope
            yield from ((item, str(index), scope) for index, item in enumerate(value.args))
            yield from ((item, key, scope) for key, item in value.keywords.items())
        elif isinstance(value, MethodType | BuiltinMethodType):
            yield getattr(value, "__func__", None), "", scope
            yield value.__self__, "", _get_scope(value)
        elif not isinstance(value, int | float | None):
            yield from _iter_attributes(value, scope)

    def _describe_items(self, items: list[Any], scope: _Scope) -> Iterator[tuple[Any, str, _Scope]]:
        """Describe the literal `items` of a container as one table, and yield the others."""
        literals = sorted(ascii(item) for item in items if _is_literal(item) and not _is_path(item))
        if literals:
            self.descriptions.add(",".join(literals))
        yield from ((item, "", scope) for item in items if not _is_literal(item))


def _iter_variables(function: FunctionType) -> Iterator[tuple[Any, str, _Scope]]:
    """Yield the defaults, closure variables and globals of `function`."""
    if _is_in_standard_library(function.__globals__.get("__name__")):
        return
    scope = _get_scope(function)
    variables = {str(index): value for index, value in enumerate(function.__defaults__ or ())}
    variables |= function.__kwdefaults__ or {}
    if not scope.is_installed:  # a package's globals include caches that other callers fill
        global_names = _list_names(function.__code__) & function.__globals__.keys()
        variables |= {name: function.__globals__[name] for name in global_names}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            variables[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    for name, value in variables.items():
        if not name.startswith("__"):
            yield value, name, scope


def _iter_attributes(owner: object, scope: _Scope) -> Iterator[tuple[Any, str, _Scope]]:
    """Yield the attributes of an object, a class or a module that code of `scope` may read."""
    if isinstance(owner, ModuleType) and (
        _is_in_standard_library(owner.__name__)
        or _INSTALLED_FILE.search(vars(owner).get("__file__") or "")
    ):
        return
    names = {name for name in scope.names if not name.startswith("__")}
    for name in {*names, "__call__", "__wrapped__"}:
        value = inspect.getattr_static(owner, name, None)
        if isinstance(value, property):
            value = value.fget
        elif isinstance(value, staticmethod | classmethod):
            value = value.__func__
        if isinstance(value, FunctionType):
            method_scope = _get_scope(value)
            if method_scope.is_installed and not scope.is_installed and name in names:
                continue  # such as a logger's method
            yield owner, "", method_scope
        yield value, name, scope


def _get_scope(function: object) -> _Scope:
    """Return the scope of a function or a method. It is empty for the standard library's."""
    code = getattr(function, "__code__", None)
    namespace = getattr(function, "__globals__", {})
    if not isinstance(code, CodeType) or _is_in_standard_library(namespace.get("__name__")):
        return _Scope()
    literals = filter(str.isidentifier, iter_string_constants(code))
    is_installed = bool(_INSTALLED_FILE.search(code.co_filename))
    return _Scope(frozenset(_list_names(code)), frozenset(literals), is_installed)


def _list_names(code: CodeType) -> set[str]:
    """Return the names of the globals and attributes in `code` and in its nested functions."""
    nested = (_list_names(item) for item in code.co_consts if isinstance(item, CodeType))
    return set(code.co_names).union(*nested)


def _is_lookup_table(mapping: Any, scope: _Scope) -> bool:
    """Return whether `mapping` is indexed by text, unlike a configuration with named entries."""
    if all(isinstance(key, int) for key in mapping):  # for `str.translate`
        return True
    has_one_type = len(set(map(type, mapping.values()))) == 1
    return has_one_type and not any(literal in mapping for literal in scope.keys)


def _is_literal(value: object) -> bool:
    """Return whether `value` consists of strings, integers and None, so its repr is canonical."""
    if isinstance(value, tuple | list):
        return all(isinstance(item, str | int | None) for item in value)
    return isinstance(value, str | int | None)


def _is_path(value: object) -> bool:
    return isinstance(value, str) and _PATH.fullmatch(value) is not None


def _is_in_standard_library(module_name: object) -> bool:
    return str(module_name).partition(".")[0] in sys.stdlib_module_names
