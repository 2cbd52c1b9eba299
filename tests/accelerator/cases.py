"""The metrics, settings and NumPy inputs that are checked and timed."""

import math
import string
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

import arraymetrics as am
from tests.benchmarks import workloads
from tests.benchmarks.segmentation import make_street_maps
from tests.benchmarks.transfer import map_arrays
from tests.benchmarks.workloads import Dataset, Image
from tests.panoptic import samples as panoptic_samples

BATCH_SIZE = 32
MAP, SPOTTING = "MeanAveragePrecision", "TextSpotting"
CER, WER = "CharErrorRate", "WordErrorRate"
OCR_ACCURACY, EDIT_DISTANCE = "OCRAccuracy", "NormalizedEditDistance"
SEMANTIC, PANOPTIC = "SemanticIoU", "PanopticQuality"
METRIC_FUNCTIONS = {
    MAP: am.mean_average_precision,
    SPOTTING: am.text_spotting,
    SEMANTIC: am.semantic_iou,
    PANOPTIC: am.panoptic_quality,
    OCR_ACCURACY: am.ocr_accuracy,
    CER: am.char_error_rate,
    WER: am.word_error_rate,
    EDIT_DISTANCE: am.normalized_edit_distance,
}


@dataclass(frozen=True, eq=False)
class Case:
    """A metric with its settings and data.

    Attributes:
        metric: The name of the metric class.
        make_data: Takes a number of images or texts, and returns predictions and targets.
        timed_batch_count: The number of batches in a timed epoch; 0 if the case is not timed.
        max_update_syncs: The maximum number of host synchronizations in torch's `update`.
        is_exact: Whether the results must equal NumPy's bit for bit.
        is_compared_with_peers: Whether the Rust evaluators are benchmarked on this case.
    """

    name: str
    metric: str
    make_data: Callable[[int], tuple]
    settings: dict = field(default_factory=dict)
    batch_size: int = BATCH_SIZE
    timed_batch_count: int = 0
    max_update_syncs: int = 0
    is_exact: bool = False
    is_compared_with_peers: bool = False

    @property
    def has_images(self) -> bool:
        return self.metric in (MAP, SPOTTING)

    @property
    def is_timed(self) -> bool:
        return self.timed_batch_count > 0

    @cache  # noqa: B019 (cases live as long as the process)
    def make_batches(self, batch_count: int, input_format: str) -> list[tuple]:
        """Make `batch_count` pairs of predictions and targets, in format "lists" or "padded"."""
        sample_count = batch_count * self.batch_size
        inputs = self.make_data(sample_count)
        if self.has_images and input_format == "padded":
            inputs = [workloads.pad_images(images) for images in inputs]
        return [
            tuple(_slice_samples(data, slice(start, start + self.batch_size)) for data in inputs)
            for start in range(0, sample_count, self.batch_size)
        ]


def _slice_samples(data, samples: slice):
    if isinstance(data, dict):
        return {key: _slice_samples(values, samples) for key, values in data.items()}
    return data[samples]


def load_coco_case(ground_truth_path: Path, results_path: Path) -> Case:
    """Load the boxes of COCO files as a case, in the float32 xyxy format that detectors return."""
    from arraymetrics.coco import load_coco

    def convert_image(image: Image) -> Image:
        # Keep only the fields that every COCO evaluator reads.
        image = {key: values for key, values in image.items() if key in field_names}
        image["boxes"] = am.box_convert(image["boxes"], in_fmt="xywh", out_fmt="xyxy")
        return map_arrays(lambda x: np.float32(x) if x.dtype == np.float64 else x, image)

    def select_images(image_count: int) -> Dataset:
        """Return the first `image_count` images, with empty ones after the end of the files."""
        return tuple(
            (images + [workloads.make_empty_image(images[0])] * image_count)[:image_count]
            for images in (preds, targets)
        )

    field_names = ("boxes", "labels", "scores", "iscrowd", "area")
    dataset = load_coco(ground_truth_path, results_path, "bbox").to_lists()
    preds, targets = ([convert_image(image) for image in images] for images in dataset)
    batch_count = math.ceil(len(targets) / BATCH_SIZE)
    name = results_path.name
    return Case(
        name, MAP, select_images, timed_batch_count=batch_count, is_compared_with_peers=True
    )


