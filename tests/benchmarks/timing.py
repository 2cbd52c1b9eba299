"""Time several implementations on one workload, and check that their results are equal."""

import gc
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tests.benchmarks.transfer import to_numpy

TimedCall = Callable[[], object]


@dataclass(frozen=True)
class Options:
    device: str = "cpu"
    workloads: tuple[str, ...] = ()  # empty selects all
    implementations: tuple[str, ...] = ()  # substrings of names; empty selects all
    repeat_count: int = 5
    smoke: bool = False  # use tiny inputs, to check that the benchmarks run

    def select_workloads(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not self.workloads or name in self.workloads]

    def is_selected(self, implementation: str) -> bool:
        patterns = self.implementations
        return not patterns or any(pattern in implementation for pattern in patterns)


@dataclass(frozen=True)
class Row:
    suite: str
    workload: str
    implementation: str
    value: float | None  # None if the implementation is not installed
    unit: str = "s"
    ratio: float | None = None  # the reference's value divided by `value`; above 1 is better
    reference: str = ""
    note: str = ""


@dataclass(frozen=True)
class Implementation:
    """One way to compute a workload's result.

    Attributes:
        prepare: Imports packages, moves inputs to the device and returns the call to time. It is
            not timed itself. The call returns the numbers to compare, as a pytree of arrays.
        is_reference: Ratios are relative to the fastest implementation with this flag.
        run_once: Skip the warm-up and the repeats, because the implementation is slow.
        tolerance: Absolute tolerance of the result, or None if it is not comparable.
    """

    name: str
    prepare: Callable[[], TimedCall]
    is_reference: bool = False
    run_once: bool = False
    tolerance: float | None = 1e-6


def synchronize_devices(result: object = None) -> object:
    """Block until the devices have computed `result`, and return it."""
    if "jax" in sys.modules:
        sys.modules["jax"].block_until_ready(result)
    if "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized():
        sys.modules["torch"].cuda.synchronize()
    return result


def time_call(call: TimedCall) -> tuple[float, object]:
    """Return the duration of `call` in seconds, and its result."""
    synchronize_devices()
    start = time.perf_counter()
    result = synchronize_devices(call())
    return time.perf_counter() - start, result


def run_benchmark(
    suite: str, workload: str, implementations: Sequence[Implementation], options: Options
) -> Iterator[Row]:
    """Yield the median duration of each selected implementation. Raise if their results differ."""
    calls, absent_rows = {}, []
    for implementation in implementations:
        if options.is_selected(implementation.name):
            try:
                calls[implementation] = implementation.prepare()
            except ModuleNotFoundError as error:
                note = f"no {error.name}"
                absent_rows.append(Row(suite, workload, implementation.name, None, note=note))
    durations, results = _time_interleaved(calls, options.repeat_count)
    _assert_results_equal(workload, results)
    references = [implementation for implementation in calls if implementation.is_reference]
    fastest = min(references, key=durations.get, default=None)
    for implementation, seconds in durations.items():
        ratio, reference = (durations[fastest] / seconds, fastest.name) if fastest else (None, "")
        note = "one run" if implementation.run_once else ""
        yield Row(suite, workload, implementation.name, seconds, "s", ratio, reference, note)
    yield from absent_rows


def _time_interleaved(
    calls: dict[Implementation, TimedCall], repeat_count: int
) -> tuple[dict[Implementation, float], dict[Implementation, object]]:
    """Run the calls round-robin after a warm-up. Return their median durations and results."""
    samples, results = {implementation: [] for implementation in calls}, {}
    # Keep the garbage collector from traversing the inputs during a timed call.
    gc.collect()
    gc.freeze()
    try:
        for implementation, call in calls.items():
            warmup_seconds, results[implementation] = time_call(call)
            if implementation.run_once:
                samples[implementation].append(warmup_seconds)
        for _ in range(repeat_count):
            for implementation, call in calls.items():
                if not implementation.run_once:
                    gc.collect()
                    samples[implementation].append(time_call(call)[0])
    finally:
        gc.unfreeze()
    return {key: statistics.median(seconds) for key, seconds in samples.items()}, results


def _assert_results_equal(workload: str, results: dict[Implementation, object]) -> None:
    """Compare each result with that of the reference with the smallest tolerance."""
    comparable = [item for item in results if item.tolerance is not None]
    if not comparable:
        return
    baseline = min(comparable, key=lambda item: (not item.is_reference, item.tolerance))
    expected = np.asarray(to_numpy(results[baseline]), np.float64)
    for implementation in comparable:
        np.testing.assert_allclose(
            np.asarray(to_numpy(results[implementation]), np.float64),
            expected,
            rtol=0,
            atol=max(implementation.tolerance, baseline.tolerance),
            err_msg=f"{implementation.name} differs from {baseline.name} on {workload}",
        )
