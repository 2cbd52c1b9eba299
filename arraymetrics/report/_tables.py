"""The table type of all reports, and its plain-text format."""

import decimal
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arraymetrics.report._names import get_display_width

NO_VALUE = "-"


class Table(NamedTuple):
    """Formatted cells, with a title above them and an optional note below."""

    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    text_column_count: int = 1  # the number of leading columns that hold text, and are left-aligned
    links: Sequence[str] = ()  # in HTML, the address that each row's first cell leads to, or ""


def format_fraction(value: float) -> str:
    """Format a rate with three decimals, or as a dash if it is -1 or NaN."""
    return f"{value:.3f}" if value >= 0 else NO_VALUE


def format_score(score: float) -> str:
    """Format `score` with four significant digits, rounded down.

    A threshold that is copied from the output then keeps the prediction with that score.
    """
    if not math.isfinite(score):
        return NO_VALUE
    # Start from the shortest decimal form, or a float32 0.7 would be rounded down to 0.6999.
    with np.errstate(over="ignore"):
        is_float32 = float(np.float32(score)) == score
        shortest = str(np.float32(score) if is_float32 else score)
    rounded = decimal.Context(4, decimal.ROUND_FLOOR).create_decimal(shortest)
    return f"{float(rounded):#.4g}"


def format_table(table: Table) -> str:
    """Format `table` as lines of text whose columns align in a terminal."""
    rows = [table.header, *table.rows]
    widths = [max(map(get_display_width, column)) for column in zip(*rows, strict=True)]

    def format_row(cells: list[str]) -> str:
        padded_cells = []
        for index, (cell, width) in enumerate(zip(cells, widths, strict=True)):
            padding = " " * (width - get_display_width(cell))
            padded_cells.append(
                cell + padding if index < table.text_column_count else padding + cell
            )
        return "  ".join(padded_cells).rstrip(" ")

    return "\n".join(filter(None, [table.title, *map(format_row, rows), table.note]))
