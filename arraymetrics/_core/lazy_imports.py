"""Deferred imports of modules that are slow to import or that need an extra."""

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence


def make_lazy_getattr(
    package: str, names_by_module: Mapping[str, Sequence[str]], default_module: str
) -> Callable[[str], object]:
    """Return a module-level `__getattr__` that imports the exports of `package` on first use.

    Args:
        package: The full name of the package. The module names below are relative to it.
        names_by_module: The names to import from each module. A name that equals its module's name
            exports the module itself.
        default_module: The module that defines the remaining names in the package's `__all__`.
    """
    module_by_name = {name: module for module, names in names_by_module.items() for name in names}

    def import_attribute(name: str) -> object:
        if name not in module_by_name and name not in sys.modules[package].__all__:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module_name = module_by_name.get(name, default_module)
        module = importlib.import_module(f"{package}.{module_name}")
        return module if name == module_name else getattr(module, name)

    return import_attribute


@contextlib.contextmanager
def require_extra(extra: str, message_template: str) -> Iterator[None]:
    """Add an installation hint to a `ModuleNotFoundError` from the enclosed imports.

    Args:
        extra: The name of the extra that installs the missing module.
        message_template: States which feature needs the module. `{}` is replaced by its name.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        original = error.__cause__ or error  # an inner `require_extra` may have replaced it
        reason = message_template.format(getattr(original, "name", None))
        message = f"{reason}. Install arraymetrics with its `{extra}` extra."
        # Given a `name`, Python 3.15 would append a suggestion for an unrelated module.
        raise ModuleNotFoundError(message) from original
