"""Updates are atomic: neither an interrupt nor concurrent threads leave a partial batch."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.epochs import assert_same, make_epoch
from tests.states.streaming import make_metric, on_numpy_and_torch, update_metric

pytestmark = on_numpy_and_torch

EARLY, NEXT = range(6), range(6, 9)
# The files that hold or change a state.
STATE_FILES = ("_metric.py", "streaming.py", "buffer.py", "_state_dict.py", "evaluation.py")


def run_with_interrupt(call, interrupt_at):
    """Run `call`, and raise `KeyboardInterrupt` at its `interrupt_at`-th line in `STATE_FILES`.

    Returns the number of those lines that were reached.
    """
    line_count = 0

    def trace_lines(frame, event, _):
        nonlocal line_count
        if not frame.f_code.co_filename.endswith(STATE_FILES):
            return None
        line_count += event == "line"
        if line_count == interrupt_at and event == "line":
            raise KeyboardInterrupt
        return trace_lines

    previous_trace = sys.gettrace()
    sys.settrace(trace_lines)
    try:
        call()
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(previous_trace)
    return line_count


def make_calls(backend, name):
    preds, target, _ = backend.convert(make_epoch(name).get_list_batch(NEXT, ids=False))
    calls = {"update": lambda m: m.update(preds, target), "compute": lambda m: m.compute()}
    if backend.family == "torch":
        calls |= {"forward": lambda m: m(preds, target), "state_dict": lambda m: m.state_dict()}
    return calls


@pytest.mark.parametrize("name", ["boxes", "cer"])
def test_keyboard_interrupt_at_any_line_rolls_back_the_state(backend, name, tuning):
    # The sizes are such that the buffer is flushed during the calls.
    tuning(block_rows=25, buffer_blocks=2, buffer_tokens=120)

    def make_updated_metric():
        metric = update_metric(backend, make_metric(backend, name), name, EARLY, size=2)
        if backend.family == "torch":
            metric.persistent(True)
        return metric

    expected_before = make_epoch(name).compute_expected(EARLY, ids=False)
    expected_after = make_epoch(name).compute_expected([*EARLY, *NEXT], ids=False)
    for call in make_calls(backend, name).values():
        metric = make_updated_metric()
        line_count = run_with_interrupt(lambda: call(metric), None)  # noqa: B023
        assert line_count > 50
        # Skip the last lines, where the update is complete and the call is only returning.
        for interrupt_at in np.random.default_rng(0).integers(1, line_count - 3, 12):
            metric = make_updated_metric()
            assert run_with_interrupt(lambda: call(metric), interrupt_at) == interrupt_at  # noqa: B023
            assert_same(metric.compute(), expected_before)
        assert_same(update_metric(backend, metric, name, NEXT).compute(), expected_after)


@pytest.mark.parametrize("name", ["boxes", "cer", "ocr"])
def test_concurrent_updates_count_every_batch(backend, name, tuning):
    tuning(block_rows=200, buffer_tokens=400)
    metric, thread_count = make_metric(backend, name), 4
    batches = [backend.convert(make_epoch(name).get_list_batch([row])) for row in range(36)]
    barrier = threading.Barrier(thread_count)

    def run_updates(thread_index):
        barrier.wait()
        for preds, target, keywords in batches[thread_index::thread_count]:
            metric.update(preds, target, **keywords)

    previous_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(thread_count) as pool:
            list(pool.map(run_updates, range(thread_count)))
    finally:
        sys.setswitchinterval(previous_interval)
    assert_same(metric.compute(), make_epoch(name).compute_expected(range(36)))
