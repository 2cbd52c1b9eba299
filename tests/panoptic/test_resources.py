"""The memory and the host synchronizations of an update."""

import tracemalloc

import numpy as np
import pytest

import arraymetrics.numpy
from arraymetrics._array import numpy_views
from arraymetrics._array.tuning import TUNINGS
from tests.mock_device import count_operations
from tests.panoptic.reference import compute_expected
from tests.panoptic.samples import CLASSES, assert_results_equal, make_images, to_padded, to_pairs

FORMS = ["pairs", "ids"]


def make_batch(form, *, is_noisy=False):
    """Make four int32 images of 384 x 512 pixels, and return them with their size in bytes."""
    images = make_images(4, fits_pairs=True, scale=32)
    if is_noisy:
        for image in (*images[0], *images[1]):
            np.random.default_rng(len(image["segments_info"])).shuffle(
                image["segmentation"].ravel()
            )
    batch = list(map(to_pairs if form == "pairs" else to_padded, images))
    return batch, 2 * (batch[0] if form == "pairs" else batch[0]["segmentation"]).nbytes


@pytest.mark.parametrize("is_noisy", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_numpy_memory_is_within_three_times_the_maps(form, is_noisy):
    batch, byte_count = make_batch(form, is_noisy=is_noisy)
    metric = arraymetrics.numpy.PanopticQuality(**CLASSES)
    metric.update(*make_images(1))  # the first call allocates a large, unused array
    tracemalloc.start()
    try:
        metric.update(*batch)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    print(peak_bytes / byte_count)
    assert 0 < peak_bytes <= 3 * byte_count


@pytest.mark.backends("torch")
@pytest.mark.no_mock_device
@pytest.mark.parametrize("form", FORMS)
def test_memory_of_torch_operations_is_within_three_times_the_maps(backend, monkeypatch, form):
    """Without NumPy views, CPU tensors go through the operations that a GPU runs."""
    import torch

    from arraymetrics.torch import PanopticQuality

    monkeypatch.setattr(numpy_views, "_try_view_tree", lambda tree: None)
    monkeypatch.setitem(TUNINGS, "torch", TUNINGS["torch on an accelerator"])
    metric, (batch, byte_count) = PanopticQuality(**CLASSES), make_batch(form)
    batch, activities = backend.convert(batch), [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        metric.update(*batch)
    events = sorted(profile.events(), key=lambda event: event.time_range.start)
    peak_bytes = np.cumsum([event.self_cpu_memory_usage for event in events]).max()
    print(peak_bytes / byte_count)
    assert 0 < peak_bytes <= 3 * byte_count


@pytest.mark.backends("jax")
@pytest.mark.slow_on_jax
def test_jax_memory_is_within_three_times_the_maps(backend, monkeypatch):
    import jax

    from arraymetrics.jax import PanopticQuality

    monkeypatch.setitem(TUNINGS, "jax", TUNINGS["jax on an accelerator"])
    metric, (batch, byte_count) = PanopticQuality(**CLASSES), make_batch("pairs")
    compiled = jax.jit(metric.update).lower(jax.eval_shape(metric.init), *batch).compile()
    print(compiled.memory_analysis().temp_size_in_bytes / byte_count)
    assert 0 < compiled.memory_analysis().temp_size_in_bytes <= 3 * byte_count


@pytest.mark.mock_device
@pytest.mark.backends("torch")
@pytest.mark.parametrize(
    ("convert_images", "max_launches"), [(to_pairs, 700), (to_padded, 600), (list, 500)]
)
def test_torch_update_never_waits_for_the_host(backend, convert_images, max_launches):
    from arraymetrics.torch import PanopticQuality

    preds, targets = make_images(8, fits_pairs=True, scale=16)
    batch = backend.convert([convert_images(preds), convert_images(targets)])
    metric = PanopticQuality(**CLASSES).to(backend.device)
    counts = count_operations(lambda: metric.update(*batch, valid=np.arange(8) < 7))
    print(counts)
    assert not counts["host_syncs"]
    assert 0 < counts["launches"] <= max_launches
    assert_results_equal(metric.compute(), compute_expected(preds[:7], targets[:7], **CLASSES))
