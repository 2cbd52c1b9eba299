"""Outside a trace, `compute` scores a detection state on one CPU device as NumPy views."""

import jax
import numpy as np
import pytest

from arraymetrics._array import jax_views
from tests.jax.updates import CAPACITY, make_batches, make_metric, make_update_step, update_metric

pytestmark = [pytest.mark.views, pytest.mark.no_mock_device]


def test_result_equals_the_compiled_one():
    metric = make_metric("boxes", class_metrics=True, extended_summary=True)
    state = update_metric(metric, "boxes")
    expected = jax.jit(metric.compute)(state)
    metric.compute(metric.grow(state, 2 * CAPACITY))
    with jax.no_tracing(), jax.transfer_guard("disallow"):  # another capacity compiles nothing
        actual = metric.compute(state)
    assert actual.keys() == expected.keys()
    assert next(iter(actual)) == "map"
    for key, array in actual.items():
        assert (jax.typeof(array), array.committed) == (jax.typeof(expected[key]), False)
        np.testing.assert_allclose(array, expected[key], rtol=1e-6)
    device = jax.devices()[-1]
    assert metric.compute(jax.device_put(state, device))["map"].devices() == {device}


def test_views_share_memory_and_do_not_prevent_donation():
    metric = make_metric("boxes", class_metrics=True, extended_summary=True)
    state = update_metric(metric, "boxes")
    scores = state["detections"]["score"]
    address = scores.unsafe_buffer_pointer()
    assert jax_views.try_view_tree([scores], scores)[0].ctypes.data == address
    metric.compute(state)
    step = jax.jit(make_update_step(metric), donate_argnums=0)
    state = step(state, make_batches("boxes")[0])
    assert state["detections"]["score"].unsafe_buffer_pointer() == address


def test_traced_and_sharded_arrays_are_not_viewed():
    array = jax.numpy.zeros(8)
    mesh = jax.make_mesh((jax.device_count(),), ("data",))
    replicated = jax.device_put(array, jax.NamedSharding(mesh, jax.P()))
    assert jax_views.try_view_tree([replicated], replicated) is None
    assert jax_views.try_view_tree([array, replicated], array) is None
    assert jax.jit(lambda traced: jax_views.try_view_tree([traced], array))(array) is None
    assert jax.jit(lambda: jax_views.try_view_tree([array], array))() is None
