"""The images of a detection report: their ids and names, subsets, and digests of their targets."""

import dataclasses
from typing import NamedTuple

import numpy as np

from arraymetrics._array.rows import take_rows
from arraymetrics._array.transfer import to_host
from arraymetrics._core.accumulator import Table
from arraymetrics._metrics.average_precision.state.ids import hash_image_rows
from arraymetrics._metrics.average_precision.state.tables import IMAGES, PREDS, TARGETS, MatchTable
from arraymetrics.report._detection.host_matches import HostMatches
from arraymetrics.report._image_ids import (
    ImageNames,
    get_default_file_names,
    get_id_hint,
    resolve_image_names,
)


class Images(NamedTuple):
    """A report's images.

    The tables are sorted by image id, which breaks ties in score. Results for users follow the
    order of the input.
    """

    ids: np.ndarray  # [images], in the order of the tables
    input_order: np.ndarray  # [images]: the row in the tables of each image of the input
    file_names: np.ndarray  # [images] strings, in the order of the tables; "" if it is unknown
    sizes: np.ndarray  # [images, 2], the height and width that the annotations give, or zeros

    @property
    def id_hint(self) -> str:
        """A sentence to append to a message if the ids look like hashes of names, or ""."""
        return get_id_hint(self.ids)


def build_images(
    input_images: Table, matches: HostMatches, has_ids: bool, image_names: ImageNames | None
) -> Images:
    """Identify the images of `matches`. An id that is a string serves as the file name.

    Args:
        input_images: The state's table of images before deduplication, in the order of the input.
        matches: The deduplicated state.
        has_ids: Whether the user passed `image_ids`. If not, an image's id is its index.
        image_names: Names to use instead of the ids.
    """
    if has_ids:
        input_ids = to_host(input_images["id"])[to_host(input_images[PREDS]) >= 0]
        _, first_occurrence = np.unique(input_ids, return_index=True)
        ids, input_order = matches.get_column(IMAGES, "id"), np.argsort(first_occurrence)
    else:
        ids = input_order = np.arange(len(matches.get_column(IMAGES, PREDS)))
    if image_names is not None:
        ids = resolve_image_names(ids, has_ids, image_names)
    return Images(ids, input_order, get_default_file_names(ids), np.zeros((len(ids), 2)))


def select_images(
    matches: HostMatches, images: Images, input_mask: np.ndarray
) -> tuple[HostMatches, Images]:
    """Keep the images in `input_mask [images]`, which is in the order of the input."""
    is_selected = np.zeros(len(input_mask), bool)
    is_selected[images.input_order] = input_mask
    row_masks = {name: is_selected[matches.get_image_indices(name)] for name in (PREDS, TARGETS)}
    tables = dict(matches.table.tables)
    for name, row_mask in (row_masks | {IMAGES: is_selected}).items():
        rows: np.ndarray = np.flatnonzero(row_mask)
        tables[name] = take_rows(tables[name], rows)
    new_rows = np.cumsum(is_selected) - 1
    return (
        dataclasses.replace(matches, table=MatchTable(tables)),
        Images(
            images.ids[is_selected],
            new_rows[images.input_order[input_mask]],
            images.file_names[is_selected],
            images.sizes[is_selected],
        ),
    )


def hash_target_labels(matches: HostMatches) -> list[int]:
    """Hash, for each image, the class ids and the area bits of its targets."""
    label, areas = matches.targets
    class_hashes = np.array(
        [hash(class_id) % 2**31 for class_id in matches.class_ids.tolist()], int
    )
    is_valid: np.ndarray = np.ones(len(label), bool)
    hashes = hash_image_rows(
        [class_hashes[label], areas],
        is_valid,
        matches.get_image_indices(TARGETS),
        len(matches.get_column(IMAGES, TARGETS)),
    )
    return np.asarray(hashes).tolist()
