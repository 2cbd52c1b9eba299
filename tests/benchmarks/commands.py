"""The commands other than `coco`, and the HTML pages. Every run is a new process."""

import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks import command_files
from tests.benchmarks.files import prepare_process
from tests.benchmarks.timing import Implementation, Options, Row, run_benchmark

SUITE = "commands"
_SMOKE_COUNT = 8


class _Case(NamedTuple):
    write_files: Callable[[Path, Path, int], None]
    counts: tuple[int, int]  # of images or texts, in the small and in the large workload
    flags: tuple[str, ...]
    peer: str
    keys: tuple[str, ...]  # the results to compare
    tolerance: float = 1e-6
    needs_data: bool = False
    times_page: bool = False


# hotcoco has only COCO's matching, under which a duplicate can match a second target.
_DEVKIT_TOLERANCE = 1e-2
_CASES = {
    "voc": _Case(
        *(command_files.write_voc_files, (100, 5_000), ("--protocol=voc07",), "hotcoco", ("map",)),
        tolerance=_DEVKIT_TOLERANCE,
        times_page=True,
    ),
    "yolo": _Case(
        command_files.write_yolo_files, (100, 5_000), ("--protocol=coco",), "hotcoco", ("map",)
    ),
    "dota": _Case(
        command_files.write_dota_files, (10, 250), (), "hotcoco", ("map",), _DEVKIT_TOLERANCE
    ),
    "icdar": _Case(
        *(command_files.write_icdar_files, (500, 2_500), (), "mmeval", ("precision", "recall")),
        needs_data=True,
    ),
    "text": _Case(
        *(command_files.write_text_files, (2_620, 26_200), ("--format=lines",), "jiwer"),
        keys=("wer", "cer"),
        needs_data=True,
        times_page=True,
    ),
    # A name is that of the command, and then that of a variant after an underscore.
    "text_directory": _Case(
        *(command_files.write_text_directories, (2_620, 26_200), (), "jiwer", ("wer", "cer")),
        needs_data=True,
    ),
    "text_alto": _Case(
        *(command_files.write_alto_pages, (50, 5_000), (), "jiwer", ("wer", "cer")),
        needs_data=True,
        times_page=True,
    ),
}


def run_suite(options: Options) -> Iterator[Row]:
    for command, case in _CASES.items():
        counts = dict(zip((f"{command}-small", f"{command}-large"), case.counts, strict=True))
        for workload in options.select_workloads(counts)[: 1 if options.smoke else None]:
            if case.needs_data and not os.environ.get("ARRAYMETRICS_DATA"):
                yield Row(SUITE, workload, "all", None, note="no ARRAYMETRICS_DATA")
                continue
            with tempfile.TemporaryDirectory() as directory:
                paths = [Path(directory, name) for name in ("labels", "results", "page.html")]
                case.write_files(*paths[:2], _SMOKE_COUNT if options.smoke else counts[workload])
                yield from _time_command(workload, command, *map(str, paths), options)


def _time_command(
    workload: str, command: str, labels: str, results: str, page: str, options: Options
) -> Iterator[Row]:
    case = _CASES[command]

    def make_implementation(
        name: str, packages: list[str], arguments: list[str], **flags: bool
    ) -> Implementation:
        prepare = partial(
            prepare_process, packages, arguments, lambda result: [result[key] for key in case.keys]
        )
        return Implementation(name, prepare, tolerance=case.tolerance, **flags)

    subcommand = command.partition("_")[0]
    name = f"arraymetrics {subcommand}"
    arguments = ["-m", "arraymetrics", subcommand, labels, results, "--json", *case.flags]
    peer_arguments = ["-m", f"{__package__}.command_peers", f"evaluate_{command}", labels, results]
    is_slow = case.peer == "mmeval" or workload == "text_alto-large"
    max_repeats = 1 if workload.endswith("large") else 3
    options = replace(options, repeat_count=min(options.repeat_count, max_repeats))
    implementations = [
        make_implementation(name, [], arguments),
        make_implementation(
            case.peer, [case.peer], peer_arguments, is_reference=True, run_once=is_slow
        ),
    ]
    yield from run_benchmark(SUITE, workload, implementations, options)
    if case.times_page:  # no peer writes a comparable page
        page_arguments = [*arguments, "--html", page]
        save_page = make_implementation(f"{name} --html", [], page_arguments, run_once=True)
        yield from run_benchmark(SUITE, workload, [save_page], options)
