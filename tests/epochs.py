"""A small data set for each metric, for the tests of states, devices and frameworks.

The stored sample states were computed from these data sets, which therefore must never change.
"""

import functools
from dataclasses import dataclass

import numpy as np

import arraymetrics as am
from arraymetrics._array.pytree import list_leaves, map_leaves
from tests.backends import to_numpy

SAMPLES = 37
CLASSES = 3
ALPHABET = "abc "
DETECTION = ("boxes", "masks", "keypoints")
TEXT = ("ocr", "cer", "wer", "ned")
NAMES = (*DETECTION, *TEXT)
# To save time, these run only in the tests of several processes and of stored states.
EXTRA_DETECTION = ("boundary", "openimages")
SEGMENTATION = ("semantic", "panoptic")
EXTRA_NAMES = (*EXTRA_DETECTION, *SEGMENTATION)
# The stored sample states, by format version. Each holds the first 16 samples of a data set, and
# is never regenerated.
STORED = [(name, version) for version in (1, 2) for name in NAMES if (name, version) != ("ned", 1)]
STORED += [(name, 2) for name in EXTRA_NAMES]


@dataclass(frozen=True)
class Epoch:
    """A metric and its data set. `preds` and `target` are padded, with samples along axis 0."""

    class_name: str
    function_name: str
    settings: dict
    preds: object
    target: object

    @property
    def is_detection(self):
        return isinstance(self.preds, dict)

    def get_batch(self, rows, size=None, ids=True):
        """Return `(preds, target, keywords)` for the samples at the indices `rows`.

        If `size` is set, the batch is padded to it with other samples, whose `valid` is False.
        `ids` adds `image_ids` to the keywords of a detection batch.
        """
        rows, keywords = np.array(rows, np.int32), {}
        if size:
            keywords["valid"] = np.arange(size) < len(rows)
            rows = np.concat([rows, np.arange(size - len(rows), dtype=np.int32)])
        if ids and self.is_detection:
            keywords["image_ids"] = rows
        return *map_leaves(lambda column: column[rows], (self.preds, self.target)), keywords

    def get_list_batch(self, rows, ids=True):
        """Return the same as `get_batch`, but with a list of dicts, one per image."""
        *inputs, keywords = self.get_batch(rows, ids=ids)
        return *(map(_split_by_image, inputs) if self.is_detection else inputs), keywords

    def compute_expected(self, rows=range(SAMPLES), ids=True, **settings):
        """Return the NumPy function's result, which other tests compare with the references."""
        preds, target, keywords = self.get_batch(rows, ids=ids)
        return getattr(am, self.function_name)(
            preds, target, **keywords, **self.settings | settings
        )


def split_into_batches(rows, size):
    return [list(rows)[start : start + size] for start in range(0, len(rows), size)]


def assert_same(result, expected, tolerance=1e-6):
    result, expected = to_numpy((result, expected))
    if isinstance(expected, dict):
        assert result.keys() == expected.keys()
    for actual_leaf, expected_leaf in zip(
        list_leaves(_sort_by_key(result)), list_leaves(_sort_by_key(expected)), strict=True
    ):
        np.testing.assert_allclose(
            actual_leaf, expected_leaf, rtol=0, atol=tolerance, equal_nan=False
        )


def _sort_by_key(result):
    return dict(sorted(result.items())) if isinstance(result, dict) else result


def _split_by_image(columns):
    is_valid = columns["labels"] >= 0
    return [
        {
            key: column[index] if key.endswith("_labels") else column[index][is_valid[index]]
            for key, column in columns.items()
        }
        for index in range(len(is_valid))
    ]


