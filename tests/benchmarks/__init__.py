"""Benchmarks: `python -m tests.benchmarks [SUITE ...]`.

A suite is a module of this package that is listed in `SUITES` and defines one generator:

    def run_suite(options: Options) -> Iterator[Row]:
        for workload in options.select_workloads(WORKLOADS):
            yield from run_benchmark("text", workload, [Implementation(...), ...], options)

A suite imports torch, JAX and peers (other libraries that compute the same metric) only inside an
implementation's `prepare`, so that a missing package is reported as absent. It shrinks its inputs
when `options.smoke` is set.

The suites use only the public API of arraymetrics, so they can also measure another release.
"""

SUITES = (
    *("boxes", "scale", "masks", "keypoints", "files", "protocols", "cocoeval", "polygons"),
    *("boundaries", "diagnosis", "text", "beam", "text_report", "text_units", "commands"),
    *("segmentation", "panoptic"),
    "speech",
)
