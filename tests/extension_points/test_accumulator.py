"""A metric from outside the package works as a function and in the three generic classes."""

from dataclasses import dataclass

import numpy as np
import pytest

from arraymetrics._array.backend import cast, get_index_dtype, get_namespace
from arraymetrics._array.rows import drop_padding_rows
from arraymetrics._array.scans import sum_int
from arraymetrics._core.accumulator import Accumulator, Column, Layout, State
from arraymetrics._core.evaluation import evaluate
from arraymetrics.numpy._metric import Metric
from tests.backends import to_numpy, without_x64
from tests.extension_points.ranks import make_sync_keywords


@dataclass(frozen=True)
class Outliers(Accumulator):
    """The mean of some values, and those above `limit` as rows."""

    limit: float = 1.0
    name = "Outliers"

    def get_layout(self, like):
        counters = {"seen": Column(), "total": Column("float"), "not_finite": Column()}
        return Layout(counters, {"outliers": {"id": Column("int32"), "value": Column("float")}})

    def prepare_batches(self, like, /, ids, values, valid=None):
        if valid is None:
            valid = get_namespace(ids).ones_like(ids) > 0
        # Two batches, so that even the function has states to merge.
        half = ids.shape[0] // 2
        return [(ids[rows], values[rows], valid[rows]) for rows in np.s_[:half, half:]]

    def measure_batch(self, batch):
        ids, values, valid = batch
        xp, is_outlier = get_namespace(ids), valid & (values > self.limit)
        is_finite = valid & xp.isfinite(values)
        counters = {"seen": sum_int(is_finite), "not_finite": sum_int(valid & ~is_finite)}
        counters["total"] = xp.sum(xp.where(is_finite, values, 0.0))
        rows = {"id": cast(xp.where(is_outlier, ids, -1), xp.int32), "value": values}
        return State(counters, {"outliers": drop_padding_rows(is_outlier, rows)})

    def finalize_state(self, state):
        ids, values = (state.tables["outliers"][name] for name in ("id", "value"))
        xp = get_namespace(ids)
        return {
            "mean": state.counters["total"] / state.counters["seen"],
            "excess": xp.sum(xp.where(ids >= 0, values - self.limit, 0.0)),
            "ids": cast(ids, get_index_dtype(ids)),
        }

    def get_error_messages(self):
        return {"not_finite": "{count} values are not finite."}


# Multiples of 1/8, and a power of two of them, so that every result is exact in float32.
IDS, VALUES = np.arange(32), np.random.default_rng(0).integers(-16, 24, 32) / 8
FULL_BATCH, FIRST_HALF, SECOND_HALF = ((IDS[rows], VALUES[rows]) for rows in np.s_[:, :16, 16:])
INVALID_BATCH = IDS[:16], np.where(IDS[:16] % 6, VALUES[:16], np.nan)


def assert_full_result(result):
    result, outliers = to_numpy(result), IDS[VALUES > 1].tolist()
    assert result["mean"] == VALUES.mean()
    assert result["excess"] == (VALUES[outliers] - 1).sum()
    # Rows keep their order of arrival, and any padding comes last.
    assert result["ids"][: len(outliers)].tolist() == outliers
    assert (result["ids"][len(outliers) :] < 0).all()


def assert_is_nan(result):
    assert np.isnan(to_numpy([result["mean"], result["excess"]])).all()


def evaluate_outliers(*batch):
    return evaluate(Outliers(), *batch)


@without_x64
def test_function_computes_the_result_and_raises(backend):
    assert_full_result(backend.jit(evaluate_outliers)(*backend.convert(FULL_BATCH)))
    with pytest.raises(ValueError, match=r"^3 values are not finite\.$"):
        evaluate_outliers(*backend.convert(INVALID_BATCH))


@pytest.mark.backends("jax")
def test_jitted_function_gives_nan_for_a_deferred_error(backend):
    assert_is_nan(backend.jit(evaluate_outliers)(*backend.convert(INVALID_BATCH)))


@pytest.mark.backends("numpy", "strict", "strict32", "torch")
def test_numpy_class_resets_and_merges(backend):
    metric, other = Metric(Outliers()), Metric(Outliers())
    metric.update(*backend.convert(INVALID_BATCH))
    with pytest.raises(ValueError, match=r"^3 values are not finite\.$"):
        metric.compute()
    metric.reset()
    metric.update(*backend.convert(FIRST_HALF))
    other.update(*backend.convert(SECOND_HALF))
    metric.merge(other)
    assert_full_result(metric.compute())
    with pytest.raises(ValueError, match=r"limit is 2\.0 there"):
        metric.merge(Metric(Outliers(limit=2.0)))


