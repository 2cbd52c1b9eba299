"""Confusion matrix, error types and a paired comparison on the `coco` workload, against hotcoco."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import arraymetrics as am
from tests.benchmarks import peers, workloads
from tests.benchmarks.job import DetectionJob
from tests.benchmarks.timing import Implementation, Options, Row, TimedCall, run_benchmark

SUITE = "diagnosis"
_TIDE_ERROR_TYPES = ("Cls", "Loc", "Both", "Dupe", "Bkg", "Miss")
_RESAMPLE_COUNT = 100  # small enough that the setup time of `compare` is not amortized


def run_suite(options: Options) -> Iterator[Row]:
    if options.select_workloads(["coco"]):
        spec = workloads.get_dataset_spec("coco", options.smoke)
        job = DetectionJob(*workloads.make_box_dataset(spec))
        yield from _time_error_analysis(job, options)
        yield from _time_comparison(job, options)


def _time_error_analysis(job: DetectionJob, options: Options) -> Iterator[Row]:
    implementations = [
        Implementation("detection_report", lambda: partial(_run_detection_report, job)),
        # Like TIDE, hotcoco assigns no error type to a prediction on a crowd.
        peers.make_peer("hotcoco", _run_hotcoco, job, tolerance=1e-3, is_reference=True),
    ]
    yield from run_benchmark(SUITE, "coco: mAP, confusions, errors", implementations, options)


def _run_detection_report(job: DetectionJob) -> list[float]:
    report = am.detection_report(job.preds, job.targets)
    report.confusion_matrix(0.25)  # not compared, because hotcoco counts crowds as targets
    return [report.summary["map"], *(ap_gain for _, ap_gain in report.errors().values())]


def _run_hotcoco(job: DetectionJob) -> list[float]:
    evaluator = peers.make_hotcoco_evaluator(job)
    stats = peers.run_cocoeval(evaluator)
    evaluator.confusion_matrix(min_score=0.25)
    ap_gains = evaluator.tide_errors()["delta_ap"]
    return [stats[0], *(ap_gains[error_type] for error_type in _TIDE_ERROR_TYPES)]


def _time_comparison(job: DetectionJob, options: Options) -> Iterator[Row]:
    shifted_preds = [image | {"boxes": image["boxes"] + 1} for image in job.preds]
    jobs = [job, replace(job, preds=shifted_preds)]
    resample_count = 20 if options.smoke else _RESAMPLE_COUNT
    implementations = [
        Implementation("compare", partial(_prepare_compare, jobs, resample_count)),
        Implementation(
            "hotcoco",
            partial(_prepare_hotcoco_compare, jobs, resample_count),
            is_reference=True,
            run_once=True,
            # The two draw different resamples, so their intervals agree only approximately.
            tolerance=None if options.smoke else 2e-3,
        ),
    ]
    workload = f"coco: {resample_count} paired resamples"
    yield from run_benchmark(SUITE, workload, implementations, options)


def _prepare_compare(jobs: list[DetectionJob], resample_count: int) -> TimedCall:
    reports = [am.detection_report(job.preds, job.targets) for job in jobs]
    return lambda: am.compare(*reports, resample_count)["map"]


def _prepare_hotcoco_compare(jobs: list[DetectionJob], resample_count: int) -> TimedCall:
    from hotcoco import compare

    evaluators = [peers.make_hotcoco_evaluator(job) for job in jobs]
    for evaluator in evaluators:
        evaluator.evaluate()

    def compare_evaluators() -> tuple:
        result = compare(*evaluators, n_bootstrap=resample_count)
        return result["deltas"]["AP"], result["ci"]["AP"]["lower"], result["ci"]["AP"]["upper"]

    return compare_evaluators
