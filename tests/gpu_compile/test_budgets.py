"""Every JAX metric compiles for an H100, within budgets of kernels and host synchronizations."""

import math
from pathlib import Path

import jax
import pytest
from jax.experimental import topologies

import arraymetrics.jax
from tests.accelerator.cases import CASES_BY_NAME, METRIC_FUNCTIONS
from tests.accelerator.libraries import infer_static_sizes
from tests.gpu_compile.hlo import OperationCounts, count_operations

# Kernel counts may exceed their baselines by this fraction, because XLA's fusion decisions vary
# between releases. Host synchronizations have no margin.
KERNEL_MARGIN = 0.05

# Kernels that are unconditional, in loops and in branches, then host synchronizations.
# Measured with JAX 0.12.2; `pytest -s` prints the current counts.
BASELINES = {
    ("boxes", "update"): OperationCounts(48, 67, 0, 2),
    ("boxes", "compute"): OperationCounts(61, 35, 80, 4),
    ("Open Images", "update"): OperationCounts(49, 112, 0, 3),
    ("masks", "update"): OperationCounts(50, 69, 0, 3),
    ("masks", "compute"): OperationCounts(65, 0, 50, 2),
    ("boundaries", "update"): OperationCounts(55, 60, 0, 2),
    ("boundaries", "compute"): OperationCounts(50, 0, 49, 2),
    ("keypoints", "update"): OperationCounts(45, 60, 0, 2),
    ("keypoints", "compute"): OperationCounts(59, 0, 68, 2),
    ("polygons", "update"): OperationCounts(71, 72, 0, 2),
    ("polygons", "compute"): OperationCounts(54, 23, 70, 3),
    ("spotting", "update"): OperationCounts(62, 63, 0, 2),
    ("spotting", "compute"): OperationCounts(2, 0, 0, 0),
    ("semantic", "update"): OperationCounts(61, 0, 0, 0),
    ("semantic", "compute"): OperationCounts(8, 0, 0, 0),
    ("semantic logits", "update"): OperationCounts(34, 0, 0, 0),
    ("panoptic", "update"): OperationCounts(48, 0, 0, 0),
    ("panoptic", "compute"): OperationCounts(5, 0, 0, 0),
    ("panoptic pairs", "update"): OperationCounts(96, 0, 0, 0),
    ("spotting boxes", "update"): OperationCounts(65, 62, 0, 2),
    ("CER", "update"): OperationCounts(181, 0, 0, 0),
    ("CER", "compute"): OperationCounts(2, 0, 0, 0),
    ("WER", "update"): OperationCounts(225, 0, 0, 0),
    ("WER", "compute"): OperationCounts(2, 0, 0, 0),
    ("mixed WER", "update"): OperationCounts(178, 0, 0, 0),
    ("OCR accuracy", "update"): OperationCounts(15, 0, 0, 0),
    ("OCR accuracy", "compute"): OperationCounts(3, 0, 0, 0),
    ("edit distance", "update"): OperationCounts(23, 0, 0, 0),
    ("edit distance", "compute"): OperationCounts(4, 0, 0, 0),
}
SPANS_BASELINE = OperationCounts(17, 0, 0, 0)


@pytest.fixture(scope="module")
def h100_sharding():
    """A sharding on a compile-only H100. Raises if JAX's CUDA plugin is missing."""
    assert not jax.config.read("jax_disable_most_optimizations"), (
        "the baselines are for optimized programs; unset JAX_DISABLE_MOST_OPTIMIZATIONS"
    )
    target_config = Path(__file__).with_name("h100.txtpb").read_text()
    topology = topologies.get_topology_desc(
        "h100", "cuda", target_config=target_config, topology="1x1x1"
    )
    return jax.NamedSharding(jax.sharding.Mesh(topology.devices[:1], "device"), jax.P())


def compile_to_hlo(function, arguments, sharding, **jit_options):
    def to_abstract_array(array):
        dtype = jax.dtypes.canonicalize_dtype(array.dtype)
        return jax.ShapeDtypeStruct(array.shape, dtype, sharding=sharding)

    lowered = jax.jit(function, **jit_options).lower(*jax.tree.map(to_abstract_array, arguments))
    return lowered.compile().as_text()


@pytest.mark.parametrize(("case_name", "method"), BASELINES)
def test_compiles_within_budget(h100_sharding, monkeypatch, case_name, method):
    # arraymetrics selects its code paths and tuning by the default backend.
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    case = CASES_BY_NAME[case_name]
    (batch,) = case.make_batches(1, "padded")
    sizes = infer_static_sizes(case, [batch])
    if "capacity" in sizes:
        sizes["capacity"] *= case.timed_batch_count
    metric = getattr(arraymetrics.jax, case.metric)(**case.settings, **sizes)
    state = jax.eval_shape(metric.init)

    if method == "update":
        hlo_text = compile_to_hlo(metric.update, (state, *batch), h100_sharding, donate_argnums=0)
    else:
        hlo_text = compile_to_hlo(metric.compute, (state,), h100_sharding)

    assert_within_budget(f"{case_name} {method}", hlo_text, BASELINES[case_name, method])


def test_spans_compile_within_budget(h100_sharding, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    logits = jax.ShapeDtypeStruct((32, 500, 32), "float32")
    hlo_text = compile_to_hlo(arraymetrics.ctc_decode_spans, (logits,), h100_sharding)
    assert_within_budget("ctc_decode_spans", hlo_text, SPANS_BASELINE)


def assert_within_budget(label, hlo_text, baseline):
    actual = count_operations(hlo_text)
    print(f"{label}: {actual}")
    assert actual.unconditional_kernels > 0, "the HLO parser recognized no kernel"
    assert actual.host_syncs <= baseline.host_syncs
    for field in ("unconditional_kernels", "loop_kernels", "branch_kernels"):
        max_count = math.ceil(getattr(baseline, field) * (1 + KERNEL_MARGIN))
        assert getattr(actual, field) <= max_count, field


def test_every_metric_has_a_budget():
    assert {CASES_BY_NAME[name].metric for name, _ in BASELINES} == set(METRIC_FUNCTIONS)
