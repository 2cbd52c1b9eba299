"""Keyword handling for the torch classes, their other base classes, and collections."""

import contextlib
import functools
import inspect
from collections.abc import Container, Iterable, Iterator
from typing import Any

from arraymetrics._core.arguments import InputTypeError, describe_unknown_keyword
from arraymetrics._core.streaming import MethodT

# `torchmetrics.Metric` reads these from its `**kwargs`, so its signature does not show them.
_TORCHMETRICS_KEYWORDS = (
    *("compute_on_cpu", "compute_with_cache", "dist_sync_fn", "dist_sync_on_step"),
    *("distributed_available_fn", "process_group", "sync_on_compute"),
)
# torchmetrics calls the first parameter of `update` "preds", and luxonis-train "predictions".
_PREDS_ALIASES = {"preds": "predictions", "predictions": "preds"}


def list_constructor_keywords(classes: Iterable[type]) -> set[str]:
    """Return the named parameters of the constructors that `classes` define, without `self`."""
    constructors = (vars(cls)["__init__"] for cls in classes if "__init__" in vars(cls))
    return {
        parameter.name
        for constructor in constructors
        for parameter in list(inspect.signature(constructor).parameters.values())[1:]
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


@contextlib.contextmanager
def translate_keyword_error(metric_class: type, keywords: Iterable[str]) -> Iterator[None]:
    """Convert torchmetrics' `ValueError` for an unknown keyword to a `TypeError` with a hint.

    The `keywords` cannot be checked in advance, because any other base class of `metric_class` may
    consume some of them. Only those that reach torchmetrics are unknown.
    """
    try:
        yield
    except ValueError as error:
        unknown = [name for name in keywords if f"`{name}`" in str(error)]
        if not unknown or not str(error).startswith("Unexpected keyword"):
            raise
        known = {*list_constructor_keywords(metric_class.__mro__), *_TORCHMETRICS_KEYWORDS}
        known.discard("accumulator")  # the parameter of the internal base class
        message = describe_unknown_keyword(metric_class.__name__, unknown[0], known)
        raise InputTypeError(message) from None


def resolve_preds_alias(keywords: dict[str, Any], parameters: Container[str]) -> dict[str, Any]:
    """Rename the keyword `preds` or `predictions` to whichever of the two is in `parameters`."""
    for name, alias in _PREDS_ALIASES.items():
        if alias in keywords and name not in keywords and name in parameters:
            return {name if key == alias else key: value for key, value in keywords.items()}
    return keywords


def accept_preds_alias(update: MethodT) -> MethodT:
    """Make the method `update` accept both `preds=` and `predictions=`.

    Its signature still shows only one, because frameworks pass every parameter that they find.
    """
    parameters = set(inspect.signature(update).parameters)

    @functools.wraps(update)
    def call_update(*args: Any, **keywords: Any) -> Any:
        return update(*args, **resolve_preds_alias(keywords, parameters))

    return call_update  # type: ignore[return-value]
