"""WER with compounds and Whisper's normalizer against kaldialign, and the cost of token spans."""

import json
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import arraymetrics as am
from tests.benchmarks import workloads
from tests.benchmarks.text import _make_implementation
from tests.benchmarks.text_units import Texts, _prepare_command
from tests.benchmarks.timing import Implementation, Options, Row, TimedCall, run_benchmark
from tests.benchmarks.transfer import compile_if_jax, to_library

SUITE = "speech"
LOGIT_SHAPES = {"spans-lines": (64, 40, 97), "spans-speech": (32, 500, 32)}
# The number of LibriSpeech's utterances that are joined into one text. One has about 20 words.
UTTERANCE_COUNTS = {
    "compounds-lines": None,
    "compounds-talk": 150,
    "compounds-page": 5_000,
    "whisper-lines": None,
}


def run_suite(options: Options) -> Iterator[Row]:
    for workload in options.select_workloads(LOGIT_SHAPES):
        yield from _time_spans(workload, options)
    for workload in options.select_workloads(UTTERANCE_COUNTS):
        if data_directory := os.environ.get("ARRAYMETRICS_DATA"):
            texts = _load_texts(Path(data_directory), UTTERANCE_COUNTS[workload], options.smoke)
            yield from _time_error_rate(workload, texts, options)
        else:
            yield Row(SUITE, workload, "all", None, note="no ARRAYMETRICS_DATA")


def _time_spans(workload: str, options: Options) -> Iterator[Row]:
    """Time `ctc_decode_spans` against `ctc_confidence` of the same library."""
    logits, _ = workloads.make_ctc_batch(*LOGIT_SHAPES[workload])

    def prepare_call(function, library: str) -> TimedCall:
        inputs = to_library(logits, library, options.device)
        return partial(compile_if_jax(function, library), inputs)

    for library in ("numpy", "torch", "jax"):
        implementations = [
            Implementation(
                f"{library} {function.__name__}",
                partial(prepare_call, function, library),
                is_reference=function is am.ctc_confidence,
                tolerance=None,
            )
            for function in (am.ctc_decode_spans, am.ctc_confidence)
        ]
        yield from run_benchmark(SUITE, workload, implementations, options)


def _load_texts(directory: Path, utterance_count: int | None, is_smoke: bool) -> Texts:
    lines = (directory / "asr-librispeech/test-clean.jsonl").read_text("utf-8").splitlines()
    records = list(map(json.loads, lines[: 20 if is_smoke else None]))
    if utterance_count is None:
        return tuple([record[key] for record in records] for key in ("hyp", "ref"))
    records = (records + records[::-1])[:utterance_count]
    return tuple([" ".join(record[key] for record in records)] for key in ("hyp", "ref"))


def _time_error_rate(workload: str, texts: Texts, options: Options) -> Iterator[Row]:
    settings, arguments = {"merge_compounds": True}, ["--merge-compounds"]
    if is_normalized := workload.startswith("whisper"):
        settings["normalize"] = "whisper-english"
        arguments.append("--normalizer=whisper-english")
    is_page = workload == "compounds-page"
    implementations = [
        replace(
            _make_implementation("WordErrorRate", name, texts, options.device, 1, **settings),
            run_once=is_page or is_normalized,
        )
        for name in ("NumPy function", "NumPy class", "torch class")
    ]
    if is_page:  # kaldialign's matrix would have 10 ** 10 cells
        prepare_peer = partial(_prepare_jiwer, texts)
        peer = Implementation("jiwer, without compounds", prepare_peer, tolerance=None)
    else:
        prepare_peer = partial(_prepare_kaldialign, texts, is_normalized)
        is_slow = workload != "compounds-lines"
        peer = Implementation("kaldialign", prepare_peer, is_reference=True, run_once=is_slow)
    with tempfile.TemporaryDirectory() as directory:
        prepare_command = partial(_prepare_command, Path(directory), texts, arguments, "wer")
        command = Implementation("command, whole report", prepare_command, run_once=True)
        yield from run_benchmark(SUITE, workload, [*implementations, command, peer], options)


def _prepare_jiwer(texts: Texts) -> TimedCall:
    import jiwer

    return partial(jiwer.wer, *reversed(texts))


def _prepare_kaldialign(texts: Texts, is_normalized: bool) -> TimedCall:
    from kaldialign import batch_error_rate

    normalize = str
    if is_normalized:
        from whisper_normalizer.english import EnglishTextNormalizer

        normalize = EnglishTextNormalizer(compat="whisper")

    def compute_rate() -> float:
        preds, targets = ([normalize(text).split() for text in strings] for strings in texts)
        return batch_error_rate(targets, preds, merge_compounds=True)["err_rate"]

    return compute_rate
