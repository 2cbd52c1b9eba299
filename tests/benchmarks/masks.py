"""Mask mAP from 480x640 masks, 100 per image. The peers' run-length encoding is timed."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tests.benchmarks import interfaces, peers, workloads
from tests.benchmarks.job import DetectionJob
from tests.benchmarks.timing import Options, Row, run_benchmark
from tests.benchmarks.workloads import Dataset

_DISTINCT_IMAGE_COUNT = 24  # drawing masks is slow, so a larger data set repeats its images


def run_suite(options: Options) -> Iterator[Row]:
    for workload in options.select_workloads(["masks"]):
        dataset = workloads.make_mask_dataset(2 if options.smoke else 24, 480, 640)
        job = DetectionJob(*dataset, iou_type="segm", batch_size=8)
        implementations = [
            *interfaces.list_interfaces(job, options.device),
            *peers.list_rust_peers(job),
            peers.make_torchmetrics_peer(job, options.device, is_reference=True),
        ]
        yield from run_benchmark("masks", workload, implementations, options)
        yield from interfaces.time_jax_phases("masks", workload, job, options)

    builders = {
        "probabilities-small": partial(_make_probability_dataset, 2),
        "probabilities-large": partial(_make_probability_dataset, 8),
        "rle-small": partial(_make_rle_dataset, 24),
        "rle-large": partial(_make_rle_dataset, 480),
    }
    options = replace(options, repeat_count=min(options.repeat_count, 3))
    for workload in options.select_workloads(builders):
        job = DetectionJob(*builders[workload](options.smoke), iou_type="segm", batch_size=8)
        implementations = [
            implementation
            for implementation in interfaces.list_interfaces(job, options.device)
            if implementation.name in (interfaces.NUMPY, interfaces.TORCH)
        ]
        implementations += peers.list_rust_peers(job)
        yield from run_benchmark("masks", workload, implementations, options)


def _make_probability_dataset(image_count: int, smoke: bool) -> Dataset:
    """Make float32 predictions, as Mask R-CNN returns them, and boolean targets."""
    preds, targets = workloads.make_mask_dataset(1 if smoke else image_count, 480, 640)
    for image in preds:
        image["masks"] = np.where(image["masks"], np.float32(0.9), np.float32(0.1))
    return preds, targets


def _make_rle_dataset(image_count: int, smoke: bool) -> Dataset:
    """Make predictions and targets whose `masks` are lists of RLE dicts."""
    from pycocotools import mask as mask_api

    preds, targets = workloads.make_mask_dataset(1 if smoke else _DISTINCT_IMAGE_COUNT, 480, 640)
    for image in preds + targets:
        image["masks"] = peers.encode_masks(image["masks"], mask_api)
    repeat_count = 1 if smoke else image_count // _DISTINCT_IMAGE_COUNT
    return preds * repeat_count, targets * repeat_count
