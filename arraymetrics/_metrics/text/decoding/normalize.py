"""Lookup tables that convert classes to code points and apply the normalization settings.

Texts with an alphabet are compared as code points. So duplicate entries are equal, an entry of
several code points counts as in a string, and a character outside the alphabet matches nothing.
"""

import functools
import re
import unicodedata
from dataclasses import dataclass

import numpy as np

from arraymetrics._array.scans import cumsum, sum_int
from arraymetrics._metrics.text.alphabet import Alphabet
from arraymetrics._metrics.text.decoding.special_tokens import SpecialTokenTrie
from arraymetrics._metrics.text.decoding.tables import (
    BLANK_TOKEN,
    END_TOKEN,
    INVALID_TOKEN,
    NAN_TOKEN,
    build_membership_table,
    build_value_table,
    flatten_token_texts,
    lookup_tokens,
)
from arraymetrics._metrics.text.decoding.unicode import (
    UnicodeNormalizer,
    build_unicode_normalizer,
    decode_utf8,
    find_composable_codes,
    has_combining_characters,
)
from arraymetrics._metrics.text.inputs.arguments import resolve_blank
from arraymetrics._metrics.text.inputs.tokens import CODE_POINT_COUNT, TokenBatch, encode_strings
from arraymetrics._metrics.text.settings import TextSettings

SPACE = ord(" ")
# Upper bounds that shorten the scans of Unicode.
_MAX_WHITE_SPACE_CODE = 0x3000
_MAX_CASED_CODE = 0x1E9FF
_MAX_PUNCTUATION_CODE = 0x1FFFF
_CONTROL_CODES = {*range(1, 9), *range(14, 32)}  # ASCII's, except NUL and tab to carriage return
_PROMPT_DELIMITERS = ("<|startofprev|>", "<|startoftranscript|>")  # Whisper's
_SPACED_SPECIAL_TOKEN = re.compile(r" ?([\[<].+[\]>]) ?")  # as WordPiece's " [CLS]"


@dataclass(frozen=True, eq=False)
class Normalizer:
    """The tables for `lookup_tokens` that implement one `TextSettings`. Unused ones are None."""

    settings: TextSettings
    # Class -> its code points. Two more classes map to `INVALID_TOKEN` and `NAN_TOKEN`. The table
    # is 1-D if every class has exactly one token.
    entries: np.ndarray | None = None
    has_bytes: bool = False  # whether entries may contain escaped bytes
    special_token_trie: SpecialTokenTrie | None = None  # `end_class` and `ignore_classes` as text
    start_tokens: tuple[int, ...] = ()  # the tokens of `start_class`
    end_token: int | None = None
    prompt_classes: tuple[int, ...] = ()  # the classes before and after a prompt that is dropped
    # For decoded classes. It is None if normalizing each entry in advance is equivalent.
    unicode_normalizer: UnicodeNormalizer | None = None
    code_offsets: np.ndarray | None = None  # added to each code point, for example to fold case
    # True for the tokens that no setting drops. It applies after `code_offsets`.
    is_retained: np.ndarray | None = None
    is_known: np.ndarray | None = None  # true for the code points that the model can output
    # True for control codes. In a target they suggest that its values are classes, not codes.
    is_control_code: np.ndarray | None = None
    is_space: np.ndarray | None = None  # true for white space
    is_separator: np.ndarray | None = None  # true for the tokens that separate words
    word_separator: str | None = None  # the word separator, or None if it is any white space
    are_classes: bool = False  # whether tokens are classes, not code points
    max_code_point: int = CODE_POINT_COUNT  # an upper bound on the characters of the alphabet

    @property
    def strips(self) -> bool:
        """Whether the settings or the alphabet remove white space from the ends of a text."""
        alphabet = self.settings.alphabet
        return self.settings.strip or (isinstance(alphabet, Alphabet) and alphabet._strips)

    def to_code_points(self, classes: TokenBatch) -> TokenBatch:
        """Replace each class by its code points. Without an alphabet, do nothing."""
        if self.entries is None:
            return classes
        codes = lookup_tokens(self.entries, classes.tokens)
        if self.entries.ndim == 1:
            return TokenBatch(codes, classes.lengths)
        texts = flatten_token_texts(codes, classes.lengths)
        return decode_utf8(texts) if self.has_bytes else texts

    def normalize(self, texts: TokenBatch) -> TokenBatch:
        """Fold case, drop the ignored characters and strip white space, as the settings require."""
        if self.code_offsets is not None:
            offsets = lookup_tokens(self.code_offsets, texts.tokens)
            texts = TokenBatch(texts.tokens + offsets, texts.lengths)
        if self.is_retained is not None:
            keep = lookup_tokens(self.is_retained, texts.tokens)
            if not self.are_classes:  # sentinel tokens are never dropped
                keep = keep | (texts.tokens >= BLANK_TOKEN)
            texts = texts.filter_tokens(keep)
        if self.is_space is None or not self.strips:
            return texts
        is_non_space = ~lookup_tokens(self.is_space, texts.tokens) & (texts.tokens >= 0)
        running_count = cumsum(is_non_space, 1)
        is_interior = (running_count > 0) & (running_count < sum_int(is_non_space, 1)[:, None])
        return texts.filter_tokens(is_non_space | is_interior)


