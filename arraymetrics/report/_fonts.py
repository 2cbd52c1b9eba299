"""Prepare class names for matplotlib: literal, short, and in a font that has their glyphs.

matplotlib falls back only on the fonts in `font.family`, whose default has no CJK glyphs. So the
installed fonts are searched when, and only when, a name has a character that those fonts lack.
"""

import contextlib
import functools
from collections.abc import Hashable, Sequence
from typing import Any

import matplotlib as mpl
from matplotlib import font_manager

from arraymetrics.report._names import get_display_width

_MAX_WIDTH = 26  # in Latin characters; a CJK character counts as two
_LABEL_WIDTH = 8  # reserved for the label that follows a truncated name


def format_class_names(classes: Sequence[tuple[Hashable, str]]) -> tuple[list[str], dict[str, Any]]:
    """Return the text to draw for each `(label, name)`, and the text properties to draw it with.

    The label is appended to a name that is truncated, or has characters that no font has.
    """
    characters = {character for _, name in classes for character in name}
    families, missing = _select_font_families(characters)
    texts = []
    for label, name in classes:
        text = _truncate_name(_replace_missing(name, missing))
        texts.append(text if text == name else f"{text} ({label!a})")
    return texts, _build_text_properties(families)


def format_text(text: str) -> tuple[str, dict[str, Any]]:
    """Return `text` with "?" for the characters that no font has, and its text properties."""
    families, missing = _select_font_families(set(text))
    return _replace_missing(text, missing), _build_text_properties(families)


def _replace_missing(text: str, missing: set[str]) -> str:
    return "".join("?" if character in missing else character for character in text)


def _build_text_properties(families: list[str]) -> dict[str, Any]:
    return {"fontfamily": families, "parse_math": False, "usetex": False}


def _truncate_name(name: str) -> str:
    """Shorten a name that is wider than `_MAX_WIDTH`, and end it with an ellipsis."""
    if get_display_width(name) <= _MAX_WIDTH:
        return name
    max_width = _MAX_WIDTH - _LABEL_WIDTH
    name = name[:max_width]
    while get_display_width(name) > max_width:
        name = name[:-1]
    return f"{name}…"


def _select_font_families(characters: set[str]) -> tuple[list[str], set[str]]:
    """Return the configured families with fallbacks for `characters`, and those still missing."""
    families, missing = list(mpl.rcParams["font.family"]), characters
    for family in families:
        path = font_manager.findfont(font_manager.FontProperties(family=[family]))
        missing = _find_missing_glyphs(path, missing)
    if not missing:
        return families, missing
    for font in filter(_is_usable_fallback, _list_installed_fonts()):
        still_missing = _find_missing_glyphs(font.fname, missing)
        if still_missing != missing:
            families.append(font.name)
        missing = still_missing
        if not missing:
            break
    return families, missing


def _is_usable_fallback(font: font_manager.FontEntry) -> bool:
    """Accept regular fonts, except Last Resort, which draws a box for every character."""
    is_regular = font.style == "normal" and font.weight in (400, "normal")
    return is_regular and not font.name.replace(" ", "").startswith(("LastResort", ".LastResort"))


@functools.cache
def _list_installed_fonts() -> list[font_manager.FontEntry]:
    """List all fonts, registering those installed after matplotlib cached its list on disk."""
    fonts = font_manager.fontManager.ttflist
    for path in sorted(set(font_manager.findSystemFonts()) - {font.fname for font in fonts}):
        with contextlib.suppress(OSError, RuntimeError):  # such as for a bitmap font
            font_manager.fontManager.addfont(path)
    return fonts


def _find_missing_glyphs(font_path: str, characters: set[str]) -> set[str]:
    font = font_manager.get_font(font_path)
    return {character for character in characters if not font.get_char_index(ord(character))}
