"""`Alphabet`, the mapping between a model's classes and characters."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, TypeAlias, cast

import numpy as np

from arraymetrics._array.backend import (
    asarray_like,
    clamp,
    get_namespace,
    is_array,
    is_integral,
    is_traced,
)
from arraymetrics._array.bits import pad_columns
from arraymetrics._array.indexing import take
from arraymetrics._array.sequences import as_indices, pack_left
from arraymetrics._array.transfer import to_host
from arraymetrics._array.typing import Array, InputArray
from arraymetrics._core.arguments import parse_positive_int
from arraymetrics._metrics.text.inputs.arguments import parse_bounded_lengths, resolve_blank
from arraymetrics._metrics.text.inputs.dictionary import read_dictionary
from arraymetrics._metrics.text.inputs.tokens import as_strings, pad_integer_rows
from arraymetrics._metrics.text.inputs.vocabulary import (
    decode_tokens,
    list_tokens_by_class,
    resolve_space_tokens,
)

_IntegerRows: TypeAlias = Iterable[Iterable[int] | InputArray]
_MAX_WIDTH = 2**31 - 1


@dataclass(frozen=True, init=False, repr=False)
class Alphabet:
    """The characters that a model can output, assigned in order to the non-blank classes.

    An entry may have several code points. Duplicates keep their own classes and compare equal.
    The entry `<space>` is a space, unless the space has an entry too.

    Args:
        characters: A string with one character for each class, or a sequence of entries.
        ignore_unknown: Drop characters that are not in the alphabet. By default they are errors.

    Examples:
        >>> import arraymetrics as am
        >>> alphabet = am.Alphabet("abc")
        >>> alphabet.encode(["cab"]).tolist()
        [[3, 1, 2]]
        >>> alphabet.decode([[3, 1, 2]])
        ['cab']
    """

    characters: tuple[str, ...]
    ignore_unknown: bool
    # The entries before markers such as "<space>" are resolved. Saved states store their digest.
    _raw_entries: tuple[str, ...]
    # The index at which `from_vocabulary` removed the blank. Any other blank would shift classes.
    _blank: int | None = None
    _strips: bool = False  # whether white space at the ends of a text is dropped
    _has_bytes: bool = False  # whether entries may contain escaped bytes of UTF-8 characters
    _class_count_hint: str = field(default="", compare=False)  # appended to a mismatch error

    def __init__(self, characters: str | Iterable[str], *, ignore_unknown: bool = False) -> None:
        if isinstance(characters, Mapping):
            raise TypeError("for a mapping from tokens to classes, use Alphabet.from_vocabulary")
        if isinstance(characters, os.PathLike):
            raise TypeError("for a dictionary file, use Alphabet.from_file")
        if isinstance(characters, set | frozenset):
            raise TypeError("characters must be in the order of their classes; a set has no order")
        entries = _parse_entries(characters)
        if not (entries[0] and entries[-1]):
            raise ValueError(
                f"entry {len(entries) - 1 if entries[0] else 0} must be a non-empty string; "
                "leave out the blank, which has no entry"
            )
        object.__setattr__(self, "characters", tuple(resolve_space_tokens(entries)))
        object.__setattr__(self, "_raw_entries", entries)
        object.__setattr__(self, "ignore_unknown", bool(ignore_unknown))

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        append: str | Iterable[str] = (),
        encoding: str = "utf-8",
        ignore_unknown: bool = False,
    ) -> "Alphabet":
        """Read a dictionary file with one entry on each line, even an empty one.

        Args:
            path: The file. Any line ending and a byte-order mark are accepted.
            append: Entries that follow the file's: `" "` is PaddleOCR's `use_space_char`.
            encoding: The file's encoding.
            ignore_unknown: As in the constructor.
        """
        entries, hint = read_dictionary(path, encoding)
        entries += append
        return cls._from_fields(
            resolve_space_tokens(entries),
            entries,
            ignore_unknown=bool(ignore_unknown),
            _class_count_hint=hint,
        )

    @classmethod
    def from_vocabulary(
        cls,
        vocabulary: Mapping[str, int],
        blank_class: int | None,
        *,
        word_delimiter: str | None = "auto",
        ignore_unknown: bool = False,
    ) -> "Alphabet":
        """Build an alphabet from a tokenizer. The logits may have more classes, or fewer.

        If a metric's `ignore_classes` has both the blank and wav2vec2's `|`, as `all_special_ids`
        may, the `|` is kept. If it has Whisper's `<|startofprev|>`, the prompt that follows that
        token in an array is dropped too.

        Args:
            vocabulary: The class of each token: `tokenizer.get_vocab()`.
            blank_class: The blank, usually `tokenizer.pad_token_id`; None if there is none.
                Metrics must be given the same one.
            word_delimiter: What represents a space in the tokens; texts are then stripped, as
                the tokenizer strips them. `"auto"` recognizes `|`, `<space>`, `</w>`, `@@`,
                SentencePiece, WordPiece and byte-level tokens, and drops Whisper's timestamps.
                None leaves the tokens unchanged.
            ignore_unknown: As in the constructor.
        """
        decoded = decode_tokens(list_tokens_by_class(vocabulary), word_delimiter)
        blank = len(decoded.entries)  # no blank, or an extra class after the tokens
        if blank_class not in (None, blank):
            blank = cast(int, resolve_blank(blank_class, len(decoded.entries)))
            del decoded.entries[blank], decoded.raw_entries[blank]
        return cls._from_fields(
            decoded.entries,
            decoded.raw_entries,
            ignore_unknown=bool(ignore_unknown),
            _blank=blank,
            _strips=decoded.strips,
            _has_bytes=decoded.has_bytes,
        )

    def append(self, entries: str | Iterable[str]) -> "Alphabet":
        """Return a new alphabet with `entries` at the end. A string adds one for each character."""
        all_fields = {attribute.name: getattr(self, attribute.name) for attribute in fields(self)}
        added = list(entries)
        resolved = added if " " in self.characters else resolve_space_tokens(added)
        return self._from_fields(
            [*self.characters, *resolved], [*self._raw_entries, *added], **all_fields
        )

    @classmethod
    def _from_fields(
        cls, entries: Iterable[str], raw_entries: Iterable[str], **other_fields: object
    ) -> "Alphabet":
        """Create an alphabet directly, since the constructor rejects empty outer entries."""
        alphabet = object.__new__(cls)
        vars(alphabet).update(
            other_fields,
            characters=_parse_entries(entries),
            _raw_entries=tuple(map(str, raw_entries)),
        )
        return alphabet

    def spellings(self, blank_class: int | None = 0) -> tuple[str, ...]:
        """Return the entry of each class, with an empty string for the blank."""
        return self._insert_blank(self.characters, blank_class)

    def _insert_blank(self, entries: tuple[str, ...], blank_class: int | None) -> tuple[str, ...]:
        """Insert an empty string for the blank into `characters` or `_raw_entries`."""
        blank = resolve_blank(blank_class, len(self) + 1)
        blank_index = len(self) if blank is None else blank
        if self._blank not in (None, blank_index):
            raise ValueError(
                f"blank_class is {blank_class}, but the vocabulary was read with another "
                f"(its blank precedes entry {self._blank}); pass the same blank_class to both"
            )
        blank_entry = () if blank is None else ("",)
        return entries[:blank_index] + blank_entry + entries[blank_index:]

    def encode(
        self,
        texts: str | Iterable[str] | InputArray | _IntegerRows,
        blank_class: int | None = 0,
        *,
        width: int | None = None,
    ) -> Any:
        """Encode texts as classes `[text, width]`, padded with -1.

        Args:
            texts: Strings, which are split into entries by greedy longest match; the result is a
                NumPy array. Or 0-padded character codes `[text, width]`, each looked up separately;
                the result is on their device.
            blank_class: The class that is assigned to no character.
            width: The number of columns. By default, that of the longest string or of the codes.

        Raises:
            ValueError: For a character that is not in the alphabet, unless `ignore_unknown` is set,
                and for a text of more than `width` classes. Inside a trace, such a text gets the
                class after the last, which metrics reject.
        """
        width = None if width is None else parse_positive_int("width", width, _MAX_WIDTH)
        entries = self.spellings(blank_class)
        # Reversed, so that the first class of a duplicate entry takes precedence.
        class_by_entry = {
            entry: class_index for class_index, entry in reversed(list(enumerate(entries))) if entry
        }
        strings = as_strings(texts, "texts")
        if strings is None:
            classes = self._encode_codes(texts, class_by_entry, unknown_class=len(entries))
        else:
            classes = self._encode_strings(strings, class_by_entry)
        return classes if width is None else _resize_rows(classes, width, len(entries))

    def _encode_strings(self, strings: list[str], class_by_entry: dict[str, int]) -> np.ndarray:
        """Encode `strings` as classes `[text, width]`, on the host."""
        rows = [self._entry_pattern.findall(text) for text in strings]
        if not self.ignore_unknown:
            for text_index, row in enumerate(rows):
                for entry in row:
                    if entry not in class_by_entry:
                        raise _make_unknown_character_error(text_index, entry)
        classes = (
            [class_by_entry[entry] for entry in row if entry in class_by_entry] for row in rows
        )
        return pad_integer_rows(classes, "texts")

    def _encode_codes(
        self, codes: Any, class_by_entry: dict[str, int], unknown_class: int
    ) -> Array:
        """Encode 0-padded code points `[text, width]` as classes, on their device."""
        if not is_array(codes):
            codes = pad_integer_rows(codes, "texts")
        if codes.ndim != 2 or not is_integral(codes):
            raise ValueError(f"codes must be integers [text, width], got {tuple(codes.shape)}")
        class_by_code = {
            ord(entry): class_index
            for entry, class_index in class_by_entry.items()
            if len(entry) == 1
        }
        # The last row of the table is for all code points beyond the alphabet's highest.
        table = np.full(max(class_by_code, default=0) + 2, unknown_class)
        table[list(class_by_code)] = list(class_by_code.values())
        codes = as_indices(codes, codes)
        classes = take(asarray_like(table, codes), clamp(codes, 0, len(table) - 1))
        keep = codes > 0
        is_unknown = keep & (classes == unknown_class)
        if self.ignore_unknown:
            keep = keep & ~is_unknown
        elif not is_traced(is_unknown) and get_namespace(codes).any(is_unknown):
            text_index, column = np.argwhere(to_host(is_unknown))[0].tolist()
            raise _make_unknown_character_error(text_index, chr(to_host(codes)[text_index, column]))
        return pack_left(classes, keep, codes.shape[1])[0]

    def decode(
        self,
        classes: InputArray | _IntegerRows,
        lengths: InputArray | Sequence[int] | None = None,
        *,
        blank_class: int | None = 0,
    ) -> list[str]:
        """Decode classes `[text, width]` to strings, on the host. Repeats are not merged.

        Args:
            classes: The output of `ctc_greedy_decode` or `encode`. The blank and negative values
                are skipped.
            lengths: The number of columns to read for each text. By default, all.
            blank_class: The class that is assigned to no character.
        """
        entries = self.spellings(blank_class)
        rows = _read_class_rows(classes, lengths)
        max_class = max((max(row) for row in rows if row), default=0)
        if max_class >= len(entries):
            hint = " (decoding gives that for NaN logits)" if max_class == len(entries) else ""
            raise ValueError(
                f"got class {max_class}; the alphabet implies {len(entries)} classes{hint}"
            )
        texts = ["".join([entries[index] for index in row if index >= 0]) for row in rows]
        if self._has_bytes:
            texts = [
                text.encode(errors="surrogateescape").decode(errors="replace") for text in texts
            ]
        return [text.strip() for text in texts] if self._strips else texts

    @cached_property
    def _entry_pattern(self) -> re.Pattern[str]:
        """A pattern that matches the longest entry at a position, or else any one character."""
        long_entries = {entry for entry in self.characters if len(entry) > 1}
        longest_first = sorted(long_entries, key=len, reverse=True)
        return re.compile("|".join([*map(re.escape, longest_first), "."]), re.DOTALL)

    @cached_property
    def _digest(self) -> str:
        """A hash of the entries that is equal in every process."""
        import hashlib  # slow to import, and seldom needed

        return hashlib.sha256(json.dumps(self._raw_entries).encode()).hexdigest()[:16]

    def __len__(self) -> int:
        return len(self.characters)

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return self._fingerprint

    @property
    def _fingerprint(self) -> str:
        """The identifier that saved states store. Its format must not change."""
        suffix = ", ignore_unknown=True" if self.ignore_unknown else ""
        return f"Alphabet(<{len(self)} entries, digest {self._digest}>{suffix})"


def _parse_entries(characters: Iterable[str]) -> tuple[str, ...]:
    """Convert `characters` to built-in strings, of which at least one must be non-empty."""
    entries = tuple(characters)
    for index, entry in enumerate(entries):
        if not isinstance(entry, str):
            raise ValueError(f"entry {index} must be a string, got {entry!r}")
    if not any(entries):
        raise ValueError("an alphabet needs at least one character")
    return tuple(map(str, entries))


def _read_class_rows(classes: Any, lengths: Any) -> list[list[int]]:
    """Copy `classes [text, width]` to lists on the host, truncated to the optional `lengths`."""
    classes = to_host(classes) if is_array(classes) else pad_integer_rows(classes, "classes")
    if classes.ndim != 2 or not is_integral(classes):
        raise ValueError(f"classes must be integers [text, width], got shape {classes.shape}")
    if lengths is None:
        return classes.tolist()
    text_count, width = classes.shape
    lengths = parse_bounded_lengths(lengths, "lengths", text_count, width, classes)
    assert lengths is not None
    return [row[:length] for row, length in zip(classes.tolist(), lengths, strict=True)]


def _resize_rows(classes: Array, width: int, invalid_class: int) -> Array:
    """Pad or crop left-aligned `classes [text, columns]` to `width`. Raise if a text is longer."""
    if classes.shape[1] <= width:
        return pad_columns(classes, width, -1)
    xp, is_too_long = get_namespace(classes), classes[:, width] >= 0
    if not is_traced(is_too_long) and xp.any(is_too_long):
        index = int(np.argmax(to_host(is_too_long)))
        length = np.count_nonzero(to_host(classes)[index] >= 0)
        raise ValueError(f"texts[{index}] has {length} classes, more than width={width}")
    return xp.where(is_too_long[:, None], invalid_class, classes[:, :width])


def _make_unknown_character_error(text_index: int, character: str) -> ValueError:
    return ValueError(
        f"the alphabet has no class for {character!r} in texts[{text_index}]; append it or set "
        "ignore_unknown=True. Metrics accept such a text unencoded, and count the character as an "
        "error"
    )
