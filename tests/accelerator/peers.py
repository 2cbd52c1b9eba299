"""Benchmark box mAP against the installed Rust evaluators, from device arrays to the summary."""

from functools import partial

import array_api_compat

from tests.accelerator import checks
from tests.accelerator.cases import Case
from tests.accelerator.libraries import Library
from tests.benchmarks.job import Columns, DetectionJob
from tests.benchmarks.peers import list_rust_peers
from tests.benchmarks.timing import Implementation, Options, Row, TimedCall, run_benchmark
from tests.benchmarks.transfer import to_numpy


class DeviceJob(DetectionJob):
    """A job whose `preds` and `targets` are lists of padded batches on a device."""

    def make_columns(self) -> tuple[Columns, Columns]:
        return _download_columns(self.preds), _download_columns(self.targets)


def _download_columns(batches: list[dict]) -> Columns:
    """Copy padded batches to the host with one transfer per field, and remove the padding."""
    xp = array_api_compat.array_namespace(batches[0]["valid"])
    padded = to_numpy({key: xp.concat([batch[key] for batch in batches]) for key in batches[0]})
    is_valid = padded.pop("valid")
    return {key: values[is_valid] for key, values in padded.items()} | {"counts": is_valid.sum(1)}


def time_peers(library: Library, case: Case, batch_count: int, repeat_count: int) -> str:
    """Time arraymetrics and each peer on one epoch, and assert that their summaries agree.

    Every timed call starts with batches on the device and ends with COCO's 12 summary statistics
    on the host.
    """
    preds, targets = zip(*library.to_device(case.make_batches(batch_count, "padded")), strict=True)
    job = DeviceJob(list(preds), list(targets))

    def prepare_metric(input_format: str) -> TimedCall:
        metric, batches, _ = checks.prepare_epoch(library, case, input_format, batch_count)

        def compute_summary() -> list:
            metric.reset()
            result = checks.run_epoch(library, case, metric, batches)
            return to_numpy(job.extract_summary(result))

        return compute_summary

    implementations = [
        Implementation(
            f"arraymetrics, {input_format}",
            partial(prepare_metric, input_format),
            tolerance=checks.EPOCH_TOLERANCE if library.name == "JAX" else 1e-6,
        )
        for input_format in library.input_formats
    ]
    implementations += list_rust_peers(job)
    rows = run_benchmark("peers", case.name, implementations, Options(repeat_count=repeat_count))
    lines = [f"{batch_count} x {case.batch_size} images", *map(_format_row, rows)]
    return "\n       ".join(lines)


def _format_row(row: Row) -> str:
    if row.value is None:
        return f"{row.implementation:24} not installed"
    line = f"{row.implementation:24}{1e3 * row.value:9.1f} ms"
    return f"{line}, {row.ratio:5.2f} times as fast as {row.reference}" if row.ratio else line
