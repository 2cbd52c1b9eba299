"""Box mAP from arrays in memory to the 12 summary statistics, against the Rust evaluators."""

import importlib
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from tests.benchmarks import interfaces, peers, workloads
from tests.benchmarks.job import DetectionJob
from tests.benchmarks.timing import Implementation, Options, Row, TimedCall, run_benchmark
from tests.benchmarks.transfer import to_library
from tests.protocols.cases import load_voc2007

SUITE = "boxes"
TUNED_WORKLOADS = ("tiny", "coco", "detr", "dense", "lvis")
TRANSFORMS = {
    "ragged": workloads.truncate_preds,
    "tied": workloads.quantize_scores,
    "sparse": workloads.make_labels_sparse,
}
HELD_OUT_WORKLOADS = tuple(f"coco-{variant}" for variant in (*TRANSFORMS, "seed1", "batch1"))
SINGLE_IMAGE_WORKLOAD, VOC_WORKLOAD = "update-1", "voc2007"


def run_suite(options: Options) -> Iterator[Row]:
    for workload in options.select_workloads(TUNED_WORKLOADS + HELD_OUT_WORKLOADS):
        yield from _time_synthetic_workload(workload, options)
    if options.select_workloads([SINGLE_IMAGE_WORKLOAD]):
        yield from _time_single_image_updates(options)
    if options.select_workloads([VOC_WORKLOAD]):
        yield from _time_voc(options)


def _make_job(workload: str, smoke: bool) -> DetectionJob:
    spec_name, _, variant = workload.partition("-")
    spec = workloads.get_dataset_spec(spec_name, smoke)
    dataset = workloads.make_box_dataset(spec, seed=int(variant == "seed1"))
    if variant in TRANSFORMS:
        dataset = TRANSFORMS[variant](*dataset)
    batch_size = 1 if variant == "batch1" else 32
    return DetectionJob(*dataset, max_detections=spec.max_detections, batch_size=batch_size)


def _time_synthetic_workload(workload: str, options: Options) -> Iterator[Row]:
    job = _make_job(workload, options.smoke)
    implementations = interfaces.list_interfaces(job, options.device) + peers.list_rust_peers(job)
    if workload == "coco-sparse":  # the JAX class needs labels below `num_classes`
        implementations = [item for item in implementations if item.name != interfaces.JAX]
    if workload.startswith("coco"):  # vernier takes three times as long as the other Rust peers
        implementations = [
            replace(item, run_once=item.name == "vernier") for item in implementations
        ]
    # These peers take minutes on `coco`, so they run only if `--workload` names it.
    if workload == "tiny" or (workload == "coco" and options.workloads):
        implementations += peers.list_slow_peers(job)
        implementations.append(peers.make_torchmetrics_peer(job, options.device, run_once=True))
    rows = {
        row.implementation: row for row in run_benchmark(SUITE, workload, implementations, options)
    }
    yield from rows.values()

    torch_row, peer_row = rows.get(interfaces.TORCH), rows.get("torchmetrics")
    if torch_row and peer_row and torch_row.value and peer_row.value:
        yield replace(torch_row, ratio=peer_row.value / torch_row.value, reference="torchmetrics")
    if workload == "coco":
        yield from interfaces.time_jax_phases(SUITE, workload, job, options)


def _time_single_image_updates(options: Options) -> Iterator[Row]:
    """Time one `update`. That includes matching for arraymetrics, but not for torchmetrics."""
    image_count = 12 if options.smoke else 1_000
    spec = replace(workloads.DATASET_SPECS["coco"], image_count=image_count)
    job = DetectionJob(*workloads.make_box_dataset(spec, seed=2), batch_size=1)

    def prepare_updates(module_name: str) -> TimedCall:
        metric_class = importlib.import_module(module_name).MeanAveragePrecision
        batches = to_library(job.make_batches(), "torch", options.device)

        def run_updates() -> object:
            metric = metric_class().to(options.device)
            for batch in batches:
                metric.update(*batch)
            return metric.metric_state  # reading it matches the buffered batches

        return run_updates

    prepare_arraymetrics = partial(prepare_updates, "arraymetrics.torch")
    prepare_torchmetrics = partial(prepare_updates, "torchmetrics.detection")
    implementations = [
        Implementation(interfaces.TORCH, prepare_arraymetrics, tolerance=None),
        Implementation("torchmetrics", prepare_torchmetrics, is_reference=True, tolerance=None),
    ]
    for row in run_benchmark(SUITE, SINGLE_IMAGE_WORKLOAD, implementations, options):
        yield replace(row, value=row.value and row.value / image_count)


def _time_voc(options: Options) -> Iterator[Row]:
    """Time YOLOv2's detections on the VOC2007 test set, with the COCO protocol."""
    if not (data_directory := os.environ.get("ARRAYMETRICS_DATA")):
        yield Row(SUITE, VOC_WORKLOAD, interfaces.NUMPY, None, note="no ARRAYMETRICS_DATA")
        return
    preds, targets, _ = load_voc2007(Path(data_directory))
    image_count = 12 if options.smoke else None
    targets = [
        {"boxes": image["boxes"], "labels": image["labels"], "iscrowd": 0 * image["labels"]}
        for image in targets[:image_count]
    ]
    job = DetectionJob(preds[:image_count], targets)
    implementations = interfaces.list_interfaces(job, options.device) + peers.list_rust_peers(job)
    implementations += interfaces.list_flat_table_interfaces(job, options.device)
    yield from run_benchmark(SUITE, VOC_WORKLOAD, implementations, options)
