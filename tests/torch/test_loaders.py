"""The search for the data loader, with mocks of framework versions that lack an internal name."""

import sys
from types import SimpleNamespace

import pytest
from torch.utils.data import DataLoader, DistributedSampler

from arraymetrics._metrics.text.accumulators import WordErrorRateAccumulator
from arraymetrics._metrics.text.settings import TextSettings
from arraymetrics.torch._loaders import describe_sharding
from arraymetrics.torch._repeats import decode_summary, encode_summary
from arraymetrics.torch._shard_log import ShardLog, record_batch

LOOP_MODULE = "lightning.pytorch.loops.evaluation_loop"
TRAINER_MODULE = "lightning.pytorch.trainer.trainer"
# Rank 1 gets the samples 1 and 0, of which the second is padding.
LOADER = DataLoader(range(3), 2, sampler=DistributedSampler(range(3), 2, 1, shuffle=False))


def run_update(declared=None):
    """Return the mask `valid` of the only batch, and the error that `compute` would raise."""
    arguments = {"preds": ["b", "a"], "target": ["b", "a"], "valid": None}
    log, valid = record_batch(ShardLog(), arguments, declared)
    summary = decode_summary(encode_summary(log, WordErrorRateAccumulator(TextSettings())))
    return None if valid is None else valid.tolist(), summary.error


def call_in_frame(module, name, function, **variables):
    """Call `function` from a frame of `module.name` that has the local `variables`."""
    namespace = {"__name__": module, "function": function}
    exec(f"def {name}({', '.join(variables)}): return function()", namespace)
    return namespace[name](**variables)


def run_lightning_step(monkeypatch, renamed, declared=None):
    def rename(name):
        return f"{name}_v2" if name == renamed else name

    step_name, loop_module = rename("_evaluation_step"), rename(LOOP_MODULE)
    attributes = {step_name: None, "on_run_end": None, rename("_is_sequential"): True}
    attributes[rename("_combined_loader")] = SimpleNamespace(flattened=[LOADER])
    loop = SimpleNamespace(**attributes)
    monkeypatch.delitem(sys.modules, LOOP_MODULE, raising=False)
    monkeypatch.setitem(sys.modules, loop_module, SimpleNamespace(_EvaluationLoop=loop))
    variables = {"self": loop, rename("batch_idx"): 0, rename("dataloader_idx"): 0}

    def run_step():
        return call_in_frame(loop_module, step_name, lambda: run_update(declared), **variables)

    return call_in_frame(TRAINER_MODULE, "validate", run_step)


def test_the_mock_of_lightning_masks_the_padding(monkeypatch):
    assert run_lightning_step(monkeypatch, None) == ([True, False], "")


@pytest.mark.parametrize(
    "renamed",
    [LOOP_MODULE, "_evaluation_step", "_combined_loader", "_is_sequential", "batch_idx"],
)
def test_unknown_lightning_version_needs_set_loader(monkeypatch, renamed):
    valid, error = run_lightning_step(monkeypatch, renamed)
    assert valid is None
    assert renamed in error
    assert "set_loader" in error
    declared = (describe_sharding(LOADER),)
    assert run_lightning_step(monkeypatch, renamed, declared) == ([True, False], "")


@pytest.mark.parametrize("missing", ["_shared_state", "BatchSamplerShard", "active_dataloader"])
def test_unknown_accelerate_version_needs_set_loader(monkeypatch, missing):
    def make_namespace(**attributes):
        return SimpleNamespace(
            **{key: value for key, value in attributes.items() if key != missing}
        )

    state = SimpleNamespace(
        PartialState=make_namespace(_shared_state={"num_processes": 2}),
        GradientState=lambda: make_namespace(active_dataloader=None),
    )
    splitters = make_namespace(BatchSamplerShard=1, IterableDatasetShard=1, DataLoaderDispatcher=1)
    monkeypatch.setitem(sys.modules, "accelerate.state", state)
    monkeypatch.setitem(sys.modules, "accelerate.data_loader", splitters)
    valid, error = run_update()
    assert valid is None
    assert missing in error
    assert "set_loader" in error


@pytest.mark.parametrize(("sample_count", "is_padded"), [(3, True), (4, False)])
def test_padding_in_a_subclass_with_its_own_order_is_a_defect(sample_count, is_padded):
    class ReversedSampler(DistributedSampler):
        def __iter__(self):
            return reversed([*super().__iter__()])

    samples = range(sample_count)
    sharding = describe_sharding(DataLoader(samples, 2, sampler=ReversedSampler(samples, 2, 1)))
    assert (
        "ReversedSampler yields them is unknown" in sharding.defect if is_padded else not sharding
    )
