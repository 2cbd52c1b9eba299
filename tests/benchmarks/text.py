"""OCR accuracy and error rates from logits, and error rates from LibriSpeech transcripts."""

import importlib
import itertools
import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import arraymetrics as am
from tests.benchmarks import workloads
from tests.benchmarks.timing import Implementation, Options, Row, TimedCall, run_benchmark
from tests.benchmarks.transfer import compile_if_jax, to_library

SUITE = "text"
CALL_COUNT = 50  # calls per timing of a small batch, like consecutive steps of an epoch
METRIC_FUNCTIONS = {
    "OCRAccuracy": am.ocr_accuracy,
    "CharErrorRate": am.char_error_rate,
    "WordErrorRate": am.word_error_rate,
}
LIBRARY_BY_INTERFACE = {
    "NumPy function": "numpy",
    "NumPy class": "numpy",
    "torch class": "torch",
    "JAX jitted step": "jax",
}


def run_suite(options: Options) -> Iterator[Row]:
    benchmarks = {
        "ocr": _time_accuracy,
        "ocr-wide": _time_wide_accuracy,
        "cer-logits": partial(_time_rate_from_logits, "CharErrorRate", (256, 40, 97)),
        "wer-logits": partial(_time_rate_from_logits, "WordErrorRate", (32, 500, 16)),
        "cer-strings": partial(_time_rate_from_strings, "CharErrorRate"),
        "wer-strings": partial(_time_rate_from_strings, "WordErrorRate"),
        "wer-long-word": _time_long_word,
    }
    for workload in options.select_workloads(benchmarks):
        yield from benchmarks[workload](workload, options)


def _make_batch(shape: tuple[int, int, int], options: Options) -> tuple[np.ndarray, np.ndarray]:
    return workloads.make_ctc_batch(4 if options.smoke else shape[0], *shape[1:])


def _repeat_call(call: TimedCall, call_count: int = CALL_COUNT) -> TimedCall:
    return lambda: [call() for _ in range(call_count)][-1]


def _get_main_value(result: object) -> object:
    """Return the exact-match accuracy from OCR accuracy's tuple, or an error rate unchanged."""
    return result[0] if isinstance(result, tuple) else result


def _make_implementation(
    metric_name: str,
    interface: str,
    inputs: tuple,
    device: str,
    call_count: int = CALL_COUNT,
    **settings,
) -> Implementation:
    """Time `call_count` calls of the function, or that many updates and one `compute`."""
    library = LIBRARY_BY_INTERFACE[interface]

    def prepare_call() -> TimedCall:
        batch = to_library(inputs, library, device)
        if interface == "NumPy function":
            function = METRIC_FUNCTIONS[metric_name]
            return _repeat_call(lambda: _get_main_value(function(*batch, **settings)), call_count)
        metric = getattr(importlib.import_module(f"arraymetrics.{library}"), metric_name)(
            **settings
        )
        if library == "jax":
            return partial(_run_jax_epoch, metric, metric.init(), batch, call_count)
        metric = metric.to(device) if library == "torch" else metric
        return partial(_run_eager_epoch, metric, batch, call_count)

    return Implementation(interface, prepare_call)


def _run_eager_epoch(metric, batch: tuple, update_count: int) -> object:
    metric.reset()
    for _ in range(update_count):
        metric.update(*batch)
    return _get_main_value(metric.compute())


def _run_jax_epoch(metric, state, batch: tuple, update_count: int) -> object:
    for _ in range(update_count):
        state = metric.update(state, *batch)
    return _get_main_value(metric.compute(state))


def _list_interfaces(
    metric_name: str, inputs: tuple, device: str, **kwargs
) -> list[Implementation]:
    return [
        _make_implementation(metric_name, interface, inputs, device, **kwargs)
        for interface in LIBRARY_BY_INTERFACE
    ]


def _time_accuracy(workload: str, options: Options) -> Iterator[Row]:
    inputs = _make_batch((256, 40, 97), options)

    def prepare_torch_loop() -> TimedCall:
        import torch

        logits, target = to_library(inputs, "torch", options.device)

        def compute_accuracy() -> torch.Tensor:
            paths = logits.argmax(-1)
            decoded = torch.zeros_like(paths)
            for index, path in enumerate(paths):
                classes = torch.unique_consecutive(path)
                classes = classes[classes != 0]
                decoded[index, : len(classes)] = classes
            padded_target = torch.nn.functional.pad(target, (0, paths.shape[1] - target.shape[1]))
            return ((decoded != padded_target).sum(1) == 0).float().mean()

        return _repeat_call(compute_accuracy)

    implementations = [
        *_list_interfaces("OCRAccuracy", inputs, options.device),
        Implementation("per-text torch loop", prepare_torch_loop, is_reference=True),
    ]
    yield from run_benchmark(SUITE, workload, implementations, options)


