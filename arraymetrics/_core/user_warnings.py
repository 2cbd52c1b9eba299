"""Emit warnings that point to the user's line, however many frames lie in between."""

import inspect
import warnings

# The packages whose frames may lie between the user's call and a warning, such as decorators'.
_INTERMEDIATE_PACKAGES = {"arraymetrics", "contextlib", "numpy", "torch", "torchmetrics"}


def warn_caller(message: str) -> None:
    """Emit a `UserWarning` for the innermost frame that is outside `_INTERMEDIATE_PACKAGES`."""
    frame, stacklevel = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _INTERMEDIATE_PACKAGES:
        frame, stacklevel = frame.f_back, stacklevel + 1
    warnings.warn(message, stacklevel=stacklevel)
