"""Render a report as one self-contained HTML page, or as a fragment for a notebook.

The markup is built as an element tree, so every string is escaped and none can inject a tag. The
styles and scripts are the files in `_assets`.
"""

from __future__ import annotations

import base64
import hashlib
import io
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias
from xml.etree.ElementTree import Element, SubElement, tostring

from arraymetrics.report._names import escape_control_characters
from arraymetrics.report._tables import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DOTS_PER_INCH = 130
_CSS_PIXELS_PER_INCH = 82
_MAX_UNSCROLLED_ROWS = 30
_CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MAX_ANNOTATED_COLUMNS = 36  # a larger matrix has small cells, without their counts
_SHADE_COUNT = 6


class Image(NamedTuple):
    """A figure to embed as a PNG."""

    figure: Figure
    description: str  # the alt text


class Label(NamedTuple):
    """Text on a panel. Its center is given as fractions of the width and of the height."""

    text: str
    x: float
    y: float


class Panel(NamedTuple):
    """A JPEG with labels, which stay text."""

    caption: str
    jpeg: bytes
    labels: Sequence[Label]


class PanelRow(NamedTuple):
    """Panels side by side, below a title."""

    title: str
    subtitle: str
    panels: Sequence[Panel]


class TaggedText(NamedTuple):
    """A paragraph of `(text, tag)` spans. A tag is "span", "b", "del" or "ins"."""

    spans: Sequence[tuple[str, str]]
    direction: str = "ltr"  # the paragraph's base direction: "ltr" or "rtl"


class CollapsedText(NamedTuple):
    """A paragraph that is hidden until its summary is clicked."""

    summary: str
    text: str
    direction: str = "ltr"


class Matrix(NamedTuple):
    """A square table of counts, each shaded by its fraction of the row."""

    title: str
    names: Sequence[str]  # of the rows, and of the columns
    cells: Mapping[tuple[int, int], tuple[int, str]]  # by row and column: the count and its link


class Widget(NamedTuple):
    """An element that the page's script fills. It has the attribute `data-{name}`, as JSON."""

    name: str
    argument: Any


class Script(NamedTuple):
    """The assets `{name}.js` and `{name}.css`, and the JSON of the element with the id "data"."""

    name: str
    data: Any


# A string is a paragraph.
Part: TypeAlias = str | Table | Image | PanelRow | TaggedText | CollapsedText | Matrix | Widget


def save_page(
    path: str | os.PathLike[str],
    title: str,
    sections: Mapping[str, Iterable[Part]],
    script: Script | None = None,
) -> None:
    """Write a page to `path`. `sections` maps each heading to the parts below it."""
    style, code, policy = _read_asset("page.css"), "", _CONTENT_SECURITY_POLICY
    if script is not None:
        style += _read_asset(f"{script.name}.css")
        code = _read_asset(f"{script.name}.js")
        # The policy allows this one script, by its hash.
        digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
        policy += f"; script-src 'sha256-{digest}'"
    page = Element("html", lang="en")
    head, body = SubElement(page, "head"), SubElement(page, "body")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": policy})
    _add_text(head, "title", title)
    SubElement(head, "style").text = style
    _add_text(body, "h1", title)
    links = SubElement(body, "nav")
    for number, (heading, parts) in enumerate(sections.items(), 1):
        _add_text(links, "a", heading, href=f"#section-{number}")
        section = SubElement(body, "section", id=f"section-{number}")
        _add_text(section, "h2", heading)
        _add_parts(section, parts)
    if script is not None:
        # The text of a script is not escaped, so the data must have no "<" that could end it.
        data = json.dumps(script.data, separators=(",", ":"), allow_nan=False)
        data = data.replace("<", r"\u003c")
        SubElement(body, "script", type="application/json", id="data").text = data
        SubElement(body, "script").text = code
    Path(path).write_text(f"<!DOCTYPE html>\n{_serialize_element(page)}\n", "utf-8")


def render_fragment(parts: Iterable[Part]) -> str:
    """Render `parts` as the markup that `_repr_html_` returns."""
    # Without these classes, MathJax would typeset any text between two dollar signs.
    root = Element("div", {"class": "tex2jax_ignore mathjax_ignore"})
    _add_parts(root, parts)
    return _serialize_element(root)


def _read_asset(name: str) -> str:
    return (resources.files("arraymetrics.report") / "_assets" / name).read_text("utf-8")


def _serialize_element(root: Element) -> str:
    return tostring(root, encoding="unicode", method="html")


