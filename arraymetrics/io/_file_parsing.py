"""Parse many files, on several cores if that pays off."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from arraymetrics._core.progress import ProgressCallback
from arraymetrics.io._directories import File
from arraymetrics.io._processes import can_fork, map_in_processes

_ResultT = TypeVar("_ResultT")

_SAMPLE_SECONDS = 0.01  # of parsing, from which the time for the other files is extrapolated


def parse_files(
    parse_file: Callable[[File], _ResultT],
    files: Sequence[File],
    stage: str,
    show_progress: ProgressCallback,
) -> list[_ResultT]:
    """Return `parse_file(file)` for each of `files`, or raise the error of the first invalid one.

    Args:
        parse_file: A pure function whose results and exceptions are picklable.
        files: The files.
        stage: The description of the progress bar.
        show_progress: The progress callback.
    """
    return parse_file_batches(lambda batch: parse_file(batch[0]), files, 1, stage, show_progress)


def parse_file_batches(
    parse_batch: Callable[[Sequence[File]], _ResultT],
    files: Sequence[File],
    batch_size: int,
    stage: str,
    show_progress: ProgressCallback,
) -> list[_ResultT]:
    """Return `parse_batch` of every `batch_size` consecutive `files`, as `parse_files` does."""
    batches = [files[start : start + batch_size] for start in range(0, len(files), batch_size)]
    results: list[_ResultT] = []
    start, seconds = time.thread_time(), 0.0
    while seconds < _SAMPLE_SECONDS and len(results) < len(batches):
        show_progress(stage, len(results) / len(batches))
        results.append(parse_batch(batches[len(results)]))
        seconds = time.thread_time() - start
    other_batches = batches[len(results) :]
    # `parse_batch` need not be picklable, and forked workers would share a zip file's offset.
    can_use_workers = other_batches and can_fork() and not files[-1].is_zip_member
    other_seconds = seconds * len(other_batches) / len(results) if can_use_workers else 0
    with map_in_processes(parse_batch, other_batches, other_seconds) as other_results:
        for result in other_results:
            show_progress(stage, len(results) / len(batches))
            results.append(result)
    return results
