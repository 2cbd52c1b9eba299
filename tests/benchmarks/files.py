"""The `arraymetrics coco` command on COCO files, against each peer with its own file loader.

Every run is a new process, so interpreter startup, imports and parsing are all timed. Peak
memory is that of a process and its workers together, and is measured only on Linux.
"""

import contextlib
import importlib.util
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.benchmarks import workloads
from tests.benchmarks.job import DetectionJob
from tests.benchmarks.timing import Implementation, Options, Row, TimedCall, run_benchmark
from tests.benchmarks.workloads import IMAGE_HEIGHT, IMAGE_WIDTH, Image

_COCO_API_SCRIPT = """
from {coco_module} import COCO
from {eval_module} import {eval_class} as COCOeval
ground_truth = COCO(sys.argv[1])
evaluator = COCOeval(ground_truth, ground_truth.{load_method}(sys.argv[2]), sys.argv[3])
evaluator.evaluate(); evaluator.accumulate(); evaluator.summarize()
stats = evaluator.stats
"""
_VERNIER_SCRIPT = """
import os, pathlib
from vernier import instance
files = [pathlib.Path(name).read_bytes() for name in sys.argv[1:3]]
stats = instance.Evaluator(iou=instance.Bbox()).evaluate(*files, num_threads=os.cpu_count()).stats
"""


def _format_script(
    coco_module: str,
    eval_module: str = "",
    eval_class: str = "COCOeval",
    load_method: str = "loadRes",
) -> str:
    return _COCO_API_SCRIPT.format(
        coco_module=coco_module,
        eval_module=eval_module or coco_module,
        eval_class=eval_class,
        load_method=load_method,
    )


# Each script reads the two paths and the IoU type in `sys.argv` and assigns `stats`.
PEER_SCRIPTS = {
    "pycocotools": _format_script("pycocotools.coco", "pycocotools.cocoeval"),
    "faster_coco_eval": _format_script("faster_coco_eval", eval_class="COCOeval_faster"),
    "ultrafast_pycocotools": _format_script("ultrafast_pycocotools"),
    "hotcoco": _format_script("hotcoco", load_method="load_res"),
    "vernier": _VERNIER_SCRIPT,
}


_RUST_PEERS = ("hotcoco", "ultrafast_pycocotools")  # the only peers on masks and keypoints
_SLOW_PEERS = ("pycocotools", "faster-coco-eval")
_IOU_TYPE_BY_WORKLOAD = {"coco": "bbox", "coco-masks": "segm", "coco-keypoints": "keypoints"}
_POLYGON_VERTICES = 24
_MEMORY_POLL_SECONDS = 0.005


def run_suite(options: Options) -> Iterator[Row]:
    spec = workloads.get_dataset_spec("coco", options.smoke)
    for workload in options.select_workloads(_IOU_TYPE_BY_WORKLOAD):
        iou_type = _IOU_TYPE_BY_WORKLOAD[workload]
        if iou_type == "keypoints":
            job = DetectionJob(*workloads.make_keypoint_dataset(spec.image_count), iou_type)
        else:
            job = DetectionJob(*workloads.make_box_dataset(spec), iou_type)
        with tempfile.TemporaryDirectory() as directory:
            class_count = 1 if iou_type == "keypoints" else spec.class_count
            commands = _list_commands(iou_type, write_coco_files(job, class_count, Path(directory)))
            implementations = [_make_implementation(job, *item) for item in commands.items()]
            rows = list(run_benchmark("files", workload, implementations, options))
            yield from rows
            for row in rows if sys.platform == "linux" else ():
                if row.value is not None and row.implementation not in _SLOW_PEERS:
                    megabytes = measure_peak_memory(commands[row.implementation].arguments) / 1e6
                    note = "peak of all processes"
                    yield Row("files", workload, row.implementation, megabytes, "MB", note=note)


def _make_records(images: list[Image], **field_by_key: str) -> list[dict]:
    """Make COCO records. Boxes keep every digit of their float32, as exporters write them."""
    records = []
    for image_id, image in enumerate(images, 1):
        boxes = image["boxes"].copy()
        boxes[:, 2:] -= boxes[:, :2]
        columns = {"category_id": image["labels"] + 1, "bbox": boxes}
        columns |= {key: image[field] for key, field in field_by_key.items()}
        for row in zip(*(column.tolist() for column in columns.values()), strict=True):
            records.append({"image_id": image_id, **dict(zip(columns, row, strict=True))})
    return records


def _inscribe_ellipse(box: list[float]) -> list[list[float]]:
    """Make the `segmentation` of an ellipse that fills the xywh `box`."""
    angles = np.linspace(0, 2 * np.pi, _POLYGON_VERTICES, endpoint=False)
    unit_points = (1 + np.stack([np.cos(angles), np.sin(angles)], axis=1)) / 2
    return [(box[:2] + unit_points * box[2:]).round(2).ravel().tolist()]


