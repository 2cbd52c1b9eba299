"""What a report keeps from the input, beyond the state: full shapes, file names and image sizes.

The shapes become the column `SHAPE` of the report's tables. A row is keypoints `[K, 2 or 3]` or a
polygon `[V, 2]`, in the coordinates of its box; or a mask, as a `MaskCrop` or as a valid RLE in
any form that the input may have.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraymetrics._array.backend import as_floats
from arraymetrics._array.scans import cumsum
from arraymetrics._array.transfer import as_host_array, to_host
from arraymetrics._core.accumulator import State, Table
from arraymetrics._core.arguments import REALS, parse_per_sample_array
from arraymetrics._instances.geometry import get_shape_type
from arraymetrics._instances.geometry.keypoints import KEYPOINTS
from arraymetrics._instances.geometry.mask_field import LazyRles, to_binary_masks
from arraymetrics._instances.geometry.masks import MASKS, RLE
from arraymetrics._instances.geometry.polygons import POLYGONS
from arraymetrics._instances.inputs.fields import Role
from arraymetrics._instances.inputs.formats import Inputs, parse_input
from arraymetrics._metrics.average_precision.settings import Settings
from arraymetrics._metrics.average_precision.state.tables import IMAGES, PREDS, TARGETS, MatchTable
from arraymetrics.report._detection.host_matches import HostMatches
from arraymetrics.report._detection.images import Images

SHAPE = "shape"
_INPUT_POSITION = "input_position"

# By IoU type, the key of the shapes in the user's input and in the tables of `SourceData`. A box
# is in the state already.
_INPUT_KEYS = {"bbox": None, "segm": MASKS, "keypoints": KEYPOINTS, "polygon": POLYGONS}
_SOURCE_KEYS = _INPUT_KEYS | {"segm": RLE}


class SourceData(NamedTuple):
    """The input of a state. Its images and rows are the state's valid ones, in order of arrival.

    Attributes:
        preds: NumPy columns `[preds, ...]`. The report copies "keypoints", "polygons" or "rle",
            and "index", which replaces the state's. Any of them may be absent.
        targets: Likewise.
        file_names: `[images]`, the path of each image's file. A value that is no string is skipped.
        image_sizes: `[images, 2]`, the height and width that the annotations give, or zeros.
    """

    preds: Table | None = None
    targets: Table | None = None
    file_names: Sequence[Any] | None = None
    image_sizes: np.ndarray | None = None


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class MaskCrop:
    """The pixels of a dense mask within its bounding box.

    Attributes:
        bits: uint8 `[box height, bytes]`, each row packed by `numpy.packbits`.
        image_size: The height and width of the whole mask.
    """

    bits: np.ndarray
    image_size: tuple[int, ...]


def add_input_positions(state: State) -> State:
    """Add each valid image's position, which identifies the copy that deduplication keeps."""
    images = state.tables[IMAGES]
    positions = cumsum(images[PREDS] >= 0) - 1
    return state._replace(tables=state.tables | {IMAGES: images | {_INPUT_POSITION: positions}})


def attach_source(
    source: SourceData, input_images: Table, matches: HostMatches, images: Images
) -> tuple[HostMatches, Images]:
    """Add the contents of `source` to a report's tables and images.

    Args:
        source: The input of the state.
        input_images: The state's table of images before deduplication.
        matches: The deduplicated state, after `add_input_positions`.
        images: Its images.
    """
    positions = matches.get_column(IMAGES, _INPUT_POSITION)
    tables = dict(matches.table.tables)
    shape_key = _SOURCE_KEYS.get(get_shape_type(matches.iou_type))
    for table_name, columns in ((PREDS, source.preds or {}), (TARGETS, source.targets or {})):
        input_offsets = _find_input_offsets(input_images, table_name)[positions]
        shifts = input_offsets - matches.get_image_offsets(table_name)[:-1]
        rows = shifts[matches.get_image_indices(table_name)]
        rows += np.arange(len(rows))
        for name, key in ((SHAPE, shape_key), ("index", "index")):
            if key is not None and key in columns:
                tables[table_name] = tables[table_name] | {name: columns[key][rows]}
    if source.file_names is not None:
        names = [source.file_names[position] for position in positions.tolist()]
        pairs = zip(names, images.file_names, strict=True)
        file_names = [name if isinstance(name, str) else default for name, default in pairs]
        images = images._replace(file_names=np.array(file_names, object))
    if source.image_sizes is not None:
        images = images._replace(sizes=np.reshape(source.image_sizes, (-1, 2))[positions])
    return dataclasses.replace(matches, table=MatchTable(tables)), images


