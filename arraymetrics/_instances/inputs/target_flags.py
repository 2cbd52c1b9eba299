"""The boolean fields that mark a target as a crowd or as ignored."""

from dataclasses import replace

from arraymetrics._array.backend import get_dtype_kind, get_namespace
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Table
from arraymetrics._core.arguments import FLAGS
from arraymetrics._instances.inputs.fields import Field, MissingArray


class _FlagField(Field):
    """A flag that is false where it is missing."""

    def convert_array(self, values: Array | MissingArray, like: Array) -> Array:
        """Also convert NaN, which is a data frame's missing value, to false."""
        if not isinstance(values, MissingArray) and get_dtype_kind(values) == "real floating":
            values = (values != 0) & ~get_namespace(values).isnan(values)
        return super().convert_array(values, like)


_FLAG = _FlagField(kinds=FLAGS, dtype="bool", default=False, optional=True)
GROUP_OF_SPELLINGS = ("isgroupof", "groupof", "groupofs", "groundtruthgroupof")
TARGET_FLAGS = {
    "iscrowd": replace(
        _FLAG,
        misspellings=("iscrowds", "crowd", "crowds", "iscrowded", "gtiscrowd", "gtcrowd"),
        lookalikes=(*GROUP_OF_SPELLINGS, "groundtruthiscrowd"),
        lookalike_hint="Mean average precision reads `is_group_of` under protocol='openimages'.",
    ),
    "ignore": replace(
        _FLAG,
        misspellings=("ignores", "ignored", "isignore", "isignored"),
        lookalikes=(
            *("ignoreflag", "ignoreflags", "gtignoreflags", "dontcare", "isdontcare"),
            *("ignoretag", "ignoretags", "gtignore", "gtignored", "illegible", "illegibility"),
        ),
    ),
    "difficult": replace(
        _FLAG,
        misspellings=(
            "difficults",
            "difficulties",
            "isdifficult",
            "gtdifficult",
            "groundtruthdifficult",
        ),
    ),
}


def combine_ignore_flags(targets: Table, is_ignored: Array) -> Array:
    """Add the targets that have "ignore" or "difficult" set to the mask `is_ignored [targets]`."""
    for name in ("ignore", "difficult"):
        if name in targets:
            is_ignored = is_ignored | targets[name]
    return is_ignored
