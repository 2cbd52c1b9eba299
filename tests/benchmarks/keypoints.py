"""Keypoint mAP from arrays to the ten summary statistics, against the fastest Rust evaluator."""

from collections.abc import Iterator

from tests.benchmarks import interfaces, peers, workloads
from tests.benchmarks.job import DetectionJob
from tests.benchmarks.timing import Options, Row, run_benchmark


def run_suite(options: Options) -> Iterator[Row]:
    for workload in options.select_workloads(["keypoints"]):
        dataset = workloads.make_keypoint_dataset(40 if options.smoke else 5_000)
        job = DetectionJob(*dataset, iou_type="keypoints")
        implementations = interfaces.list_interfaces(job, options.device)
        implementations += peers.list_rust_peers(job)
        yield from run_benchmark("keypoints", workload, implementations, options)
        yield from interfaces.time_jax_phases("keypoints", workload, job, options)
