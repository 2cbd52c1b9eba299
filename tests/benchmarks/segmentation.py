"""Semantic IoU from label maps in memory, against hotcoco."""

import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import arraymetrics as am
from tests.benchmarks.timing import Implementation, Options, Row, TimedCall, run_benchmark
from tests.benchmarks.transfer import to_library

SUITE = "segmentation"
BATCH_SIZE = 8
SCORE_KEYS = ("miou", "mean_accuracy", "pixel_accuracy")
DATA_SETS = {"rural": "semantic-rural-50", "coco-stuff": "semantic-coco-val2017-100"}
# The shape of the maps, their dtype, and the fraction of the predictions that are random.
SYNTHETIC_WORKLOADS = {
    "cityscapes": ((16, 1024, 2048), np.uint8, 0),
    "cityscapes-int64": ((8, 1024, 2048), np.int64, 0),
    "crops": ((1024, 128, 128), np.uint8, 0),
    "noisy": ((64, 512, 512), np.uint8, 0.1),
    "random": ((64, 512, 512), np.uint8, 1),
}


class Workload(NamedTuple):
    preds: np.ndarray | list[np.ndarray]
    target: np.ndarray | list[np.ndarray]
    settings: dict

    def split_batches(self) -> list[tuple]:
        starts = range(0, len(self.target), BATCH_SIZE)
        return [tuple(maps[start : start + BATCH_SIZE] for maps in self[:2]) for start in starts]


def make_street_maps(shape: tuple[int, ...], dtype: type, noise: float) -> tuple[np.ndarray, ...]:
    """Make predictions and targets of 19 classes and void, whose regions are 48 pixels wide."""
    rng, (image_count, height, width) = np.random.default_rng(0), shape
    blocks = rng.integers(0, 20, (image_count, height // 48 + 1, width // 48 + 1), np.uint8)
    classes = blocks.repeat(48, 1).repeat(48, 2)[:, :height, :width]
    preds = np.roll(classes % 19, (3, 5), (1, 2))
    if noise:
        is_random = rng.random(shape, np.float32) < noise
        preds = np.where(is_random, rng.integers(0, 19, shape, np.uint8), preds)
    return preds.astype(dtype), np.where(classes == 19, 255, classes).astype(dtype)


def run_suite(options: Options) -> Iterator[Row]:
    for name in options.select_workloads([*DATA_SETS, *SYNTHETIC_WORKLOADS]):
        if name in SYNTHETIC_WORKLOADS:
            shape, dtype, noise = SYNTHETIC_WORKLOADS[name]
            maps = make_street_maps((2, 64, 64) if options.smoke else shape, dtype, noise)
            workload = Workload(*maps, {"num_classes": 19})
        elif data_directory := os.environ.get("ARRAYMETRICS_DATA"):
            workload = _read_workload(Path(data_directory, DATA_SETS[name]), options.smoke)
        else:
            yield Row(SUITE, name, "all", None, note="no ARRAYMETRICS_DATA")
            continue
        implementations = [
            Implementation("NumPy function", partial(_prepare_function, workload)),
            Implementation("NumPy class", partial(_prepare_class, workload, "numpy", "cpu")),
            Implementation(
                "torch class", partial(_prepare_class, workload, "torch", options.device)
            ),
            Implementation("JAX class, jitted", partial(_prepare_jax_class, workload)),
            Implementation("hotcoco", partial(_prepare_hotcoco, workload), is_reference=True),
        ]
        yield from run_benchmark(SUITE, name, implementations, options)


def _read_workload(directory: Path, is_smoke_test: bool) -> Workload:
    from PIL import Image

    ((name, recorded),) = json.loads((directory / "expected.json").read_text())["results"].items()
    paths = sorted((directory / "gt").glob("*.png"))[: 2 if is_smoke_test else None]
    preds = [np.asarray(Image.open(directory / name / path.name)) for path in paths]
    settings = {key: recorded[key] for key in ("num_classes", "reduce_zero_label")}
    return Workload(preds, [np.asarray(Image.open(path)) for path in paths], settings)


def _select_scores(result: dict) -> list:
    return [result[key] for key in SCORE_KEYS]


def _prepare_function(workload: Workload) -> TimedCall:
    return lambda: _select_scores(am.semantic_iou(*workload[:2], **workload.settings))


def _prepare_class(workload: Workload, library: str, device: str) -> TimedCall:
    if library == "torch":
        from arraymetrics.torch import SemanticIoU
    else:
        from arraymetrics.numpy import SemanticIoU
    batches = to_library(workload.split_batches(), library, device)

    def run_epoch() -> list:
        metric = SemanticIoU(**workload.settings)
        for batch in batches:
            metric.update(*batch)
        return _select_scores(metric.compute())

    return run_epoch


def _prepare_jax_class(workload: Workload) -> TimedCall:
    """Pad the images to one size outside the timed call, as a data loader would."""
    import jax

    from arraymetrics.jax import SemanticIoU, pad_batch

    metric = SemanticIoU(**workload.settings)
    size = np.max([image.shape for image in workload.target], axis=0).tolist()
    pad_images = partial(pad_batch, metric, batch_size=BATCH_SIZE, shapes={"target": size})
    batches = to_library([pad_images(*batch) for batch in workload.split_batches()], "jax")
    update = jax.jit(metric.update, donate_argnums=0)

    def run_epoch() -> list:
        state = metric.init()
        for batch in batches:
            state = update(state, **batch)
        return _select_scores(metric.compute(state))

    return run_epoch


def _prepare_hotcoco(workload: Workload) -> TimedCall:
    from hotcoco.semantic import SemanticEval

    is_list, settings = isinstance(workload.target, list), dict(workload.settings)
    batches = list(zip(*workload[:2], strict=True)) if is_list else workload.split_batches()
    class_count = settings.pop("num_classes")

    def run_epoch() -> list:
        evaluator = SemanticEval(class_count, **settings)
        for preds, target in batches:
            evaluator.update(target, preds)
        metrics = evaluator.results()
        return [metrics[key] for key in ("mIoU", "mAcc", "aAcc")]

    return run_epoch
