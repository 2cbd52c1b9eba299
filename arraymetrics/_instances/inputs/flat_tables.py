"""Group the rows of flat tables by their "image_id", so that they become a sequence of images.

Grouping happens on the host, because the number of rows in each image determines array shapes. An
image's rows are usually adjacent, so the ids are run-length encoded first.
"""

import contextlib
import os
import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from arraymetrics._array.backend import is_array, is_traced
from arraymetrics._array.indexing import take
from arraymetrics._array.numpy_views import use_numpy_views
from arraymetrics._array.sorting import unique_inverse
from arraymetrics._array.transfer import as_host_array, to_same_device
from arraymetrics._array.typing import Array
from arraymetrics._core.arguments import InputTypeError
from arraymetrics._core.user_warnings import warn_caller
from arraymetrics._instances.inputs.fields import Role
from arraymetrics._instances.inputs.formats import Fields, GroupedTable, find_primary_key
from arraymetrics._instances.schema import InputSchema

IMAGE_ID = "image_id"
# Tables with at least this many images each are expected to have one in common.
_MIN_IMAGES_FOR_OVERLAP = 4


class _IdRuns(NamedTuple):
    """The runs of consecutive rows with equal ids.

    Attributes:
        ids: `[runs]`, int64 or strings.
        lengths: `[runs]`, the number of rows in each run.
    """

    ids: np.ndarray
    lengths: np.ndarray


def group_flat_tables(
    schema: InputSchema, arguments: Mapping[str, Any], like: Array
) -> Mapping[str, Any]:
    """Replace each flat table among the `arguments` of `update` by a `GroupedTable`.

    The images are those of `image_ids`, or of the other input if that is not a flat table, or else
    all that the tables name, in ascending order. Numeric columns that are not arrays, such as those
    of a data frame, get the library and device of `like`.

    Returns:
        `arguments` itself if it has no flat table. Otherwise a copy, whose "image_ids" lists the
        images unless they are only positions in the batch.
    """
    if frames := {
        str(role): _split_data_frame(role, frame)
        for role in schema.fields
        if _is_data_frame(frame := arguments.get(role))
    }:
        arguments = {**arguments, **frames}
    runs = {
        role: _read_id_runs(f"{role}['{IMAGE_ID}']", arguments[role][IMAGE_ID])
        for role, fields in schema.fields.items()
        if _is_flat_table(fields, arguments.get(role))
    }
    if not runs:
        return arguments
    image_ids, are_positions = _find_image_ids(schema, arguments, set(runs))
    if image_ids is None:
        image_ids, image_indices = _number_images({role: runs[role].ids for role in runs})
    else:
        image_indices = {
            role: _locate_images(role, runs[role], image_ids, are_positions) for role in runs
        }
    grouped = dict(arguments) | {"image_ids": None if are_positions else image_ids}
    for role, indices in image_indices.items():
        counts, order = _sort_runs(indices, runs[role].lengths, len(image_ids))
        grouped[role] = _group_rows(schema, role, arguments[role], counts, order, like)
    return grouped


def _is_data_frame(inputs: Any) -> bool:
    """Test whether `inputs` is a data frame of pandas or Polars, without importing either."""
    return type(inputs).__name__ == "DataFrame"


def _split_data_frame(role: Role, frame: Any) -> dict[str, Any]:
    """Return the columns of `frame`, or raise if it is not a flat table."""
    columns = {name: frame[name] for name in frame.columns}
    if IMAGE_ID not in columns:
        raise ValueError(
            f"The data frame `{role}` needs the column '{IMAGE_ID}', but has {list(columns)}."
        )
    return columns


def _is_flat_table(fields: Fields, inputs: Any) -> bool:
    """Test whether `inputs` has image ids, and one axis of objects where a padded batch has two."""
    if isinstance(inputs, list) or not isinstance(inputs, Mapping) or IMAGE_ID not in inputs:
        return False
    key = find_primary_key(fields)
    column: Any = inputs.get(key)
    return not is_array(column) or column.ndim == 1 + len(fields[key].shape)


def _read_ids(location: str, values: Any) -> np.ndarray:
    """Convert the image ids at `location` to int64 or strings `[count]` on the host."""
    return np.repeat(*_read_id_runs(location, values))


def _read_id_runs(location: str, values: Any) -> _IdRuns:
    """Run-length encode the image ids at `location` on the host."""
    if is_array(values) and is_traced(values):
        raise InputTypeError(
            f"{location} is traced, but its values determine the shapes of a flat table. Convert "
            "the table with `pad_batch` outside `jit`."
        )
    ids = as_host_array(values)
    if ids.ndim != 1:
        raise ValueError(
            f"{location} has shape {list(ids.shape)}, but a flat table has an id for each row. Put "
            "a single image's dict in a list."
        )
    is_boundary = np.ones(len(ids) + 1, bool)
    with contextlib.suppress(TypeError):  # pandas' NA has no truth value, and is rejected below
        is_boundary[1:-1] = ids[1:] != ids[:-1]
    offsets = np.flatnonzero(is_boundary)
    return _IdRuns(_convert_ids(location, ids.take(offsets[:-1])), np.diff(offsets))


