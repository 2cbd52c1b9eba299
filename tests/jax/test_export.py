"""`jax.export`: lowering for accelerators without the hardware, and symbolic batch sizes."""

import operator
import re

import jax
import numpy as np
import pytest
from jax.extend.mlir import ir
from jax.interpreters import mlir

from arraymetrics.jax import _symbolic
from tests.epochs import NAMES, assert_same, make_epoch
from tests.jax.updates import BATCH_SIZE, make_batches, make_metric, make_update_step

pytestmark = pytest.mark.cross_section

VARIANTS = [
    *((name, {}) for name in NAMES),
    ("boxes", {"average": "micro", "extended_summary": True, "box_format": "cxcywh"}),
    ("cer", {"blank_class": -1}),
    *(
        pytest.param(*variant, marks=pytest.mark.slow_on_jax)
        for variant in (
            (
                "boxes",
                {"protocol": "lvis_fixed", "class_frequencies": {0: "r"}, "capacity": 20_000},
            ),
            ("boxes", {"protocol": "voc", "diagnostics": True}),
            ("masks", {"protocol": "ultralytics"}),
            ("cer", {"beam_width": 3, "ignore_punctuation": True}),
        )
    ),
]


def is_scan_fallback(operation):
    """Return whether `operation` is the fallback loop that JAX 0.12 emits for `cumsum` on CUDA.

    Its counter is an i64. The operands, results and reducer of the `cumsum` are outside of it, so
    they are still checked.
    """
    return operation.operation.name == "func.func" and "chlo.scan.impl" in operation.name.value


def iter_result_types(operation):
    """Yield the result types of all operations nested in the MLIR `operation`."""
    for region in operation.regions:
        for block in region:
            for child in block:
                if not is_scan_fallback(child):
                    yield from (str(result.type) for result in child.results)
                    yield from iter_result_types(child)


def export_to_mlir(function, *arguments):
    exported = jax.export.export(jax.jit(function), platforms=["tpu", "cuda"])(*arguments)
    assert exported.platforms == ("tpu", "cuda")
    return exported.mlir_module()


def find_host_calls(mlir_text):
    return re.findall(r"custom_call @\w+|stablehlo\.(?:send|recv|infeed|outfeed)", mlir_text)


def find_64_bit_types(mlir_text):
    with mlir.make_ir_context():
        types = set(iter_result_types(ir.Module.parse(mlir_text).operation))
    assert "tensor<i32>" in types
    return [type_name for type_name in types if re.search(r"[if]64>", type_name)]


@pytest.mark.parametrize("dtype", ["int64", "uint64", "float64"])
def test_a_64_bit_cumsum_is_detected(dtype):
    with jax.enable_x64():
        mlir_text = export_to_mlir(
            lambda x: x.astype(dtype).cumsum()[-1].astype(x.dtype), np.int32([1, 2])
        )
    assert find_64_bit_types(mlir_text)


@pytest.mark.parametrize(("name", "settings"), VARIANTS, ids=str)
def test_lowers_for_tpu_and_cuda_without_64_bit_types_or_host_calls(name, settings):
    metric, batch = make_metric(name, **settings), make_batches(name)[0]
    if "box_format" in settings:
        _, _, keywords = batch
        keywords["image_sizes"] = np.int32([[480, 640]] * BATCH_SIZE)

    def call_all_methods(state, batch):
        state = metric.merge(make_update_step(metric)(state, batch), metric.init())
        return metric.compute(metric.reduce(jax.tree.map(lambda leaf: leaf[None], state)))

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        mlir_text = export_to_mlir(call_all_methods, metric.init(), batch)
    assert not find_host_calls(mlir_text)
    assert not find_64_bit_types(mlir_text)


@pytest.mark.parametrize("name", ["boxes", "cer"])
def test_one_export_accepts_any_batch_size(name, monkeypatch):
    monkeypatch.setattr(_symbolic, "CHUNK_SIZE", BATCH_SIZE)
    metric = make_metric(name)
    shapes = jax.export.symbolic_args_specs(make_batches(name)[0], "batch, ...")
    step = jax.export.export(jax.jit(make_update_step(metric)))(metric.init(), shapes)
    all_samples = jax.tree.map(lambda *parts: np.concatenate(parts), *make_batches(name))
    state = metric.init()
    for rows in (slice(0, BATCH_SIZE + 3), slice(BATCH_SIZE + 3, None)):
        state = step.call(state, jax.tree.map(operator.itemgetter(rows), all_samples))
    assert_same(metric.compute(state), make_epoch(name).compute_expected())


def test_only_the_batch_size_may_be_symbolic():
    metric, (logits, target, _) = make_metric("cer"), make_batches("cer")[0]
    shapes = jax.export.symbolic_args_specs((logits, target), ("_, frames, _", None))
    with pytest.raises(ValueError, match="Only the batch size"):
        jax.export.export(jax.jit(metric.update))(metric.init(), *shapes)
