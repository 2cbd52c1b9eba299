"""`CocoIndex`: the images and categories that the ground truth lists, by id and by name."""

import functools
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from arraymetrics.io._coco.schema import Category, Id, Image
from arraymetrics.io._coco.source import Source
from arraymetrics.io._directories import get_file_name

_EntryT = TypeVar("_EntryT", Image, Category)


class Entry(NamedTuple):
    """An image or a category: its value in the table columns, and its id in the file."""

    position: int
    id: Id


class CocoIndex:
    """The images and categories, sorted by id as pycocotools sorts them.

    The table columns "image" and "labels" are indices into `images` and `categories`.

    Attributes:
        images: The images, each once.
        categories: The name of each category by its id.
        listed_categories: The categories in the file's order, including duplicates.
        image_index: The index of each image by its id.
        category_index: The label of each category by its id.
        category_order: The label of each of `listed_categories`.
        mask_sizes: `[images, 2]`, height and width. An image's first mask replaces the zeros.
        keypoint_counts: `[categories]`. A category's first annotated keypoints replace the zero.
    """

    def __init__(self, source: Source, images: list[Image], categories: list[Category]) -> None:
        self._source = Source(source.name, None)  # workers get this object, but need no content
        self.listed_categories = categories
        self.images = _sort_unique(source, "image", images, ("file_name", "height", "width"))
        unique_categories = _sort_unique(source, "category", categories, ("name",))
        self.categories = {category.id: category.name for category in unique_categories}
        self.image_index = _build_id_index([image.id for image in self.images])
        self._category_ids = list(self.categories)
        self.category_index = _build_id_index(self._category_ids)
        self.category_order = [self.category_index[category.id] for category in categories]
        self.mask_sizes = np.zeros((len(self.images), 2), np.int64)
        self.keypoint_counts = np.zeros(len(self.categories), np.int64)

    def select_entries(self, image_indices: np.ndarray, labels: np.ndarray) -> "CocoIndex":
        """Return an index of only these images and categories. Both arrays must ascend."""
        selected_labels = set(labels.tolist())
        categories = [
            category
            for category in self.listed_categories
            if self.category_index[category.id] in selected_labels
        ]
        images = [self.images[index] for index in image_indices.tolist()]
        subset = CocoIndex(self._source, images, categories)
        subset.mask_sizes = self.mask_sizes[image_indices]
        subset.keypoint_counts = self.keypoint_counts[labels]
        return subset

    @functools.cached_property
    def image_sizes(self) -> np.ndarray:
        """`[images, 2]`, the height and width that the file gives, or zeros."""
        return np.array([*map(_get_image_size, self.images)], np.float64).reshape(-1, 2)

    @functools.cached_property
    def image_name_index(self) -> dict[Id, int]:
        """The index of each image by its path, file name and stem; -1 for an ambiguous name."""
        return _build_name_index(_list_file_aliases(image.file_name) for image in self.images)

    @functools.cached_property
    def category_name_index(self) -> dict[Id, int]:
        """`category_index`, extended by the names that cannot be mistaken for an id."""
        index_by_name = _build_name_index(
            [name] if isinstance(name, str) and not name.isdecimal() else []
            for name in self.categories.values()
        )
        return index_by_name | self.category_index

    @functools.cached_property
    def _folded_category_index(self) -> dict[Id, int]:
        return _build_name_index(
            [name.casefold()] if isinstance(name, str) else [] for name in self.categories.values()
        )

    def find_category(self, name: str) -> Entry | None:
        """Find the only category with `name`, in any case. A number is not taken for a name."""
        label = -1 if name.isdecimal() else self._folded_category_index.get(name.casefold(), -1)
        return Entry(label, self._category_ids[label]) if name and label >= 0 else None

    def find_image(self, path: str) -> Entry | None:
        """Find the only image with the `file_name` `path`, or else with its last component."""
        index_by_name = self.image_name_index
        index = index_by_name.get(path, index_by_name.get(get_file_name(path), -1))
        return Entry(index, self.images[index].id) if path and index >= 0 else None

    def describe_category(self, label: int) -> str:
        """Name a category by its id and, if it has one, its name."""
        category_id, name = list(self.categories.items())[label]
        return f"category {category_id!r}" + ("" if name is None else f" ({name})")


def _get_image_size(image: Image) -> tuple[float, float]:
    """Return the height and width, or zeros if either is missing or not a number."""
    try:
        return float(image.height), float(image.width)
    except (TypeError, ValueError):
        return 0, 0


def _sort_unique(
    source: Source, noun: str, entries: list[_EntryT], keys: Sequence[str]
) -> list[_EntryT]:
    """Sort `entries` by id and drop duplicates. Raise if two with one id differ in `keys`."""
    entry_by_id = {entry.id: entry for entry in entries}
    has_duplicates = len(entry_by_id) < len(entries)
    for entry in entries if has_duplicates else ():
        for key in keys:
            first, last = getattr(entry, key), getattr(entry_by_id[entry.id], key)
            if first and last and first != last:
                raise ValueError(
                    f"{source} lists the {noun} id {entry.id!r} twice, with the `{key}` {first!r} "
                    f"and {last!r}, so their annotations cannot be distinguished. Give each {noun} "
                    "a unique id, for example by renumbering files before merging them."
                )
    integers_first = sorted(entry_by_id, key=lambda key: (isinstance(key, str), key))
    return [entry_by_id[key] for key in integers_first]


def _build_id_index(ids: list[Id]) -> dict[Id, int]:
    """Map each id to its index. 7 and "7" are aliases, unless both are in `ids`."""
    aliases: dict[Id, int] = {}
    for index, value in enumerate(ids):
        if isinstance(value, int):
            aliases[str(value)] = index
        elif value.isdecimal() and str(int(value)) == value:
            aliases[int(value)] = index
    return aliases | {value: index for index, value in enumerate(ids)}


def _list_file_aliases(path: Any) -> list[Id]:
    """List the values by which a result may refer to the image whose `file_name` is `path`."""
    if not isinstance(path, str):
        return []
    name = get_file_name(path)
    stem = name.rpartition(".")[0] or name
    aliases = [path, name, stem]
    if not path.isascii():  # macOS may write a name in NFD
        aliases += [unicodedata.normalize(form, x) for form in ("NFC", "NFD") for x in aliases]
    # Ultralytics writes a stem of digits as a number.
    return [*aliases, *([int(stem)] if stem.isdecimal() else [])]


def _build_name_index(names_by_entry: Iterable[Sequence[Id]]) -> dict[Id, int]:
    """Map each name to the index of its entry, or to -1 if several entries have it."""
    index_by_name: dict[Id, int] = {}
    for index, names in enumerate(names_by_entry):
        for name in names:
            index_by_name[name] = index if index_by_name.get(name, index) == index else -1
    return index_by_name