@functools.lru_cache(maxsize=32)
def build_normalizer(settings: TextSettings, as_code_points: bool) -> Normalizer:
    """Build the tables for texts that are compared as code points, or otherwise as classes."""
    if not as_code_points:
        return _build_class_normalizer(settings)
    code_map = dict(_find_case_folds()) if settings.ignore_case else {}
    is_space = build_membership_table(_find_white_space_codes())
    if isinstance(settings.alphabet, Alphabet):
        return _build_alphabet_normalizer(settings, settings.alphabet, code_map, is_space)
    return Normalizer(
        settings,
        code_offsets=_build_offset_table(code_map),
        is_retained=_build_keep_table(settings, code_map),
        is_space=is_space,
        is_separator=is_space,
    )


def _build_class_normalizer(settings: TextSettings) -> Normalizer:
    """Build the tables for classes without an alphabet, where `separator` is the only space."""
    separator = settings.separator
    is_separator = None if separator is None else build_membership_table({separator})
    return Normalizer(
        settings,
        start_tokens=() if settings.start_class is None else (settings.start_class,),
        end_token=settings.end_class,
        is_retained=~is_separator if settings.ignore_spaces and is_separator is not None else None,
        is_space=is_separator,
        is_separator=is_separator,
        word_separator=None if separator is None else chr(min(separator, CODE_POINT_COUNT - 1)),
        are_classes=True,
    )


def _build_alphabet_normalizer(
    settings: TextSettings, alphabet: Alphabet, code_map: dict[int, int], is_space: np.ndarray
) -> Normalizer:
    """Build the tables for an alphabet.

    Args:
        settings: The settings to implement.
        alphabet: Their alphabet.
        code_map: The code points that case folding replaces. The separator may be added to it.
        is_space: The membership table of white space.
    """
    entries = list(alphabet.spellings(settings.blank_class))
    token_by_class, token_by_text = _map_special_tokens(settings, alphabet)
    entries, codes, unicode_normalizer = _apply_unicode_form(settings, entries, alphabet._has_bytes)

    separator_code = None  # stays None if words are separated by white space
    if settings.separator is not None:
        if len(separator := entries[settings.separator]) != 1:
            raise ValueError(f"separator must be the class of one character, got {separator!r}")
        if SPACE in codes:
            separator_code = code_map.get(ord(separator), ord(separator))
        else:  # the separator represents the space of target strings
            code_map[ord(separator)] = SPACE
            if separator in token_by_text:
                token_by_text[" "] = token_by_text[separator]

    trie = SpecialTokenTrie.from_replacements(token_by_text) if token_by_text else None
    table = _build_entry_table(entries, settings.blank_class, trie, token_by_class)
    start_row = [] if settings.start_class is None else table[settings.start_class + 1].tolist()
    has_one_token_per_class = table.shape[1] == 1 and table[1:].min() >= 0
    if has_one_token_per_class and not alphabet._has_bytes:
        table = table[:, 0].copy()
    known_codes = {code_map.get(code, code) for code in codes}
    # Bytes and the user's `normalize` can produce characters that are not entries.
    drops_unknown = alphabet.ignore_unknown and not (alphabet._has_bytes or settings.normalize)
    allowed_codes = known_codes if drops_unknown else None
    control_table = None
    if not settings.target_format:
        control_table = build_membership_table(_CONTROL_CODES - codes)
    is_separator = is_space if separator_code is None else build_membership_table({separator_code})
    return Normalizer(
        settings,
        entries=table,
        has_bytes=alphabet._has_bytes,
        special_token_trie=trie,
        start_tokens=tuple(token for token in start_row if token >= 0),
        end_token=None if settings.end_class is None else END_TOKEN,
        prompt_classes=_find_prompt_classes(settings, alphabet),
        unicode_normalizer=unicode_normalizer,
        code_offsets=_build_offset_table(code_map),
        is_retained=_build_keep_table(settings, code_map, allowed_codes, separator_code),
        is_known=None if alphabet._has_bytes else build_membership_table(known_codes),
        is_control_code=control_table,
        is_space=is_space,
        is_separator=is_separator,
        word_separator=None if separator_code is None else chr(separator_code),
        max_code_point=CODE_POINT_COUNT if alphabet._has_bytes else max(known_codes),
    )


