"""Parse a source into typed rows, or raise a one-line error that names the invalid position."""

import json
from collections.abc import Container, Mapping
from typing import Any

import msgspec

from arraymetrics.io._coco.schema import Document, collect_field_names
from arraymetrics.io._coco.source import Source

# Chunks of these sizes amortize the array calls, and take a few MB as Python objects.
CHUNK_BYTES = 2**21
CHUNK_ROWS = 4096

PARSE_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)


def parse_content(
    source: Source, content: Any, row_type: type, deferred_type: type | None = None
) -> Any:
    """Parse bytes or Python objects into a list of `row_type`, or a `Document` of such rows.

    Types are coerced: an id may be written as 1.0, and a number may be quoted. Where msgspec reads
    the bytes, the rows are of `deferred_type` if that is given, which may have `Raw` fields.
    """
    content_type, deferred_content_type = (
        list[item_type] | Document[item_type]  # type: ignore[valid-type]
        for item_type in (row_type, deferred_type or row_type)
    )
    try:
        if isinstance(content, bytes):
            return decode_json(content, content_type, deferred_content_type)
        return convert_objects(content, content_type, row_type)
    except msgspec.ValidationError as error:
        raise ValueError(f"{source} is not in COCO's format: {error}.") from None
    except PARSE_ERRORS as error:
        reason = f"is not valid UTF-8 JSON: {error}"
        if _is_truncation_error(error, content):
            reason = "is truncated: its JSON ends too early" if content.strip() else "is empty"
        raise ValueError(f"{source} {reason}.") from None


def decode_json(content: bytes, content_type: Any, deferred_type: Any = None) -> Any:
    """Decode with msgspec, and fall back to `json` for what only that accepts.

    That is UTF-16, a byte order mark, and the NaN and Infinity that Python writes for a diverged
    model's output.
    """
    try:
        return msgspec.json.decode(content, type=deferred_type or content_type, strict=False)
    except msgspec.DecodeError as error:
        if isinstance(error, msgspec.ValidationError) or _is_truncation_error(error, content):
            raise
    return msgspec.convert(json.loads(content), content_type, strict=False)


def _is_truncation_error(error: Exception, content: bytes) -> bool:
    """Test whether `error`, from either parser, means that `content` ends too early."""
    if isinstance(error, json.JSONDecodeError):
        return error.pos == len(error.doc) or error.msg.startswith("Unterminated")
    # msgspec reports an incomplete number as malformed, not as truncated.
    ends_within_number = content[:1] in (b"[", b"{") and content[-1:] in b".eE+-"
    return ends_within_number or "truncated" in str(error)


def convert_objects(content: Any, content_type: Any, row_type: type) -> Any:
    """Convert Python objects to `content_type`. Arrays and bytes take a slower second attempt."""
    try:
        return msgspec.convert(content, content_type, strict=False)
    except msgspec.ValidationError:
        json_content = to_json_types(content, collect_field_names(row_type))
        return msgspec.convert(json_content, content_type, strict=False)


def to_json_types(value: Any, keys: Container[str] = ()) -> Any:
    """Recursively convert arrays, array scalars and bytes to JSON's types. Dicts keep `keys`."""
    if type(value) in (float, int, str):
        return value
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [to_json_types(item, keys) for item in value]
    if isinstance(value, Mapping):
        return {key: to_json_types(item, keys) for key, item in value.items() if key in keys}
    return value.decode(errors="replace") if isinstance(value, bytes) else value
