"""The mixed error rate against jiwer, and the grapheme error rate against dinglehopper.

dinglehopper has many dependencies and takes minutes here, so the group `peers` omits it.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from tests.benchmarks.text import _list_interfaces
from tests.benchmarks.timing import Implementation, Options, Row, TimedCall, run_benchmark

SUITE = "text_units"
WORD_COUNT = 100_000
LINE_WORD_COUNT = 10
ERROR_RATE = 0.05

Texts = tuple[list[str], list[str]]  # the predictions and the targets


def run_suite(options: Options) -> Iterator[Row]:
    workloads = ("mixed-lines", "mixed-page", "grapheme-lines", "grapheme-page")
    word_count = 200 if options.smoke else WORD_COUNT
    for workload in options.select_workloads(workloads):
        unit, layout = workload.split("-")
        text_length = LINE_WORD_COUNT if layout == "lines" else word_count
        if unit == "mixed":
            texts = _make_texts(_list_code_switched_words(), word_count, text_length)
            metric_name, key, settings = "WordErrorRate", "wer", {"word_unit": unit}
            peer = Implementation("re.sub, then jiwer", partial(_prepare_jiwer, texts), True)
        else:
            texts = _make_texts(_list_devanagari_words(), word_count, text_length)
            metric_name, key, settings = "CharErrorRate", "cer", {"character_unit": unit}
            prepare_peer = partial(_prepare_dinglehopper, texts)
            peer = Implementation("dinglehopper", prepare_peer, is_reference=True, run_once=True)
        interfaces = _list_interfaces(metric_name, texts, options.device, call_count=1, **settings)
        if unit == "grapheme":  # which the JAX classes refuse
            interfaces = [item for item in interfaces if not item.name.startswith("JAX")]
        arguments = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
        with tempfile.TemporaryDirectory() as directory:
            prepare_command = partial(_prepare_command, Path(directory), texts, arguments, key)
            command = Implementation("command, whole report", prepare_command, run_once=True)
            yield from run_benchmark(SUITE, workload, [*interfaces, command, peer], options)


def _list_code_switched_words() -> list[str]:
    """List 2,400 Han characters, and 600 Latin words with a space after each."""
    rng = np.random.default_rng(0)
    letters = rng.integers(ord("a"), ord("z") + 1, (600, 5))
    latin_words = ["".join(map(chr, codes)) + " " for codes in letters]
    return [*map(chr, range(0x4E00, 0x4E00 + 2_400)), *latin_words]


def _list_devanagari_words() -> list[str]:
    """List 3,000 words of three syllables, some with a vowel sign or a conjunct, and a space."""
    rng = np.random.default_rng(0)
    endings = ["", "", "\u093e", "\u093f", "\u0947", "\u094d\u0930"]
    syllables = [chr(code) + ending for code in range(0x915, 0x929) for ending in endings]
    return ["".join(word) + " " for word in rng.choice(syllables, (3_000, 3))]


def _make_texts(vocabulary: list[str], word_count: int, text_length: int) -> Texts:
    """Make texts of `text_length` words, of which some are substituted or deleted."""
    rng = np.random.default_rng(0)
    targets, substitutes = rng.choice(vocabulary, (2, word_count // text_length, text_length))
    draws = rng.random(targets.shape)
    preds = np.where(draws < ERROR_RATE / 4, "", np.where(draws < ERROR_RATE, substitutes, targets))
    return tuple(["".join(words).strip() for words in texts] for texts in (preds, targets))


def _prepare_jiwer(texts: Texts) -> TimedCall:
    import jiwer

    insert_spaces = partial(re.compile("([\u4e00-\u9fff])").sub, r" \1 ")
    return lambda: jiwer.wer(*(list(map(insert_spaces, strings)) for strings in reversed(texts)))


def _prepare_dinglehopper(texts: Texts) -> TimedCall:
    from dinglehopper import character_error_rate_n

    def compute_rate() -> float:
        rates, lengths = zip(*map(character_error_rate_n, *reversed(texts)), strict=True)
        return np.average(rates, weights=lengths)

    return compute_rate


def _prepare_command(directory: Path, texts: Texts, arguments: list[str], key: str) -> TimedCall:
    """Write the files. The timed call includes starting Python."""
    paths = [directory / "references.jsonl", directory / "hypotheses.jsonl"]
    for path, strings in zip(paths, reversed(texts), strict=True):
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in strings))
    command = [sys.executable, "-m", "arraymetrics", "text", *paths, "--json", *arguments]
    return lambda: json.loads(subprocess.check_output(command))[key]