def find_ignored_classes(settings: TextSettings) -> set[int]:
    """Return the classes that `ignore_classes` drops.

    wav2vec2's `all_special_ids` lists the blank and the word delimiter, which its tokenizer keeps.
    So a vocabulary's delimiter is not dropped if the blank is listed too.
    """
    ignored, alphabet = set(settings.ignore_classes), settings.alphabet
    if isinstance(alphabet, Alphabet) and alphabet._strips and alphabet._blank in ignored:
        entries = alphabet.spellings(settings.blank_class)
        ignored = {index for index in ignored if entries[index] != " "}
    return ignored


def _find_prompt_classes(settings: TextSettings, alphabet: Alphabet) -> tuple[int, ...]:
    """Return the classes of `_PROMPT_DELIMITERS` if `ignore_classes` lists both."""
    entries = alphabet.spellings(settings.blank_class)
    class_by_entry = {entries[index]: index for index in settings.ignore_classes}
    if not class_by_entry.keys() >= {*_PROMPT_DELIMITERS}:
        return ()
    return tuple(class_by_entry[entry] for entry in _PROMPT_DELIMITERS)


def _map_special_tokens(
    settings: TextSettings, alphabet: Alphabet
) -> tuple[dict[int, int], dict[str, int]]:
    """Return the token that replaces each special class, by class and by its text. -1 drops it."""
    entries = alphabet.spellings(settings.blank_class)
    raw_entries = alphabet._insert_blank(alphabet._raw_entries, settings.blank_class)
    # The end class comes last, so it takes precedence over an ignored class with the same entry.
    ignored_classes = sorted(find_ignored_classes(settings))
    token_by_class = {index: -1 for index in ignored_classes if index != settings.end_class}
    if settings.end_class is not None:
        token_by_class[settings.end_class] = END_TOKEN
    token_by_text = {}
    for index, token in token_by_class.items():
        if text := entries[index] or raw_entries[index]:  # a timestamp has only a raw entry
            token_by_text[text] = token
        if match := _SPACED_SPECIAL_TOKEN.fullmatch(text):  # at a text's ends it has no space
            token_by_text[match[1]] = token
    return token_by_class, token_by_text


def _apply_unicode_form(
    settings: TextSettings, entries: list[str], has_bytes: bool
) -> tuple[list[str], set[int], UnicodeNormalizer | None]:
    """Apply `unicode_form` to an alphabet's entries if possible, or else defer it to the texts.

    Returns:
        The entries, the code points that normalized texts can have, and the normalizer that decoded
        texts still need, if any.
    """
    codes, form = set(map(ord, "".join(entries))), settings.unicode_form
    if not form:
        return entries, codes, None
    normalized_entries = [unicodedata.normalize(form, entry) for entry in entries]
    normalized_codes = set(map(ord, "".join(normalized_entries)))
    # Normalizing each entry is enough, unless a mark can combine with a letter of another class, or
    # a special token has to be matched in the original text.
    if not (has_bytes or settings.has_special_tokens or has_combining_characters(codes, form)):
        return normalized_entries, normalized_codes, None
    normalizer = build_unicode_normalizer(form, None if has_bytes else frozenset(codes))
    if normalizer.composes:
        normalized_codes = find_composable_codes(normalized_codes)
    return entries, normalized_codes, normalizer


