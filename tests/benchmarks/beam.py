"""CTC beam search of width 10: against fast-ctc-decode without pruning, and with 6,625 classes."""

import sys
from collections.abc import Iterator
from functools import partial

import numpy as np

import arraymetrics as am
from tests.benchmarks import workloads
from tests.benchmarks.timing import Implementation, Options, Row, TimedCall, run_benchmark
from tests.benchmarks.transfer import compile_if_jax, to_library

BEAM_WIDTH = 10
LOGIT_SHAPES = {"beam": (64, 100, 80), "beam-wide": (64, 80, 6625)}
INTERFACE_NAMES = {"numpy": "NumPy function", "torch": "torch function", "jax": "JAX jitted"}
PEER = "fast-ctc-decode"


def run_suite(options: Options) -> Iterator[Row]:
    for workload in options.select_workloads(LOGIT_SHAPES):
        batch_size, frame_count, class_count = LOGIT_SHAPES[workload]
        batch_size = 2 if options.smoke else batch_size
        logits, _ = workloads.make_ctc_batch(batch_size, frame_count, class_count)
        if workload == "beam-wide":  # keep the correct class more probable than all others together
            logits *= 2
        implementations = [
            Implementation(name, partial(_prepare_arraymetrics, library, logits, options.device))
            for library, name in INTERFACE_NAMES.items()
        ]
        if workload == "beam" and sys.version_info < (3, 14):
            prepare = partial(_prepare_fast_ctc_decode, logits)
            implementations.append(Implementation(PEER, prepare, is_reference=True))
        elif workload == "beam" and options.is_selected(PEER):
            note = "not run: 0.3.7 crashes on Python 3.14 and later; use 3.13"
            yield Row("beam", workload, PEER, None, note=note)
        yield from run_benchmark("beam", workload, implementations, options)


def _prepare_arraymetrics(library: str, logits: np.ndarray, device: str) -> TimedCall:
    def decode_best_beam(logits):
        return am.ctc_beam_decode(logits, beam_width=BEAM_WIDTH)[0][:, 0]

    return partial(compile_if_jax(decode_best_beam, library), to_library(logits, library, device))


def _prepare_fast_ctc_decode(logits: np.ndarray) -> TimedCall:
    """Apply the softmax outside the timed call, since fast-ctc-decode takes probabilities."""
    from fast_ctc_decode import beam_search

    weights = np.exp(logits)
    probabilities = weights / weights.sum(-1, keepdims=True)
    alphabet = [chr(256 + class_index) for class_index in range(logits.shape[2])]

    def decode_batch() -> np.ndarray:
        decoded = np.full(logits.shape[:2], -1)
        for row, frames in zip(decoded, probabilities, strict=True):
            text, _ = beam_search(frames, alphabet, BEAM_WIDTH, 0.0)
            row[: len(text)] = [ord(character) - 256 for character in text]
        return decoded

    return decode_batch
