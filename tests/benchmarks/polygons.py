"""Polygon IoU against shapely, rotated mAP against hotcoco, and ICDAR 2015 against mmeval."""

import gzip
import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import arraymetrics as am
from tests.benchmarks import interfaces, peers, workloads
from tests.benchmarks.job import DetectionJob
from tests.benchmarks.timing import Implementation, Options, Row, TimedCall, run_benchmark
from tests.benchmarks.transfer import to_library
from tests.benchmarks.workloads import Dataset


def run_suite(options: Options) -> Iterator[Row]:
    builders = {
        "iou-sparse": partial(_list_iou_implementations, 1_000, 1_000),
        "iou-dense": partial(_list_iou_implementations, 200, 30),
        "rotated": _list_rotated_implementations,
        "icdar15": _list_icdar_implementations,
        "icdar15-texts": _list_end_to_end_implementations,
    }
    for workload in options.select_workloads(builders):
        if workload.startswith("icdar15") and not os.environ.get("ARRAYMETRICS_DATA"):
            yield Row("polygons", workload, "all", None, note="no ARRAYMETRICS_DATA")
        else:
            yield from run_benchmark("polygons", workload, builders[workload](options), options)


def _list_iou_implementations(
    count: int, image_size: int, options: Options
) -> list[Implementation]:
    """Compare two sets of `count` quadrilaterals. In a small image, nearly all pairs overlap."""
    rng = np.random.default_rng(0)
    count = 20 if options.smoke else count

    def sample_quadrilaterals() -> np.ndarray:
        boxes = workloads.sample_rotated_boxes(rng, count, image_size)
        return workloads.compute_corners(boxes) + rng.normal(0, 0.2, (count, 4, 2))

    polygon_sets = sample_quadrilaterals(), sample_quadrilaterals()

    def prepare_shapely() -> TimedCall:
        import shapely

        def compute_iou() -> np.ndarray:
            first, second = map(shapely.polygons, polygon_sets)
            rows, columns = shapely.STRtree(second).query(first)  # much faster than all pairs
            intersection = shapely.area(shapely.intersection(first[rows], second[columns]))
            union = shapely.area(first)[rows] + shapely.area(second)[columns] - intersection
            iou = np.zeros((count, count))
            iou[rows, columns] = intersection / union
            return iou

        return compute_iou

    def prepare_library(library: str) -> TimedCall:
        return partial(am.polygon_iou, *to_library(polygon_sets, library, options.device))

    return [
        Implementation("shapely", prepare_shapely, is_reference=True, tolerance=1e-9),
        Implementation(interfaces.NUMPY, partial(prepare_library, "numpy"), tolerance=1e-9),
        Implementation("torch function", partial(prepare_library, "torch"), tolerance=1e-9),
        Implementation("JAX function", partial(prepare_library, "jax"), tolerance=1e-4),
    ]


def _list_rotated_implementations(options: Options) -> list[Implementation]:
    dataset = workloads.make_aerial_dataset(4 if options.smoke else 500)
    job = DetectionJob(*dataset, iou_type="polygon", max_detections=500)

    def evaluate_from_angles() -> list:
        preds, targets = (
            [image | {"polygons": workloads.compute_corners(image["obb"])} for image in images]
            for images in dataset
        )
        return job.extract_summary(am.mean_average_precision(preds, targets, **job.settings))

    from_angles_name = f"{interfaces.NUMPY}, from angles"
    return [
        *interfaces.list_interfaces(job, options.device),
        Implementation(from_angles_name, lambda: evaluate_from_angles, tolerance=1e-10),
        peers.make_peer("hotcoco", _run_hotcoco, job, is_reference=True),
    ]


def _run_hotcoco(job: DetectionJob) -> np.ndarray:
    from hotcoco import COCO, COCOeval

    preds, targets = peers.make_coco_columns(job)
    boxes = targets["obb"]
    annotations = peers.make_records(
        targets, obb=boxes, id=np.arange(len(boxes)) + 1, area=boxes[:, 2:4].prod(1)
    )
    results = peers.make_records(preds, obb=preds["obb"], score=preds["scores"])
    ground_truth = COCO({**peers.make_coco_header(preds, targets), "annotations": annotations})
    evaluator = COCOeval(ground_truth, ground_truth.load_res(results), "obb")
    return peers.run_cocoeval(evaluator, job.max_detections)