def _build_keep_table(
    settings: TextSettings,
    code_map: dict[int, int],
    allowed_codes: set[int] | None = None,
    separator_code: int | None = None,
) -> np.ndarray | None:
    """Build the membership table of the code points to keep, or return None if all are kept.

    Args:
        settings: The source of `ignore_punctuation`, `ignore_spaces` and `keep_characters`.
        code_map: The replacements that are applied to texts before this table.
        allowed_codes: The only code points that may be kept, or None for no restriction.
        separator_code: A word separator. It is not punctuation, and is kept if the space is.
    """
    dropped_codes: set[int] = set()
    if settings.ignore_punctuation:
        dropped_codes = {code for code in _find_punctuation_codes() if code != separator_code}
    if settings.ignore_spaces:
        dropped_codes |= _find_white_space_codes()
    if (characters := settings.keep_characters) is not None:
        if form := settings.unicode_form:  # both as one string and one character at a time
            parts = (characters, *characters)
            characters = "".join(unicodedata.normalize(form, part) for part in parts)
        requested_codes = {code_map.get(code, code) for code in map(ord, characters)}
        if separator_code is not None and SPACE in requested_codes:
            requested_codes.add(separator_code)
        allowed_codes = (
            requested_codes if allowed_codes is None else allowed_codes & requested_codes
        )
    if allowed_codes is not None:
        return build_membership_table(allowed_codes - dropped_codes)
    return ~build_membership_table(dropped_codes) if dropped_codes else None


def _build_entry_table(
    entries: list[str],
    blank_class: int | None,
    trie: SpecialTokenTrie | None,
    token_by_class: dict[int, int],
) -> np.ndarray:
    """Build the table `[1 + class + 2, max_length]` of each class's tokens, padded with -1.

    The first row is for padding, and the last two are for out-of-range classes and for NaN. Special
    tokens are already replaced: by `trie`, or by `token_by_class` for a class with an empty entry.
    """
    texts = encode_strings(["", *entries, "", ""])
    if trie is not None:
        texts = trie.replace_matches(texts)
    table = np.array(texts.tokens, np.int64)
    if not table.shape[1]:
        table = np.full((len(table), 1), -1)
    blank = resolve_blank(blank_class, len(entries))
    blank_tokens = {} if blank is None else {blank: BLANK_TOKEN}
    for class_index, token in (blank_tokens | token_by_class).items():
        if not entries[class_index]:
            table[class_index + 1, 0] = token
    table[-2:, 0] = INVALID_TOKEN, NAN_TOKEN
    return table


def _build_offset_table(code_map: dict[int, int]) -> np.ndarray | None:
    """Build a table of `new - old` for each replaced code point, so that others map to 0."""
    if not code_map:
        return None
    return build_value_table({old: new - old for old, new in code_map.items()})


@functools.cache
def _find_white_space_codes() -> frozenset[int]:
    return frozenset(code for code in range(_MAX_WHITE_SPACE_CODE + 1) if chr(code).isspace())


@functools.cache
def _find_punctuation_codes() -> frozenset[int]:
    codes = range(_MAX_PUNCTUATION_CODE + 1)
    return frozenset(code for code in codes if unicodedata.category(chr(code))[0] == "P")


@functools.cache
def _find_case_folds() -> dict[int, int]:
    """Return Unicode's simple case folding, which never changes the length of a text."""
    folds = {}
    for character in map(chr, range(_MAX_CASED_CODE + 1)):
        folded = character.casefold()
        # Where full folding gives several characters, use the lower case if that is one character.
        if folded != character and len(folded := min(folded, character.lower(), key=len)) == 1:
            folds[ord(character)] = ord(folded)
    return folds
