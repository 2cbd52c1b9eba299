"""The metrics in a real `Trainer`, beyond what the example shows."""

import lightning
import pytest
import torch
from torch.utils.data import DataLoader

from tests.epochs import NAMES, assert_same, make_epoch, split_into_batches
from tests.torch.updates import ALL, EARLY, LATE, make_batch, make_metric

pytestmark = pytest.mark.filterwarnings("ignore:.*(does not have many workers|GPU available)")


def make_loader(rows):
    return DataLoader(split_into_batches(rows, 8), batch_size=None)


def make_trainer(device, **settings):
    quiet_options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return lightning.Trainer(accelerator=device, devices=1, **quiet_options, **settings)


def update_metrics(metrics, rows, device):
    for name, metric in metrics.items():
        preds, target, keywords = make_batch(name, rows, device.type, ids=False)
        metric.update(preds, target, **keywords)


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.metrics = torch.nn.ModuleDict({name: make_metric(name) for name in NAMES})

    def validation_step(self, rows):
        update_metrics(self.metrics, rows, self.device)


class EvaluationCallback(lightning.Callback):
    """Holds the metrics in a callback, where Lightning does not move them to the device."""

    def __init__(self):
        self.metrics = {name: make_metric(name) for name in NAMES}

    def on_validation_batch_end(self, trainer, module, outputs, rows, *_):
        update_metrics(self.metrics, rows, module.device)

    def on_validation_epoch_end(self, trainer, module):
        self.results = {name: metric.compute() for name, metric in self.metrics.items()}
        module.log_dict({"map": self.results["boxes"]["map"], "wer": self.results["wer"]})


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true"])
def test_low_precision_does_not_change_results_in_a_module_or_a_callback(precision, device):
    model, callback = Model(), EvaluationCallback()
    (logged,) = make_trainer(device, precision=precision, callbacks=[callback]).validate(
        model, make_loader(ALL), verbose=False
    )
    for name in NAMES:
        assert callback.metrics[name].device.type == device
        assert_same(callback.results[name], make_epoch(name).compute_expected(ids=False))
        assert_same(model.metrics[name].compute(), make_epoch(name).compute_expected(ids=False))
    assert logged["map"] == pytest.approx(
        make_epoch("boxes").compute_expected(ids=False)["map"], abs=1e-6
    )
    assert logged["wer"] == pytest.approx(make_epoch("wer").compute_expected(), abs=1e-6)


def test_a_trainer_checkpoint_restores_persistent_metrics(device, tmp_path):
    first_trainer, model = make_trainer(device), Model()
    for metric in model.metrics.values():
        metric.persistent(True)
    first_trainer.validate(model, make_loader(EARLY), verbose=False)
    first_trainer.save_checkpoint(tmp_path / "early.ckpt")
    resumed = Model()
    make_trainer(device).validate(
        resumed, make_loader(LATE), tmp_path / "early.ckpt", verbose=False
    )
    for name in NAMES:
        assert_same(resumed.metrics[name].compute(), make_epoch(name).compute_expected(ids=False))
