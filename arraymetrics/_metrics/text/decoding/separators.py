"""The checks that a model's classes and normalized texts can be split into words."""

import functools
import re
from collections.abc import Set

import numpy as np

from arraymetrics._metrics.text.alphabet import Alphabet
from arraymetrics._metrics.text.decoding.normalize import build_normalizer, find_ignored_classes
from arraymetrics._metrics.text.decoding.tables import lookup_tokens
from arraymetrics._metrics.text.inputs.arguments import resolve_blank
from arraymetrics._metrics.text.settings import TextSettings

# Several Latin or IPA characters, and not a special token such as "[UNK]". Other scripts have
# entries of several code points that are single characters.
_PHONEME_OR_SUBWORD = re.compile(r"[^\[<\u0370-\U0010ffff][^\u0370-\U0010ffff]+")
_MIN_PHONEME_FRACTION = 0.25


@functools.lru_cache(maxsize=32)
def check_word_separators(settings: TextSettings, class_count: int | None) -> None:
    """Raise `ValueError` if `settings` would make one word of each prediction of classes.

    An alphabet of characters without a space is accepted, since it suits images of single words.
    """
    alphabet, separator = settings.alphabet, settings.separator
    if separator is not None:
        separators = {separator}
    elif isinstance(alphabet, Alphabet):
        entries = enumerate(alphabet.spellings(settings.blank_class))
        separators = {index for index, entry in entries if any(map(str.isspace, entry))}
    else:
        raise ValueError("splitting classes into words needs an alphabet or a separator")

    if not separators and isinstance(alphabet, Alphabet):
        tokens = list(filter(_PHONEME_OR_SUBWORD.fullmatch, alphabet.characters))
        if len(tokens) >= max(2, _MIN_PHONEME_FRACTION * len(alphabet)):
            raise ValueError(
                f"the alphabet has tokens such as {tokens[0]!r} and no space, so each prediction "
                "would be one word. If a class separates words, pass it as `separator` or its "
                "text as `word_delimiter`. If each token is a word or a phoneme, put a space "
                "before each one."
            )
    dropped_classes: dict[str, Set[int | None]] = {
        "blank_class": {resolve_blank(settings.blank_class, class_count)},
        "end_class": {settings.end_class},
        "ignore_classes": find_ignored_classes(settings),
    }
    for name, classes in dropped_classes.items():
        if separators and separators <= classes:
            raise ValueError(
                f"class {min(separators)} separates words, but {name} drops it, which leaves no "
                "words to count"
            )


def keeps_word_separators(settings: TextSettings) -> bool:
    """Return whether texts still have separators between words after normalization."""
    if settings.ignore_spaces:
        return False
    if settings.keep_characters is None:
        return True
    normalizer = build_normalizer(settings, True)
    assert normalizer.is_retained is not None
    separator: np.ndarray = np.array([ord(normalizer.word_separator or " ")])
    return bool(lookup_tokens(normalizer.is_retained, separator)[0])
