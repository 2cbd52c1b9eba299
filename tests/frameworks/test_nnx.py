"""`as_nnx` in an `nnx.MultiMetric`."""

import jax
import numpy as np
import pytest
from flax import nnx

from arraymetrics.jax import SemanticIoU, as_nnx
from tests.epochs import assert_same, make_epoch
from tests.jax.updates import ALL, CAPACITY, EARLY, make_batches, make_metric
from tests.semantic.reference import (
    assert_result_equal,
    compute_reference,
    make_label_maps,
    make_logits,
)


def test_a_multi_metric_is_updated_and_reset_under_jit():
    metrics = nnx.MultiMetric(
        loss=nnx.metrics.Average("loss"),
        boxes=as_nnx(make_metric("boxes")),
        cer=as_nnx(make_metric("cer"), preds="logits", target="codes"),
    )
    traces = []

    @nnx.jit(donate_argnames="metrics")
    def run_step(metrics, images, texts):
        traces.append(1)
        preds, target, keywords = images
        ids, mask = keywords["image_ids"], keywords["valid"]
        inputs = {"preds": preds, "target": target, "logits": texts[0], "codes": texts[1]}
        metrics.update(**inputs, loss=1.0 * ids, image_ids=ids, mask=mask)

    jitted_reset = nnx.jit(lambda metrics: metrics.reset())
    for rows, reset in ((ALL, nnx.MultiMetric.reset), (EARLY, jitted_reset), (ALL, jitted_reset)):
        for batch in zip(make_batches("boxes", rows), make_batches("cer", rows), strict=True):
            run_step(metrics, *batch)
        result = metrics.compute()
        assert result["loss"] == np.mean(rows)
        assert_same(result["boxes"], make_epoch("boxes").compute_expected(rows))
        assert_same(result["cer"], make_epoch("cer").compute_expected(rows))
        reset(metrics)
    assert len(traces) == 1


def test_mask_and_valid_both_apply():
    metric, (logits, codes, _) = as_nnx(make_metric("cer")), make_batches("cer")[0]
    metric.update(preds=logits, target=codes, mask=np.arange(16) < 9, valid=np.arange(16) > 2)
    assert_same(
        nnx.jit(lambda m: m.compute())(metric), make_epoch("cer").compute_expected(range(3, 9))
    )


def test_the_state_can_be_read_and_replaced():
    wrapped = make_metric("boxes")
    metric = as_nnx(wrapped)
    metric.state.set_value(wrapped.grow(metric.state.get_value(), 2 * CAPACITY))
    metric.reset()
    assert wrapped.usage(nnx.clone(metric).state.get_value()) == (0, 2 * CAPACITY)
    assert len(jax.tree.leaves(nnx.state(metric))) == len(jax.tree.leaves(wrapped.init()))
    with pytest.raises(ValueError, match="Expected a state with the keys"):
        metric.state.set_value(make_metric("cer").init())


def test_errors_name_the_invalid_argument():
    with pytest.raises(TypeError, match="Did you mean `target`"):
        as_nnx(make_metric("cer"), targets="labels")
    with pytest.raises(TypeError, match="keyword `frames`"):
        as_nnx(make_metric("cer"), lengths="frames").update(preds=["a"], target=["a"])
    with pytest.raises(TypeError, match="Expected a metric"):
        as_nnx(type(make_metric("cer")))


def test_semantic_iou_takes_logits_under_jit():
    preds, target = make_label_maps(0)
    metric = as_nnx(SemanticIoU(6), preds="logits")
    inputs = {"logits": make_logits(preds % 6, 6), "target": target, "mask": np.arange(4) < 3}
    nnx.jit(lambda metric, inputs: metric.update(**inputs))(metric, inputs)
    assert_result_equal(metric.compute(), compute_reference(preds[:3] % 6, target[:3], 6), 1e-6)
