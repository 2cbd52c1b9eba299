"""Boundary AP from dense 480x640 masks, and from COCO files in a new process for each run.

vernier's run-length encoding of the dense masks is timed.
"""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tests.benchmarks import files, interfaces, peers, workloads
from tests.benchmarks.job import DetectionJob
from tests.benchmarks.timing import Implementation, Options, Row, run_benchmark

_IMAGE_COUNT_BY_WORKLOAD = {"files-small": 5, "files-large": 50}
# vernier takes a prediction's area from its box, so its APs by size are not comparable.
_DENSE_KEYS = (
    *("map", "map_50", "map_75"),
    *("mar_1", "mar_10", "mar_100", "mar_small", "mar_medium", "mar_large"),
)


def run_suite(options: Options) -> Iterator[Row]:
    options = replace(options, repeat_count=min(options.repeat_count, 3))
    for workload in options.select_workloads(["dense"]):
        dataset = workloads.make_mask_dataset(2 if options.smoke else 24, 480, 640)
        job = DetectionJob(*dataset, "boundary", batch_size=8, define_summary_keys=_DENSE_KEYS)
        implementations = [
            *interfaces.list_interfaces(job, options.device),
            peers.make_peer("vernier", _run_vernier, job, is_reference=True),
        ]
        yield from run_benchmark("boundaries", workload, implementations, options)

    for workload in options.select_workloads(_IMAGE_COUNT_BY_WORKLOAD):
        image_count = 2 if options.smoke else _IMAGE_COUNT_BY_WORKLOAD[workload]
        spec = replace(workloads.DATASET_SPECS["coco"], image_count=image_count)
        job = DetectionJob(*workloads.make_box_dataset(spec), "segm")
        with tempfile.TemporaryDirectory() as directory:
            paths = files.write_coco_files(job, spec.class_count, Path(directory))
            yield from run_benchmark("boundaries", workload, _list_commands(job, paths), options)


def _run_vernier(job: DetectionJob) -> np.ndarray:
    from vernier import instance
    from vernier.adapters import coco_inputs

    evaluator = instance.Evaluator(iou=instance.Boundary(0.02))
    inputs = coco_inputs(job.preds, job.targets)
    return np.delete(evaluator.evaluate(*inputs, num_threads=os.cpu_count()).stats, [3, 4, 5])


def _list_commands(job: DetectionJob, paths: tuple[str, str]) -> list[Implementation]:
    arguments = ["-m", "arraymetrics", "coco", *paths, "--iou-type", "boundary", "--json"]
    body = files.PEER_SCRIPTS["faster_coco_eval"]
    script = f"import json, sys\n{body}\nprint(json.dumps(list(map(float, stats))))"
    peer_arguments = ["-c", script, *paths, "boundary"]
    return [
        Implementation(
            "arraymetrics coco",
            partial(files.prepare_process, ["msgspec"], arguments, job.extract_summary),
            tolerance=1e-12,
        ),
        Implementation(
            "faster-coco-eval",
            partial(files.prepare_process, ["faster_coco_eval"], peer_arguments, list),
            is_reference=True,
            run_once=True,
            tolerance=1e-10,
        ),
    ]
