"""Traverse pytrees: nested dicts, tuples and lists, whose other values are the leaves."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

# Constants, because a union inside `isinstance` would be rebuilt for every node.
_SEQUENCE_TYPES = (tuple, list)
_CONTAINER_TYPES = (dict, *_SEQUENCE_TYPES)


@dataclass(frozen=True)
class Static:
    """A value in a pytree that traversal skips, as it skips None.

    It holds data that belongs to an entire table, and must not be sliced with the rows.
    """

    value: Any


def list_leaves(tree: Any) -> list[Any]:
    """Return the leaves of `tree` in depth-first order, without None and `Static` values."""
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, _SEQUENCE_TYPES):
        return [leaf for child in tree for leaf in list_leaves(child)]
    return [] if tree is None or isinstance(tree, Static) else [tree]


def replace_leaves(tree: Any, leaves: Iterable[Any]) -> Any:
    """Return `tree` with `leaves` in place of its own, in the order of `list_leaves`."""
    remaining_leaves = iter(leaves)
    return map_leaves(lambda _: next(remaining_leaves), tree)


def get_first_leaf(tree: Any) -> Any:
    """Return the first leaf of `tree` without visiting the others, or None if it has no leaf."""
    if not isinstance(tree, _CONTAINER_TYPES):
        return None if isinstance(tree, Static) else tree
    for child in tree.values() if isinstance(tree, dict) else tree:
        if (leaf := get_first_leaf(child)) is not None:
            return leaf
    return None


def map_leaves(function: Callable[..., Any], tree: Any, *other_trees: Any) -> Any:
    """Return a pytree like `tree`, with each leaf replaced by `function(leaf, *other_leaves)`.

    `other_trees` have the same structure as `tree`. None and `Static` values are kept.
    """
    if not isinstance(tree, _CONTAINER_TYPES):
        return tree if tree is None or isinstance(tree, Static) else function(tree, *other_trees)
    # A single tree is the common case, and has separate branches for speed.
    if isinstance(tree, dict):
        if not other_trees:
            return {key: map_leaves(function, child) for key, child in tree.items()}
        return {
            key: map_leaves(function, child, *(other[key] for other in other_trees))
            for key, child in tree.items()
        }
    if other_trees:
        children = [map_leaves(function, *nodes) for nodes in zip(tree, *other_trees, strict=True)]
    else:
        children = [map_leaves(function, child) for child in tree]
    is_named_tuple = hasattr(tree, "_fields")
    return type(tree)(*children) if is_named_tuple else type(tree)(children)
