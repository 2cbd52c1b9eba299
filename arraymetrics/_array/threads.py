"""The number of cores that this process may use."""

import os
import sys


def count_usable_cores() -> int:
    """Return the maximum number of threads or worker processes to start, which is at least 1.

    It is the lowest of the CPU affinity, `OMP_NUM_THREADS` and, if the program has imported torch,
    `torch.get_num_threads()`.
    """
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    # OpenMP takes a list, with one count for each level of nesting.
    outer_count = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outer_count.isdecimal():
        limits.append(int(outer_count))
    # Another thread may be in the middle of importing torch.
    if get_torch_threads := getattr(sys.modules.get("torch"), "get_num_threads", None):
        limits.append(get_torch_threads())
    return min(filter(None, limits), default=1)