def _find_input_offsets(input_images: Table, table_name: str) -> np.ndarray:
    """Find the valid row `[valid images + 1]` of a state's table at which each image starts."""
    row_counts = to_host(input_images[table_name])[to_host(input_images[PREDS]) >= 0]
    return np.cumulative_sum(row_counts, dtype=int, include_initial=True)


def copy_input_data(
    settings: Settings, state: State, preds: Inputs, target: Inputs, valid: Any, image_sizes: Any
) -> SourceData:
    """Copy the shapes and the image sizes from the validated arguments that produced `state`."""
    iou_type, sizes = settings.iou_type[0], None
    is_valid = None if valid is None else as_host_array(valid).astype(bool).reshape(-1)
    if image_sizes is not None:
        column = parse_per_sample_array("image_sizes", image_sizes, (len(image_sizes), 2), REALS)
        sizes = to_host(as_floats(column)).astype(float)
        sizes = sizes if is_valid is None else sizes[is_valid]
    if (key := _INPUT_KEYS.get(get_shape_type(iou_type))) is None:
        return SourceData(image_sizes=sizes)

    def iter_shapes(role: Role, argument: Inputs, table_name: str) -> Iterator[Any]:
        inputs = parse_input(settings.schema.fields[role], role, argument)
        table = state.tables[table_name]
        is_valid_row = to_host(table["label"]) >= 0
        corners = MatchTable(state.tables).get_evidence(iou_type, table_name)[:4]
        boxes = np.stack([*map(to_host, corners)], axis=1)[is_valid_row]
        indices = to_host(table["index"])[is_valid_row]
        offsets = _find_input_offsets(state.tables[IMAGES], table_name).tolist()
        images = range(len(inputs.counts)) if is_valid is None else np.flatnonzero(is_valid)
        for position, image in enumerate(map(int, images)):
            rows = slice(offsets[position], offsets[position + 1])
            if rows.start == rows.stop:
                continue
            (shapes,) = inputs.get_chunks(key, image, image + 1)
            if key == MASKS:
                yield from _copy_masks(shapes, indices[rows], boxes[rows])
            else:
                points = to_host(as_floats(shapes))[indices[rows]].astype(np.float32)
                if sizes is not None:
                    points[..., :2] *= sizes[position, ::-1]
                yield from points

    pred_shapes = np.fromiter(iter_shapes("preds", preds, PREDS), object)
    target_shapes = np.fromiter(iter_shapes("target", target, TARGETS), object)
    source_key = RLE if key == MASKS else key
    return SourceData({source_key: pred_shapes}, {source_key: target_shapes}, image_sizes=sizes)


def _copy_masks(masks: Any, indices: np.ndarray, boxes: np.ndarray) -> list[Any]:
    """Copy one image's masks at `indices [rows]`, whose xyxy boxes are `boxes [rows, 4]`."""
    if isinstance(masks, LazyRles):
        return [dict(masks.rles[index]) for index in indices]
    pixels = to_host(to_binary_masks(masks))
    return [
        MaskCrop(np.packbits(pixels[index, top:bottom, left:right], axis=1), pixels.shape[1:])
        for index, (left, top, right, bottom) in zip(indices, boxes.astype(int), strict=True)
    ]
