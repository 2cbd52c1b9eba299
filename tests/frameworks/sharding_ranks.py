"""Ordinary evaluation loops give one process's result, without ids. `ranks.py` runs these."""

import tempfile

import accelerate
import lightning
import pytest
import torch
import transformers
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset
from torchmetrics import MetricCollection

import arraymetrics as am
from arraymetrics.torch import (
    CharErrorRate,
    EvaluationSampler,
    PanopticQuality,
    SemanticIoU,
    TextSpotting,
    WordErrorRate,
)
from tests.epochs import make_epoch
from tests.torch.updates import make_batch, make_metric

SQUARE = torch.tensor([[[0, 0], [40, 0], [40, 10], [0, 10]]])
PADDING_ERROR = "repeats cannot be located"


class Metrics(torch.nn.ModuleDict):
    """Detection with many tied scores, and other metrics. A sample is a row of `tests.epochs`."""

    def __init__(self, **settings):
        super().__init__()
        self["boxes"] = make_metric("boxes", **settings)
        self["cer"] = make_metric("cer", diagnostics=True, **settings)
        self["wer"], self["spotting"] = WordErrorRate(**settings), TextSpotting(**settings)
        self["semantic"] = SemanticIoU(4, diagnostics=True, **settings)
        self["panoptic"] = PanopticQuality({0}, {1}, diagnostics=True, **settings)

    def add_rows(self, rows):
        rows = [int(row) for row in rows]
        for name in ("boxes", "cer"):
            self[name].update(*make_batch(name, rows, ids=False)[:2])
        self["wer"].update([f"a {row}" for row in rows], [f"a {max(row, 1)}" for row in rows])
        self["spotting"].update(
            [{"polygons": SQUARE + 50 * (row == 0)} for row in rows],
            [{"polygons": SQUARE}] * len(rows),
        )
        label_maps = [torch.tensor([[0, 1], [2, 3], [row % 4, row // 4 % 4]]) for row in rows]
        self["semantic"].update([labels.flip(0) for labels in label_maps], label_maps)
        info = [{"id": segment_id, "category_id": segment_id % 2} for segment_id in range(1, 5)]
        self["panoptic"].update(
            [{"panoptic_seg": (labels.clamp(max=2) + 1, info[:3])} for labels in label_maps],
            [(labels + 1, info) for labels in label_maps],
        )

    def compute_results(self):
        results = {name: metric.compute() for name, metric in self.items()}
        with self["cer"].sync_context(should_sync=self["cer"].sync_on_compute, should_unsync=False):
            results["text_count"] = self["cer"].texts
        self["cer"].unsync(self["cer"].sync_on_compute)
        results["semantic_cells"] = self["semantic"]._gather_global_state().tables
        results["panoptic_segments"] = self["panoptic"]._gather_global_state().tables
        return results

    def assert_equals_one_process(self, rows):
        single_process = Metrics(sync_on_compute=False)
        single_process.add_rows(rows)
        expected = single_process.compute_results()
        torch.testing.assert_close(self.compute_results(), expected, rtol=0, atol=0, equal_nan=True)

    def assert_raises(self, message):
        for metric in self.values():
            with pytest.raises(ValueError, match=message):
                metric.compute()


class Hooks(lightning.LightningModule):
    def __init__(self, step, end=lambda: None):
        super().__init__()
        self.step, self.end = step, end

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.step(batch)

    def on_validation_epoch_end(self):
        self.end()


def run_lightning(loaders, *hooks, **settings):
    quiet_options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", **quiet_options, **settings
    )
    trainer.validate(Hooks(*hooks), loaders, verbose=False)


def check_lightning_default_sampler():
    # The last data set has no padding, but a duplicate where the sampler would put one.
    for rows, batch_size in [
        ([0], 2),
        (range(3), 1),
        (range(3), 8),
        (range(15), 3),
        ([0, 1, 2, 0], 2),
    ]:
        run_lightning(DataLoader(rows, batch_size), (metrics := Metrics()).add_rows)
        metrics.assert_equals_one_process(rows)


def check_lightning_keeps_equal_shards():
    run_lightning(DataLoader([3, 3, 5, 5], 2), (metrics := Metrics()).add_rows)
    metrics.assert_equals_one_process([3, 3, 5, 5])


def check_lightning_with_shuffling():
    sampler, metrics = DistributedSampler(range(9), seed=3), Metrics()
    run_lightning(DataLoader(range(9), 2, sampler=sampler), metrics.add_rows)
    metrics.assert_equals_one_process(DistributedSampler(range(9), 1, 0, seed=3))


def check_lightning_with_several_loaders_or_a_limit():
    metrics = Metrics()
    run_lightning([DataLoader(range(5), 2), DataLoader(range(5, 8), 2)], metrics.add_rows)
    assert metrics.compute_results()["text_count"] == 8
    run_lightning(DataLoader(range(9), 2), (metrics := Metrics()).add_rows, limit_val_batches=2)
    metrics.assert_equals_one_process(range(8))


def check_lightning_with_an_update_for_each_sample_or_epoch():
    metrics = Metrics()
    run_lightning(DataLoader(range(11), 3), lambda rows: [metrics.add_rows([row]) for row in rows])
    metrics.assert_equals_one_process(range(11))
    metrics, rows = Metrics(), []
    run_lightning(DataLoader(range(11), 3), rows.extend, lambda: metrics.add_rows(rows))
    metrics.assert_equals_one_process(range(11))


def check_lightning_forward_in_a_collection():
    members = {name: make_metric("cer") for name in ("first", "second")}
    collection, values = MetricCollection(members), []
    run_lightning(
        DataLoader(range(5)),
        lambda rows: values.append(collection(*make_batch("cer", rows.tolist())[:2])["second"]),
    )
    assert torch.stack(values).isfinite().all()
    expected = make_epoch("cer").compute_expected(range(5))
    assert [value.item() for value in collection.compute().values()] == pytest.approx(
        [expected] * 2
    )


def check_lightning_with_several_texts_for_each_sample():
    def split_rows(rows):
        return [word for row in rows.tolist() for word in range(3 * row, 3 * row + 3)]

    metrics = Metrics()
    run_lightning(DataLoader(range(5), 1), lambda rows: metrics.add_rows(split_rows(rows)))
    assert metrics.compute_results()["text_count"] == 15
    metrics = Metrics()
    run_lightning(DataLoader(range(7), 2), lambda rows: metrics.add_rows(split_rows(rows)))
    metrics.assert_raises(PADDING_ERROR)


def check_lightning_with_a_sorting_collate_function():
    metric = CharErrorRate()
    loader = DataLoader(list("abcdefg"), 2, collate_fn=sorted)
    run_lightning(loader, lambda texts: metric.update(texts, texts))
    with pytest.raises(ValueError, match="reordered"):
        metric.compute()


def run_loop(loader, metrics, gather=lambda rows: rows):
    for rows in loader:
        metrics.add_rows(gather(rows))
    return metrics


def make_sharded_loader(size, batch_size):
    return DataLoader(
        range(size), batch_size, sampler=DistributedSampler(range(size), shuffle=False)
    )


def check_custom_loop():
    run_loop(make_sharded_loader(9, 2), Metrics()).assert_equals_one_process(range(9))


def check_custom_loop_with_two_loaders():
    training_loader, loader = make_sharded_loader(21, 2), make_sharded_loader(7, 2)
    ambiguous, declared, training = Metrics(), Metrics(), Metrics()
    for metric in declared.values():
        metric.set_loader(loader)
    for rows in loader:
        ambiguous.add_rows(rows)
        declared.add_rows(rows)
    for rows in training_loader:
        training.add_rows(rows)
    ambiguous.assert_raises("set_loader")
    declared.assert_equals_one_process(range(7))
    assert training.compute_results()["text_count"] == 21


def check_fsdp():
    """Each forward pass gathers the parameters, so the ranks need equally many batches."""
    model = torch.nn.Embedding.from_pretrained(torch.arange(6.0)[:, None])
    fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
    metrics = run_loop(make_sharded_loader(5, 1), Metrics(), lambda rows: model(rows)[:, 0])
    metrics.assert_equals_one_process(range(5))


def check_dtensor_is_rejected():
    mesh = init_device_mesh("cpu", (2,))
    for name, keys in {"boxes": ("boxes", "scores", "labels"), "cer": ()}.items():
        metric = make_metric(name)
        preds, target, _ = make_epoch(name).get_batch(range(4))
        preds, target = torch.utils._pytree.tree_map(torch.as_tensor, (preds, target))
        variants = [preds | {key: distribute_tensor(preds[key], mesh, [Shard(0)])} for key in keys]
        for sharded in variants or [distribute_tensor(preds, mesh, [Shard(0)])]:
            for call in (metric.update, getattr(am, make_epoch(name).function_name)):
                with pytest.raises(TypeError, match="to_local"):
                    call(sharded, target)
    metric.update(sharded.to_local(), target.chunk(2)[distributed.get_rank()])
    assert metric.compute().item() == pytest.approx(make_epoch("cer").compute_expected(range(4)))


def make_accelerator(**settings):
    return accelerate.Accelerator(
        cpu=True, dataloader_config=accelerate.DataLoaderConfiguration(**settings)
    )


class Stream(IterableDataset):
    def __init__(self, size):
        self.size = size

    def __iter__(self):
        return iter(range(self.size))


def check_accelerate():
    for rows, batch_size, settings in [
        ([0], 4, {}),
        (range(4), 4, {}),
        (range(10), 2, {}),
        (range(15), 3, {}),
        ([0, 1, 2, 3, 0, 1, 2, 3], 2, {}),
        (range(9), 4, {"split_batches": True}),
        (range(9), 2, {"even_batches": False}),
    ]:
        accelerator = make_accelerator(**settings)
        loader = accelerator.prepare(DataLoader(rows, batch_size))
        run_loop(loader, Metrics()).assert_equals_one_process(rows)
        if not settings:
            for gather in (accelerator.gather_for_metrics, accelerator.gather):
                if gather == accelerator.gather_for_metrics or len(rows) > batch_size:
                    run_loop(loader, Metrics(), gather).assert_equals_one_process(rows)


def check_accelerate_with_a_stream():
    accelerator = make_accelerator()
    for size in (7, 9):
        loader = accelerator.prepare(DataLoader(Stream(size), 2))
        assert run_loop(loader, Metrics()).compute_results()["text_count"] == size
        run_loop(loader, Metrics(), accelerator.gather_for_metrics).assert_equals_one_process(
            range(size)
        )
    loader = make_accelerator(dispatch_batches=False).prepare(DataLoader(Stream(7), 2))
    run_loop(loader, Metrics()).assert_raises("has no length")


def check_accelerate_with_an_update_after_the_loop():
    accelerator, metrics = make_accelerator(), Metrics()
    loader = accelerator.prepare(DataLoader(range(11), 2))
    metrics.add_rows(torch.cat([accelerator.gather_for_metrics(rows) for rows in loader]))
    metrics.assert_equals_one_process(range(11))
    (metrics := Metrics()).add_rows(torch.cat(list(loader)))
    metrics.assert_equals_one_process(range(11))


def check_accelerate_with_a_sampler():
    accelerator = make_accelerator()
    loader = accelerator.prepare(DataLoader(range(11), 2, sampler=EvaluationSampler(range(11))))
    assert len(loader) == 3
    run_loop(loader, Metrics()).assert_equals_one_process(range(11))
    loader = accelerator.prepare(make_sharded_loader(12, 2))
    run_loop(loader, Metrics()).assert_raises("splits the data again")


class Identity(torch.nn.Linear):
    def forward(self, rows, labels):
        return {"loss": self.weight.sum(), "logits": rows}


def check_trainer():
    dataset = [{"rows": row, "labels": row} for row in range(11)]
    for batch_eval_metrics in (False, True):
        metrics = Metrics()

        def compute_metrics(output, compute_result=True, metrics=metrics):
            metrics.add_rows(output.predictions)
            if compute_result:
                metrics.assert_equals_one_process(range(11))
            return {"is_checked": compute_result}

        with tempfile.TemporaryDirectory() as directory:
            arguments = transformers.TrainingArguments(
                directory,
                use_cpu=True,
                ddp_backend="gloo",
                per_device_eval_batch_size=2,
                batch_eval_metrics=batch_eval_metrics,
                report_to="none",
                disable_tqdm=True,
            )
            assert arguments.world_size == 2
            trainer = transformers.Trainer(
                Identity(1, 1), arguments, compute_metrics=compute_metrics
            )
            assert trainer.evaluate(dataset)["eval_is_checked"]


SCENARIOS = {name: function for name, function in vars().items() if name.startswith("check_")}
