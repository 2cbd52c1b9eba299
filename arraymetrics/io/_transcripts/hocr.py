"""The text of an hOCR file, in reading order."""

import re
from xml.etree.ElementTree import Element

_HIDDEN_TAGS = {"head", "title", "script", "style", "del"}  # <del> has an alternative reading
_BLOCK_TAGS = {"br", "div", "p", "li", "td", "th", "h1", "h2", "h3", "h4", "h5", "h6"}
_CHARACTER_CLASSES = ("ocrx_cinfo", "ocr_cinfo", "ocr_glyph", "ocr_dropcap")
_ALTERNATIVE_ID_PREFIXES = ("lstm_choices_", "choice_", "timestep", "symbol_")  # Tesseract's
_ORDER_PATTERN = re.compile(r"(?:^|;)\s*order\s+(\d{1,9})\b")


def extract_hocr_text(root: Element) -> str:
    """Return the text of the pages, or of the whole file if it has only lines or words."""
    pages = [element for element in root.iter() if "ocr_page" in element.get("class", "").split()]
    if pages:
        return " ".join(map(_extract_text, pages))
    if not any(re.search(r"\bocrx?_", element.get("class", "")) for element in root.iter()):
        raise ValueError("is HTML without hOCR's classes, such as ocr_page, which is not supported")
    return _extract_text(root)


def _extract_text(element: Element) -> str:
    """Return the text of `element`, between spaces unless it is a part of a word."""
    classes = element.get("class", "")
    if element.tag in _HIDDEN_TAGS or element.get("id", "").startswith(_ALTERNATIVE_ID_PREFIXES):
        return ""
    text = element.text or ""
    if len(element):
        # White space between characters or alternatives only indents the markup.
        is_indented = "alternatives" in classes or (
            "ocrx_word" in classes and any("ocr" in child.get("class", "") for child in element)
        )
        parts = [text]
        for child in _sort_children(element):
            parts += _extract_text(child), child.tail or ""
        text = "".join(map(str.strip, parts) if is_indented else parts)
    is_separate = "ocr" in classes and not any(map(classes.__contains__, _CHARACTER_CLASSES))
    return f" {text} " if is_separate or element.tag in _BLOCK_TAGS else text


def _sort_children(element: Element) -> list[Element]:
    """Return the children, with those that have the property `order` sorted among themselves."""
    orders = {
        child: int(match[1])
        for child in element
        if "order" in (title := child.get("title", "")) and (match := _ORDER_PATTERN.search(title))
    }
    sorted_children = iter(sorted(orders, key=orders.__getitem__))
    return [next(sorted_children) if child in orders else child for child in element]
