"""The scenarios that each rank runs under Lightning's DDP. `ranks.py` runs them."""

import contextlib
import sys
from pathlib import Path

import lightning
import pytest
import torch
from torch.utils.data import DataLoader

from arraymetrics.torch import CharErrorRate, EvaluationSampler, MeanAveragePrecision
from tests.detection.factories import BOX_A, FAR_BOX, make_preds, make_targets
from tests.torch.updates import to_tensors

# Only sample 0 has a true positive box and an incorrect text, so counting it twice changes both
# results.
SAMPLES = range(3)
EXPECTED = pytest.approx({"map": 34 / 101, "cer": 1 / 3})


class Model(lightning.LightningModule):
    def __init__(self, with_ids=False):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(1)  # DDP broadcasts its buffers
        self.map, self.cer, self.with_ids = MeanAveragePrecision(), CharErrorRate(), with_ids
        self.map.persistent(True)
        self.cer.persistent(True)

    def validation_step(self, sample):
        pred, target = to_tensors(
            make_preds([FAR_BOX], 0.5) if sample else make_preds([BOX_A], 0.9),
            make_targets([BOX_A]),
        )
        ids = {"image_id": torch.tensor([sample])} if self.with_ids else {}
        self.map.update([pred], [target | ids])
        self.cer.update(["a" if sample else "b"], ["a"])

    def compute_results(self):
        return {"map": self.map.compute()["map"].item(), "cer": self.cer.compute().item()}


def run_validation(model, samples=SAMPLES, checkpoint_path=None, sampler=EvaluationSampler):
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    loader = DataLoader(samples, None, sampler=sampler and sampler(samples))
    trainer.validate(model, loader, checkpoint_path, verbose=False)
    return trainer


def save_checkpoint(name, prepare=lambda metric: None):
    """Save a checkpoint from rank 0 after the first two samples, and return its path.

    `prepare_batches` is called with each metric, and may return a context manager to save within.
    """
    model, path = Model(), Path(sys.argv[3]) / name
    torch.nn.init.constant_(model.norm.weight, 7)
    trainer = run_validation(model, SAMPLES[:2])
    with contextlib.ExitStack() as stack:
        for metric in (model.map, model.cer):
            stack.enter_context(prepare(metric) or contextlib.nullcontext())
        trainer.save_checkpoint(path)
    return path


def check_repeated_image_counts_once():
    run_validation(model := Model(with_ids=True), sampler=None)
    assert model.compute_results() == EXPECTED


def check_evaluation_sampler_is_not_replaced():
    run_validation(model := Model())
    assert model.compute_results() == EXPECTED


def check_rank_0_checkpoint_loads_but_compute_raises():
    run_validation(model := Model(), [2, 2], save_checkpoint("partial.ckpt"))
    assert model.norm.weight == 7
    for metric in (model.map, model.cer):
        with pytest.raises(ValueError, match="batches of rank 1 are lost"):
            metric.compute()
        metric.reset()
    run_validation(model)
    assert model.compute_results() == EXPECTED


def check_checkpoint_between_epochs_loads():
    run_validation(
        model := Model(), SAMPLES, save_checkpoint("empty.ckpt", lambda metric: metric.reset())
    )
    assert model.compute_results() == EXPECTED


def check_synced_checkpoint_counts_once():
    path = save_checkpoint("synced.ckpt", lambda metric: metric.sync_context())
    run_validation(model := Model(), [2, 2], path)
    assert model.compute_results() == pytest.approx({"map": 26 / 101, "cer": 1 / 4})


SCENARIOS = {
    function.__name__: function
    for function in (
        check_repeated_image_counts_once,
        check_evaluation_sampler_is_not_replaced,
        check_rank_0_checkpoint_loads_but_compute_raises,
        check_checkpoint_between_epochs_loads,
        check_synced_checkpoint_counts_once,
    )
}