def _read_icdar_records(image_count: int | None) -> list[dict]:
    """Load PixelLink's output on the 500 test images of ICDAR 2015."""
    path = Path(os.environ["ARRAYMETRICS_DATA"], "icdar15-pixellink/pairs.jsonl.gz")
    with gzip.open(path) as file:
        return [json.loads(line) for line in file][:image_count]


def _load_icdar(image_count: int | None) -> Dataset:
    """Load the polygons of those records, and the targets' flags."""
    records = _read_icdar_records(image_count)

    def extract_polygons(words: list) -> np.ndarray:
        return np.array([points for points, _ in words], np.float64).reshape(-1, 4, 2)

    preds = [{"polygons": extract_polygons(record["dt"])} for record in records]
    targets = [
        {
            "polygons": extract_polygons(record["gt"]),
            "ignore": np.array([text == "###" for _, text in record["gt"]], bool),
        }
        for record in records
    ]
    return preds, targets


def _extract_scores(result: dict) -> list:
    return [result["precision"], result["recall"], result["hmean"]]


def _list_icdar_implementations(options: Options) -> list[Implementation]:
    preds, targets = _load_icdar(8 if options.smoke else None)
    batches = DetectionJob(preds, targets, batch_size=32).make_batches()

    def prepare_numpy() -> TimedCall:
        return lambda: _extract_scores(am.text_spotting(preds, targets))

    def prepare_mmeval() -> TimedCall:
        metric_class = peers.import_mmeval().HmeanIoU
        inputs = (
            [image["polygons"].reshape(-1, 8) for image in preds],
            [np.ones(len(image["polygons"])) for image in preds],
            [image["polygons"].reshape(-1, 8) for image in targets],
            [image["ignore"] for image in targets],
        )
        one_threshold = {"start": 0.5, "stop": 0.6, "step": 1}
        return lambda: _extract_scores(metric_class(pred_score_thrs=one_threshold)(*inputs)["best"])

    def prepare_torch() -> TimedCall:
        from arraymetrics.torch import TextSpotting

        device_batches = to_library(batches, "torch", options.device)

        def run_epoch() -> list:
            metric = TextSpotting().to(options.device)
            for batch in device_batches:
                metric.update(*batch)
            return _extract_scores(metric.compute())

        return run_epoch

    def prepare_jax() -> TimedCall:
        import jax

        from arraymetrics.jax import TextSpotting, pad_batch

        metric = TextSpotting()
        sizes = {
            "batch_size": 32,
            "pred_width": max(len(image["polygons"]) for image in preds),
            "target_width": max(len(image["polygons"]) for image in targets),
        }
        device_batches = jax.device_put([pad_batch(metric, *batch, **sizes) for batch in batches])
        update = jax.jit(metric.update)

        def run_epoch() -> list:
            state = metric.init()
            for batch in device_batches:
                state = update(state, **batch)
            return _extract_scores(metric.compute(state))

        return run_epoch

    return [
        Implementation(interfaces.NUMPY, prepare_numpy),
        Implementation(interfaces.TORCH, prepare_torch),
        Implementation(interfaces.JAX, prepare_jax),
        Implementation("mmeval", prepare_mmeval, is_reference=True),
    ]


def _list_end_to_end_implementations(options: Options) -> list[Implementation]:
    """Time boxes and the text settings against the defaults. The targets are the predictions."""
    records = _read_icdar_records(8 if options.smoke else None)

    def prepare_call(key: str, **settings) -> TimedCall:
        images = []
        for record in records:
            shapes = np.array([points for points, _ in record["gt"]], float).reshape(-1, 4, 2)
            if key == "boxes":
                shapes = np.hstack([shapes.min(axis=1), shapes.max(axis=1)])
            images.append({key: shapes, "texts": [text for _, text in record["gt"]]})
        return lambda: am.text_spotting(images, images, **settings)["e2e_hmean"]

    characters = {"strip": True, "ignore_punctuation": True, "unicode_form": "NFKC"}
    variants = {
        "boxes": partial(prepare_call, "boxes"),
        "character settings": partial(prepare_call, "polygons", **characters),
        "normalize function": partial(prepare_call, "polygons", normalize=str.casefold),
    }
    return [
        *(Implementation(name, prepare, tolerance=None) for name, prepare in variants.items()),
        Implementation("defaults", partial(prepare_call, "polygons"), is_reference=True),
    ]