def _make_images(rng):
    """Generate targets and nearby predictions with many tied scores. Some images have none."""
    corner = rng.randint(0, 60, (SAMPLES, 4, 2))
    boxes = np.concat([corner, corner + rng.choice([20, 40, 60, 110], corner.shape)], axis=-1)
    points = corner[:, :, None] + rng.randint(0, 20, (SAMPLES, 4, 3, 2))
    labels, target_indices = rng.randint(0, CLASSES, (SAMPLES, 4)), [0, 1, 2, 3, 0, 1]
    preds = {
        "boxes": np.float32(boxes[:, target_indices] + rng.randint(-4, 5, (SAMPLES, 6, 4))),
        "keypoints": np.float32(points[:, target_indices] + rng.randint(-4, 5, (SAMPLES, 6, 3, 2))),
        "labels": np.where(rng.rand(SAMPLES, 6) < 0.8, labels[:, target_indices], 0),
        "scores": np.float32(rng.randint(1, 8, (SAMPLES, 6)) / 8),
    }
    target = {
        "boxes": np.float32(boxes),
        "keypoints": np.float32(np.concat([points, np.ones_like(points[..., :1])], axis=-1)),
        "labels": labels,
        "iscrowd": rng.rand(SAMPLES, 4) < 0.1,
    }
    for columns in (preds, target):
        width = columns["labels"].shape[1]
        is_valid = np.arange(width) < rng.randint(0, width + 3, (SAMPLES, 1))
        columns["labels"] = np.int32(np.where(is_valid, columns["labels"], -1))
        left, top, right, bottom = np.moveaxis(columns["boxes"], -1, 0)[..., None, None]
        y, x = 4 * np.arange(41)[:, None], 4 * np.arange(43)
        columns["masks"] = (left <= x) & (x < right) & (top <= y) & (y < bottom)
    return preds, target


def _make_texts(rng):
    """Generate targets and their logits, with a blank after each character and random errors."""
    is_valid = np.arange(7) < rng.randint(1, 8, (SAMPLES, 1))
    classes = rng.randint(1, len(ALPHABET) + 1, is_valid.shape) * is_valid
    path = np.stack([classes, 0 * classes], axis=-1).reshape(SAMPLES, -1)
    path = np.where(rng.rand(*path.shape) < 0.1, rng.randint(0, 5, path.shape), path)
    codes = np.array([0, *map(ord, ALPHABET)], np.int32)
    return np.eye(len(codes), dtype=np.float32)[path], codes[classes]


def _make_panoptic_pairs(rng):
    """Generate pairs of a class and an instance in blocks. Class 255 is void in the targets."""
    blocks = np.stack([rng.randint(0, high, (SAMPLES, 4, 3)) for high in (CLASSES + 1, 2)], axis=-1)
    pairs = np.int32(blocks).repeat(4, axis=1).repeat(5, axis=2)
    preds = np.roll(pairs, 1, axis=2) % CLASSES
    return preds, np.where(pairs == CLASSES, 255, pairs)


@functools.cache
def make_epoch(name):
    rng = np.random.RandomState(0)  # its stream is stable across versions, unlike a Generator's
    if name in TEXT:
        names = {
            "ocr": ("OCRAccuracy", "ocr_accuracy"),
            "cer": ("CharErrorRate", "char_error_rate"),
            "wer": ("WordErrorRate", "word_error_rate"),
            "ned": ("NormalizedEditDistance", "normalized_edit_distance"),
        }
        return Epoch(*names[name], {"alphabet": ALPHABET}, *_make_texts(rng))
    if name == "semantic":
        label_maps = (pairs[..., 0] for pairs in _make_panoptic_pairs(rng))
        return Epoch("SemanticIoU", "semantic_iou", {"num_classes": CLASSES}, *label_maps)
    if name == "panoptic":
        settings = {"things": (0, 1), "stuffs": (2,)}
        return Epoch("PanopticQuality", "panoptic_quality", settings, *_make_panoptic_pairs(rng))
    settings, unused_keys = {
        "boxes": ({"class_metrics": True}, {"masks", "keypoints"}),
        "masks": ({"iou_type": ("bbox", "segm")}, {"keypoints"}),
        "keypoints": ({"iou_type": "keypoints", "sigmas": (0.125,) * 3}, {"masks"}),
        "boundary": ({"iou_type": "boundary", "dilation_ratio": 0.05}, {"boxes", "keypoints"}),
        "openimages": ({"protocol": "openimages"}, {"masks", "keypoints"}),
    }[name]
    preds, target = (
        {key: column for key, column in columns.items() if key not in unused_keys}
        for columns in _make_images(rng)
    )
    if name == "openimages":
        target["is_group_of"] = target.pop("iscrowd")
        labels = np.int32(rng.randint(-1, CLASSES, (SAMPLES, 2)))
        target |= {"negative_labels": labels[:, :1], "positive_labels": labels[:, 1:]}
    return Epoch("MeanAveragePrecision", "mean_average_precision", settings, preds, target)
