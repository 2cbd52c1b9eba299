"""The NumPy, torch and JAX classes of panoptic quality."""

import pickle

import numpy as np
import pytest

import arraymetrics.numpy
from arraymetrics._metrics.segmentation.panoptic.diagnostics import list_segments
from arraymetrics._metrics.segmentation.panoptic.formulas import decode_iou_sums
from tests.backends import to_numpy
from tests.extension_points.ranks import make_sync_keywords
from tests.panoptic.reference import compute_expected, count_outcomes
from tests.panoptic.samples import (
    CLASSES,
    assert_results_equal,
    make_image,
    make_images,
    to_padded,
    to_pairs,
)

PREDS, TARGETS = make_images(6)
EXPECTED = compute_expected(PREDS, TARGETS, **CLASSES)


@pytest.mark.backends("numpy", "strict")
def test_numpy_class_merges_pickles_and_survives_invalid_input(backend):
    metric, other = (arraymetrics.numpy.PanopticQuality(**CLASSES) for _ in range(2))
    metric.update(*backend.convert((PREDS[:2], TARGETS[:2])))
    with pytest.raises(ValueError, match=r"preds\[1\]: .* class 4"):
        metric.update([PREDS[0], make_image([1], {1: 4})], [TARGETS[0], make_image([0], {})])
    other.update(*backend.convert((PREDS[2:], TARGETS[2:])))
    metric.merge(other if backend.name == "strict" else pickle.loads(pickle.dumps(other)))
    assert_results_equal(metric.compute(), EXPECTED)


def test_ranks_are_interleaved_in_the_order_of_the_data_set():
    states = []
    for images in np.s_[::2, 1::2]:
        metric = arraymetrics.numpy.PanopticQuality(**CLASSES, diagnostics=True)
        metric.update(PREDS[images], TARGETS[images])
        states.append(metric._collect_state())
    _, rows = list_segments(metric.accumulator.interleave_ranks(states, 1)[0])
    for index, image in enumerate(TARGETS):
        ids = rows.segment_id[rows.is_target & (rows.image == index)]
        assert ids.tolist() == [segment["id"] for segment in image["segments_info"]]


@pytest.mark.backends("torch")
def test_torch_class_resumes_and_synchronizes(backend):
    from arraymetrics.torch import PanopticQuality

    def add_images(metric, images):
        metric.to(backend.device).persistent(True)
        return metric(*backend.convert((PREDS[images], TARGETS[images])))

    first, resumed = (PanopticQuality(**CLASSES, max_segments=size) for size in (8, 16))
    expected = compute_expected(PREDS[:2], TARGETS[:2], **CLASSES)
    assert_results_equal(add_images(first, np.s_[:2]), expected, backend.tolerance)
    resumed.load_state_dict(first.state_dict())
    with pytest.raises(ValueError, match="stuffs is"):
        PanopticQuality(CLASSES["things"], (2, 5, 41)).load_state_dict(first.state_dict())
    add_images(resumed, np.s_[2:4])
    second_rank = PanopticQuality(**CLASSES, **make_sync_keywords(resumed))
    add_images(second_rank, np.s_[4:])
    assert_results_equal(second_rank.compute(), EXPECTED, backend.tolerance)


@pytest.mark.backends("jax")
def test_jax_class_pads_shards_and_stays_exact_beyond_32_bits(backend):
    import jax

    from arraymetrics.jax import PanopticQuality, pad_batch

    metric, small = PanopticQuality(**CLASSES), make_images(1, (5, 7))
    preds, targets = PREDS + small[0], TARGETS + small[1]
    sizes = {"pred_width": 10, "target_width": 9, "shapes": {"segmentation": (12, 20)}}
    batch = pad_batch(metric, preds, targets, batch_size=8, **sizes)
    mesh = jax.make_mesh((min(2, jax.device_count()),), ("batch",))
    batch = jax.device_put(batch, jax.NamedSharding(mesh, jax.P("batch")))
    state = jax.device_get(jax.jit(metric.update)(metric.init(), **batch))
    for _ in range(30):
        state = metric.merge(state, state)
    state = metric.upgrade(to_numpy(metric.reduce(jax.tree.map(lambda x: np.stack([x, x]), state))))
    expected = compute_expected(preds, targets, **CLASSES)
    assert_results_equal(metric.compute(state), expected, backend.tolerance)
    counts, (matches, _, _, iou_sum) = metric.counts(state), count_outcomes(preds, targets)[0]
    assert counts["true_positives"][0] == matches * 2**31
    assert decode_iou_sums(counts["iou_digits"])[0] / 2**31 == pytest.approx(iou_sum, abs=1e-12)


@pytest.mark.backends("jax")
def test_jax_class_raises_in_compute_if_an_image_exceeds_the_capacity(backend):
    import jax

    from arraymetrics.jax import PanopticQuality

    metric, pairs = PanopticQuality(**CLASSES, max_segments=2), to_pairs(TARGETS[:2])
    mesh = jax.make_mesh((min(2, jax.device_count()),), ("batch",))

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=jax.P("batch"), out_specs=jax.P("batch"))
    def run_step(pairs):
        return jax.tree.map(lambda x: x[None], metric.update(metric.init(), pairs, pairs))

    stacked = run_step(jax.device_put(pairs, jax.NamedSharding(mesh, jax.P("batch"))))
    state = metric.reduce(jax.device_get(stacked))
    assert np.isnan(jax.jit(metric.compute)(state)["pq"])
    with pytest.raises(ValueError, match=r"2 image\(s\) have more segments than `max_segments`"):
        metric.compute(state)


@pytest.mark.backends("jax")
def test_pad_batch_keeps_each_form_and_says_what_does_not_fit(backend):
    from arraymetrics.jax import PanopticQuality, pad_batch

    with pytest.raises(ValueError, match="cannot grow"):
        PanopticQuality(**CLASSES, diagnostics=True)
    metric, (preds, targets) = PanopticQuality(**CLASSES), make_images(3, fits_pairs=True)
    shapes = {"segmentation": (13, 17)}
    batch = pad_batch(metric, to_pairs(preds), to_padded(targets), batch_size=4, shapes=shapes)
    actual = arraymetrics.panoptic_quality(**batch, **CLASSES)
    assert_results_equal(actual, compute_expected(preds, targets, **CLASSES))
    with pytest.raises(ValueError, match="more than target_width=1"):
        pad_batch(metric, target=targets, batch_size=4, target_width=1)
    with pytest.raises(ValueError, match=r"sizes \[\(1, 1\), \(12, 16\)\]\. Pass `shapes"):
        pad_batch(metric, target=[*targets, make_image([0], {})], batch_size=4, target_width=9)
