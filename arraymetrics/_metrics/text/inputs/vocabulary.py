"""Conversion of a tokenizer's tokens to the text that each one decodes to.

A byte that is only part of a UTF-8 character is stored as an *escaped byte*: the surrogate code
point that Python's "surrogateescape" error handler produces for it.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

_MISSING_TOKEN = "\ufffd"  # the entry of a class that has no token

# Byte-level tokenizers (GPT-2's scheme) write a printable byte as the code point of the same
# value, and the other bytes as consecutive code points from U+0100.
_PRINTABLE_BYTES = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_UNPRINTABLE_BYTES = sorted({*range(256)} - {*_PRINTABLE_BYTES})
_BYTE_BY_CHARACTER = {chr(byte): byte for byte in _PRINTABLE_BYTES} | {
    chr(code): byte for code, byte in enumerate(_UNPRINTABLE_BYTES, 0x100)
}
_BYTE_FALLBACK_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")  # SentencePiece's, for rare characters
_TIMESTAMP_TOKEN = re.compile(r"<\|\d+\.\d+\|>")  # Whisper's
_SPACE_TOKENS = ("<space>", "<SPACE>")  # ESPnet's, PyLaia's and Kaldi's
# WordPiece's decoder writes no space before a token that starts with one of these.
_SPACE_BEFORE_SUFFIX = re.compile(r" (?=[.?!,]|n't|'m|'s|'ve|'re)")


class DecodedTokens(NamedTuple):
    """The text of each token, and the post-processing that a concatenation of them needs."""

    entries: list[str]
    # The entries before markers such as timestamps are resolved. Saved states store their digest.
    raw_entries: list[str]
    strips: bool = False  # whether white space at the ends of a text is dropped
    has_bytes: bool = False  # whether entries may contain escaped bytes


def list_tokens_by_class(vocabulary: Mapping[str, int]) -> list[str]:
    """Return the token of each class, from class 0 to the highest class in `vocabulary`."""
    if not isinstance(vocabulary, Mapping) or not all(isinstance(key, str) for key in vocabulary):
        raise TypeError("vocabulary must map tokens to classes, as tokenizer.get_vocab() does")
    if min(vocabulary.values(), default=-1) < 0:
        raise ValueError("vocabulary needs at least one token, and non-negative classes")
    tokens = {int(class_index): token for token, class_index in vocabulary.items()}
    return [tokens.get(class_index, _MISSING_TOKEN) for class_index in range(max(tokens) + 1)]


def decode_tokens(tokens: Sequence[str], word_delimiter: str | None) -> DecodedTokens:
    """Convert each token to text. See `Alphabet.from_vocabulary` for `word_delimiter`."""
    if word_delimiter == "auto":
        return _decode_detected_scheme(tokens)
    if not word_delimiter:
        return DecodedTokens(list(tokens), list(tokens))
    if not any(word_delimiter in token for token in tokens):
        raise ValueError(
            f"word_delimiter is {word_delimiter!r}, but no token of the vocabulary contains it; "
            "pass None if the tokens have no delimiter"
        )
    return _decode_delimited_tokens(tokens, word_delimiter)


def resolve_space_tokens(entries: Sequence[str]) -> list[str]:
    """Replace an entry such as "<space>" by a space, unless the space has another entry."""
    if " " in entries:
        return list(entries)
    return [" " if entry in _SPACE_TOKENS else entry for entry in entries]


def _decode_detected_scheme(tokens: Sequence[str]) -> DecodedTokens:
    """Detect the tokenization scheme of `tokens`, and convert each one to text."""
    if _is_byte_level(tokens):
        raw_entries = list(map(_decode_byte_level_token, tokens))
        entries = ["" if _TIMESTAMP_TOKEN.fullmatch(entry) else entry for entry in raw_entries]
        return _resolve_suffix_markers(DecodedTokens(entries, raw_entries, has_bytes=True), entries)
    if _is_common_marker(token.startswith("##") for token in tokens):
        raw_entries = list(map(_decode_wordpiece_token, tokens))
        entries = [_SPACE_BEFORE_SUFFIX.sub("", entry) for entry in raw_entries]
        return DecodedTokens(entries, raw_entries, strips=True)
    if any(token.startswith("▁") for token in tokens):
        return _decode_delimited_tokens(tokens, "▁")
    decoded = _decode_delimited_tokens(tokens, "|")
    if any(token in _SPACE_TOKENS for token in tokens):  # so "|" is an ordinary character
        return decoded._replace(entries=resolve_space_tokens(tokens), strips=False)
    return _resolve_suffix_markers(decoded, tokens)


def _decode_delimited_tokens(tokens: Sequence[str], word_delimiter: str) -> DecodedTokens:
    """Replace `word_delimiter` by a space, and each byte fallback token by its byte."""
    entries = [token.replace(word_delimiter, " ") for token in tokens]
    has_delimiter, has_bytes = entries != list(tokens), False
    for class_index, token in enumerate(tokens):
        if match := _BYTE_FALLBACK_TOKEN.fullmatch(token):
            entries[class_index] = bytes.fromhex(match[1]).decode(errors="surrogateescape")
            has_bytes = True
    return DecodedTokens(entries, list(entries), strips=has_delimiter, has_bytes=has_bytes)


def _resolve_suffix_markers(decoded: DecodedTokens, texts: Sequence[str]) -> DecodedTokens:
    """Derive the entries from `texts` if a suffix ends a word ("</w>") or continues it ("@@").

    Otherwise, return `decoded` unchanged.
    """
    if _is_common_marker(text.endswith("</w>") for text in texts):
        entries = [text.replace("</w>", " ") for text in texts]
    elif _is_common_marker(text.endswith("@@") for text in texts):
        entries = [text[:-2] if text.endswith("@@") else f"{text} " for text in texts]
    else:
        return decoded
    return decoded._replace(entries=entries, strips=True)


def _is_byte_level(tokens: Sequence[str]) -> bool:
    """Return whether every byte has a token, and at least 90% of the tokens consist of bytes."""
    if not _BYTE_BY_CHARACTER.keys() <= set(tokens):
        return False
    # A large character alphabet may contain those 256 characters too, but it has many others.
    other_count = sum(not _BYTE_BY_CHARACTER.keys() >= set(token) for token in tokens)
    return other_count <= len(tokens) // 10


def _decode_byte_level_token(token: str) -> str:
    """Decode a token whose characters represent bytes."""
    if not _BYTE_BY_CHARACTER.keys() >= set(token):  # added by the user, as literal text
        return token
    return bytes(map(_BYTE_BY_CHARACTER.__getitem__, token)).decode(errors="surrogateescape")


def _is_common_marker(has_marker: Iterable[bool]) -> bool:
    """Return whether more than two tokens, and more than 1%, have a marker such as "##"."""
    flags = list(has_marker)
    return sum(flags) > max(2, len(flags) // 100)


def _decode_wordpiece_token(token: str) -> str:
    """Remove the prefix "##" of a token that continues a word; prepend a space to any other."""
    return token[2:] if token.startswith("##") and token[2:] else f" {token}"
