"""The memory and the host synchronizations of an update."""

import tracemalloc

import numpy as np
import pytest

import arraymetrics.numpy
from tests.mock_device import count_operations
from tests.semantic.reference import assert_result_equal, compute_reference, make_label_maps

SHAPE = (4, 1024, 1024)
MAX_BYTES = 3 * 2 * np.prod(SHAPE)  # three times two label maps of uint8


@pytest.mark.parametrize(("run_length", "num_classes"), [(64, 19), (5, 250), (1, 250)])
def test_numpy_memory_is_within_three_times_the_label_maps(monkeypatch, run_length, num_classes):
    monkeypatch.setattr("arraymetrics._array.loops.count_usable_cores", lambda: 4)
    run_shape = (2, *SHAPE[:2], SHAPE[2] // run_length + 1)
    runs = np.random.default_rng(0).integers(0, num_classes, run_shape, np.uint8)
    preds, target = runs.repeat(run_length, -1)[..., : SHAPE[2]].copy()
    metric = arraymetrics.numpy.SemanticIoU(num_classes)
    metric.update(preds[:1, :1], target[:1, :1])  # the first call allocates a large, unused array
    tracemalloc.start()
    try:
        metric.update(preds, target)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0 < peak_bytes <= MAX_BYTES


@pytest.mark.backends("torch")
@pytest.mark.no_mock_device
def test_memory_of_torch_operations_is_within_three_times_the_label_maps(backend, monkeypatch):
    """Without NumPy views, CPU tensors go through the operations that a GPU runs."""
    import torch

    from arraymetrics._array import numpy_views
    from arraymetrics._array.tuning import TUNINGS
    from arraymetrics.torch import SemanticIoU

    monkeypatch.setattr(numpy_views, "_try_view_tree", lambda tree: None)
    monkeypatch.setitem(TUNINGS, "torch", TUNINGS["torch on an accelerator"])
    metric, maps = SemanticIoU(19, reduce_zero_label=True), torch.ones(SHAPE, dtype=torch.uint8)
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        metric.update(maps, maps, valid=torch.ones(len(maps)))
    events = sorted(profile.events(), key=lambda event: event.time_range.start)
    peak_bytes = np.cumsum([event.self_cpu_memory_usage for event in events]).max()
    assert maps.numel() < peak_bytes <= MAX_BYTES


@pytest.mark.backends("jax")
def test_jax_memory_is_within_three_times_the_label_maps(backend):
    import jax

    from arraymetrics.jax import SemanticIoU

    metric, maps = SemanticIoU(19), jax.ShapeDtypeStruct(SHAPE, np.uint8)
    compiled = jax.jit(metric.update).lower(jax.eval_shape(metric.init), maps, maps).compile()
    assert 0 < compiled.memory_analysis().temp_size_in_bytes <= MAX_BYTES


@pytest.mark.mock_device
@pytest.mark.backends("torch")
def test_torch_update_never_waits_for_the_host(backend):
    from arraymetrics.torch import SemanticIoU

    preds, target = make_label_maps(0, (4, 512, 512), block=32)
    metric, logits = SemanticIoU(6), np.eye(6, dtype=np.float32)[preds[0] % 6].transpose(2, 0, 1)
    maps, lists = backend.convert([(preds, target), ([logits, preds[1]], [target[0], target[1]])])
    metric.to(backend.device)
    counts = count_operations(metric.update, *maps)
    counts += count_operations(lambda: metric.update(*lists, valid=np.array([True, False])))
    assert not counts["host_syncs"]
    assert 0 < counts["launches"] <= 500
    expected = compute_reference([*preds, preds[0] % 6], [*target, target[0]], 6)
    assert_result_equal(metric.compute(), expected)
