"""Reject the keys of the targets that only another protocol than the selected one would read."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

from arraymetrics._instances.inputs.formats import GroupedTable, is_spelling_of
from arraymetrics._metrics.average_precision.protocols import PROTOCOLS


def reject_foreign_keys(protocol_name: str, target: Any) -> None:
    """Raise a `ValueError` if the validated `target` has a label list of another protocol."""
    if isinstance(target, GroupedTable):  # iterating over it would slice every image
        target = target.per_image
    keys = set().union(*target) if isinstance(target, Sequence) else target
    for key in keys:
        protocol_names = _list_protocols_with_key(key)
        if protocol_names and protocol_name not in protocol_names:
            choices = " or ".join(map(repr, protocol_names))
            raise ValueError(
                f"`target` has the key {key!r}, which has no effect under "
                f"protocol={protocol_name!r}. Pass protocol={choices}, or remove the key."
            )


@functools.lru_cache(maxsize=256)
def _list_protocols_with_key(key: Hashable) -> tuple[str, ...]:
    """List the protocols that have a label list named `key`, in any of its spellings."""
    return tuple(
        protocol_name
        for protocol_name, protocol in PROTOCOLS.items()
        for name, misspellings in protocol.label_lists.items()
        if is_spelling_of(key, name, misspellings)
    )
