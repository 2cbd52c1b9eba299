"""Reader for a page in XML or HTML: ALTO, PAGE or hOCR."""

import re
from html.entities import entitydefs
from html.parser import HTMLParser
from xml.etree.ElementTree import Element, TreeBuilder

from arraymetrics.io._lines import decode_text
from arraymetrics.io._transcripts.alto import extract_alto_text
from arraymetrics.io._transcripts.hocr import extract_hocr_text
from arraymetrics.io._transcripts.page_xml import extract_page_text
from arraymetrics.io._xml import parse_xml

_MAX_DEPTH = 200  # of HTML elements
_EXTRACTORS = {"alto": extract_alto_text, "PcGts": extract_page_text, "html": extract_hocr_text}
# The start of HTML that has no XML declaration, and no internal DTD that could declare entities.
_HTML_PATTERN = re.compile(
    rb"(?i)(\xef\xbb\xbf)?\s*(<!--((?!-->)[\s\S])*-->\s*)*"
    rb"<(!doctype\s+html[^\[>]*>|(html|head|meta|body|div|p|span)\b)"
)
_VOID_TAGS = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "wbr"}


def read_markup(path: str, content: bytes) -> str:
    """Return the text of a page, in the format that its root element names."""
    if _HTML_PATTERN.match(content):
        root = _HtmlTreeParser(path).parse_tree(decode_text(path, content))
    else:
        root = parse_xml(path, content, entitydefs)
        for element in root.iter():  # each version of a format has its own namespace
            element.tag = element.tag.rpartition("}")[2]
    if root.tag not in _EXTRACTORS:
        raise ValueError(
            f"{path} is XML with the root element <{root.tag[:40]}>, which is not supported. "
            "Convert it to ALTO, PAGE, hOCR or plain text."
        )
    try:
        return _EXTRACTORS[root.tag](root)
    except RecursionError:
        raise ValueError(f"{path} has elements that are nested too deeply.") from None
    except ValueError as error:  # an extractor's message lacks its subject
        raise ValueError(f"{path} {error}.") from None


class _HtmlTreeParser(HTMLParser):
    """Builds an element tree from HTML, in which some end tags are optional."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path
        self._builder = TreeBuilder()
        self._open_tags: list[str] = []

    def parse_tree(self, text: str) -> Element:
        """Parse the whole `text`, and return an element <html> that contains it."""
        root = self._builder.start("html", {})
        self.feed(text)
        self.close()
        if {"div", "span"}.intersection(self._open_tags):
            raise ValueError(f"{self._path} ends inside an element, so it may be truncated.")
        self._builder.end("html")  # stores the text after the last tag
        return root

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "body":
            self.handle_endtag("head")
        elif tag == "p":
            self.handle_endtag("p")
        if len(self._open_tags) >= _MAX_DEPTH:
            raise ValueError(f"{self._path} has elements that are nested too deeply.")
        self._builder.start(tag, {name: value or "" for name, value in attrs})
        self._open_tags.append(tag)
        if tag in _VOID_TAGS:
            self.handle_endtag(tag)

    def handle_endtag(self, tag: str) -> None:
        if tag in self._open_tags:
            while self._builder.end(self._open_tags.pop()).tag != tag:
                pass

    def handle_data(self, data: str) -> None:
        self._builder.data(data)