def make_torch_metric(backend, *batches, limit=1.0, **keywords):
    from arraymetrics.torch._metric import Metric

    metric = Metric(Outliers(limit), **keywords).to(backend.device)
    metric.persistent(True)
    for batch in batches:
        metric.update(*backend.convert(batch))
    return metric


@pytest.mark.backends("torch")
def test_torch_forward_returns_the_batch_result_and_accumulates(backend):
    metric = make_torch_metric(backend, FIRST_HALF)
    assert metric(*backend.convert(SECOND_HALF))["mean"] == SECOND_HALF[1].mean()
    assert_full_result(metric.compute())


@pytest.mark.backends("torch")
def test_torch_resumes_from_a_state_dict(backend):
    saved, metric = make_torch_metric(backend, FIRST_HALF).state_dict(), make_torch_metric(backend)
    metric.load_state_dict(saved)
    metric.update(*backend.convert(SECOND_HALF))
    assert_full_result(metric.compute())
    with pytest.raises(ValueError, match=r"limit is unset there and 2\.0 here"):
        make_torch_metric(backend, limit=2.0).load_state_dict(saved)


@pytest.mark.backends("torch")
def test_torch_synchronizes_ranks(backend):
    ranks = make_sync_keywords(make_torch_metric(backend, FIRST_HALF))
    metric = make_torch_metric(backend, SECOND_HALF, **ranks)
    assert_full_result(metric.compute())
    assert metric.metric_state["seen"] == 16  # the local state is restored


@pytest.mark.backends("torch")
def test_torch_raises_the_deferred_error_of_another_rank(backend):
    ranks = make_sync_keywords(make_torch_metric(backend, INVALID_BATCH))
    with pytest.raises(ValueError, match=r"^3 values are not finite\.$"):
        make_torch_metric(backend, SECOND_HALF, **ranks).compute()


def make_jax_metric(backend, capacity=16):
    from arraymetrics.jax._metric import Metric

    metric = Metric(Outliers(), capacity)
    update = backend.jit(metric.update)
    return metric, lambda state, batch: update(state, *backend.convert(batch))


@pytest.mark.backends("jax", "jax64")
def test_jax_updates_merges_and_reduces_under_jit(backend):
    import jax

    metric, update = make_jax_metric(backend)
    first, second = update(metric.init(), FIRST_HALF), update(metric.init(), SECOND_HALF)
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), first, second)
    combined_states = (
        update(first, SECOND_HALF),
        jax.jit(metric.merge)(first, second),
        metric.reduce(stacked),
    )
    counts, compute = {"seen": 32, "total": VALUES.sum(), "not_finite": 0}, jax.jit(metric.compute)
    for state in combined_states:
        assert_full_result(compute(state))
        assert counts.items() <= metric.counts(state).items()


@pytest.mark.backends("jax")
@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([INVALID_BATCH], "3 values are not finite"),
        (2 * [FIRST_HALF, SECOND_HALF], "outliers did not fit"),
    ],
    ids=["deferred error", "full state"],
)
def test_jax_raises_or_under_jit_gives_nan(backend, batches, message):
    metric, update = make_jax_metric(backend)
    state = metric.init()
    for batch in batches:
        state = update(state, batch)
    assert_is_nan(backend.jit(metric.compute)(state))
    with pytest.raises(ValueError, match=message):
        metric.compute(state)


@pytest.mark.backends("jax")
def test_pad_batch_pads_array_arguments_by_default(backend):
    from arraymetrics.jax import pad_batch

    metric, _ = make_jax_metric(backend)
    step, state = backend.jit(metric.update), metric.init()
    for rows in np.s_[:20, 20:27, 27:]:
        batch = pad_batch(metric, ids=IDS[rows], values=VALUES[rows], batch_size=20)
        state = step(state, **batch)
    assert batch["valid"].tolist() == [True] * 5 + [False] * 15
    assert step._cache_size() == 1
    assert_full_result(metric.compute(state))
    with pytest.raises(ValueError, match="32 samples, more than batch_size=20"):
        pad_batch(metric, ids=IDS, values=VALUES, batch_size=20)
    with pytest.raises(ValueError, match="takes no `pred_width`"):
        pad_batch(metric, ids=IDS, values=VALUES, batch_size=32, pred_width=4)
