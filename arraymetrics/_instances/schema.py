"""The keys that a metric accepts in its predictions and targets."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from arraymetrics._instances.geometry.base import Geometry
from arraymetrics._instances.inputs.fields import COMMON_FIELDS, Field, Role


class InputSchema(NamedTuple):
    """Everything that parsing, validating, padding and buffering a batch depend on.

    Attributes:
        geometries: The geometries whose shapes the input holds.
        fields: For "preds" and "target", the keys with a row for each object, "labels" first.
            The first required key determines the number of objects.
        label_lists: The keys under which a target lists labels for its image as a whole, each with
            the other spellings that are rejected.
    """

    geometries: Sequence[Geometry]
    fields: Mapping[Role, Mapping[str, Field]]
    label_lists: Mapping[str, tuple[str, ...]]


def build_schema(
    geometries: Sequence[Geometry],
    extra_fields: Mapping[Role, Mapping[str, Field]],
    label_lists: Mapping[str, tuple[str, ...]],
    common_fields: Mapping[Role, Mapping[str, Field]] = COMMON_FIELDS,
) -> InputSchema:
    """Combine the `common_fields`, those of the `geometries`, and the metric's `extra_fields`."""
    extended_types = {geometry.extends for geometry in geometries}
    geometries = tuple(geometry for geometry in geometries if geometry.name not in extended_types)
    fields = {role: dict(role_fields) for role, role_fields in common_fields.items()}
    for role, role_fields in fields.items():
        for geometry in geometries:
            role_fields |= geometry.get_fields(role)
        role_fields |= extra_fields.get(role, {})
    return InputSchema(geometries, fields, label_lists)
