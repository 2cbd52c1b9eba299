"""Panoptic quality from arrays against torchmetrics, and from files against hotcoco.

panopticapi is not on PyPI. It is timed too if it is on the module search path.
"""

import contextlib
import io
import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import arraymetrics as am
from tests.benchmarks.timing import Implementation, Options, Row, TimedCall, run_benchmark
from tests.benchmarks.transfer import to_library
from tests.panoptic.samples import make_images, read_images, to_pairs, write_files

SUITE = "panoptic"
BATCH_SIZE = 8
# torchmetrics takes about a second for each image.
PAIR_COUNTS = {"pairs-3": 3, "pairs": 100}


def run_suite(options: Options) -> Iterator[Row]:
    """Use 100 COCO images from ARRAYMETRICS_DATA, or else rectangles of the same size."""
    from arraymetrics.io._panoptic import open_panoptic_files

    with tempfile.TemporaryDirectory() as directory:
        if (data_directory := os.environ.get("ARRAYMETRICS_DATA")) and not options.smoke:
            names = "gt.json", "dt_synthetic.json"
            paths = [Path(data_directory, "panoptic-coco-val2017-100", name) for name in names]
        else:
            images = make_images(4) if options.smoke else make_images(100, scale=40)
            paths = write_files(Path(directory), *images)
        files = open_panoptic_files(*paths)
        classes, images = (files.things, files.stuffs), read_images(files)
        for name in options.select_workloads(["files", "ids", *PAIR_COUNTS]):
            if name == "files":
                implementations = _list_file_implementations(paths)
            elif name == "ids":
                implementations = _list_array_implementations(images, classes, options)
            else:
                pairs = [_convert_to_pairs(x[: PAIR_COUNTS[name]]) for x in images]
                implementations = _list_array_implementations(pairs, classes, options)
            if name == "pairs-3":  # its rules for void differ, and so does its result
                prepare = partial(_prepare_torchmetrics, pairs, classes)
                implementations.append(Implementation("torchmetrics", prepare, True, True, None))
            yield from run_benchmark(SUITE, name, implementations, options)


def _convert_to_pairs(images: list[dict]) -> list[np.ndarray]:
    return [to_pairs([image], vary_stuffs=False)[0].astype(np.int64) for image in images]


def _list_array_implementations(inputs, classes, options: Options) -> list[Implementation]:
    def prepare_function() -> TimedCall:
        return lambda: am.panoptic_quality(*inputs, *classes)["pq"]

    def prepare_torch_class() -> TimedCall:
        from arraymetrics.torch import PanopticQuality

        preds, target = to_library(inputs, "torch", options.device)

        def run_epoch():
            metric = PanopticQuality(*classes)
            for start in range(0, len(target), BATCH_SIZE):
                metric.update(preds[start : start + BATCH_SIZE], target[start : start + BATCH_SIZE])
            return metric.compute()["pq"]

        return run_epoch

    return [
        Implementation("NumPy function", prepare_function),
        Implementation("torch class", prepare_torch_class),
    ]


def _prepare_torchmetrics(pairs, classes) -> TimedCall:
    from torchmetrics.detection import PanopticQuality

    preds, target = to_library(pairs, "torch")

    def run_epoch():
        metric = PanopticQuality(*classes, allow_unknown_preds_category=True)
        for pred_pairs, target_pairs in zip(preds, target, strict=True):
            metric.update(pred_pairs[None], target_pairs[None])
        return metric.compute()

    return run_epoch


def _list_file_implementations(paths) -> list[Implementation]:
    def prepare_reader() -> TimedCall:
        from arraymetrics._core.evaluation import compute_result
        from arraymetrics.io._panoptic import open_panoptic_files

        return lambda: compute_result(*open_panoptic_files(*paths).measure_images())["pq"]

    def prepare_hotcoco() -> TimedCall:
        from hotcoco.panoptic import PanopticEval

        def evaluate_files():
            evaluator = PanopticEval(*map(str, paths))
            evaluator.evaluate()
            return evaluator.results()["All"]["pq"]

        return evaluate_files

    def prepare_panopticapi() -> TimedCall:
        from panopticapi.evaluation import pq_compute

        def evaluate_files():
            with contextlib.redirect_stdout(io.StringIO()):
                return pq_compute(*map(str, paths))["All"]["pq"]

        return evaluate_files

    return [
        Implementation("arraymetrics", prepare_reader, tolerance=1e-9),
        Implementation("hotcoco", prepare_hotcoco, is_reference=True, tolerance=1e-9),
        Implementation("panopticapi", prepare_panopticapi, tolerance=1e-9),
    ]
