"""`SemanticIoU` for NumPy, torch and JAX: merging, checkpoints, ranks and padding."""

import pickle

import numpy as np
import pytest

import arraymetrics.numpy
from arraymetrics._metrics.segmentation.semantic import accumulator
from arraymetrics._metrics.segmentation.semantic.image_counts import read_image_counts
from tests.backends import to_numpy
from tests.extension_points.ranks import make_sync_keywords
from tests.semantic.reference import (
    assert_result_equal,
    compute_reference,
    make_label_maps,
    make_logits,
)

PREDS, TARGET = make_label_maps(0)
EXPECTED = compute_reference(PREDS, TARGET, 6)


def assert_image_counts(state, preds, target):
    counts = read_image_counts(state)
    matrices = np.zeros((counts.image_count, 6, 7), int)
    matrices[counts.images, counts.targets, counts.preds] = counts.pixel_counts
    expected = np.zeros((len(target), 256, 7), int)
    np.add.at(expected, (np.arange(len(target))[:, None, None], target, np.minimum(preds, 6)), 1)
    np.testing.assert_array_equal(matrices, expected[:, :6])


@pytest.mark.backends("numpy", "strict", "torch")
@pytest.mark.parametrize("buffer_rows", [100, 2**17])
def test_numpy_class_buffers_merges_and_pickles(backend, monkeypatch, buffer_rows):
    monkeypatch.setattr(accumulator, "BUFFER_ROWS", buffer_rows)
    metric, other = (arraymetrics.numpy.SemanticIoU(6) for _ in range(2))
    for index, instance in enumerate([metric, metric, metric, other]):
        preds = PREDS[index].astype(["u1", "i2", "i8", "u1"][index])
        instance.update(*backend.convert((preds, TARGET[index])))
    metric.merge(pickle.loads(pickle.dumps(other)) if backend.name != "strict" else other)
    assert_result_equal(metric.compute(), EXPECTED, backend.tolerance)


def test_a_buffered_batch_does_not_alias_its_input():
    metric, preds, target = arraymetrics.numpy.SemanticIoU(6), PREDS.astype(int), TARGET.astype(int)
    metric.update(preds, target)
    preds[:] = target[:] = 0
    assert_result_equal(metric.compute(), EXPECTED)


@pytest.mark.backends("numpy", "strict", "torch")
def test_diagnostics_keep_the_cells_of_each_valid_image(backend):
    metric, void = arraymetrics.numpy.SemanticIoU(6, diagnostics=True), np.full_like(TARGET, 255)
    metric.update(*backend.convert((PREDS, TARGET)), valid=np.array([1, 0, 1, 1]))
    metric.update(*backend.convert(([PREDS[0], PREDS[1]], [void[0], TARGET[1]])))
    metric.update(*backend.convert((PREDS, TARGET)), valid=np.zeros(4, bool))
    assert_result_equal(metric.compute(), EXPECTED, backend.tolerance)
    target = np.stack([*TARGET[[0, 2, 3]], void[0], TARGET[1]])
    assert_image_counts(metric._collect_state(), PREDS[[0, 2, 3, 0, 1]], target)


@pytest.mark.backends("torch")
def test_torch_class_resumes_and_synchronizes(backend):
    from arraymetrics.torch import SemanticIoU

    def update_metric(index, state_dict=None, **keywords):
        metric = SemanticIoU(6, **keywords).to(backend.device)
        metric.persistent(True)
        if state_dict is not None:
            metric.load_state_dict(dict(state_dict))
        metric.update(*backend.convert((PREDS[index], TARGET[index])))
        return metric

    saved = update_metric(slice(2)).state_dict()
    metric = update_metric(2, saved, **make_sync_keywords(update_metric(3, saved)))
    assert_result_equal(metric.compute(), EXPECTED, backend.tolerance)
    with pytest.raises(ValueError, match="num_classes is 6 there and 7 here"):
        SemanticIoU(7).load_state_dict(dict(saved))


@pytest.mark.backends("torch")
def test_forward_takes_bfloat16_logits_with_gradients(backend):
    from arraymetrics.torch import SemanticIoU

    metric, labels = SemanticIoU(6), PREDS % 6
    logits = backend.array(make_logits(labels, 6) > -2).bfloat16().requires_grad_()
    for images in np.s_[:1, 1:]:
        result = metric(logits[images], backend.array(TARGET[images]))
        expected = compute_reference(labels[images], TARGET[images], 6)
        assert_result_equal(result, expected, backend.tolerance)
    assert_result_equal(metric.compute(), compute_reference(labels, TARGET, 6), backend.tolerance)


def test_ranks_are_interleaved_in_the_order_of_the_data_set():
    states = []
    for images in ([0, 2], [1, 3]):
        metric = arraymetrics.numpy.SemanticIoU(6, diagnostics=True)
        metric.update(PREDS[images], TARGET[images])
        states.append(metric._collect_state())
    assert_image_counts(metric.accumulator.interleave_ranks(states, 1)[0], PREDS, TARGET)


@pytest.mark.backends("jax")
def test_jax_class_pads_shards_and_stays_exact_beyond_32_bits(backend):
    import jax

    from arraymetrics.jax import SemanticIoU, pad_batch

    metric, (small_preds, small_target) = SemanticIoU(6), make_label_maps(1, (5, 7))
    preds, target = [*PREDS, small_preds], [*TARGET, small_target]
    batch = pad_batch(metric, preds, target, batch_size=8, shapes={"target": (12, 20)})
    mesh = jax.make_mesh((min(2, jax.device_count()),), ("batch",))
    batch = jax.device_put(batch, jax.NamedSharding(mesh, jax.P("batch")))
    state = jax.device_get(jax.jit(metric.update)(metric.init(), **batch))
    expected = compute_reference(preds, target, 6)
    assert_result_equal(metric.compute(state), expected, backend.tolerance)

    total = state
    for _ in range(30):
        total = metric.merge(total, total)
    total = metric.reduce(jax.tree.map(lambda *leaves: np.stack(leaves), total, state))
    counts = metric.counts(metric.upgrade(to_numpy(total)))["pixel_counts"]
    np.testing.assert_array_equal(counts[:, :6], expected["confusion_matrix"] * (2**30 + 1))
    assert metric.compute(total)["miou"] == pytest.approx(expected["miou"], abs=1e-6)


@pytest.mark.backends("jax")
def test_jax_class_says_what_it_cannot_do(backend):
    from arraymetrics.jax import SemanticIoU, pad_batch

    with pytest.raises(ValueError, match="cannot grow"):
        SemanticIoU(6, diagnostics=True)
    metric, maps = SemanticIoU(6, ignore_index=None), [TARGET[0], TARGET[1, :5]]
    size = {"batch_size": 2, "shapes": {"target": (12, 16)}}
    with pytest.raises(ValueError, match=r"target\[1\] has the shape \[5, 16\]"):
        pad_batch(metric, target=maps, batch_size=2)
    with pytest.raises(ValueError, match="needs an ignore_index"):
        pad_batch(metric, target=maps, **size)
    with pytest.raises(ValueError, match=r"preds\[0\] has 5 x 16 pixels"):
        pad_batch(metric, maps[::-1], maps, **size)
    with pytest.raises(ValueError, match=r"include 255\."):
        metric.compute(metric.update(metric.init(), PREDS, TARGET))
