"""Resolve class names, and make any text safe to print and to align in a terminal."""

import unicodedata
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

from arraymetrics._core.arguments import InputTypeError, get_type_name

ClassNames: TypeAlias = Sequence[Any] | Mapping[Any, Any]
NamedClasses: TypeAlias = list[tuple[Hashable, str]]  # (label, name)

# Control and format characters, surrogates and line breaks, which a terminal would interpret.
_UNPRINTABLE_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")
_ZERO_WIDTH_CATEGORIES = ("Mn", "Me", "Cf")
# Persian, Indic scripts and emoji need these two format characters.
_JOINERS = "\u200c\u200d"
_MAX_LISTED_CLASSES = 10


def resolve_class_names(
    labels: Sequence[Hashable], is_present: Sequence[bool], class_names: ClassNames | None
) -> list[str]:
    """Return a distinct, printable name for each label.

    Args:
        labels: The classes' labels.
        is_present: Whether each occurs in the data. One that does not needs no name.
        class_names: The user's names. Without a name, a class is named by its label.
    """
    if class_names is None:
        return [escape_control_characters(str(label)) for label in labels]
    name_by_label = _parse_class_names(class_names)
    names = []
    for label, needs_name in zip(labels, is_present, strict=True):
        # A mapping that was read from JSON has string keys.
        name = name_by_label.get(label, name_by_label.get(str(label)))
        if name is None and needs_name:
            raise ValueError(
                f"Label {label} has no name among the {len(name_by_label):,} `class_names`. A "
                "sequence is indexed by label from 0; for other labels pass a mapping from label "
                "to name."
            )
        text = "" if name is None else str(name).strip(" ")
        names.append(escape_control_characters(text or str(label)))
    return _disambiguate_names(names, labels)


def _parse_class_names(class_names: ClassNames) -> Mapping[Any, Any]:
    """Convert a sequence, an array or a mapping of names to a mapping from label to name."""
    names = class_names.tolist() if hasattr(class_names, "tolist") else class_names
    if isinstance(names, Mapping):
        return names
    if isinstance(names, str | bytes) or not isinstance(names, Sequence):
        raise InputTypeError(
            "Expected `class_names` to be a sequence of names or a mapping from label to name, "
            f"got {get_type_name(class_names)}."
        )
    return dict(enumerate(names))


def _disambiguate_names(names: list[str], labels: Sequence[Hashable]) -> list[str]:
    """Append its label to each duplicate name, until all names are distinct."""
    while len(name_counts := Counter(names)) < len(names):
        names = [
            f"{name} ({label!r})" if name_counts[name] > 1 else name
            for name, label in zip(names, labels, strict=True)
        ]
    return names


def describe_unpredicted_classes(
    names: Sequence[str], cause: str = "there is no prediction"
) -> str:
    """Return a sentence that lists the first of `names`, the classes with targets and `cause`."""
    listed_names = ", ".join(map(repr, names[:_MAX_LISTED_CLASSES]))
    omitted_count = len(names) - _MAX_LISTED_CLASSES
    suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
    return f"Classes with targets, where {cause}: {listed_names}{suffix}."


def escape_control_characters(text: str) -> str:
    r"""Replace line breaks and other control characters with escapes such as `\x1b`."""
    if text.isprintable():
        return text
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in _UNPRINTABLE_CATEGORIES and character not in _JOINERS
        else character
        for character in text
    )


def get_display_width(text: str) -> int:
    """Return the number of terminal columns that `text` occupies."""
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(character) in ("W", "F") else 1
        for character in text
        if unicodedata.category(character) not in _ZERO_WIDTH_CATEGORIES
        and not is_joining_jamo(character)
    )


def is_joining_jamo(character: str) -> bool:
    """Return whether `character` is a Hangul vowel or final consonant that joins a syllable."""
    return "\u1160" <= character <= "\u11ff"