def make_boxes(image_count: int, spec_name: str = "coco", seed: int = 0) -> Dataset:
    spec = replace(workloads.DATASET_SPECS[spec_name], image_count=image_count)
    return workloads.make_box_dataset(spec, seed)


def _make_integer_boxes(image_count: int) -> Dataset:
    """Make tied scores, and boxes on a grid, so that many IoUs are exactly on a threshold."""
    return tuple(
        [image | {"boxes": (image["boxes"] / 8).round() * 8} for image in images]
        for images in workloads.quantize_scores(*make_boxes(image_count))
    )


def _make_perfect_boxes(image_count: int) -> Dataset:
    targets = [image | {"iscrowd": 0 * image["iscrowd"]} for image in make_boxes(image_count)[1]]
    preds = [
        {"boxes": image["boxes"], "labels": image["labels"], "scores": image["boxes"][:, 0]}
        for image in targets
    ]
    return preds, targets


def _make_tied_ious(image_count: int) -> Dataset:
    """Make a top prediction with an IoU of 2/3 with both targets. It must match the second."""
    boxes = np.float32([[0, 0, 6, 6], [0, 0, 6, 4], [0, 0, 6, 9]])
    labels, scores = np.zeros(2, np.int64), np.float32([0.9, 0.8])
    scales = range(1, image_count + 1)
    preds = [{"boxes": boxes[:2] * scale, "labels": labels, "scores": scores} for scale in scales]
    return preds, [{"boxes": boxes[1:] * scale, "labels": labels} for scale in scales]


def _make_lvis_boxes(image_count: int) -> Dataset:
    preds, targets = make_boxes(image_count)
    for pred, target in zip(preds, targets, strict=True):
        target["negative_labels"] = np.setdiff1d(pred["labels"], target["labels"])[:12]
        target["not_exhaustive_labels"] = np.unique(target["labels"])[::4]
        target["ignore"] = target.pop("iscrowd")
    return preds, targets


def _make_openimages_boxes(image_count: int) -> Dataset:
    preds, targets = _make_integer_boxes(image_count)
    for pred, target in zip(preds, targets, strict=True):
        absent_labels = np.setdiff1d(pred["labels"], target["labels"])
        target["negative_labels"], target["positive_labels"] = (
            absent_labels[:12],
            absent_labels[-2:],
        )
        target["is_group_of"] = np.arange(len(target.pop("iscrowd"))) % 4 == 1
    return preds, targets


def _make_voc_boxes(image_count: int) -> Dataset:
    preds, targets = _make_integer_boxes(image_count)
    for target in targets:
        target["difficult"] = target.pop("iscrowd")
    return preds, targets


def _make_rotated_boxes(image_count: int) -> Dataset:
    return tuple(
        [image | {"polygons": np.float32(image["polygons"])} for image in images]
        for images in workloads.make_aerial_dataset(image_count)
    )


def _make_words(image_count: int) -> Dataset:
    """Make concave polygons with texts, on a sheared grid so that many IoUs are exactly 0.5."""
    rng = np.random.default_rng(0)
    polygon = np.array([[0, 0], [2, 1], [4, 0], [4, 4], [2, 3], [0, 4]])

    def sample_image(texts: np.ndarray) -> Image:
        count = rng.integers(1, 30)
        points = rng.integers(0, 16, (count, 1, 2)) + polygon * rng.integers(2, 5, (count, 1, 2))
        return {
            "polygons": np.float32(points @ [[11, 3], [-2, 7]]),
            "texts": texts[rng.integers(0, len(texts), count)],
            "labels": np.zeros(count, np.int64),
        }

    logits = np.eye(5, dtype=np.float32)[[[1, 2, 3, 0], [1, 2, 3, 4], [1, 2, 0, 0]]]
    codes = am.character_codes(["ABC", "abcd", "ab!", "###"])
    return tuple([sample_image(texts) for _ in range(image_count)] for texts in (logits, codes))


