"""LVIS and Open Images against the Rust evaluators, and the VOC protocols against mmeval."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from tests.benchmarks import interfaces, peers, workloads
from tests.benchmarks.job import DetectionJob
from tests.benchmarks.openimages import time_openimages
from tests.benchmarks.timing import Implementation, Options, Row, TimedCall, run_benchmark
from tests.protocols.cases import load_voc2007

SUITE = "protocols"
LVIS_SUMMARY_KEYS = (
    *("map", "map_50", "map_75", "map_small", "map_medium", "map_large"),
    *("map_rare", "map_common", "map_frequent", "mar_300", "mar_small", "mar_medium", "mar_large"),
)


def run_suite(options: Options) -> Iterator[Row]:
    for workload in options.select_workloads(["lvis rules"]):
        job = _make_lvis_job(options.smoke)
        make_reference = partial(peers.make_peer, job=job, is_reference=True)
        implementations = [
            *interfaces.list_interfaces(job, options.device),
            make_reference("ultrafast_pycocotools", _run_ultrafast_pycocotools),
            make_reference("hotcoco", _run_hotcoco),
            make_reference("vernier", _run_vernier, run_once=True),
        ]
        yield from run_benchmark(SUITE, workload, implementations, options)
    for protocol in options.select_workloads(["voc07", "voc"]):
        yield from _time_voc(protocol, options)
    for workload in options.select_workloads(["openimages"]):
        yield from time_openimages(SUITE, workload, options)


def _make_lvis_job(smoke: bool) -> DetectionJob:
    """Give each image about 12 negative classes and mark 10% as not exhaustive, as LVIS does."""
    spec, rng = workloads.get_dataset_spec("lvis", smoke), np.random.default_rng(0)
    preds, targets = workloads.make_box_dataset(spec)
    class_count = spec.class_count
    for target in targets:
        image_classes = np.unique(target["labels"])
        target["negative_labels"] = np.setdiff1d(rng.integers(0, class_count, 12), image_classes)
        target["not_exhaustive_labels"] = image_classes[rng.random(len(image_classes)) < 0.1]
        target["iscrowd"][:] = 0
    frequencies = {label: "fcr"[3 * label // class_count] for label in range(class_count)}
    settings = {"protocol": "lvis", "class_frequencies": frequencies}
    return DetectionJob(
        preds, targets, extra_settings=settings, define_summary_keys=LVIS_SUMMARY_KEYS
    )


def _make_lvis_inputs(job: DetectionJob) -> tuple[dict, np.ndarray]:
    dataset, results = peers.make_coco_inputs(job, mask_api=None)
    for image, target in zip(dataset["images"], job.targets, strict=True):
        image["neg_category_ids"] = target["negative_labels"].tolist()
        image["not_exhaustive_category_ids"] = target["not_exhaustive_labels"].tolist()
    dataset["categories"] = [
        {"id": label, "name": str(label), "frequency": frequency}
        for label, frequency in job.settings["class_frequencies"].items()
    ]
    return dataset, results


def _run_ultrafast_pycocotools(job: DetectionJob) -> np.ndarray:
    from ultrafast_pycocotools import COCO, COCOeval

    ground_truth = COCO()
    ground_truth.dataset, results = _make_lvis_inputs(job)
    ground_truth.createIndex()
    evaluator = COCOeval(ground_truth, ground_truth.loadRes(results), "bbox", lvis_style=True)
    return peers.run_cocoeval(evaluator)


def _run_hotcoco(job: DetectionJob) -> np.ndarray:
    from hotcoco import COCO, COCOeval

    dataset, results = _make_lvis_inputs(job)
    ground_truth = COCO(dataset)
    evaluator = COCOeval(ground_truth, ground_truth.load_res(results), "bbox", lvis_style=True)
    return peers.run_cocoeval(evaluator)


def _run_vernier(job: DetectionJob) -> np.ndarray:
    from vernier import instance
    from vernier.adapters import to_coco_json

    dataset, results = _make_lvis_inputs(job)
    ground_truth = instance.CocoDataset.from_lvis_json(to_coco_json(dataset))
    grid = instance.evaluate_bbox_grid(
        ground_truth,
        results,
        parity_mode="corrected",
        max_dets_per_image=300,
        use_cats=True,
        num_threads=os.cpu_count(),
    )
    return np.array(grid.accumulate([300]).summarize_lvis(ground_truth, [300]).stats)


def _time_voc(protocol: str, options: Options) -> Iterator[Row]:
    if not (data_directory := os.environ.get("ARRAYMETRICS_DATA")):
        yield Row(SUITE, protocol, "all", None, note="no ARRAYMETRICS_DATA")
        return
    preds, targets, _ = load_voc2007(Path(data_directory))
    image_count = 300 if options.smoke else None
    job = DetectionJob(
        preds[:image_count],
        targets[:image_count],
        extra_settings={"protocol": protocol},
        define_summary_keys=("map",),
    )
    implementations = [
        *interfaces.list_interfaces(job, options.device),
        # mmeval computes in float32, and its sort of tied scores is unstable.
        Implementation("mmeval", partial(_prepare_mmeval, job), is_reference=True, tolerance=1e-5),
    ]
    yield from run_benchmark(SUITE, protocol, implementations, options)


def _prepare_mmeval(job: DetectionJob) -> TimedCall:
    metric_class = peers.import_mmeval().VOCMeanAP
    eval_mode = "area" if job.settings["protocol"] == "voc" else "11points"

    def select_objects(image: dict, rows: np.ndarray | slice, suffix: str = "") -> dict:
        return {f"bboxes{suffix}": image["boxes"][rows], f"labels{suffix}": image["labels"][rows]}

    preds = [
        select_objects(image, slice(None)) | {"scores": image["scores"]} for image in job.preds
    ]
    targets = [
        select_objects(image, ~image["difficult"])
        | select_objects(image, image["difficult"], "_ignore")
        for image in job.targets
    ]

    def compute_map() -> list:
        metric = metric_class(
            num_classes=20, eval_mode=eval_mode, use_legacy_coordinate=True, nproc=1
        )
        metric.add(preds, targets)
        return [metric.compute()["mAP"]]

    return compute_map
