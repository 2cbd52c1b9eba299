"""Convert a chunk of parsed results to columns, in any process.

Nothing here needs the ground truth, so workers can convert the results while that is being read.
"""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from arraymetrics._core.accumulator import Table
from arraymetrics._instances.geometry.boxes import BOXES
from arraymetrics._instances.geometry.keypoints import KEYPOINTS
from arraymetrics.io._coco.keypoints import read_pred_keypoints
from arraymetrics.io._coco.masks import read_masks
from arraymetrics.io._coco.rows import Rows, lookup_ids
from arraymetrics.io._coco.schema import Id

KEYPOINT_COUNTS = "keypoint_counts"  # a column with the number of points that each result gives
# A result may have these names beside its ids. They are read only to check the ids.
ID_KEY_BY_NAME_KEY = {"category_name": "category_id", "file_name": "image_id"}


class IdColumn(NamedTuple):
    """A dictionary-encoded column: row i has the id `values[codes[i]]`."""

    values: list[Id]
    codes: np.ndarray

    @classmethod
    def encode(cls, ids: list[Id]) -> "IdColumn":
        """Encode the id of each row."""
        try:
            integers = np.frombuffer(struct.pack(f"{len(ids)}q", *ids), np.int64)
        except struct.error:  # an id is a string, or too large
            code_by_id = {key: code for code, key in enumerate(dict.fromkeys(ids))}
            return cls(list(code_by_id), lookup_ids(ids, code_by_id).astype(np.int32))
        values, codes = np.unique(integers, return_inverse=True)
        return cls([*values.tolist()], codes.astype(np.int32))

    @classmethod
    def concat(cls, columns: Sequence["IdColumn"]) -> "IdColumn":
        """Join the rows of one or more columns. `values` may then have duplicates."""
        values: list[Id] = []
        codes = []
        for column in columns:
            codes.append(column.codes + len(values))
            values += column.values
        return cls(values, np.concat(codes))

    def get_id(self, row: int | np.integer) -> Id:
        """Return the id of one row."""
        return self.values[self.codes[row]]

    def lookup(self, index_by_id: Mapping[Id, int]) -> np.ndarray:
        """Look up each row's id, as `[rows]` with -1 for one that is absent."""
        return lookup_ids(self.values, index_by_id).take(self.codes)


class NamedRow(NamedTuple):
    """The first result of a chunk with a certain name and id."""

    row: int
    name_key: str  # of `ID_KEY_BY_NAME_KEY`
    name: str


class ResultColumns(NamedTuple):
    """A chunk of results.

    Attributes:
        image_ids: Each result's `image_id`.
        category_ids: Each result's `category_id`.
        named_rows: The names that the results give.
        table: "scores", the shapes, and for results that pycocotools has loaded, "area".
    """

    image_ids: IdColumn
    category_ids: IdColumn
    named_rows: list[NamedRow]
    table: Table

    @property
    def row_count(self) -> int:
        """The number of results."""
        return len(self.image_ids.codes)


@dataclass(frozen=True)
class ResultConverter:
    """The shapes to convert."""

    reads_boxes: bool
    reads_masks: bool
    reads_keypoints: bool

    def convert_rows(self, rows: Rows) -> ResultColumns:
        """Read the columns of `rows`, and raise for a row that is invalid on its own."""
        table: Table = {"scores": rows.read_scores()}
        if self.reads_keypoints:
            table[KEYPOINTS], table[KEYPOINT_COUNTS] = read_pred_keypoints(rows)
        if self.reads_masks:
            table |= read_masks(rows)
        if self.reads_boxes:
            table[BOXES] = rows.read_boxes()
        if rows.source.is_indexed:
            table["area"] = np.array(rows.read_values("area"), np.float64)  # NaN if missing
        return ResultColumns(
            IdColumn.encode([item.image_id for item in rows.items]),
            IdColumn.encode([item.category_id for item in rows.items]),
            _list_named_rows(rows),
            table,
        )


def _list_named_rows(rows: Rows) -> list[NamedRow]:
    if not [item for item in rows.items if item.category_name or item.file_name]:
        return []
    first_rows: dict[tuple[str, str, Id], int] = {}
    for name_key, id_key in ID_KEY_BY_NAME_KEY.items():
        pairs = zip(rows.read_values(name_key), rows.read_values(id_key), strict=True)
        for row, (name, entry_id) in enumerate(pairs):
            if isinstance(name, str):
                first_rows.setdefault((name_key, name, entry_id), row)
    return [NamedRow(row, name_key, name) for (name_key, name, _), row in first_rows.items()]
