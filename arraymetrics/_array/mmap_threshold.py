"""Raise glibc's dynamic mmap threshold, so that the memory of temporary arrays is reused.

glibc serves an allocation above the threshold (initially 128 KiB) with `mmap`, and unmaps it when
it is freed. Every large temporary array then incurs page faults again. When such an allocation of
up to 32 MiB is freed, glibc raises the threshold to its size, and keeps up to twice as much free
memory in the heap. See M_MMAP_THRESHOLD in mallopt(3). The benchmark `allocator` measures the gain.

Each entry point that computes on large arrays calls `raise_mmap_threshold`. The metrics do so after
parsing their first batch, since packing large masks takes more memory once the threshold is raised.
"""

import functools

import numpy as np

ALLOCATION_BYTES = 31 * 2**20  # just below the maximum of the dynamic threshold


@functools.cache
def raise_mmap_threshold() -> None:
    """Allocate and free one large buffer, once per process.

    The buffer is never written, so it uses no physical memory. The effect is process-wide, and is
    the same as that of freeing any array of this size. It is harmless with other allocators.
    """
    np.empty(ALLOCATION_BYTES, np.uint8)