def _time_wide_accuracy(workload: str, options: Options) -> Iterator[Row]:
    """Time each interface on a large alphabet, against the same library's bare `argmax`."""
    inputs = _make_batch((256, 80, 6625), options)

    def prepare_argmax(library: str) -> TimedCall:
        argmax = compile_if_jax(lambda logits: logits.argmax(-1), library)
        return partial(argmax, to_library(inputs[0], library, options.device))

    for interface, library in LIBRARY_BY_INTERFACE.items():
        prepare = partial(prepare_argmax, library)
        implementations = [
            _make_implementation("OCRAccuracy", interface, inputs, options.device, call_count=1),
            Implementation(f"{library} argmax", prepare, is_reference=True, tolerance=None),
        ]
        yield from run_benchmark(SUITE, workload, implementations, options)


def _import_jiwer_rate(metric_name: str) -> Callable[[list[str], list[str]], float]:
    """Return jiwer's error rate as a function of predictions and targets, in that order."""
    import jiwer

    compute_rate = jiwer.cer if metric_name == "CharErrorRate" else jiwer.wer
    return lambda preds, targets: compute_rate(targets, preds)


def _make_jiwer_peer(metric_name: str, texts: tuple[list[str], list[str]]) -> Implementation:
    return Implementation(
        "jiwer", lambda: partial(_import_jiwer_rate(metric_name), *texts), is_reference=True
    )


def _time_rate_from_logits(
    metric_name: str, shape: tuple[int, int, int], workload: str, options: Options
) -> Iterator[Row]:
    logits, target_classes = _make_batch(shape, options)
    # jiwer strips texts, so only the alphabet for WER has spaces: one class in five.
    spaces = " " * (shape[2] // 5) if metric_name == "WordErrorRate" else ""
    letter_count = shape[2] - 1 - len(spaces)
    characters = spaces + "".join(chr(256 + index) for index in range(letter_count))
    alphabet = am.Alphabet(characters)
    targets = alphabet.decode(target_classes)
    text_by_class = ["", *characters]  # class 0 is the blank

    def prepare_torch_loop() -> TimedCall:
        compute_rate = _import_jiwer_rate(metric_name)
        device_logits = to_library(logits, "torch", options.device)

        def decode_frames(frames) -> str:
            classes = frames.argmax(-1).unique_consecutive().tolist()
            return "".join(text_by_class[index] for index in classes)

        return _repeat_call(lambda: compute_rate([*map(decode_frames, device_logits)], targets))

    def prepare_python_loop() -> TimedCall:
        compute_rate = _import_jiwer_rate(metric_name)

        def decode_path(path: list[int]) -> str:
            return "".join(text_by_class[index] for index, _ in itertools.groupby(path))

        return _repeat_call(
            lambda: compute_rate([*map(decode_path, logits.argmax(-1).tolist())], targets)
        )

    inputs = logits, am.character_codes(targets)
    settings = {"alphabet": alphabet, "target_format": "codes"}
    implementations = [
        *_list_interfaces(metric_name, inputs, options.device, **settings),
        Implementation(
            "decode each text in torch, then jiwer", prepare_torch_loop, is_reference=True
        ),
        Implementation("one NumPy argmax, decode in Python, then jiwer", prepare_python_loop),
    ]
    yield from run_benchmark(SUITE, workload, implementations, options)


def _time_rate_from_strings(metric_name: str, workload: str, options: Options) -> Iterator[Row]:
    if not (data_directory := os.environ.get("ARRAYMETRICS_DATA")):
        yield Row(SUITE, workload, "all", None, note="no ARRAYMETRICS_DATA")
        return
    lines = Path(data_directory, "asr-librispeech/test-clean.jsonl").read_text("utf-8").splitlines()
    records = [json.loads(line) for line in lines[: 20 if options.smoke else None]]
    texts = [record["hyp"] for record in records], [record["ref"] for record in records]

    def prepare_rapidfuzz() -> TimedCall:
        from rapidfuzz import distance, process

        def compute_rate() -> float:
            preds, targets = texts
            if metric_name == "WordErrorRate":
                preds, targets = [*map(str.split, preds)], [*map(str.split, targets)]
            distances = process.cpdist(preds, targets, scorer=distance.Levenshtein.distance)
            return distances.sum() / sum(map(len, targets))

        return compute_rate

    def prepare_torchmetrics() -> TimedCall:
        import torchmetrics

        return lambda: getattr(torchmetrics.text, metric_name)()(*texts)

    implementations = [
        *_list_interfaces(metric_name, texts, options.device, call_count=1),
        _make_jiwer_peer(metric_name, texts),
        Implementation("rapidfuzz cpdist", prepare_rapidfuzz),
        Implementation("torchmetrics", prepare_torchmetrics, run_once=True),
    ]
    yield from run_benchmark(SUITE, workload, implementations, options)


def _time_long_word(workload: str, options: Options) -> Iterator[Row]:
    word_count, letter_count = (40, 200) if options.smoke else (4_000, 20_000)
    texts = workloads.make_long_word_texts(word_count, letter_count)
    implementations = [
        _make_implementation("WordErrorRate", "NumPy function", texts, "cpu", call_count=1),
        _make_jiwer_peer("WordErrorRate", texts),
    ]
    yield from run_benchmark(SUITE, workload, implementations, options)
