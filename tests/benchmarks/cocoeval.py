"""pycocotools' interface from `COCO(path)` to `summarize`, with each library's own two classes."""

import contextlib
import importlib
import io
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tests.benchmarks import workloads
from tests.benchmarks.files import write_coco_files
from tests.benchmarks.job import DetectionJob
from tests.benchmarks.peers import run_cocoeval
from tests.benchmarks.timing import Implementation, Options, Row, TimedCall, run_benchmark

_IOU_TYPE_BY_WORKLOAD = {"coco": "bbox", "coco-masks": "segm"}
# For each library, the modules of `COCO` and `COCOeval`.
_MODULES = {
    "arraymetrics COCOeval": ("arraymetrics.cocoeval",) * 2,
    "hotcoco": ("hotcoco",) * 2,
    "ultrafast-pycocotools": ("ultrafast_pycocotools",) * 2,
    "pycocotools": ("pycocotools.coco", "pycocotools.cocoeval"),
}
_RUST_PEERS = ("hotcoco", "ultrafast-pycocotools")


def run_suite(options: Options) -> Iterator[Row]:
    spec = workloads.get_dataset_spec("coco", options.smoke)
    for workload in options.select_workloads(_IOU_TYPE_BY_WORKLOAD):
        iou_type = _IOU_TYPE_BY_WORKLOAD[workload]
        job = DetectionJob(*workloads.make_box_dataset(spec), iou_type)
        with tempfile.TemporaryDirectory() as directory:
            paths = write_coco_files(job, spec.class_count, Path(directory))
            implementations = [
                Implementation(
                    name,
                    partial(_prepare_evaluation, *modules, paths, iou_type),
                    is_reference=name in _RUST_PEERS,
                    run_once=name == "pycocotools",
                    tolerance=1e-10,
                )
                for name, modules in _MODULES.items()
            ]
            yield from run_benchmark("cocoeval", workload, implementations, options)


def _prepare_evaluation(
    coco_module: str, eval_module: str, paths: tuple[str, str], iou_type: str
) -> TimedCall:
    coco_class = importlib.import_module(coco_module).COCO
    evaluator_class = importlib.import_module(eval_module).COCOeval

    def compute_stats() -> object:
        with contextlib.redirect_stdout(io.StringIO()):
            ground_truth = coco_class(paths[0])
            results = ground_truth.loadRes(paths[1])
            return run_cocoeval(evaluator_class(ground_truth, results, iou_type))

    return compute_stats