def _convert_ids(location: str, ids: np.ndarray) -> np.ndarray:
    """Convert `ids [count]` to int64 or normalized strings, or raise."""
    if ids.dtype.kind in "OT":  # objects or variable-width strings
        entries = ids.tolist()
        if entries and isinstance(entries[0], os.PathLike):
            entries = list(map(str, entries))
        if len({isinstance(entry, str) for entry in set(entries)}) > 1:
            raise ValueError(f"{location} mixes names with numbers or missing values.")
        ids = np.array(entries)
    if ids.dtype.kind == "U" and len(ids):
        if ids.view(np.uint32).max() < 128:
            return ids
        # Operating systems differ in whether the accents in a file name are composed.
        return np.array([unicodedata.normalize("NFC", name) for name in ids.tolist()])
    if ids.dtype.kind in "iuf" or not len(ids):
        with np.errstate(invalid="ignore"):
            integers = ids.astype(np.int64, copy=False)
        if integers is ids or not len(ids) or (integers == ids).all():
            return integers
    raise InputTypeError(f"{location} must be integers or strings, got other {ids.dtype} values.")


def _find_image_ids(
    schema: InputSchema, arguments: Mapping[str, Any], flat_roles: set[Role]
) -> tuple[np.ndarray | None, bool]:
    """Return the ids `[images]` that the other arguments give, and whether they are positions."""
    if arguments.get("image_ids") is not None:
        return _read_ids("`image_ids`", arguments["image_ids"]), False
    for role in schema.fields.keys() - flat_roles:
        inputs = arguments.get(role)
        if isinstance(inputs, Mapping):
            primary_array: Any = inputs.get(find_primary_key(schema.fields[role]))
            ids, image_count = inputs.get(IMAGE_ID), np.shape(primary_array)[:1]
            if ids is None:
                return np.arange(sum(image_count)), True
            return _read_ids(f"{role}['{IMAGE_ID}']", ids), False
        if inputs is not None:
            if not all(isinstance(image, Mapping) and IMAGE_ID in image for image in inputs):
                return np.arange(len(inputs)), True
            ids = [as_host_array(image[IMAGE_ID]).item() for image in inputs]
            return _read_ids(f"the '{IMAGE_ID}' of `{role}`", ids), False
    per_image_names = [
        *(
            name
            for name, value in arguments.items()
            if name not in flat_roles and value is not None
        ),
        *(schema.label_lists.keys() & (arguments.get("target") or {}).keys()),
    ]
    if per_image_names:
        raise ValueError(
            f"`{per_image_names[0]}` has an entry for each image, so flat tables need `image_ids` "
            "to say which images those are."
        )
    return None, False


def _number_images(run_ids: Mapping[Role, np.ndarray]) -> tuple[np.ndarray, dict[Role, np.ndarray]]:
    """Return the sorted distinct ids `[images]`, and each table's ids as indices into them."""
    columns = [ids for ids in run_ids.values() if len(ids)]
    if len({ids.dtype.kind for ids in columns}) > 1:
        raise ValueError(
            f"The '{IMAGE_ID}' of `preds` and `target` must both be integers or both strings, got "
            f"{columns[0][0].item()!r} and {columns[1][0].item()!r}."
        )
    if all(ids.dtype.kind == "i" and ids.min() >= 0 for ids in columns):
        image_ids, indices = unique_inverse([*run_ids.values()])
    else:
        image_ids = np.sort(np.unique_values(np.concat(columns)))
        indices = [np.searchsorted(image_ids, ids) for ids in run_ids.values()]
    image_indices = dict(zip(run_ids, map(np.asarray, indices), strict=True))
    if len(columns) == 2:
        image_counts = [np.count_nonzero(np.bincount(index)) for index in image_indices.values()]
        if sum(image_counts) == image_ids.shape[0] and min(image_counts) >= _MIN_IMAGES_FOR_OVERLAP:
            warn_caller(
                f"`preds` and `target` have no '{IMAGE_ID}' in common, so nothing matches. They "
                f"start with {columns[0][0].item()!r} and {columns[1][0].item()!r}."
            )
    return np.asarray(image_ids), image_indices


