"""Upper bounds on kernel launches and host synchronizations, counted on mock devices."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import arraymetrics as am
from tests.accelerator.cases import CASES_BY_NAME, make_boxes
from tests.accelerator.checks import assert_results_close, prepare_epoch
from tests.accelerator.libraries import JaxLibrary, TorchLibrary
from tests.mock_device import count_operations

pytestmark = pytest.mark.mock_device
on_torch, on_jax = pytest.mark.backends("torch"), pytest.mark.backends("jax")


def count_epoch_operations(library, case, input_format, batch_count):
    """Return the counts of all updates and those of `compute`, after checking the result."""
    metric, batches, expected = prepare_epoch(library, case, input_format, batch_count)
    update_counts = count_operations(lambda: [metric.update(*batch) for batch in batches])
    results = []
    compute_counts = count_operations(lambda: results.append(metric.compute()))
    assert_results_close(library, results[0], expected, library.tolerance)
    return update_counts, compute_counts


@on_torch
@pytest.mark.parametrize(("input_format", "seed"), [("lists", 1), ("padded", 2)])
def test_torch_box_epoch(backend, input_format, seed):
    library = TorchLibrary(backend.device)
    case = replace(CASES_BY_NAME["boxes"], make_data=partial(make_boxes, seed=seed))
    update_counts, compute_counts = count_epoch_operations(library, case, input_format, 157)
    assert not update_counts["host_syncs"]
    assert 0 < compute_counts["launches"] <= 1_000
    assert 0 < compute_counts["host_syncs"] <= 20


@on_torch
@pytest.mark.parametrize("input_format", ["lists", "padded"])
@pytest.mark.parametrize(
    ("case_name", "max_syncs"), [("masks", 3), ("boundaries", 3), ("keypoints", 0)]
)
def test_torch_update_of_other_geometries(backend, case_name, max_syncs, input_format):
    library, case = TorchLibrary(backend.device), CASES_BY_NAME[case_name]
    update_counts, _ = count_epoch_operations(library, case, input_format, 1)
    assert update_counts["host_syncs"] <= max_syncs


@on_torch
def test_torch_forward(backend):
    library = TorchLibrary(backend.device)
    metric, (batch,), _ = prepare_epoch(library, CASES_BY_NAME["boxes"], "lists", 1)
    counts = count_operations(metric, *batch)
    assert 0 < counts["launches"] <= 1_000
    assert 0 < counts["host_syncs"] <= 20


@on_torch
@pytest.mark.parametrize("case_name", ["CER", "WER"])
def test_torch_speech_epoch(backend, case_name):
    library = TorchLibrary(backend.device)
    metric, (batch,), expected = prepare_epoch(library, CASES_BY_NAME[case_name], "lists", 1)
    update_counts = count_operations(lambda: [metric.update(*batch) for _ in range(157)])
    assert not update_counts["host_syncs"]
    assert 0 < (update_counts + count_operations(metric.compute))["launches"] <= 15_000
    assert_results_close(library, metric.compute(), expected, library.tolerance)


@on_torch
def test_compute_metric_lists_synchronizes_once(backend):
    preds = backend.convert([np.ones((100, 6), np.float32)] * 32)
    targets = backend.array(np.column_stack([np.arange(320) // 10, np.full((320, 5), 0.25)]), "f4")
    assert count_operations(am.compute_metric_lists, preds, targets, 480, 640)["host_syncs"] == 1


@on_jax
@pytest.mark.parametrize(("case_name", "max_syncs"), [("boxes", 5), ("CER", 0), ("WER", 0)])
def test_jax_update(backend, monkeypatch, case_name, max_syncs):
    from tests.mock_device.jax_device import patch_control_flow

    patch_control_flow(monkeypatch)
    library, case = JaxLibrary("cpu"), CASES_BY_NAME[case_name]
    metric, batches, expected = prepare_epoch(library, case, "padded", 20 if max_syncs else 1)

    def run_update(batch):
        metric.update(*batch)
        library.synchronize_device(metric)
        library.jax.effects_barrier()

    sync_counts = [count_operations(run_update, batch)["host_syncs"] for batch in batches]
    assert min(max_syncs, 1) <= max(sync_counts) <= max_syncs
    assert_results_close(library, metric.compute(), expected, library.tolerance)
    library.jax.clear_caches()
