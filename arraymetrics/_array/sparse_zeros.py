"""Allocate a large NumPy array that stays mostly zero."""

import contextlib
import math
import mmap

import numpy as np

_MIN_MAPPED_BYTES = 2**22  # from which NumPy asks for huge pages


def allocate_sparse_zeros(shape: tuple[int, ...], dtype: type[np.generic]) -> np.ndarray:
    """Return zeros that occupy memory only for the small pages that are written to.

    `np.zeros` gets huge pages on Linux, so one write in every 2 MiB makes all of it resident.
    """
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    if byte_count < _MIN_MAPPED_BYTES:
        return np.zeros(shape, dtype)
    memory = mmap.mmap(-1, byte_count, access=mmap.ACCESS_COPY)
    with contextlib.suppress(AttributeError, OSError):  # a system without transparent huge pages
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, dtype).reshape(shape)