def _add_parts(parent: Element, parts: Iterable[Part]) -> None:
    """Append the elements of each part to `parent`."""
    for part in parts:
        if isinstance(part, Table):
            _add_table(parent, part)
        elif isinstance(part, Image):
            _add_image(parent, part)
        elif isinstance(part, PanelRow):
            _add_panel_row(parent, part)
        elif isinstance(part, Matrix):
            _add_matrix(parent, part)
        elif isinstance(part, Widget):
            widget = SubElement(parent, "div", {f"data-{part.name}": json.dumps(part.argument)})
            _add_text(widget, "noscript", "The images need JavaScript.")
        elif isinstance(part, TaggedText):
            paragraph = SubElement(parent, "p", {"class": "marked", "dir": part.direction})
            for text, tag in part.spans:
                _add_text(paragraph, tag, text)
        elif isinstance(part, CollapsedText):
            details = SubElement(parent, "details", {"class": "collapsed"})
            _add_text(details, "summary", part.summary)
            _add_text(details, "p", part.text, dir=part.direction)
        else:
            _add_text(parent, "p", part)


def _add_table(parent: Element, table: Table) -> None:
    """Append a table with its title and note. A long table scrolls."""

    def add_row(group: Element, tag: str, cells: list[str], link: str = "") -> None:
        row = SubElement(group, "tr")
        for index, cell in enumerate(cells):
            alignment = "left" if index < table.text_column_count else "right"
            if link and not index:
                _add_text(SubElement(row, tag), "a", cell, href=link)
            else:
                _add_text(row, tag, cell, style=f"text-align: {alignment}")

    heading, css_class = SubElement(parent, "p"), "rows"
    _add_text(heading, "b", table.title)
    if len(table.rows) > _MAX_UNSCROLLED_ROWS:  # some browsers show no scroll bar
        _add_text(heading, "span", f" ({len(table.rows):,} rows)")
        css_class = "rows long"
    table_element = SubElement(SubElement(parent, "div", {"class": css_class}), "table")
    add_row(SubElement(table_element, "thead"), "th", table.header)
    body = SubElement(table_element, "tbody")
    for cells, link in zip(table.rows, table.links or [""] * len(table.rows), strict=True):
        add_row(body, "td", cells, link)
    for line in table.note.splitlines():
        _add_text(parent, "p", line)


def _add_matrix(parent: Element, matrix: Matrix) -> None:
    """Append a matrix with its title. Each nonzero cell is a link."""
    _add_text(SubElement(parent, "p"), "b", matrix.title)
    size, names = len(matrix.names), [*map(escape_control_characters, matrix.names)]
    css_class = "matrix" if size <= _MAX_ANNOTATED_COLUMNS else "matrix dense"
    table = SubElement(SubElement(parent, "div", {"class": "rows"}), "table", {"class": css_class})
    header = SubElement(SubElement(table, "thead"), "tr")
    SubElement(header, "td")
    for name in names:
        _add_text(SubElement(header, "th", scope="col", title=name), "span", name)
    body = SubElement(table, "tbody")
    for row_index, name in enumerate(names):
        row = SubElement(body, "tr")
        _add_text(row, "th", name, scope="row", title=name)
        cells = [matrix.cells.get((row_index, index), (0, "")) for index in range(size)]
        total = sum(count for count, _ in cells)
        for column_name, (count, link) in zip(names, cells, strict=True):
            cell = SubElement(row, "td")
            if count:
                # The root makes rare confusions visible beside the diagonal.
                cell.set("class", f"shade-{int((count / total) ** 0.5 * (_SHADE_COUNT - 1e-6))}")
                text = str(count) if count < 1000 else f"{count / 1000:.0f}k"
                _add_text(cell, "a", text, href=link, title=f"{name} → {column_name}: {count:,}")


def _add_image(parent: Element, image: Image) -> None:
    """Append a figure as a PNG in a data URL, so that the page needs no other file."""
    png = io.BytesIO()
    image.figure.savefig(png, format="png", dpi=_DOTS_PER_INCH)
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    width = f"{image.figure.get_figwidth() * _CSS_PIXELS_PER_INCH:.0f}"
    SubElement(
        parent, "img", src=source, alt=escape_control_characters(image.description), width=width
    )


def _add_panel_row(parent: Element, row: PanelRow) -> None:
    """Append panels in data URLs, with their labels positioned over them."""
    heading = SubElement(parent, "p", {"class": "panel-title"})
    _add_text(heading, "b", row.title)
    _add_text(heading, "span", row.subtitle)
    container = SubElement(parent, "div", {"class": "panel-row"})
    for caption, jpeg, labels in row.panels:
        figure = SubElement(container, "figure")
        frame = SubElement(figure, "div")
        source = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
        SubElement(frame, "img", src=source, alt=escape_control_characters(caption))
        for text, x, y in labels:
            _add_text(frame, "span", text, style=f"left: {x:.1%}; top: {y:.1%}")
        _add_text(figure, "figcaption", caption)


def _add_text(parent: Element, tag: str, text: str, **attributes: str) -> None:
    SubElement(parent, tag, attributes).text = escape_control_characters(text)
