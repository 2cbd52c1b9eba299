"""The text report against jiwer, and its intervals against kaldialign, on LibriSpeech."""

import gzip
import json
import os
from collections.abc import Iterator
from pathlib import Path

import arraymetrics as am
from tests.benchmarks.timing import Implementation, Options, Row, TimedCall, run_benchmark

SUITE = "text_report"
RESAMPLE_COUNT = 10_000


def run_suite(options: Options) -> Iterator[Row]:
    builders = {
        "report-counts": _list_count_implementations,
        "report-edits": _list_edit_implementations,
        "report-edits-page": lambda *texts: _list_edit_implementations(*_join_pages(*texts)),
        "word-distances": _list_distance_implementations,
        "report-interval": _list_interval_implementations,
    }
    for workload in options.select_workloads(builders):
        if not (data_directory := os.environ.get("ARRAYMETRICS_DATA")):
            yield Row(SUITE, workload, "all", None, note="no ARRAYMETRICS_DATA")
            continue
        with gzip.open(Path(data_directory, "asr-librispeech-two-systems/pairs.jsonl.gz")) as file:
            records = list(map(json.loads, file))[: 100 if options.smoke else None]
        preds, targets = ([record[key] for record in records] for key in ("hyp", "ref"))
        yield from run_benchmark(SUITE, workload, builders[workload](preds, targets), options)


def _extract_edit_counts(*results) -> list[tuple[int, int, int, int]]:
    return [(item.hits, item.substitutions, item.deletions, item.insertions) for item in results]


def _list_count_implementations(preds: list[str], targets: list[str]) -> list[Implementation]:
    def count_edits() -> list:
        report = am.text_report(preds, targets)
        return _extract_edit_counts(report.words, report.characters)

    def prepare_jiwer() -> TimedCall:
        from jiwer import process_characters, process_words

        return lambda: _extract_edit_counts(
            process_words(targets, preds), process_characters(targets, preds)
        )

    return [
        Implementation("text_report", lambda: count_edits, tolerance=0),
        Implementation(
            "jiwer, words and characters", prepare_jiwer, is_reference=True, tolerance=0
        ),
    ]


def _join_pages(*texts: list[str]) -> list[list[str]]:
    """Make one text of about 100,000 words from each list."""
    return [[" ".join(lines * 2)] for lines in texts]


def _list_edit_implementations(preds: list[str], targets: list[str]) -> list[Implementation]:
    """Align the words of each text. The report aligns the characters too."""

    def count_rows() -> int:
        report = am.text_report(preds, targets)
        return sum(len(report.get_edits(index)["operation"]) for index in report.ids)

    def prepare_jiwer() -> TimedCall:
        from jiwer import process_words

        return lambda: sum(*_extract_edit_counts(process_words(targets, preds)))

    return [
        Implementation("text_report and get_edits", lambda: count_rows, tolerance=0),
        Implementation("jiwer", prepare_jiwer, is_reference=True, tolerance=0),
    ]


def _list_distance_implementations(preds: list[str], targets: list[str]) -> list[Implementation]:
    words = [[text.split() for text in texts] for texts in (targets, preds)]

    def prepare_kaldialign() -> TimedCall:
        from kaldialign import edit_distance

        return lambda: [result["total"] for result in map(edit_distance, *words)]

    return [
        Implementation("edit_distance", lambda: lambda: am.edit_distance(*words), tolerance=0),
        Implementation("kaldialign", prepare_kaldialign, is_reference=True, tolerance=0),
    ]


def _list_interval_implementations(preds: list[str], targets: list[str]) -> list[Implementation]:
    """Start both from strings. arraymetrics also computes the intervals of CER and accuracy."""

    def compute_interval() -> tuple:
        return tuple(am.text_report(preds, targets).interval(RESAMPLE_COUNT)["wer"])

    def prepare_kaldialign() -> TimedCall:
        from kaldialign import bootstrap_wer_ci

        def run_kaldialign() -> tuple:
            words = ([text.split() for text in texts] for texts in (targets, preds))
            result = bootstrap_wer_ci(*words, replications=RESAMPLE_COUNT)
            return result["ci95min"], result["ci95max"]

        return run_kaldialign

    # kaldialign bootstraps, and has no pseudo-items, which add up to 2.72 / n to a limit.
    tolerance = 3 / len(preds)
    return [
        Implementation("text_report and interval", lambda: compute_interval, tolerance=tolerance),
        Implementation("kaldialign", prepare_kaldialign, is_reference=True, tolerance=tolerance),
    ]
