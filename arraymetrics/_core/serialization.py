"""The format of saved states: their keys, their fingerprint, and the migration of older states."""

import dataclasses
import json
import operator
from typing import Any, Final

from arraymetrics._array.backend import cast
from arraymetrics._array.transfer import to_same_device
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Accumulator, Column, Layout, State

FORMAT_VERSION = 2

# Keys in saved states. Existing checkpoints contain these strings, so they must never change.
FINGERPRINT_KEY: Final = "stamp"  # torch: the fingerprint as bytes; JAX: its checksum
ORIGINS_KEY: Final = "origins"  # torch: the checkpoints that the state was resumed from
COUNTERS_KEY: Final = "tallies"  # JAX: all scalar counters
ARRAY_COUNTERS_KEY: Final = "array_counters"  # JAX: the other counters, by name
USED_ROWS_KEY: Final = "used"  # JAX: the number of rows in use in each table
# torch, format 1: detection's counters were columns with this prefix and one row per block.
FORMAT_1_COUNTER_PREFIX: Final = "tallies_"

# The settings that existed in format 1, by metric name. These lists must never change. Any later
# setting is in a fingerprint only if it differs from its default, so that states which were saved
# before it existed still match.
_FORMAT_1_TEXT_SETTINGS = (
    *("blank_class", "alphabet", "time_major", "ctc", "target_format", "ignore_classes"),
    *("end_class", "separator", "strip", "ignore_case", "ignore_spaces", "unicode_form"),
)
_FORMAT_1_SETTINGS = {
    "MeanAveragePrecision": (
        *("box_format", "iou_type", "iou_thresholds", "rec_thresholds", "max_detection_thresholds"),
        *("class_metrics", "extended_summary", "average", "area_ranges", "sigmas"),
    ),
    "OCRAccuracy": (*_FORMAT_1_TEXT_SETTINGS, "crop_targets"),
    "CharErrorRate": _FORMAT_1_TEXT_SETTINGS,
    "WordErrorRate": _FORMAT_1_TEXT_SETTINGS,
}


def compute_fingerprint(accumulator: Accumulator, version: int = FORMAT_VERSION) -> str:
    """Serialize the format version, the metric's name and its settings as JSON.

    JAX stores only a checksum of this string, so it must stay identical, byte for byte, for every
    existing state. A setting that is not JSON serializable must have a `_fingerprint` attribute.
    """
    settings = _collect_settings(accumulator, _FORMAT_1_SETTINGS.get(accumulator.name, ()))
    description = {"format": version, "metric": accumulator.name, **settings}
    return json.dumps(description, sort_keys=True, default=operator.attrgetter("_fingerprint"))


def _collect_settings(instance: Any, always_included: tuple[str, ...]) -> dict[str, Any]:
    """Return the fields of a dataclass `instance` that belong in the fingerprint.

    These are the fields in `always_included` and those that differ from their default. A field with
    `repr=False` is assumed to be derived from the others. A field named `settings` is flattened.
    """
    settings: dict[str, Any] = {}
    for field in dataclasses.fields(instance):
        value = getattr(instance, field.name)
        if field.name == "settings":
            settings |= _collect_settings(value, always_included)
        elif field.name in always_included or (field.repr and value != field.default):
            settings[field.name] = value
    return settings


def check_version(version: int) -> None:
    """Raise `ValueError` unless this release can read states of the format `version`."""
    if not 1 <= version <= FORMAT_VERSION:
        raise ValueError(
            f"The state has format version {version}, but this release of arraymetrics reads "
            f"versions up to {FORMAT_VERSION}. Upgrade arraymetrics."
        )


def check_fingerprint(fingerprint: str, accumulator: Accumulator) -> int:
    """Check that a saved `fingerprint` matches `accumulator`, and return its format version.

    Raises:
        ValueError: If the version is unsupported or a setting differs. It names each difference.
    """
    saved = json.loads(fingerprint)
    check_version(saved["format"])
    current = json.loads(compute_fingerprint(accumulator, saved["format"]))

    def format_setting(settings: dict[str, Any], name: str) -> str:
        return f"{settings[name]!r:.100}" if name in settings else "unset"

    differences = [
        f"{name} is {format_setting(saved, name)} there and {format_setting(current, name)} here"
        for name in sorted(saved | current)
        if saved.get(name, ...) != current.get(name, ...)  # None is a value, `...` is unset
    ]
    if differences:
        raise ValueError(
            f"The state comes from a metric with other settings: {'; '.join(differences)}."
        )
    return int(saved["format"])


def get_column_key(table: str, column: str) -> str:
    """Return the key of a table's column in a flat state, such as a `state_dict`."""
    return f"{table}_{column}"


def describe_missing_key(key: str) -> str:
    """Return the error message for a saved state without the required `key`."""
    return f"The state is incomplete or belongs to another metric: the key {key!r} is missing."


def fill_state_defaults(layout: Layout, saved: State, like: Array) -> State:
    """Return the counters and columns of `layout` from `saved`, on the device of `like`.

    Those that were added to the layout after the state was saved are filled with their default.

    Raises:
        ValueError: If one is missing and has no default.
    """

    def restore_array(
        key: str, column: Column, value: Array | None, leading_shape: tuple[int, ...]
    ) -> Array:
        if value is not None:
            return to_same_device(value, like)
        if column.default is None:
            raise ValueError(describe_missing_key(key))
        return column.make_array(leading_shape, column.default, like)

    state = State({}, {})
    for name, counter in layout.counters.items():
        value = restore_array(name, counter, saved.counters.get(name), ())
        state.counters[name] = cast(value, counter.resolve_dtype(like))
    for table, columns in layout.tables.items():
        saved_columns = saved.tables.get(table, {})
        row_count = next((column.shape[0] for column in saved_columns.values()), 0)
        state.tables[table] = {
            name: restore_array(
                get_column_key(table, name), column, saved_columns.get(name), (row_count,)
            )
            for name, column in columns.items()
        }
    return state
