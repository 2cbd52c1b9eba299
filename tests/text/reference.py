"""Reference implementations that loop over texts, and factories of test inputs."""

import itertools

import numpy as np
from rapidfuzz.distance import Levenshtein


def collapse_path(path, blank):
    return [class_index for class_index, _ in itertools.groupby(path) if class_index != blank]


def compute_ranks(preds, targets):
    mismatch_counts = [
        sum(a != b for a, b in itertools.zip_longest(pred, target))
        for pred, target in zip(preds, targets, strict=True)
    ]
    return [mismatch_counts.count(rank) / len(mismatch_counts) for rank in range(3)]


def compute_error_rate(preds, targets):
    edits = sum(Levenshtein.distance(a, b) for a, b in zip(preds, targets, strict=True))
    return edits / max(1, sum(map(len, targets)))


def compute_word_error_rate(preds, targets):
    return compute_error_rate([text.split() for text in preds], [text.split() for text in targets])


def pad_sequences(rows, width=None, fill=-1):
    table = np.full((len(rows), max(map(len, rows)) if width is None else width), fill)
    for padded_row, row in zip(table, rows, strict=True):
        padded_row[: len(row)] = row
    return table


def encode_one_hot(paths, classes):
    return np.eye(classes, dtype=np.float32)[np.asarray(paths)]


def make_ctc_logits(texts, entries, frames=None):
    """Make logits that decode to `texts`. Class 0 is the blank, and `entries` are the others."""
    paths = [[n for entry in text for n in (entries.index(entry) + 1, 0)] for text in texts]
    return encode_one_hot(pad_sequences(paths, frames, fill=0), len(entries) + 1)


def mutate_text(rng, text, symbols, rate=0.15):
    """Return `text` as a list, with random substitutions, deletions and insertions."""
    result = []
    for symbol in text:
        replacement = symbols[rng.integers(len(symbols))]
        changes = ([replacement], [], [symbol, replacement])
        result += changes[rng.integers(3)] if rng.random() < rate else [symbol]
    return result


def make_sentence_pairs(seed, count=24, longest=20, letters="abc  "):
    """Make predictions and targets of at most `longest` characters, some empty or equal."""
    rng = np.random.default_rng(seed)
    targets = ["".join(rng.choice(list(letters), rng.integers(longest + 1))) for _ in range(count)]
    return ["".join(mutate_text(rng, text, letters))[:longest] for text in targets], targets
