"""Diagnostics as two tables: consecutive rows for each image, and the number of each one's rows."""

from arraymetrics._array.backend import arange, get_namespace
from arraymetrics._array.indexing import take
from arraymetrics._array.pytree import get_first_leaf
from arraymetrics._array.rows import concat_rows, count_rows, take_rows
from arraymetrics._array.segments import expand_segment_ids
from arraymetrics._core.accumulator import State

IMAGES = "images"  # the table whose only column is the row count; saved states contain the name


def interleave_image_tables(ranks: list[State], run_length: int) -> list[State]:
    """Order the images of all ranks as they were dealt out, `run_length` to each rank in turn."""
    tables = concat_rows([state.tables for state in ranks])
    row_counts = get_first_leaf(tables[IMAGES])
    xp = get_namespace(row_counts)
    positions = [arange(count_rows(state.tables[IMAGES]), row_counts) for state in ranks]
    turns = xp.concat(positions) // run_length
    for name, table in tables.items():
        images = None if name == IMAGES else expand_segment_ids(row_counts, count_rows(table))
        keys = turns if images is None else take(turns, images)
        tables = tables | {name: take_rows(table, xp.argsort(keys, stable=True))}
    return [State({}, tables), *(State(state.counters, {}) for state in ranks)]
