"""The text of an ALTO file, as it is printed and in reading order."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

_HYPHENS = ("-", "\xad", "\xac", "\u2010", "\u2e17")  # including those of Fraktur transcriptions


def extract_alto_text(root: Element) -> str:
    """Return the words in the order of <ReadingOrder>, else of `IDNEXT`, else of the file."""
    words: dict[Element, str] = {}
    for line in root.iter("TextLine"):
        words |= _collect_words(line)
    ordered_ids = [key for order in root.findall("ReadingOrder") for key in _iter_ids(order)]
    if not ordered_ids and not any(element.get("IDNEXT") for element in root.iter()):
        return " ".join(words.values())
    elements = {key: element for element in root.iter() if (key := element.get("ID"))}
    ordered = list(dict.fromkeys(elements[key] for key in ordered_ids if key in elements))
    # A link to an unknown id leads to a block on another page.
    links = {
        element: elements[key]
        for element in (() if ordered else root.iter())
        if (key := element.get("IDNEXT")) in elements
    }
    # These are read where they are referenced, instead of where they are in the file.
    referenced, visited = {*ordered, *links.values()}, set[Element]()
    texts = []

    def visit_chain(element: Element | None) -> None:
        while element is not None and element not in visited:
            visited.add(element)
            if element in words:
                texts.append(words[element])
            for child in element:
                if child not in referenced and child.tag != "SP":
                    visit_chain(child)
            element = links.get(element)

    for element in (*ordered, root):
        visit_chain(element)
    if unreachable := sorted(block.attrib["ID"] for block in referenced - visited):
        raise ValueError(f"has a cycle of IDNEXT links, which leads to {unreachable[0][:80]!r}")
    return " ".join(texts)


def _iter_ids(group: Element) -> Iterator[str]:
    """Yield the ids that the members of `group` reference, then those of the group itself."""
    for member in group:
        yield from _iter_ids(member)
    yield from group.get("REF", "").split()


def _collect_words(line: Element) -> dict[Element, str]:
    """Return the text of each <String>. A hyphenated word stays in two parts, with one hyphen."""
    words = {string: string.get("CONTENT", "") for string in line.findall("String")}
    if not words:
        return words
    last, hyphen = next(reversed(words)), line.find("HYP")
    is_hyphenated = hyphen is not None or last.get("SUBS_TYPE") == "HypPart1"
    if is_hyphenated and not words[last].endswith(_HYPHENS):
        content = "" if hyphen is None else hyphen.get("CONTENT", "")
        words[last] += content if content and not content.isdecimal() else "-"  # or a code point
    return words
