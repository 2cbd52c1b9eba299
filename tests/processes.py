"""Utilities for subprocesses: isolated calls, multi-rank jobs, and memory usage."""

import contextlib
import multiprocessing
import os
import pickle
import re
import socket
import subprocess
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parent.parent
_TIMEOUT_SECONDS = 600


def run_in_new_process(function, *arguments):
    """Return `function(*arguments)` from an interpreter that inherits no heap and no imports."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def read_memory_usage(field):
    """Return this process's `field`, "VmRSS" or "VmHWM", in bytes. Requires Linux."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def make_loopback_environment():
    """Return environment variables that bind gloo to loopback, not to the hostname's address."""
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    return os.environ | {"GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}


def run_ranks(module, world_size, directory, *arguments):
    """Run `python -m module RANK WORLD_SIZE DIRECTORY ...` for each rank.

    Returns the outcomes that `run_scenarios` stored in each rank.
    """
    with contextlib.ExitStack() as stack:
        processes = []
        for rank in range(world_size):
            command = [
                sys.executable,
                "-m",
                module,
                *map(str, (rank, world_size, directory, *arguments)),
            ]
            processes.append(subprocess.Popen(command, cwd=ROOT, env=make_loopback_environment()))
            stack.callback(processes[-1].wait)
            stack.callback(processes[-1].kill)
        assert [process.wait(_TIMEOUT_SECONDS) for process in processes] == [0] * world_size
    return [pickle.loads((directory / f"{rank}.pickle").read_bytes()) for rank in range(world_size)]


def run_scenarios(scenarios, rank, directory):
    """Call each scenario in this rank, and store its traceback, or None, under its name."""
    outcomes = dict.fromkeys(scenarios)
    for name, scenario in scenarios.items():
        try:
            scenario()
        except KeyboardInterrupt:
            raise
        except BaseException:  # pytest's failures do not derive from `Exception`
            outcomes[name] = f"rank {rank}: {traceback.format_exc()}"
    (directory / f"{rank}.pickle").write_bytes(pickle.dumps(outcomes))


def assert_passed(outcomes, name):
    failures = [outcome[name] for outcome in outcomes if outcome[name]]
    assert not failures, "\n".join(failures)