def _make_word_boxes(image_count: int) -> Dataset:
    """Replace the polygons of `_make_words` by their bounding boxes, as xywh."""
    dataset = _make_words(image_count)
    for image in (*dataset[0], *dataset[1]):
        polygons = image.pop("polygons")
        image["boxes"] = np.concat([polygons.min(axis=1), np.ptp(polygons, axis=1)], axis=1)
    return dataset


def _make_label_maps(image_count: int) -> tuple[np.ndarray, ...]:
    return make_street_maps((image_count, 512, 512), np.uint8, noise=0.01)


def _make_pixel_logits(image_count: int) -> tuple[np.ndarray, np.ndarray]:
    preds, target = make_street_maps((image_count, 256, 256), np.int64, noise=0.01)
    return np.float32(preds[:, None] == np.arange(19)[:, None, None]), target


def _make_segment_maps(image_count: int) -> tuple[dict, ...]:
    images = panoptic_samples.make_images(image_count, scale=32)
    return tuple(map(panoptic_samples.to_padded, images))


def _make_segment_pairs(image_count: int) -> tuple[np.ndarray, ...]:
    images = panoptic_samples.make_images(image_count, fits_pairs=True, scale=32)
    return tuple(map(panoptic_samples.to_pairs, images))


def _bind_ctc_shape(frame_count: int, class_count: int) -> Callable[[int], tuple]:
    return partial(workloads.make_ctc_batch, frame_count=frame_count, class_count=class_count)


