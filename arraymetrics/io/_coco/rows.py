"""Read parsed annotations or results as columns, and name an invalid row in messages."""

import itertools
import struct
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, Literal, NoReturn

import numpy as np

from arraymetrics.io._coco.schema import Id
from arraymetrics.io._coco.source import Source

IOU_TYPE_HINT = "Is this the IoU type that the file is for?"


@dataclass(frozen=True)
class Rows:
    """Some or all of the annotations or results of one source.

    Attributes:
        source: Where the rows are from.
        noun: What messages call a row.
        items: The parsed rows. A `row` parameter is an index into this list.
        file_indices: The index of each item among all rows of the source, for messages.
    """

    source: Source
    noun: Literal["annotation", "result"]
    items: list[Any]
    file_indices: Sequence[int]

    def describe_row(self, row: int) -> str:
        """Name a row by its index in the file and its image id."""
        return f"{self.noun} {self.file_indices[row]} (on image {self.items[row].image_id!r})"

    def reject_row(self, row: int, reason: str) -> NoReturn:
        """Raise `ValueError` for a row. `reason` completes "result 3 (on image 1) ..."."""
        raise ValueError(f"{self.source}: {self.describe_row(row)} {reason}")

    def reject_missing_key(self, row: int, key: str) -> NoReturn:
        """Raise for a row without the shape `key`. In the first row, the IoU type is suspect."""
        hint = "" if self.file_indices[row] else f" {IOU_TYPE_HINT}"
        self.reject_row(row, f"has no `{key}`.{hint}")

    def reject_invalid_rows(self, is_invalid: np.ndarray, reason: str) -> None:
        """Raise for the first row that `is_invalid [rows]` flags, if there is one."""
        if is_invalid.any():
            self.reject_row(int(is_invalid.argmax()), reason)

    def warn_about_rows(self, is_flagged: np.ndarray, reason: str) -> None:
        """Warn if any of `is_flagged [rows]` is set. `reason` completes "3 annotations ..."."""
        if count := np.count_nonzero(is_flagged):
            first_row = self.describe_row(int(is_flagged.argmax()))
            self.source.emit_warning(f"{count:,} {self.noun}s {reason} The first is {first_row}.")

    def select_rows(self, is_selected: np.ndarray) -> "Rows":
        """Return the rows for which `is_selected [rows]` is true."""
        if is_selected.all():
            return self
        return replace(
            self,
            items=list(itertools.compress(self.items, is_selected)),
            file_indices=list(itertools.compress(self.file_indices, is_selected)),
        )

    def read_values(self, key: str) -> list[Any]:
        """Read the field `key` of each row. It is None where the file omits it."""
        return list(map(attrgetter(key), self.items))

    def read_floats(self, key: str, default: float) -> np.ndarray:
        """Read the field `key` as float64 `[rows]`, with `default` where it is missing."""
        values = [default if value is None else value for value in map(attrgetter(key), self.items)]
        return np.fromiter(values, np.float64, len(values))

    def read_flags(self, key: str) -> np.ndarray:
        """Read the field `key` as booleans `[rows]`, false where it is missing."""
        if not any(map(attrgetter(key), self.items)):
            return np.zeros(len(self.items), bool)
        return np.fromiter(map(attrgetter(key), self.items), bool, len(self.items))

    def read_scores(self) -> np.ndarray:
        """Read the scores as float64 `[rows]`. A score may be NaN, but not missing."""
        scores = [item.score for item in self.items]
        try:
            return stack_vectors([scores], len(scores))[0]
        except struct.error:
            self.reject_row(scores.index(None), "has no `score`.")

    def read_boxes(self) -> np.ndarray:
        """Read the xywh boxes as float64 `[rows, 4]`."""
        boxes = [item.bbox for item in self.items]
        try:
            return stack_vectors(boxes, 4)
        except (struct.error, TypeError):
            row = next(row for row, box in enumerate(boxes) if len(box or ()) != 4)
        if not boxes[row]:
            self.reject_missing_key(row, "bbox")
        self.reject_row(row, f"has {len(boxes[row])} numbers in `bbox`; expected 4.")


def lookup_ids(ids: list[Any], index_by_id: Mapping[Id, int]) -> np.ndarray:
    """Look up each of `ids` in `index_by_id`, as `[ids]` with -1 for one that is absent."""
    try:
        return np.fromiter(map(index_by_id.get, ids, itertools.repeat(-1)), np.int64, len(ids))
    except TypeError:  # an id is a list or a dict
        return lookup_ids([key if isinstance(key, Hashable) else None for key in ids], index_by_id)


def stack_vectors(vectors: Sequence[Sequence[float]], width: int) -> np.ndarray:
    """Stack to float64 `[vectors, width]`, faster than `numpy.array` does.

    Raises:
        struct.error: If a vector is not `width` numbers.
    """
    packed = b"".join(itertools.starmap(struct.Struct(f"{width}d").pack, vectors))
    return np.frombuffer(packed).reshape(len(vectors), width)
