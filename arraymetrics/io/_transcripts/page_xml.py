"""The text of a PAGE XML file, in reading order."""

import re
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element

# Transkribus stores the order of lines and words in the attribute `custom`.
_CUSTOM_INDEX_PATTERN = re.compile(r"readingOrder\s*\{\s*index\s*:\s*(\d+)")
_REGION_SUFFIXES = ("Region", "Page", "TableCell")  # the last is Transkribus's
_PART_TAGS = {"TextLine": ("Word", " "), "Word": ("Glyph", "")}  # with the text between parts


def extract_page_text(root: Element) -> str:
    """Return the text of the regions in <ReadingOrder>, then that of the others."""
    regions = {region.get("id"): region for region in root.iter() if _is_region(region)}
    ids = [key for order in root.iter("ReadingOrder") for key in _iter_region_ids(order)]
    ordered = dict.fromkeys(regions[key] for key in ids if key in regions)

    def iter_texts(region: Element) -> Iterator[str]:
        # A region's own text repeats that of its lines and of its nested regions.
        if (text := _get_text_equivalent(region)) and not _has_nested_text(region):
            yield text
        yield from map(_extract_inline_text, _sort_by_index(region.findall("TextLine")))
        for child in _sort_by_index(filter(_is_region, region)):
            if child not in ordered:
                yield from iter_texts(child)

    return " ".join(text for region in (*ordered, root) for text in iter_texts(region))


def _is_region(element: Element) -> bool:
    return element.tag.endswith(_REGION_SUFFIXES)


def _iter_region_ids(group: Element) -> Iterator[str]:
    """Yield the id that `group` references, then those of its members, recursively."""
    if key := group.get("regionRef"):
        yield key
    for member in _sort_by_index(m for m in group if "Group" in m.tag or "RegionRef" in m.tag):
        yield from _iter_region_ids(member)


def _sort_by_index(elements: Iterable[Element]) -> list[Element]:
    """Sort sibling elements by their index, unless some have none."""
    indices = {element: _parse_index(element) for element in elements}
    if None in indices.values():
        return list(indices)
    return sorted(indices, key=lambda element: indices[element] or 0)


def _parse_index(element: Element) -> int | None:
    index = element.get("index")
    if index is None:
        match = _CUSTOM_INDEX_PATTERN.search(element.get("custom", ""))
        return int(match[1]) if match else None
    try:
        return int(index)
    except ValueError:
        raise ValueError(
            f"has {index[:40]!r} as the index of a <{element.tag}>; expected an integer"
        ) from None


def _get_text_equivalent(element: Element) -> str:
    """Return the text of the <TextEquiv> with the lowest index. The others are alternatives."""
    for equivalent in _sort_by_index(element.findall("TextEquiv"))[:1]:
        return equivalent.findtext("Unicode") or equivalent.findtext("PlainText") or ""
    return ""


def _has_nested_text(region: Element) -> bool:
    return any(
        _get_text_equivalent(element).strip() for child in region for element in child.iter()
    )


def _extract_inline_text(element: Element) -> str:
    """Return the text of a line, a word or a glyph, or that of its parts if it has none."""
    text = _get_text_equivalent(element)
    if text.strip() or element.tag not in _PART_TAGS:
        return text
    tag, separator = _PART_TAGS[element.tag]
    return separator.join(map(_extract_inline_text, _sort_by_index(element.findall(tag))))
