"""The thread pool respects the process's limits, and is not required for a result."""

import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from arraymetrics._array import loops, rows
from arraymetrics._array.backend import HOST
from arraymetrics._array.loops import map_concurrently
from arraymetrics._array.threads import count_usable_cores
from tests.processes import ROOT


@pytest.mark.parametrize(
    ("affinity", "variable", "torch_threads", "expected"),
    [
        (8, "", None, 8),
        (1, "4", 4, 1),
        (8, "1", None, 1),
        (8, "3,2", None, 3),
        (8, "0", None, 8),
        (8, "all", None, 8),
        (8, "", 1, 1),
    ],
)
def test_the_lowest_limit_applies(monkeypatch, affinity, variable, torch_threads, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(affinity), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    torch = torch_threads and SimpleNamespace(get_num_threads=lambda: torch_threads)
    monkeypatch.setitem(sys.modules, "torch", torch)
    assert count_usable_cores() == expected
    thread_ids = set(map_concurrently(lambda _: threading.get_ident(), range(9), HOST))
    assert (thread_ids == {threading.get_ident()}) == (expected == 1)


def test_columns_that_threads_concatenate_keep_their_keys(monkeypatch):
    monkeypatch.setattr(loops, "count_usable_cores", lambda: 4)
    monkeypatch.setattr(rows, "_MIN_THREADED_CONCAT_CELLS", 0)
    first = {"a": {"x": np.array([1]), "y": np.array([[2, 3]])}, "b": {"x": np.array([4, 5])}}
    second = {"b": {"x": np.array([6])}, "a": {"y": np.array([[7, 8]]), "x": np.array([9])}}
    expected = {"a": {"x": [1, 9], "y": [[2, 3], [7, 8]]}, "b": {"x": [4, 5, 6]}}
    np.testing.assert_equal(rows.concat_concurrently([first, second]), expected)


_SHUTDOWN_PROGRAM = """
import atexit, threading
import numpy as np
import arraymetrics as am
from arraymetrics._array import loops

loops.count_usable_cores = lambda: 4
target = {"boxes": np.tile([0.0, 0, 9, 9], (3000, 50, 1)), "labels": np.tile(range(50), (3000, 1))}

def print_map():
    print(am.mean_average_precision(target | {"scores": np.ones((3000, 50))}, target)["map"])

atexit.register(print_map)
threading.Thread(target=lambda: (threading.main_thread().join(), print_map())).start()
"""


@pytest.mark.parametrize("prefix", ["", "import concurrent.futures.thread"])
def test_evaluation_works_during_interpreter_shutdown(prefix):
    command = [sys.executable, "-c", prefix + _SHUTDOWN_PROGRAM]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert process.stdout.split() == ["1.0", "1.0"], process.stderr
