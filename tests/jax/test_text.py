"""The JAX text metrics: input formats, tracing, sharding and counters."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType

import arraymetrics as am
from arraymetrics.jax import CharErrorRate, OCRAccuracy, WordErrorRate
from tests.text import reference
from tests.text.reference import make_ctc_logits, make_sentence_pairs

ALPHABET = "abc "
PRED_TEXTS, TARGET_TEXTS = make_sentence_pairs(0, 24, 8)
LOGITS, CODES = make_ctc_logits(PRED_TEXTS, ALPHABET, 40), am.character_codes(TARGET_TEXTS)
REFERENCE_FUNCTIONS = {
    OCRAccuracy: lambda preds, target: reference.compute_ranks(preds, target)[0],
    CharErrorRate: reference.compute_error_rate,
    WordErrorRate: reference.compute_word_error_rate,
}
for_each_metric = pytest.mark.parametrize("metric_class", REFERENCE_FUNCTIONS)


def get_score(result):
    """Return the rate, or the accuracy of the tuple that `OCRAccuracy` computes."""
    return float(result[0] if isinstance(result, tuple) else result)


def compute_reference(metric_class, stop=None):
    """Return the reference result for the first `stop` samples, with a tolerance."""
    return pytest.approx(
        REFERENCE_FUNCTIONS[metric_class](PRED_TEXTS[:stop], TARGET_TEXTS[:stop]), abs=1e-6
    )


def split_batches(array):
    return array.reshape(4, -1, *array.shape[1:])


@for_each_metric
def test_an_epoch_with_mixed_input_formats(metric_class):
    metric = metric_class(alphabet=ALPHABET)
    assert np.isnan(get_score(metric.compute(metric.init())))
    state = metric.update(metric.init(), LOGITS[:6], CODES[:6])
    state = metric.update(state, jnp.asarray(LOGITS[6:12]), TARGET_TEXTS[6:12])
    other = metric.update(metric.update(metric.init(), [], []), PRED_TEXTS[12:], TARGET_TEXTS[12:])
    assert get_score(metric.compute(state)) == compute_reference(metric_class, 12)
    assert get_score(metric.compute(metric.merge(state, other))) == compute_reference(metric_class)
    assert jax.tree.map(jax.typeof, state) == jax.tree.map(jax.typeof, metric.init())


@for_each_metric
@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.slow_on_jax
def test_all_methods_run_inside_jit_with_strict_promotion(metric_class, x64):
    metric, traces = (
        metric_class(alphabet=ALPHABET, strip=True, ignore_case=True, ignore_classes=[0]),
        [],
    )
    valid_count = 21
    stripped_texts = (
        [text.strip() for text in texts[:valid_count]] for texts in (PRED_TEXTS, TARGET_TEXTS)
    )
    expected_score = REFERENCE_FUNCTIONS[metric_class](*stripped_texts)

    def update_state(state, batch):
        traces.append(None)
        logits, codes, valid = batch
        return metric.update(state, logits, codes, lengths=jnp.full(6, 30), valid=valid), None

    @jax.jit
    def evaluate_epoch(batches):
        state = jax.lax.scan(update_state, metric.init(), batches)[0]
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), state, metric.init())
        return metric.compute(metric.merge(metric.reduce(stacked), state))

    with (
        jax.enable_x64(x64),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
    ):
        result = evaluate_epoch(
            tuple(map(split_batches, (LOGITS, CODES, np.arange(24) < valid_count)))
        )
    assert get_score(result) == pytest.approx(expected_score, abs=1e-6)
    assert len(traces) == 1


@for_each_metric
@pytest.mark.slow_on_jax
def test_reduce_accepts_states_from_vmap(metric_class):
    metric = metric_class(alphabet=ALPHABET)
    stacked = jax.vmap(metric.update, (None, 0, 0))(
        metric.init(), *map(split_batches, (LOGITS, CODES))
    )
    assert get_score(metric.compute(metric.reduce(stacked))) == compute_reference(metric_class)
    with pytest.raises(ValueError, match="join them with `reduce`"):
        metric.compute(stacked)


def shard_inputs(axis_type):
    """Return a mesh of 4 devices, and the logits and targets sharded over it."""
    mesh = jax.make_mesh((4,), ("data",), (axis_type,), devices=jax.devices("cpu")[:4])
    return mesh, jax.device_put((LOGITS, CODES), jax.NamedSharding(mesh, jax.P("data")))


@for_each_metric
@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.slow_on_jax
def test_sharded_jit(metric_class, axis_type):
    metric, (_, batch) = metric_class(alphabet=ALPHABET), shard_inputs(axis_type)
    assert get_score(
        metric.compute(jax.jit(metric.update)(metric.init(), *batch))
    ) == compute_reference(metric_class)


@for_each_metric
@pytest.mark.slow_on_jax
def test_shard_map(metric_class):
    metric, (mesh, batch) = metric_class(alphabet=ALPHABET), shard_inputs(AxisType.Explicit)

    @jax.shard_map(mesh=mesh, in_specs=jax.P("data"), out_specs=jax.P("data"))
    def update_shard(logits, codes):
        return jax.tree.map(lambda leaf: leaf[None], metric.update(metric.init(), logits, codes))

    assert get_score(
        metric.compute(metric.reduce(jax.jit(update_shard)(*batch)))
    ) == compute_reference(metric_class)


def test_functions_take_sharded_arrays():
    _, batch = shard_inputs(AxisType.Explicit)
    assert float(am.char_error_rate(*batch, alphabet=ALPHABET)) == compute_reference(CharErrorRate)
    classes, lengths = am.ctc_greedy_decode(batch[0])
    assert am.Alphabet(ALPHABET).decode(classes, lengths) == PRED_TEXTS
    assert not np.asarray(am.edit_distance(batch[1], batch[1])).any()


def test_is_frozen_and_hashable():
    metric = OCRAccuracy(alphabet=["a", "b"], ignore_classes=[2, 1])
    assert {metric} == {OCRAccuracy(alphabet="ab", ignore_classes=(1, 2))}
    assert CharErrorRate() != WordErrorRate()
    with pytest.raises(AttributeError):
        metric.blank_class = 1


def test_counters_are_exact_beyond_int32_and_raise_on_overflow():
    metric = CharErrorRate()
    state = metric.update(metric.init(), "abc", "abd")
    for _ in range(40):
        state = metric.merge(state, state)
    state = metric.update(state, "a", "b")
    counts = metric.counts(state)
    assert (counts["errors"], counts["total"]) == (2**40 + 1, 3 * 2**40 + 1)
    assert float(metric.compute(state)) == pytest.approx(1 / 3, abs=1e-6)
    for _ in range(10):
        state = metric.merge(state, state)
    for _ in range(40):
        assert np.isnan(jax.jit(metric.compute)(state))
        state = metric.merge(state, state)
    with pytest.raises(OverflowError, match="passed its limit"):
        metric.compute(state)


def test_rejects_a_batch_whose_counts_would_overflow_int32():
    metric, paths = CharErrorRate(ctc=True), jax.ShapeDtypeStruct((2**21, 2**10), jnp.int32)
    with pytest.raises(ValueError, match="use smaller batches"):
        jax.eval_shape(metric.update, metric.init(), paths, paths)


def test_invalid_classes_are_counted_in_the_state():
    metric = OCRAccuracy()
    state = metric.update(metric.init(), LOGITS[:1], np.array([[1, 5, 6]]))
    assert metric.counts(state)["bad_classes"] == 2
    assert np.isnan(get_score(jax.jit(metric.compute)(state)))
    with pytest.raises(ValueError, match="2 classes are beyond"):
        metric.compute(state)


@pytest.mark.parametrize("other", [WordErrorRate(), CharErrorRate(strip=True)])
def test_rejects_a_state_from_other_settings(other):
    metric, other_state = CharErrorRate(), other.update(other.init(), "a", "a")
    with pytest.raises(ValueError, match="other settings"):
        metric.merge(metric.init(), other_state)
    for mixed in (
        jax.jit(metric.merge)(metric.init(), other_state),
        metric.update(other_state, "a", "a"),
    ):
        assert np.isnan(jax.jit(metric.compute)(mixed))
        with pytest.raises(ValueError, match="other settings"):
            metric.compute(mixed)
    with pytest.raises(ValueError, match="another metric"):
        metric.compute(OCRAccuracy().init())


def test_host_integers_beyond_32_bits_are_rejected():
    metric = CharErrorRate(ctc=False)
    preds, target_array = np.array([[1, 2]]), np.array([[1, 2**32 + 2]])
    for target in (target_array, target_array.tolist()):
        with pytest.raises(ValueError, match="32-bit"):
            metric.update(metric.init(), preds, target)
