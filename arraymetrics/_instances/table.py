"""`Instances`: the predictions or the targets of consecutive images, as one table."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from arraymetrics._array.backend import arange, full, get_namespace
from arraymetrics._array.indexing import take
from arraymetrics._array.rows import fill_padding_rows
from arraymetrics._array.scans import cumsum, replace_where
from arraymetrics._array.segments import Segments, drop_padding_segments, make_segments
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Table


class Shapes(NamedTuple):
    """What a geometry derives from each row of a table. All arrays are `[rows]`.

    Attributes:
        area: The area of the shape.
        is_well_formed: False for a non-finite or inverted shape. Such a prediction matches nothing.
        data: Whatever `Geometry.compare_shapes` needs again, such as the boxes in pixels.
        digest_columns: Values that tell two targets apart. Saved states hold hashes of them.
        flags: For each of the geometry's counters, the rows that it counts.
        is_ignored: Targets that are ignored because of their shape, under every protocol.
    """

    area: Array
    is_well_formed: Array
    data: Any = None
    digest_columns: Sequence[Array] = ()
    flags: Mapping[str, Array] = {}
    is_ignored: Array | None = None


class Instances(NamedTuple):
    """The predictions or the targets of consecutive images, with one row for each object.

    Lists, padded batches and files all become this table. On an eager backend it has only valid
    rows. Under fixed shapes it keeps its padding rows, whose label is -1 and whose other values are
    arbitrary. The role flags are boolean `[rows]`, and None stands for all false.

    Attributes:
        columns: The input fields: "labels", "scores" for predictions, and the geometry's. If the
            coordinates are normalized, "image_sizes" `[rows, 2]` has each row's image size.
        images: The number of valid rows in each image, and the image index of each row.
        is_valid: `[rows]`, false for padding.
        is_excluded: Rows that take no part in matching, and count neither way. An excluded
            prediction still uses up one of the `max_detections`.
        is_ignored: Rows that may match, but are not errors if they do not. A prediction that
            matches an ignored target is neither a true nor a false positive.
        is_reusable: Targets that any number of predictions may match. They are ignored as well.
        is_crowd: Targets whose intersection is divided by the prediction's area, not by the union.
        is_group: Targets that stand for many objects, which are matched in a second pass (see
            `matching.groups`).
        description: The `Shapes` and the evaluated area, once `describe_instances` has set them.
    """

    columns: Table
    images: Segments
    is_valid: Array
    is_excluded: Array | None = None
    is_ignored: Array | None = None
    is_reusable: Array | None = None
    is_crowd: Array | None = None
    is_group: Array | None = None
    description: tuple[Shapes, Array] | None = None

    @property
    def labels(self) -> Array:
        """`[rows]` integers, -1 for padding."""
        return self.columns["labels"]

    @property
    def row_count(self) -> int:
        """The number of rows, including padding."""
        return self.is_valid.shape[0]

    @property
    def image_count(self) -> int:
        """The number of images, including padding."""
        return self.images.counts.shape[0]

    @property
    def shapes(self) -> Shapes:
        """What the geometry derived from the columns."""
        return self._get_description()[0]

    @property
    def area(self) -> Array:
        """`[rows]`, the area that selects the area range: the column "area", or the shape's."""
        return self._get_description()[1]

    def _get_description(self) -> tuple[Shapes, Array]:
        if self.description is None:
            raise ValueError("These instances have no shapes yet. Call `describe_instances`.")
        return self.description

    def resolve_flags(self, flags: Array | None) -> Array:
        """Return one of the role flags as an array `[rows]`, with all false in place of None."""
        if flags is not None:
            return flags
        return full(self.row_count, False, self.is_valid, get_namespace(self.is_valid).bool)


def build_instances(
    columns: Table, row_counts: Array, per_image: Table, *, with_index: bool = False
) -> Instances:
    """Build the table of one role in a block, dropping its padding rows on an eager backend.

    Args:
        columns: The rows of all images, end to end. A negative label marks padding.
        row_counts: `[images]`, the number of rows that each image has, including padding.
        per_image: Columns `[images, ...]`. "valid" and "image_sizes" apply to an image's rows.
        with_index: Whether to add the column "index": each row's position in its image's input.
            An existing column of that name, as the file readers provide, is kept.
    """
    labels = columns["labels"]
    images = make_segments(row_counts, labels.shape[0])
    is_valid = labels >= 0
    if "valid" in per_image:
        is_valid = is_valid & take(per_image["valid"], images.ids)
    columns = columns | {"labels": fill_padding_rows(is_valid, labels, -1)}
    if with_index and "index" not in columns:
        image_offsets = take(cumsum(row_counts, initial=True), images.ids)
        columns["index"] = arange(labels.shape[0], row_counts) - image_offsets
    if "image_sizes" in per_image:
        columns["image_sizes"] = take(per_image["image_sizes"], images.ids)
    images, (columns, is_valid) = drop_padding_segments(is_valid, images, (columns, is_valid))
    return Instances(columns, images, is_valid)


def replace_nan_scores(preds: Instances) -> Instances:
    """Replace each NaN score by minus infinity, so that it ranks last on every backend."""
    xp, scores = get_namespace(preds.is_valid), preds.columns["scores"]
    scores = replace_where(scores, xp.isnan(scores), -xp.inf)
    return preds._replace(columns=preds.columns | {"scores": scores})
