"""Compare every metric on a device with NumPy, count host synchronizations, and time epochs."""

import argparse
import os
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from tests.accelerator import checks, peers
from tests.accelerator.cases import CASES, Case, list_utility_calls, load_coco_case
from tests.accelerator.libraries import HOST, LIBRARIES, Library

STAGES = ("results", "syncs", "peers", "timings")

# A label, and a call that returns the rest of the output line or raises.
Check = tuple[str, Callable[[], str]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m tests.accelerator", description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "mps", "tpu", "cpu"])
    parser.add_argument(
        "--library", action="append", choices=LIBRARIES, help="default: all that have the device"
    )
    parser.add_argument(
        "--case",
        action="append",
        choices=[case.name for case in CASES],
        help="default: all, or none with --coco",
    )
    parser.add_argument(
        "--coco",
        action="append",
        nargs=2,
        type=Path,
        metavar=("GROUND_TRUTH", "RESULTS"),
        help="evaluate the boxes of these COCO files (needs arraymetrics[coco])",
    )
    parser.add_argument(
        "--stage",
        action="append",
        choices=STAGES,
        help="default: all; 'peers' benchmarks the installed Rust evaluators from device arrays",
    )
    parser.add_argument("--short", action="store_true", help="time 3 batches once, as a smoke test")
    parser.add_argument(
        "--minutes", type=float, default=7, help="start no check after this many minutes"
    )
    return parser.parse_args()


def load_libraries(names: list[str] | None, device: str) -> Iterator[Library]:
    """Yield the libraries that have `device`. A library that is in `names` must have it."""
    for name in names or LIBRARIES:
        try:
            library = LIBRARIES[name](device)
        except Exception as error:  # each library raises other types for a missing device
            if names:
                raise
            print(f"{name}: skipped ({error})")
        else:
            print(f"{library.name} {library.version} on {library.device_name}", flush=True)
            yield library


def select_cases(names: list[str] | None, coco_paths: list[list[Path]] | None) -> list[Case]:
    if not names and not coco_paths:
        return CASES
    file_cases = [load_coco_case(*paths) for paths in coco_paths or []]
    return file_cases + [case for case in CASES if case.name in (names or [])]


def iter_combinations(
    libraries: list[Library], cases: list[Case]
) -> Iterator[tuple[str, Library, Case, str]]:
    """Yield the label, library, case and input format of each supported combination."""
    for case in cases:
        for library in libraries:
            label = f"{case.name}: {library.name}"
            if case.has_images:
                for input_format in library.input_formats:
                    yield f"{label}, {input_format}", library, case, input_format
            else:
                yield label, library, case, library.input_formats[0]


def iter_result_checks(libraries: list[Library], cases: list[Case]) -> Iterator[Check]:
    for label, *arguments in iter_combinations(libraries, cases):
        yield label, partial(checks.check_metric_class, *arguments)
    for library in libraries:
        for case in cases:
            if case.is_timed:
                label = f"{case.name}: {library.name}, function"
                yield label, partial(checks.check_metric_function, library, case)
        for name, function, arguments in list_utility_calls():
            label = f"{name}: {library.name}"
            yield label, partial(checks.check_function_call, library, function, arguments)


def iter_sync_checks(libraries: list[Library], cases: list[Case]) -> Iterator[Check]:
    torch_on_cuda = [item for item in libraries if item.name == "torch" and item.device == "cuda"]
    for label, library, case, input_format in iter_combinations(torch_on_cuda, cases):
        if case.is_timed:
            yield label, partial(checks.count_host_syncs, library, case, input_format)


def get_timing_counts(case: Case, is_short: bool) -> tuple[int, int]:
    """Return the number of batches per epoch and the number of timed epochs."""
    return (checks.CHECKED_BATCH_COUNT, 1) if is_short else (case.timed_batch_count, 5)


def iter_peer_checks(libraries: list[Library], cases: list[Case], short: bool) -> Iterator[Check]:
    for case in cases:
        if case.is_compared_with_peers:
            for library in libraries:
                check = partial(peers.time_peers, library, case, *get_timing_counts(case, short))
                yield f"{case.name}: {library.name}", check


def iter_timing_checks(libraries: list[Library], cases: list[Case], short: bool) -> Iterator[Check]:
    for label, library, case, input_format in iter_combinations([*libraries, HOST], cases):
        if case.is_timed:
            counts = get_timing_counts(case, short)
            yield label, partial(checks.time_epochs, library, case, input_format, *counts)


def run_check(check: Check, deadline: float) -> tuple[str, str, str]:
    """Return the status, the label and the message of `check`."""
    label, call = check
    if time.monotonic() > deadline:
        return "SKIP", label, "not started within --minutes"
    try:
        return "ok", label, call()
    except Exception:
        return "FAIL", label, "\n" + traceback.format_exc(limit=-4)


def main() -> None:
    args = parse_arguments()
    deadline = time.monotonic() + 60 * args.minutes
    libraries = list(load_libraries(args.library, args.device))
    if not libraries:
        sys.exit(f"None of torch, JAX and CuPy has a {args.device} device.")
    cases = select_cases(args.case, args.coco)
    checks_by_stage = {
        "results": iter_result_checks(libraries, cases),
        "syncs": iter_sync_checks(libraries, cases),
        "peers": iter_peer_checks(libraries, cases, args.short),
        "timings": iter_timing_checks(libraries, cases, args.short),
    }
    status_counts = Counter()
    for stage in args.stage or STAGES:
        print(f"\n{stage.capitalize()}", flush=True)
        # Threads let JAX compile in parallel, but would distort the measurements of other stages.
        thread_count = min(os.cpu_count(), 8) if stage == "results" else 1
        with ThreadPoolExecutor(thread_count) as pool:
            outcomes = pool.map(partial(run_check, deadline=deadline), checks_by_stage[stage])
            for status, label, message in outcomes:
                print(f"{status:5}{label:39} {message}", flush=True)
                status_counts[status] += 1
    passed, failed, skipped = (status_counts[status] for status in ("ok", "FAIL", "SKIP"))
    print(f"\n{passed} passed, {failed} failed, {skipped} not started within --minutes")
    sys.exit(1 if failed or skipped else 0)


if __name__ == "__main__":
    main()
