"""Reader for dictionary files, which have one entry of an alphabet on each line."""

import os
import re
from pathlib import Path

_ENTRY_WITH_CLASS_INDEX = re.compile(r".+\s\d+")
_MAX_LINES_IN_HINT = 5


def read_dictionary(path: str | os.PathLike[str], encoding: str) -> tuple[list[str], str]:
    """Read the entries of a dictionary file.

    Returns:
        The entries, and a hint to append to the error for logits with a different class count.
    """
    try:
        # "utf-8-sig" is not enough: "utf-16-le" and "gb18030" also keep the byte-order mark.
        text = Path(path).read_text(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise ValueError(f"{path} is not {encoding} text; pass its `encoding` ({error})") from error
    if "\0" in text:  # UTF-16 without a byte-order mark can be valid UTF-8
        raise ValueError(f"{path} has a NUL character; if the file is UTF-16, pass its `encoding`")
    # `splitlines` would also split at characters that can be entries, such as U+2028.
    entries = text.rstrip("\n").split("\n")
    if not any(entries):
        raise ValueError(f"{path} has no entries")
    if all(map(_ENTRY_WITH_CLASS_INDEX.fullmatch, entries)):
        raise ValueError(
            f"every line of {path} ends in a number, as in {entries[0]!r}. If these are the "
            "class indices, pass them to Alphabet.from_vocabulary as a dict"
        )
    hint = _describe_ambiguous_lines(path, entries)
    if text.endswith("\n\n"):
        hint += f". The empty lines at the end of {path} are not classes"
    return entries, hint


def _describe_ambiguous_lines(path: str | os.PathLike[str], entries: list[str]) -> str:
    """List the lines that may not be intended as classes, or return "" if there are none."""
    lines = [
        f"{line_number} ({entry!r})"
        for line_number, entry in enumerate(entries, 1)
        if not entry or (len(entry) > 1 and any(map(str.isspace, entry)))
    ]
    if not lines:
        return ""
    omitted_count = len(lines) - _MAX_LINES_IN_HINT
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return (
        f". Each line of {path} is a class, including those that are empty or mix white space "
        f"with other characters: line {', '.join(lines[:_MAX_LINES_IN_HINT])}{suffix}"
    )
