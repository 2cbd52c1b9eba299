"""The settings that all text metrics share."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args

from arraymetrics._core.arguments import InputTypeError, as_flag, check_choice, parse_positive_int
from arraymetrics._metrics.text.alphabet import Alphabet
from arraymetrics._metrics.text.decoding.beam import MAX_BEAM_WIDTH
from arraymetrics._metrics.text.graphemes import load_grapheme_splitter
from arraymetrics._metrics.text.normalizers import NormalizerName, load_normalizer
from arraymetrics._metrics.text.user_function import UserFunction

TargetFormat = Literal["codes", "classes"]
UnicodeForm = Literal["NFC", "NFD", "NFKC", "NFKD"]
WordUnit = Literal["word", "mixed"]
CharacterUnit = Literal["code_point", "grapheme"]
_TARGET_FORMATS = (None, *get_args(TargetFormat))
_UNICODE_FORMS = (None, *get_args(UnicodeForm))
_WORD_UNITS = get_args(WordUnit)
_CHARACTER_UNITS = get_args(CharacterUnit)
_FLAG_NAMES = (
    "time_major",
    "strip",
    "ignore_case",
    "ignore_spaces",
    "ignore_punctuation",
    "merge_compounds",
)


@dataclass(frozen=True)
class TextSettings:
    """How predictions and targets are read as texts. Every text metric takes these by keyword.

    `ctc=True` and `beam_width` need frames, and raise for strings. With an alphabet,
    `ignore_classes`, `start_class` and `end_class` also match their text in strings and codes. The
    word error rate raises if a setting drops the class between words. Lists of words in only one
    argument raise, since they could be alternative texts, except in the word error rate of arrays.

    A saved state identifies `normalize` by its name, its string literals, its output for a sample
    sentence, and the tables, patterns and strings that it reads when the metric is created. If
    these differ, loading, merging or syncing raises. Paths, numbers and caches count only through
    that output. A metric can be pickled only if the function can.

    The CJK characters of `word_unit="mixed"` are U+1100-11FF, 2E80-9FFF, A960-A97F, AC00-D7FF,
    F900-FAFF, FE30-FE4F, FF01-FFDC without the full-width letters and digits, and 20000-3FFFF. A
    kana's voicing mark and the jamo of a syllable stay in one word. Their punctuation counts as
    words, unless `ignore_punctuation` is set. Grapheme clusters follow the Unicode version of the
    installed `regex` package. The time of `merge_compounds` grows with a text's length times its
    errors.

    Attributes:
        blank_class: The CTC blank; -1 is the last class. None means that the model has no blank.
        alphabet: The characters of the classes: an `Alphabet`, or what its constructor takes.
        time_major: Whether the predictions' frames come first, as in `[frame, text, class]`.
        ctc: Whether predictions are frames whose repeats merge. Logits are, unless this is False.
            Integers require it: True for best paths, False for texts that are already decoded.
        beam_width: Decode logits with a beam search of this width, instead of greedily.
        target_format: What integer targets are: 0-padded character `"codes"` (the default with an
            alphabet) or `"classes"` (the default without).
        ignore_classes: Classes to drop from predictions and targets, such as special tokens.
        start_class: A class to drop from the start of predictions and targets. It may equal
            `end_class`.
        end_class: A class that ends a prediction or a target. It is dropped with all that follows.
        separator: The class between words, instead of white space.
        strip: Drop white space from both ends of every text.
        ignore_case: Compare characters without their case.
        ignore_spaces: Drop all white space.
        unicode_form: Normalize predictions and targets to this Unicode form.
        ignore_punctuation: Drop the characters that Unicode classifies as punctuation.
        keep_characters: Drop all characters but these, after case is folded.
        normalize: A function from a string to a string, for predictions and targets, or the name
            of one, such as `"whisper-english"`. It runs on the host, after `unicode_form` and
            before the other settings from `strip` on.
        word_unit: With `"mixed"`, each CJK character is a word, which gives the mixed error rate.
            It does not affect the metrics of characters.
        character_unit: With `"grapheme"`, a character is one of Unicode's extended grapheme
            clusters. They are found on the host, and need the extra `graphemes`.
        merge_compounds: Let consecutive words match their concatenation in the other text, as in
            kaldialign. It runs on the host, and does not affect the metrics of characters.
    """

    blank_class: int | None = 0
    _: KW_ONLY
    alphabet: Alphabet | str | Iterable[str] | None = None
    time_major: bool = False
    ctc: bool | None = None
    beam_width: int | None = None
    target_format: TargetFormat | None = None
    ignore_classes: Iterable[int] = ()
    start_class: int | None = None
    end_class: int | None = None
    separator: int | None = None
    strip: bool = False
    ignore_case: bool = False
    ignore_spaces: bool = False
    unicode_form: UnicodeForm | None = None
    ignore_punctuation: bool = False
    keep_characters: str | None = None
    normalize: Callable[[str], str] | NormalizerName | None = None
    word_unit: WordUnit = "word"
    character_unit: CharacterUnit = "code_point"
    merge_compounds: bool = False

    def __post_init__(self) -> None:
        """Validate the fields, and convert them to hashable values of one canonical type."""

        def set_field(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        for name in ("blank_class", "start_class", "end_class", "separator"):
            if (value := getattr(self, name)) is not None:
                set_field(name, _parse_class_index(name, value))
        ignored = {_parse_class_index("ignore_classes", value) for value in self.ignore_classes}
        set_field("ignore_classes", tuple(sorted(ignored)))
        if self.alphabet is not None and not isinstance(self.alphabet, Alphabet):
            set_field("alphabet", Alphabet(self.alphabet))
        for name in _FLAG_NAMES:
            set_field(name, as_flag(name, getattr(self, name)))
        set_field("ctc", None if self.ctc is None else as_flag("ctc", self.ctc))
        if self.beam_width is not None:
            beam_width = parse_positive_int("beam_width", self.beam_width, MAX_BEAM_WIDTH)
            set_field("beam_width", beam_width)
            if self.ctc is False or self.blank_class is None:
                raise ValueError(
                    "beam_width is for CTC, so it needs a blank and cannot have ctc=False; got "
                    f"blank_class={self.blank_class} and ctc={self.ctc}"
                )
        if self.keep_characters is not None:
            if not isinstance(self.keep_characters, str) or not self.keep_characters:
                raise InputTypeError(
                    f"keep_characters takes a string of characters, got {self.keep_characters!r}"
                )
            set_field("keep_characters", str(self.keep_characters))
        if isinstance(self.normalize, str):
            set_field("normalize", UserFunction(load_normalizer(self.normalize)))
        elif self.normalize is not None and not isinstance(self.normalize, UserFunction):
            set_field("normalize", UserFunction(self.normalize))
        check_choice("target_format", self.target_format, _TARGET_FORMATS)
        check_choice("unicode_form", self.unicode_form, _UNICODE_FORMS)
        check_choice("word_unit", self.word_unit, _WORD_UNITS)
        check_choice("character_unit", self.character_unit, _CHARACTER_UNITS)
        if self.character_unit == "grapheme":
            load_grapheme_splitter()  # raises if the extra is missing
        if isinstance(self.alphabet, Alphabet):
            self.check_classes(len(self.alphabet.spellings(self.blank_class)))

    @property
    def has_special_tokens(self) -> bool:
        """Whether any of `ignore_classes`, `start_class` and `end_class` is set."""
        return bool(self.ignore_classes) or (self.start_class, self.end_class) != (None, None)

    def check_classes(self, count: int) -> None:
        """Raise `ValueError` if a setting names a class index of `count` or more."""
        class_indices = {
            "start_class": self.start_class,
            "end_class": self.end_class,
            "separator": self.separator,
            "ignore_classes": max(self.ignore_classes, default=None),
        }
        for name, index in class_indices.items():
            if index is not None and index >= count:
                raise ValueError(f"{name} names class {index}, but there are only {count} classes")


def _parse_class_index(name: str, value: Any) -> int:
    """Convert the setting `name` to an integer. Only `blank_class` may be negative."""
    try:
        index = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer class index, got {value!r}") from None
    if index < 0 and name != "blank_class":
        raise ValueError(f"{name} must be a non-negative class index, got {index}")
    return index
