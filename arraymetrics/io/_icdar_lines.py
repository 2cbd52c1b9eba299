"""Splitting of ICDAR's lines into coordinates, an optional score and an optional transcript."""

import contextlib
import re
from typing import Literal, NamedTuple, TypeAlias, get_args

from arraymetrics.io._lines import is_finite_number, make_line_error, parse_numbers

IcdarShape: TypeAlias = Literal["rectangle", "quadrilateral", "polygon"]
ICDAR_SHAPES: tuple[IcdarShape, ...] = get_args(IcdarShape)

_IGNORE_MARK = "###"
_NON_WORDS = ("", _IGNORE_MARK, "#")  # Total-Text's mark is #
_MIN_COORDINATE_COUNTS = {"rectangle": 4, "quadrilateral": 8, "polygon": 4}
# Fewer could be four corners followed by a text that starts with numbers.
_MIN_CERTAIN_POLYGON_COORDINATES = 12
_LEADING_NUMBERS_PATTERN = re.compile(
    r"(?:\s*[-+]?(?:\d+\.\d*|\.?\d+)(?:[eE][-+]?\d+)?\s*(?:,|$))*"
)
# One number with a decimal comma or with thousands separators, and perhaps a unit.
_COMMA_NUMBER_PATTERN = re.compile(r"\s*[-+]?\d+(,\d{3}){0,3},\d+[^,]*")
_THOUSANDS_PATTERN = re.compile(r"\d{1,3}(,\d{3}){2,}(?![\d,]).*")
_INNER_CORNER_PATTERN = re.compile(r",[-\d. ]+,[-\d. ]+(,|$)")
_SCORE_AND_TEXT_PATTERN = re.compile(r"0?\.\d+\s*,")
_QUOTED_TEXT_PATTERN = re.compile(r'"(.*)"')
_ESCAPE_PATTERN = re.compile(r'\\([\\"])')


class Line(NamedTuple):
    """A line whose layout is not known yet."""

    path: str
    line_number: int
    fields: list[str]
    number_count: int  # of the leading fields that are numbers
    has_text: bool  # whether a field that is not blank, a number or an ignore mark follows them

    def count_coordinates(self, has_scores: bool) -> int:
        """Count the leading numbers that could be coordinates."""
        return (self.number_count - has_scores) // 2 * 2

    def join_fields(self, start: int) -> str:
        """Return the rest of the line from the field `start`."""
        return ",".join(self.fields[start:]).strip()

    def make_error(self, reason: str) -> ValueError:
        """Build the error that names this line."""
        return make_line_error(self.path, self.line_number, reason)


class Region(NamedTuple):
    """The contents of a line."""

    coordinates: list[float]  # x and y of each corner
    score: float | None
    text: str


def split_line(path: str, line_number: int, text: str) -> Line:
    """Split a line at its commas, and count its leading numbers."""
    remainder = _LEADING_NUMBERS_PATTERN.sub("", text, count=1)
    fields = text.split(",")
    other_count = remainder.count(",") + 1 if remainder or not fields[-1] else 0
    has_text = remainder.strip() not in _NON_WORDS
    return Line(path, line_number, fields, len(fields) - other_count, has_text)


def parse_regions(lines: list[Line], shape: IcdarShape | None, scores: bool | None) -> list[Region]:
    """Parse all lines of the ground truth or of the results.

    Args:
        lines: The lines.
        shape: What the coordinates describe, or None if the lines must prove it.
        scores: Whether a score follows the coordinates, or None if the lines must prove it.
    """
    has_scores = _infer_has_scores(lines, shape) if scores is None else scores
    counts = _count_coordinates(lines, shape, has_scores)
    texts = [
        line.join_fields(count + has_scores) for line, count in zip(lines, counts, strict=True)
    ]
    if scores is None and not has_scores:
        _check_for_scores(lines, texts)
    _check_for_extra_fields(lines, texts)
    regions = []
    for line, count, text in zip(lines, counts, texts, strict=True):
        numbers = parse_numbers(line.path, line.line_number, line.fields[: count + has_scores])
        score = numbers.pop() if has_scores else None
        if count == 4:
            left, top, right, bottom = numbers
            if right < left or bottom < top:
                raise line.make_error("has inverted corners; expected xmin,ymin,xmax,ymax")
            numbers = [left, top, right, top, right, bottom, left, bottom]
        quoted = _QUOTED_TEXT_PATTERN.fullmatch(text)
        regions.append(
            Region(numbers, score, _ESCAPE_PATTERN.sub(r"\1", quoted[1]) if quoted else text)
        )
    return regions


