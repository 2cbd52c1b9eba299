"""Tuning parameters by library and platform. They affect speed and memory use, never a result.

Read them with `get_tuning(like)` at call time, not at import, so that tests can override them.
Except for `threads`, a parameter that has the same value everywhere is a constant in its module.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True, eq=False)
class Tuning:
    """The parameters for one library on one platform. A cell is an element of a temporary array."""

    # Cells per chunk: enough to amortize the overhead of a call, few enough to fit in the cache.
    chunk_cells: int = 2**18
    # Maximum thread count for NumPy. More threads contend for the GIL between array calls.
    threads: int = 4
    # A compiled range join sizes its chunks for one pair per this many left rows.
    left_rows_per_pair: int = 48
    # JAX ranks the rows of segments up to this width by comparing all pairs, not by sorting.
    counted_rank_width: int = 200
    # Rows per rank window. A step over this many rows takes about twice as long as an empty step.
    window_rows: int = 2**11
    # Steps of a compiled `iterate_while_active` between two evaluations of its loop condition.
    steps_per_check: int = 1
    # Words of a bitmask that count as one cell when a chunk size is chosen.
    mask_words_per_cell: int = 4
    # Maximum width of a short row, for which `argmax.py` chooses another algorithm.
    argmax_short_row: int = 16
    # The number of blocks that the buffer holds, and that threads then share.
    buffer_blocks: int = 1
    # Maximum rows of predictions and targets in a block.
    block_rows: int = 2**17
    # The same for masks, each of which counts as one row per 1,792 pixels.
    mask_block_rows: int = 2**19
    # The same for masks of floats or RLEs, which are first copied to booleans.
    copied_mask_block_rows: int = 2**17
    # Greedy matching copies its pairs for groups of lanes, up to this many rows in all.
    split_lane_rows: int = 0
    # Minimum number of combinations of an area range and a detection limit that share a pass.
    views_at_once: int = 1
    # Maximum tokens in the buffer of a text metric.
    buffer_tokens: int = 2**18
    # Myers' algorithm: maximum cells of the match tables that are built at a time.
    myers_tables: int = 2**15
    # Myers' algorithm: maximum words of the match vectors that are prepared at a time.
    myers_words: int = 2**17
    # Myers' algorithm: the number of words that cost as much as the call overhead of one step.
    myers_step_words: int = 2**10


# On an accelerator, a kernel launch costs far more than a cell, and a host synchronization more
# than a launch. These values therefore favor few, large calls.
_ACCELERATOR = Tuning(
    chunk_cells=2**22,
    block_rows=2**20,
    buffer_tokens=2**23,
    mask_block_rows=2**20,
    copied_mask_block_rows=2**20,
    mask_words_per_cell=1,
    left_rows_per_pair=1,
    counted_rank_width=512,
    window_rows=2**18,
    split_lane_rows=2**22,
    views_at_once=4,
    myers_tables=2**20,
    myers_words=2**23,
)

TUNINGS = {
    # Large blocks make few calls, each of which may wait for the GIL. At 200 bytes for each row,
    # these still fit in a thread's 64 MiB heap in glibc, beyond which page faults recur.
    "numpy": Tuning(block_rows=9 * 2**15, buffer_blocks=2, argmax_short_row=31),
    "torch": Tuning(block_rows=2**18, buffer_blocks=2, window_rows=2**12, myers_step_words=2**12),
    "jax": Tuning(chunk_cells=2**17, mask_block_rows=2**17),
    "portable": Tuning(mask_block_rows=2**17),
    "torch on an accelerator": replace(_ACCELERATOR, chunk_cells=2**23),
    "jax on an accelerator": replace(_ACCELERATOR, chunk_cells=2**23, steps_per_check=3),
    "portable on an accelerator": _ACCELERATOR,
}