def _locate_images(
    role: Role, runs: _IdRuns, image_ids: np.ndarray, are_positions: bool
) -> np.ndarray:
    """Find the position in `image_ids` of each of `runs`, raising if it has none or several."""
    order = np.argsort(image_ids)
    sorted_ids = image_ids[order]
    if (is_repeated := sorted_ids[1:] == sorted_ids[:-1]).any():
        repeated_id = sorted_ids[is_repeated.argmax()].item()
        raise ValueError(
            f"The batch lists the image {repeated_id!r} twice, so the rows of the flat table "
            f"`{role}` cannot be assigned. List each image once."
        )
    is_listed = np.isin(runs.ids, image_ids) & (runs.ids.dtype.kind == image_ids.dtype.kind)
    if not is_listed.all():
        run = is_listed.argmin()
        row = runs.lengths[:run].sum()
        expected = "is not among the ids of the batch's images"
        if are_positions:
            expected = (
                f"is not a position among the {len(image_ids):,} images of the other input. Pass "
                "their ids as `image_ids`"
            )
        raise ValueError(
            f"{role}['{IMAGE_ID}'][{row}] is {runs.ids[run].item()!r}, which {expected}."
        )
    return order[np.searchsorted(sorted_ids, runs.ids)]


def _sort_runs(
    image_indices: np.ndarray, lengths: np.ndarray, image_count: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Sort the runs with `image_indices [runs]` and `lengths [runs]` stably by image.

    Returns:
        The row counts `[images]`, and the sort order `[rows]`, or None if the rows are sorted.
    """
    counts = np.bincount(image_indices, lengths, image_count).astype(np.int64)
    if (image_indices[1:] >= image_indices[:-1]).all():
        return counts, None
    # NumPy has a radix sort for 16 bits.
    keys = image_indices.astype(np.uint16) if image_count <= 2**16 else image_indices
    return counts, np.argsort(np.repeat(keys, lengths), kind="stable")


def _group_rows(
    schema: InputSchema,
    role: Role,
    table: Mapping[str, Any],
    counts: np.ndarray,
    order: np.ndarray | None,
    like: Array,
) -> GroupedTable:
    """Validate the columns of `table`, and group them by the results of `_sort_runs`."""
    columns, row_count = {}, int(counts.sum())
    for name, field in schema.fields[role].items():
        if table.get(name) is not None:
            location = f"{role}['{name}']"
            column = _read_column(location, table[name], row_count)
            if is_array(column):  # indexing would drop the format that a tensor subclass declares
                (column,) = field.adapt_values([column], {type(column)}, 1)
            column = column if order is None else _take_rows(order, column)
            is_converted = not is_array(table[name])
            columns[name] = _move_numbers(location, column, like) if is_converted else column
    label_lists = {name: table[name] for name in schema.label_lists if name in table}
    other_keys = [key for key in table if key not in columns and key != IMAGE_ID]
    per_image = dict.fromkeys(other_keys) | label_lists
    return GroupedTable(columns, counts.tolist(), per_image, is_copy=order is not None)


def _read_column(location: str, values: Any, row_count: int) -> Any:
    """Convert a column of a data frame to an array, or to a list if it holds strings or dicts."""
    if not is_array(values) and hasattr(values, "__array__"):
        values = np.asarray(values)
    if _has_objects(values):
        values = _to_nested_lists(values)
    if isinstance(values, list) and not (values and isinstance(values[0], str | Mapping)):
        try:
            values = np.array(values)
        except ValueError as error:
            raise ValueError(f"The rows of {location} differ in shape.") from error
    length = (values.shape or (1,))[0] if is_array(values) else np.size(values)
    if length != row_count:
        raise ValueError(
            f"{location} has {length:,} rows but '{IMAGE_ID}' has {row_count:,}. A flat table has "
            "an id for each row; put a single image's dict in a list."
        )
    return values


def _has_objects(values: Any) -> bool:
    """Test whether `values` is a NumPy array of objects or strings, with at least one axis."""
    return isinstance(values, np.ndarray) and values.dtype.kind in "OUT" and values.ndim > 0


def _to_nested_lists(values: np.ndarray) -> list[Any]:
    """Convert to lists recursively. Parquet gives keypoints and polygons as arrays of arrays."""
    rows = values.tolist()
    if rows and _has_objects(rows[0]):
        return [_to_nested_lists(row) if _has_objects(row) else row for row in rows]
    return rows


def _move_numbers(location: str, column: Any, like: Array) -> Any:
    """Convert a host `column` to the library and device of `like`, if it is numeric."""
    is_numeric = isinstance(column, np.ndarray) and column.dtype.kind in "biuf"
    return to_same_device(column, like, location) if is_numeric else column


@use_numpy_views
def _take_rows(order: np.ndarray, column: Any) -> Any:
    if is_array(column):
        return take(column, to_same_device(order, column))
    return [column[row] for row in order.tolist()]
