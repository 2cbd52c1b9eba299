"""Save dicts of columns as CSV files in which users' text stays text."""

import csv
import os
import re
from collections.abc import Mapping, Sequence

import numpy as np

from arraymetrics.report._names import escape_control_characters

_CSV_CHUNK_ROWS = 2**16
# Some locales split cells at semicolons, and some accept full-width signs.
_FORMULA_START = re.compile(r'(?:^|(?<=;))(?=[\s"]*[-+=@\uff0d\uff0b\uff1d\uff20])')


def save_columns(path: str | os.PathLike[str], tables: Sequence[Mapping[str, np.ndarray]]) -> None:
    """Write a header and then the rows of each of `tables`, which all have the same keys.

    Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe.
    """
    with open(path, "w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(tables[0])
        for columns in tables:
            row_count = len(next(iter(columns.values())))
            for start in range(0, row_count, _CSV_CHUNK_ROWS):
                chunk = slice(start, start + _CSV_CHUNK_ROWS)
                cells = (_format_csv_cells(column[chunk]) for column in columns.values())
                writer.writerows(zip(*cells, strict=True))


def _format_csv_cells(column: np.ndarray) -> list[object]:
    """Convert a column to cells, leaving NaN empty and escaping each distinct string once."""
    if column.dtype.kind == "f":
        return np.where(np.isnan(column), "", column.astype(str)).tolist()
    values = column.tolist()
    escaped = {value: _escape_formulas(value) for value in set(values) if isinstance(value, str)}
    return [escaped.get(value, value) for value in values] if escaped else values


def _escape_formulas(text: str) -> str:
    return _FORMULA_START.sub("'", escape_control_characters(text))
