"""Counters that are arrays, in the function and in the three generic classes."""

from dataclasses import dataclass

import numpy as np
import pytest

from arraymetrics._array.backend import get_namespace
from arraymetrics._core.accumulator import Accumulator, Column, Layout, State
from arraymetrics._core.evaluation import evaluate
from arraymetrics.numpy._metric import Metric
from tests.backends import to_numpy, without_x64
from tests.extension_points.ranks import make_sync_keywords


@dataclass(frozen=True)
class Totals(Accumulator):
    """The sums of integers `[samples, 2, 3]` and of floats `[samples, 2]`."""

    name = "Totals"

    def get_layout(self, like):
        return Layout({"counts": Column(shape=(2, 3)), "weights": Column("float", (2,))}, {})

    def prepare_batches(self, like, /, counts, weights):
        return [(counts[rows, ...], weights[rows, ...]) for rows in np.s_[:1, 1:]]

    def measure_batch(self, batch):
        xp = get_namespace(batch[0])
        return State({"counts": xp.sum(batch[0], axis=0), "weights": xp.sum(batch[1], axis=0)}, {})

    def finalize_state(self, state):
        return [state.counters["counts"], state.counters["weights"]]


BATCH = np.arange(12).reshape(2, 2, 3), np.array([[0.5, 1], [0.25, 2]])


def assert_batch_count(result, batch_count):
    np.testing.assert_equal(to_numpy(result), [batch_count * x.sum(axis=0) for x in BATCH])


@without_x64
def test_function_sums_arrays(backend):
    assert_batch_count(evaluate(Totals(), *backend.convert(BATCH)), 1)


@pytest.mark.backends("numpy", "strict", "torch")
def test_numpy_class_merges_arrays(backend):
    metric, other = Metric(Totals()), Metric(Totals())
    for instance in (metric, metric, other):
        instance.update(*backend.convert(BATCH))
    metric.merge(other)
    assert_batch_count(metric.compute(), 3)


@pytest.mark.backends("torch")
def test_ranks_that_load_one_checkpoint_count_its_arrays_once(backend):
    from arraymetrics.torch._metric import Metric

    def resume_metric(state_dict=None, **keywords):
        metric = Metric(Totals(), **keywords).to(backend.device)
        metric.persistent(True)
        if state_dict is not None:
            metric.load_state_dict(dict(state_dict))
        metric.update(*backend.convert(BATCH))
        return metric

    saved = resume_metric().state_dict()
    assert_batch_count(resume_metric(saved).compute(), 2)
    other_rank = resume_metric(saved)
    other_rank.update(*backend.convert(BATCH))
    assert_batch_count(resume_metric(saved, **make_sync_keywords(other_rank)).compute(), 4)


@pytest.mark.backends("jax")
def test_jax_arrays_stay_exact_beyond_32_bits(backend):
    import jax

    from arraymetrics.jax._metric import Metric

    metric = Metric(Totals())
    update = jax.jit(metric.update)
    state = update(metric.init(), *BATCH)
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), state, metric.merge(state, state))
    assert_batch_count(metric.compute(metric.upgrade(metric.reduce(stacked))), 3)

    large = BATCH[0] + (2**31 - 13)
    state = update(update(metric.init(), large, BATCH[1]), large, BATCH[1])
    np.testing.assert_array_equal(metric.counts(state)["counts"], 2 * large.sum(0), strict=True)
    for _ in range(20):
        state = metric.merge(state, state)
    with pytest.raises(OverflowError, match="'counts' passed its limit"):
        metric.compute(state)