def _count_coordinates(lines: list[Line], shape: IcdarShape | None, has_scores: bool) -> list[int]:
    """Return the number of coordinates on each line."""
    min_count = _MIN_COORDINATE_COUNTS[shape or "polygon"]
    for line in lines:
        if line.count_coordinates(has_scores) < min_count:
            score = " and a score" if has_scores else ""
            raise line.make_error(
                f"starts with {line.number_count} numbers, then "
                f"{line.join_fields(line.number_count)[:40]!r}; expected at least {min_count} "
                f"coordinates{score}, unquoted and separated by commas"
            )
    has_texts = any(line.has_text for line in lines)
    shape = shape or _infer_shape(lines, has_scores, has_texts)
    if shape != "polygon":
        return [_MIN_COORDINATE_COUNTS[shape]] * len(lines)
    counts = [line.count_coordinates(has_scores) for line in lines]
    for line, count in zip(lines, counts, strict=True):
        if has_texts and count > 8 and count + has_scores == len(line.fields):
            raise line.make_error(
                "ends with a corner or with a text such as 1,000. Put the text in double quotes, "
                "or end the line with a comma if it has none"
            )
        if count > 8 and not has_scores and _may_end_with_thousands(line, count):
            raise line.make_error(
                f"ends with {line.join_fields(count - 2)[:40]!r}, which is one text or a corner "
                "and a text. Put the text in double quotes"
            )
        text = line.join_fields(count + has_scores)
        if _has_several_fields(text) and _INNER_CORNER_PATTERN.search(text):
            raise line.make_error(
                f"has {text[:40]!r}, which is an invalid coordinate or a text that needs quotes"
            )
    return counts


def _may_end_with_thousands(line: Line, count: int) -> bool:
    """Return whether the last of `count // 2` corners may start a text such as 1,000,000x.

    A real corner before a text such as 100 looks the same, but has no leading zero and lies near
    the other corners.
    """
    if not _THOUSANDS_PATTERN.fullmatch(line.join_fields(count - 2)):
        return False
    for axis in range(2):
        *others, last = map(float, line.fields[axis:count:2])
        extent = max(others) - min(others)
        if not min(others) - extent <= last <= max(others) + extent:
            return True
    return line.fields[count - 1].startswith("0")


def _infer_shape(lines: list[Line], has_scores: bool, has_texts: bool) -> IcdarShape:
    """Return the only shape that fits every line, or raise `ValueError`."""
    counts = [line.count_coordinates(has_scores) for line in lines]
    min_count = 4 if 4 in counts else 8
    other_lines = [
        (line, count)
        for line, count in zip(lines, counts, strict=True)
        if count != min_count
        and not (
            has_texts and _COMMA_NUMBER_PATTERN.fullmatch(line.join_fields(min_count + has_scores))
        )
    ]
    if not other_lines and (min_count in counts or not lines):
        return "rectangle" if min_count == 4 else "quadrilateral"
    if min_count == 8 and any(
        count >= _MIN_CERTAIN_POLYGON_COORDINATES and line.has_text == has_texts
        for line, count in other_lines
    ):
        return "polygon"
    line = other_lines[0][0] if other_lines else lines[0]
    rectangles = ", while other lines have only two corners" if min_count == 4 else ""
    raise line.make_error(
        f"starts with {line.number_count} numbers{rectangles}, so it is unclear where its text "
        f"begins. Pass --shape, one of {', '.join(ICDAR_SHAPES)}, or put the texts in double quotes"
    )


def _infer_has_scores(lines: list[Line], shape: IcdarShape | None) -> bool:
    """Return whether every line has a number from 0 to 1 after its coordinates, some a decimal."""
    with contextlib.suppress(ValueError):
        counts = _count_coordinates(lines, shape, has_scores=True)
        fields = [line.fields[count] for line, count in zip(lines, counts, strict=True)]
        return all(0 <= float(field) <= 1 for field in fields) and "." in "".join(fields)
    return False


def _check_for_scores(lines: list[Line], texts: list[str]) -> None:
    """Raise `ValueError` if the results' `texts` could start with scores."""
    are_all_numbers = all(is_finite_number(text.partition(",")[0]) for text in texts if text)
    for line, text in zip(lines, texts, strict=True):
        if (text and are_all_numbers) or _SCORE_AND_TEXT_PATTERN.match(text):
            raise line.make_error(
                "has a number after the coordinates, which could be a score or text. Pass --scores "
                "or --no-scores"
            )


def _check_for_extra_fields(lines: list[Line], texts: list[str]) -> None:
    """Raise `ValueError` if `texts` include another field, such as a script or a flag."""
    words = [text for text in texts if text not in _NON_WORDS]
    are_all_split = all(map(_has_several_fields, words))
    are_all_prefixed = all(word.startswith("####") for word in words)
    for line, text in zip(lines, texts, strict=True):
        if are_all_prefixed and text.startswith("####") and text.strip("#"):
            raise line.make_error("has #### before its text, as in CTW1500. Remove that prefix")
        if _has_several_fields(text) and (
            (are_all_split and not _COMMA_NUMBER_PATTERN.fullmatch(text))
            or _IGNORE_MARK in [field.strip(' "') for field in text.split(",")]
        ):
            raise line.make_error(
                f"has {text[:40]!r} after the coordinates, which seems to include a field before "
                "or after the text. Remove that field, or put the whole text in double quotes"
            )


def _has_several_fields(text: str) -> bool:
    """Return whether `text` has a comma, and is not a single quoted field."""
    return "," in text and ('","' in text or not _QUOTED_TEXT_PATTERN.fullmatch(text))