def _make_all_substitutions(text_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Make logits that substitute every target character, so that the error rate is exactly 1."""
    target = workloads.make_ctc_batch(text_count, 40, 40)[1]
    logits = np.eye(97, dtype=np.float32)[np.where(target > 0, 50 + np.arange(13), 0)]
    return logits, target


_make_masks = partial(workloads.make_mask_dataset, height=240, width=320)
_make_keypoints = workloads.make_keypoint_dataset
_make_speech = _bind_ctc_shape(500, 32)
_make_ocr_lines = _bind_ctc_shape(40, 97)

_LETTERS = {"alphabet": " " + string.ascii_letters[:30], "target_format": "classes"}
_MIXED_WORDS = _LETTERS | {
    "alphabet": " abcdefghijklmnopqrst今天空气很好我们的中",
    "word_unit": "mixed",
}
_NORMALIZED_BOXES = {"alphabet": "abcd", "box_format": "xywh", "ignore_punctuation": True}
_19_CLASSES = {"num_classes": 19}
_THINGS_AND_STUFFS = {"things": (0, 3, 7), "stuffs": (2, 5)}
_ALL_OUTPUTS = {"class_metrics": True, "extended_summary": True}
_IOU_UP_TO_ONE = {"iou_thresholds": [0.5, 0.75, 1.0], "max_detection_thresholds": [100, 200, 300]}
_LVIS = {"protocol": "lvis", "class_frequencies": {label: "rcf"[label % 3] for label in range(80)}}

# In order of importance, because `--minutes` skips the last ones.
CASES = [
    Case("boxes", MAP, make_boxes, timed_batch_count=157, is_compared_with_peers=True),
    Case("CER", CER, _make_speech, timed_batch_count=157),
    Case("masks", MAP, _make_masks, {"iou_type": "segm"}, timed_batch_count=8, max_update_syncs=3),
    Case("keypoints", MAP, _make_keypoints, {"iou_type": "keypoints"}, timed_batch_count=157),
    Case(
        "polygons",
        MAP,
        _make_rotated_boxes,
        {"iou_type": "polygon"},
        batch_size=8,
        timed_batch_count=32,
    ),
    Case("spotting", SPOTTING, _make_words, {"alphabet": "abcd"}, timed_batch_count=16),
    Case("WER", WER, _make_speech, {"separator": 1}, timed_batch_count=157),
    Case("OCR accuracy", OCR_ACCURACY, _make_ocr_lines, batch_size=256, timed_batch_count=40),
    Case("edit distance", EDIT_DISTANCE, _make_ocr_lines, batch_size=256, timed_batch_count=40),
    Case("semantic", SEMANTIC, _make_label_maps, _19_CLASSES, batch_size=8, timed_batch_count=32),
    Case("semantic logits", SEMANTIC, _make_pixel_logits, _19_CLASSES, batch_size=8),
    Case("panoptic", PANOPTIC, _make_segment_maps, _THINGS_AND_STUFFS, 8, timed_batch_count=16),
    Case(
        "panoptic pairs", PANOPTIC, _make_segment_pairs, _THINGS_AND_STUFFS, 8, timed_batch_count=8
    ),
    Case("integer boxes", MAP, _make_integer_boxes, _ALL_OUTPUTS),
    Case("perfect boxes", MAP, _make_perfect_boxes, _IOU_UP_TO_ONE, is_exact=True),
    Case("tied IoUs", MAP, _make_tied_ious),
    Case(
        "dense boxes",
        MAP,
        partial(make_boxes, spec_name="dense"),
        {"max_detection_thresholds": [1, 10, 300]},
        timed_batch_count=32,
    ),
    Case(
        "boundaries",
        MAP,
        _make_masks,
        {"iou_type": "boundary"},
        batch_size=8,
        timed_batch_count=8,
        max_update_syncs=3,
    ),
    Case("class-agnostic boxes", MAP, make_boxes, {"average": "micro"}),
    Case("LVIS", MAP, _make_lvis_boxes, _LVIS),
    Case(
        "Open Images", MAP, _make_openimages_boxes, {"protocol": "openimages"}, timed_batch_count=32
    ),
    Case("VOC", MAP, _make_voc_boxes, {"protocol": "voc07"}),
    Case("diagnostics", MAP, _make_integer_boxes, {"diagnostics": True}),
    Case("word spotting", SPOTTING, _make_words, {"alphabet": "abcd", "word_spotting": True}),
    Case("beam search", CER, _bind_ctc_shape(60, 32), {"beam_width": 5}),
    Case("WER of letters", WER, _bind_ctc_shape(120, 32), _LETTERS | {"ignore_case": True}),
    Case("mixed WER", WER, _bind_ctc_shape(120, 32), _MIXED_WORDS),
    Case("spotting boxes", SPOTTING, _make_word_boxes, _NORMALIZED_BOXES),
    Case("all substituted", CER, _make_all_substitutions, is_exact=True),
]
CASES_BY_NAME = {case.name: case for case in CASES}


def list_utility_calls() -> list[tuple[str, Callable, tuple]]:
    """List the public functions that are not metrics, each with its name and arguments."""
    logits, target = workloads.make_ctc_batch(BATCH_SIZE, 300, 32)
    decoded = am.ctc_greedy_decode(logits)[0]
    boxes = make_boxes(1)[0][0]["boxes"]
    polygons = _make_words(1)[0][0]["polygons"]
    return [
        ("ctc_greedy_decode", am.ctc_greedy_decode, (logits,)),
        ("ctc_decode_spans", am.ctc_decode_spans, (logits,)),
        ("edit_distance", am.edit_distance, (decoded, np.where(target > 0, target, -1))),
        ("box_iou", am.box_iou, (boxes, boxes[::-1].copy())),
        ("polygon_iou", am.polygon_iou, (polygons, polygons + 3)),
        ("box_convert", partial(am.box_convert, in_fmt="xyxy", out_fmt="cxcywh"), (boxes / 640,)),
    ]
