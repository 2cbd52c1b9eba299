"""The checks and timings. Each returns the message for its output line, or raises."""

import statistics
import time
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from tests.accelerator.cases import METRIC_FUNCTIONS, Case
from tests.accelerator.libraries import HOST, Library, StatefulJaxMetric, infer_static_sizes
from tests.benchmarks.transfer import list_arrays, to_numpy

CHECKED_BATCH_COUNT = 3
# In float32, a few IoUs of a full epoch round across a threshold.
EPOCH_TOLERANCE = 1e-4


class Epoch(NamedTuple):
    metric: Any
    batches: list[tuple]  # on the device
    expected: Any  # NumPy's result for these batches


def prepare_epoch(library: Library, case: Case, input_format: str, batch_count: int) -> Epoch:
    host_batches = case.make_batches(batch_count, input_format)
    metric = library.create_metric(case, host_batches)
    num_classes = None
    if isinstance(metric, StatefulJaxMetric):
        # JAX's per-class results cover all `num_classes` classes, not only those that occur.
        num_classes = infer_static_sizes(case, host_batches).get("num_classes")
    expected = _compute_expected_result(case, batch_count, num_classes)
    return Epoch(metric, library.to_device(host_batches), expected)


def run_epoch(library: Library, case: Case, metric: Any, batches: list[tuple]) -> Any:
    for batch in batches:
        metric.update(*batch)
    result = metric.compute()
    if case.settings.get("diagnostics"):
        result |= library.to_device({"confusions": metric.report().confusion_matrix()})
    return result


@cache
def _compute_expected_result(case: Case, batch_count: int, num_classes: int | None) -> Any:
    batches = case.make_batches(batch_count, "lists")
    extra_settings = {"num_classes": num_classes} if num_classes else {}
    return run_epoch(HOST, case, HOST.create_metric(case, batches, **extra_settings), batches)


def assert_results_close(library: Library, actual: Any, expected: Any, tolerance: float) -> str:
    """Assert that `actual` is on the device and within `tolerance` of `expected`."""
    if isinstance(expected, dict):
        keys = [key for key in expected if key != "ious"]
        actual, expected = [actual[key] for key in keys], [expected[key] for key in keys]
    actual_arrays, expected_arrays = list_arrays(actual), list_arrays(expected)
    assert expected_arrays, "the expected result contains no array"
    max_error = 0.0
    for device_array, expected_array in zip(actual_arrays, expected_arrays, strict=True):
        assert library.is_on_device(device_array), "a result is not on the input's device"
        actual_values = np.squeeze(to_numpy(device_array))
        expected_values = np.squeeze(expected_array)
        np.testing.assert_allclose(
            actual_values, expected_values, rtol=0, atol=tolerance, equal_nan=False
        )
        max_error = max(max_error, np.abs(actual_values - expected_values).max(initial=0))
    return f"within {max_error:.0e} of NumPy"


def check_metric_class(library: Library, case: Case, input_format: str) -> str:
    metric, batches, expected = prepare_epoch(library, case, input_format, CHECKED_BATCH_COUNT)
    actual = run_epoch(library, case, metric, batches)
    return assert_results_close(
        library, actual, expected, 0 if case.is_exact else library.tolerance
    )


def check_metric_function(library: Library, case: Case) -> str:
    function = partial(METRIC_FUNCTIONS[case.metric], **case.settings)
    (batch,) = case.make_batches(1, library.input_formats[0])
    return check_function_call(library, function, batch)


def check_function_call(library: Library, function: Callable, arguments: tuple) -> str:
    actual = function(*library.to_device(arguments))
    return assert_results_close(library, actual, function(*arguments), max(library.tolerance, 1e-6))


def count_host_syncs(library: Library, case: Case, input_format: str) -> str:
    """Count the host synchronizations of torch on CUDA with `set_sync_debug_mode`."""
    metric, batches, _ = prepare_epoch(library, case, input_format, CHECKED_BATCH_COUNT)

    def count_syncs(function: Callable, *arguments) -> int:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            library.torch.cuda.set_sync_debug_mode("warn")
            try:
                function(*arguments)
            finally:
                library.torch.cuda.set_sync_debug_mode("default")
        return sum("called a synchronizing" in str(warning.message) for warning in caught)

    scalar = library.upload_array(np.ones(1))
    assert count_syncs(scalar.item) == 1, "set_sync_debug_mode did not report Tensor.item"
    update_syncs = max(count_syncs(metric.update, *batch) for batch in batches)
    assert update_syncs <= case.max_update_syncs, (
        f"update synchronized {update_syncs} times; max_update_syncs={case.max_update_syncs}"
    )
    compute_syncs = count_syncs(metric.compute)
    forward_syncs = count_syncs(metric, *batches[0])
    return f"{update_syncs} in update, {compute_syncs} in compute, {forward_syncs} in forward"


def time_epochs(
    library: Library, case: Case, input_format: str, batch_count: int, repeat_count: int
) -> str:
    """Report medians over `repeat_count` epochs, after a first one that warms up and compiles."""
    metric, batches, expected = prepare_epoch(library, case, input_format, batch_count)
    update_seconds, compute_seconds = [], []
    for _ in range(1 + repeat_count):
        metric.reset()
        library.synchronize_device(metric)
        update_start = time.perf_counter()
        for batch in batches:
            metric.update(*batch)
        library.synchronize_device(metric)
        compute_start = time.perf_counter()
        result = metric.compute()
        library.synchronize_device(metric)
        compute_seconds.append(time.perf_counter() - compute_start)
        update_seconds.append(compute_start - update_start)
    assert_results_close(library, result, expected, EPOCH_TOLERANCE)
    update_ms = 1e3 * statistics.median(update_seconds[1:])
    compute_ms = 1e3 * statistics.median(compute_seconds[1:])
    warmup_seconds = update_seconds[0] + compute_seconds[0]
    unit = "images" if case.has_images else "samples"
    return (
        f"update {update_ms / batch_count:7.3f} ms, compute {compute_ms:7.2f} ms, "
        f"epoch {update_ms + compute_ms:7.1f} ms "
        f"({batch_count} x {case.batch_size} {unit}; warm-up {warmup_seconds:.1f} s)"
    )
