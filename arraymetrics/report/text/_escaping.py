"""Escaping of tokens, so that every difference between a target and a prediction is visible."""

import re
import unicodedata
from collections import Counter

from arraymetrics.report._names import escape_control_characters, is_joining_jamo

_DOTTED_CIRCLE = "\u25cc"  # Unicode's placeholder for the base of a combining mark
# Joiners, and the characters that are printable but have no glyph: fillers and variation selectors.
_INVISIBLE_PATTERN = re.compile(
    "[\u034f\u115f\u1160\u180b-\u180f\u200c\u200d\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
# The Arabic, Persian and Urdu forms of yeh, kaf and heh, which share glyphs.
_ARABIC_VARIANTS = ("\u0649\u064a\u06cc", "\u0643\u06a9", "\u0647\u06be\u06c1\u06d5")
# Scripts whose characters may share a glyph, as the first word of a character's Unicode name.
_SIMILAR_SCRIPTS = (
    {"LATIN", "CYRILLIC", "GREEK", "DIGIT", "CHEROKEE"},
    {"CJK", "KATAKANA", "HIRAGANA", "KATAKANA-HIRAGANA"},
    {"ARABIC-INDIC", "EXTENDED"},
)
_MAX_LISTED_CODE_POINTS = 3


def escape_pair(target: str, pred: str) -> tuple[str, str]:
    """Escape two aligned tokens. If they may look equal, append the code points that differ."""
    is_substitution = bool(target and pred) and target != pred
    if not is_substitution or (target + pred).isascii() or not _are_tokens_confusable(target, pred):
        return escape_token(target), escape_token(pred)
    return _append_code_points(target, pred), _append_code_points(pred, target)


def escape_token(token: str) -> str:
    """Escape a word or a character, so that it is fully visible and affects no adjacent text."""
    escaped = escape_control_characters(token).replace(" ", "␣")
    if escaped.isascii():
        return escaped
    if not _INVISIBLE_PATTERN.sub("", token):
        return ascii(token)[1:-1]
    # Other spaces look like U+0020, so they are escaped. A format character (Cf), such as a joiner,
    # stays only inside the token: at either end it would affect the adjacent column.
    inner_indices = range(1, len(escaped) - 1)
    escaped = "".join(
        character
        if character.isprintable()
        or (index in inner_indices and unicodedata.category(character) == "Cf")
        else ascii(character)[1:-1]
        for index, character in enumerate(escaped)
    )
    return _DOTTED_CIRCLE + escaped if is_combining_mark(escaped[0]) else escaped


def is_combining_mark(character: str) -> bool:
    """Return whether `character` is drawn as a part of the preceding one."""
    return unicodedata.category(character)[0] == "M" or is_joining_jamo(character)


def _are_tokens_confusable(first: str, second: str) -> bool:
    """Return whether two tokens differ only in invisible or confusable characters."""
    first, second = (
        unicodedata.normalize("NFKC", _INVISIBLE_PATTERN.sub("", escape_token(token)))
        for token in (first, second)
    )
    return len(first) == len(second) and all(map(_are_confusable, first, second))


def _are_confusable(first: str, second: str) -> bool:
    """Return whether two characters may share a glyph, by their scripts and categories."""
    pair = {first, second}
    if len(pair) == 1 or any(pair <= set(variants) for variants in _ARABIC_VARIANTS):
        return True
    if (first + second).isascii():
        return False
    if not any(character.isalnum() or is_combining_mark(character) for character in pair):
        return True  # such as dashes and quotes
    scripts = {unicodedata.name(character, "").partition(" ")[0] for character in pair}
    return len(scripts) == 2 and any(scripts <= group for group in _SIMILAR_SCRIPTS)


def _append_code_points(token: str, other: str) -> str:
    """Escape `token`, and list its non-ASCII characters that are not in `other`."""
    escaped = escape_token(token)
    if len(token) == len(other):
        characters = [first for first, second in zip(token, other, strict=True) if first != second]
    else:
        characters = list(Counter(token) - Counter(other))
    codes = [
        f"U+{ord(character):04X}"
        for character in dict.fromkeys(characters)
        if not character.isascii() and character in escaped
    ]
    if len(codes) > _MAX_LISTED_CODE_POINTS:
        codes[_MAX_LISTED_CODE_POINTS:] = ["…"]
    return f"{escaped}[{','.join(codes)}]" if codes else escaped
