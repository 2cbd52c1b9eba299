"""The origin of COCO data: a file, or Python objects."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from arraymetrics._core.arguments import InputTypeError, get_type_name


@dataclass(frozen=True)
class Source:
    """Ground truth or results that have not been parsed yet.

    Attributes:
        name: The path or the parameter name, for messages.
        data: A `Path`, or the Python objects that parsing the file would give.
        is_indexed: Whether pycocotools has loaded the data, which gives each result an `area`.
    """

    name: str
    data: Any
    is_indexed: bool = False

    def __str__(self) -> str:
        return self.name

    def emit_warning(self, message: str) -> None:
        """Warn with `message`, prefixed by the source's name."""
        warnings.warn(f"{self}: {message}", stacklevel=2)


def make_source(value: object, parameter_name: str) -> Source:
    """Wrap an argument that is a path, parsed JSON, or a `COCO` object of pycocotools."""
    if isinstance(value, str | os.PathLike):
        return Source(str(Path(value)), Path(value))
    if isinstance(value, Mapping | list | tuple):
        return Source(f"`{parameter_name}`", value)
    if isinstance(dataset := getattr(value, "dataset", None), Mapping):
        return Source(f"`{parameter_name}`", dataset, is_indexed=True)
    raise InputTypeError(
        f"Expected `{parameter_name}` to be a path, a dict, a list or a COCO object, got "
        f"{get_type_name(value)}."
    )
