"""Run suites and report their rows as a Markdown table and as JSON."""

import dataclasses
import importlib
import json
import os
import platform
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from tests.benchmarks.timing import Options, Row
from tests.processes import run_in_new_process

_REPORTED_PACKAGES = (
    *("numpy", "torch", "jax", "torchmetrics", "pycocotools", "faster-coco-eval"),
    *("hotcoco", "ultrafast-pycocotools", "vernier"),
)
_TABLE_HEADER = (
    "| Suite | Workload | Implementation | Value | Ratio | Reference | Note |\n"
    "|---|---|---|--:|--:|---|---|"
)


def run_suites(suites: Iterable[str], options: Options, json_path: Path | None = None) -> list[Row]:
    """Print each row as soon as it is measured, and rewrite `json_path` after each suite."""
    # JAX reads both variables on import. By default it preallocates most of the GPU's memory.
    os.environ["JAX_PLATFORMS"] = options.device
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    machine = _describe_machine()
    print(", ".join(f"{key} {value}" for key, value in machine.items()))
    print(f"\n{_TABLE_HEADER}", flush=True)
    rows = []
    for suite in suites:
        # A suite fragments the heap, which would slow down the next suite's allocations.
        rows += run_in_new_process(_run_and_print_suite, suite, options)
        if json_path:
            record = {
                "machine": machine,
                "options": dataclasses.asdict(options),
                "rows": [dataclasses.asdict(row) for row in rows],
            }
            json_path.write_text(json.dumps(record, indent=1))
    return rows


def _run_and_print_suite(suite: str, options: Options) -> list[Row]:
    rows = []
    for row in importlib.import_module(f"{__package__}.{suite}").run_suite(options):
        rows.append(row)
        print(_format_row(row), flush=True)
    return rows


def _describe_machine() -> dict[str, object]:
    versions = {dist.name.replace("_", "-"): dist.version for dist in metadata.distributions()}
    return {
        "processor": platform.machine(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        **{name: versions[name] for name in _REPORTED_PACKAGES if name in versions},
    }


def _format_row(row: Row) -> str:
    value = _format_value(row)
    ratio = "" if row.ratio is None else f"{_format_number(row.ratio)}x"
    cells = (row.suite, row.workload, row.implementation, value, ratio, row.reference, row.note)
    return f"| {' | '.join(cells)} |"


def _format_value(row: Row) -> str:
    if row.value is None:
        return "absent"
    if row.unit == "s" and row.value < 1:
        return f"{_format_number(row.value * 1000)} ms"
    return f"{_format_number(row.value)} {row.unit}"


def _format_number(value: float) -> str:
    return f"{value:.3g}" if abs(value) < 100 else f"{value:,.0f}"