def _make_annotations_and_results(job: DetectionJob) -> tuple[list[dict], list[dict]]:
    """Make the records of `job`. A result has only the shape that is evaluated."""
    from pycocotools import mask as codec

    keypoint_fields = {"keypoints": "keypoints"} if job.iou_type == "keypoints" else {}
    annotations = _make_records(job.targets, iscrowd="iscrowd", **keypoint_fields)
    results = _make_records(job.preds, score="scores", **keypoint_fields)
    for record in annotations + results if keypoint_fields else ():
        record["keypoints"] = [value for point in record["keypoints"] for value in point]
    for annotation_id, annotation in enumerate(annotations, 1):
        annotation |= {"id": annotation_id, "area": annotation["bbox"][2] * annotation["bbox"][3]}
        if job.iou_type == "segm":
            annotation["segmentation"] = _inscribe_ellipse(annotation["bbox"])
        if job.iou_type == "keypoints":
            annotation["num_keypoints"] = sum(value > 0 for value in annotation["keypoints"][2::3])
    for result in results if job.iou_type != "bbox" else ():
        box = result.pop("bbox")
        if job.iou_type == "segm":
            (rle,) = codec.frPyObjects(_inscribe_ellipse(box), IMAGE_HEIGHT, IMAGE_WIDTH)
            result["segmentation"] = rle | {"counts": rle["counts"].decode()}
    return annotations, results


def write_coco_files(job: DetectionJob, class_count: int, directory: Path) -> tuple[str, str]:
    """Write the ground truth and the results, and return their paths."""
    annotations, results = _make_annotations_and_results(job)
    ground_truth = {
        "info": {},
        "images": [
            {"id": index + 1, "width": IMAGE_WIDTH, "height": IMAGE_HEIGHT}
            for index in range(len(job.targets))
        ],
        "categories": [
            {"id": index + 1, "name": f"class {index + 1}"} for index in range(class_count)
        ],
        "annotations": annotations,
    }
    ground_truth_path, results_path = directory / "gt.json", directory / "results.json"
    ground_truth_path.write_text(json.dumps(ground_truth))
    results_path.write_text(json.dumps(results))
    return str(ground_truth_path), str(results_path)


def prepare_process(
    required_packages: list[str], arguments: list[str], extract_summary: Callable
) -> TimedCall:
    """Return a call that runs Python with `arguments` and parses its last line as JSON."""
    for package in required_packages:
        if not importlib.util.find_spec(package):
            raise ModuleNotFoundError(name=package)

    def run_process() -> list:
        process = subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return extract_summary(json.loads(process.stdout.splitlines()[-1]))

    return run_process


class _Command(NamedTuple):
    packages: list[str]  # those that must be installed
    arguments: list[str]  # for Python


def _list_commands(iou_type: str, paths: tuple[str, str]) -> dict[str, _Command]:
    """Return the command of each implementation by its name."""
    commands = {}
    for flags in ([], ["--per-class"]) if iou_type == "bbox" else ([],):
        arguments = ["-m", "arraymetrics", "coco", *paths, "--iou-type", iou_type, "--json", *flags]
        commands[" ".join(["arraymetrics coco", *flags])] = _Command(["msgspec"], arguments)
    for package in PEER_SCRIPTS if iou_type == "bbox" else _RUST_PEERS:
        body = PEER_SCRIPTS[package]
        script = f"import json, sys\n{body}\nprint(json.dumps(list(map(float, stats))))"
        commands[package.replace("_", "-")] = _Command([package], ["-c", script, *paths, iou_type])
    return commands


def _make_implementation(job: DetectionJob, name: str, command: _Command) -> Implementation:
    is_peer = not name.startswith("arraymetrics")
    return Implementation(
        name,
        partial(prepare_process, *command, list if is_peer else job.extract_summary),
        is_reference=name.replace("-", "_") in _RUST_PEERS,
        run_once=name in _SLOW_PEERS,
        tolerance=1e-10 if is_peer and name != "pycocotools" else 1e-12,
    )


def measure_peak_memory(arguments: list[str]) -> int:
    """Run Python with `arguments`, and return the highest sample of its memory in bytes."""
    peak_bytes = 0
    with subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            peak_bytes = max(peak_bytes, _sum_proportional_memory(str(process.pid)))
            time.sleep(_MEMORY_POLL_SECONDS)
    return peak_bytes


def _sum_proportional_memory(process_id: str) -> int:
    """Sum the PSS of a process and its descendants, which counts a shared page once."""
    with contextlib.suppress(OSError):  # the process has ended
        directory = Path("/proc", process_id)
        sizes = re.findall(r"^Pss:\s*(\d+)", (directory / "smaps_rollup").read_text(), re.M)
        child_lists = (path.read_text() for path in directory.glob("task/*/children"))
        child_ids = " ".join(child_lists).split()
        return 1024 * sum(map(int, sizes)) + sum(map(_sum_proportional_memory, child_ids))
    return 0
