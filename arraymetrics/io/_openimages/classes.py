"""The class hierarchy and the class descriptions of Open Images."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from arraymetrics.io._directories import PathLike
from arraymetrics.io._lines import format_truncated_list, make_line_error, read_lines
from arraymetrics.io._openimages.tables import iter_records


def load_openimages_hierarchy(
    path: PathLike, label_names: Sequence[str] | Mapping[int, str]
) -> dict[int, list[int]]:
    """Read a hierarchy file as the argument `parents` of `arraymetrics.expand_hierarchy`.

    Args:
        path: The JSON file of nested `LabelName` and `Subcategory` entries.
        label_names: The `LabelName` of each label, such as `"/m/01g317"`. The file's other classes
            are skipped, so a class is linked to its nearest ancestors among these.

    Raises:
        OSError: If the file cannot be read.
        ValueError: If the file is invalid, or lacks one of `label_names`.
    """
    items = label_names.items() if isinstance(label_names, Mapping) else enumerate(label_names)
    label_by_name = {name: label for label, name in items}
    ancestors = read_ancestors(Path(path))
    if unknown_names := [name for name in label_by_name if name not in ancestors]:
        raise ValueError(
            f"{path} has no `LabelName` {format_truncated_list(unknown_names)}. Expected "
            f"`label_names` such as {min(ancestors)!r}."
        )
    return encode_ancestors(ancestors, label_by_name)


def encode_ancestors(
    ancestors: Mapping[str, set[str]], label_by_name: Mapping[str, int]
) -> dict[int, list[int]]:
    """Replace the names in `ancestors` by labels, and drop the classes that have none."""
    return {
        label: sorted(label_by_name[other] for other in ancestors[name] & label_by_name.keys())
        for name, label in label_by_name.items()
    }


def read_ancestors(path: Path) -> dict[str, set[str]]:
    """Read the ancestors of each class. The root is no class, and a `Part` is no descendant."""
    try:
        root = json.loads("\n".join(read_lines(path)))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{path} cannot be parsed as JSON: {error}.") from None
    ancestors: dict[str, set[str]] = {}
    pending: list[tuple[Any, set[str]]] = [(node, set()) for node in _list_children(path, root)]
    while pending:
        node, node_ancestors = pending.pop()
        children, name = _list_children(path, node), node["LabelName"]
        if name in node_ancestors:
            raise ValueError(f"{path} has the class {name!r} as a `Subcategory` of itself.")
        ancestors.setdefault(name, set()).update(node_ancestors)
        pending += [(child, node_ancestors | {name}) for child in children]
    if not ancestors:
        raise ValueError(f"{path} has no `Subcategory`; expected a class hierarchy.")
    return ancestors


def _list_children(path: Path, node: Any) -> list[Any]:
    """Validate an entry of the hierarchy, and return its subcategories."""
    if isinstance(node, dict) and isinstance(node.get("LabelName"), str):
        children = node.get("Subcategory", [])
        if isinstance(children, list):
            return children
    raise ValueError(
        f"{path} has the entry {node!r:.60}; expected an object with a `LabelName` and optionally "
        "a list `Subcategory`."
    )


def read_display_names(path: Path, label_names: Sequence[str]) -> dict[str, str]:
    """Read the display name of each of `label_names`. One without a row keeps its own name."""
    display_names = {}
    for line_number, fields in iter_records(path):
        if len(fields) != 2:
            reason = f"has {len(fields):,} fields; expected a `LabelName` and a display name"
            raise make_line_error(path, line_number, reason)
        display_names[fields[0]] = fields[1]
    if label_names and display_names.keys().isdisjoint(label_names):
        raise ValueError(
            f"{path} describes none of the classes, such as {label_names[0]!r}. Expected rows of a "
            "`LabelName` and a display name."
        )
    return {name: display_names.get(name) or name for name in label_names}
