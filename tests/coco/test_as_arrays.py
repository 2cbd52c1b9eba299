"""The same data as files and as arrays gives the same result, under any settings."""

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics.coco import load_coco
from tests.coco.samples import SIGMAS, make_random_files, omit_keys, truncate_keypoints, write_files

pytestmark = pytest.mark.filterwarnings("ignore:.*pycocotools would not honor")

SETTINGS = {
    "iou_thresholds": [None, [0.5], [0, 0.3, 0.75], [0.9, 0.1]],
    "rec_thresholds": [None, [0, 0.5, 1]],
    "max_detection_thresholds": [None, [1], [2, 3, 300]],
    "average": ["macro", "micro"],
    "area_ranges": [None, {}, {"tiny": (0, 900), "rest": (900, 1e9)}],
}
# The IoU type, the results' shapes, and whether their areas are those that arrays have.
CASES = [
    ("bbox", ["bbox"], True),
    ("bbox", ["segmentation"], False),
    ("segm", ["segmentation"], True),
    ("segm", ["bbox", "segmentation"], False),
    ("keypoints", ["keypoints"], True),
    ("keypoints", ["bbox", "keypoints"], True),
]


def perturb_annotation(rng, annotation):
    for key, fraction in (("area", 0.3), ("iscrowd", 0.3), ("num_keypoints", 0.5)):
        annotation = omit_keys(annotation, key) if rng.random() < fraction else annotation
    for key, value in (("ignore", 1), ("difficult", True), ("segmentation", [])):
        annotation = annotation | {key: value} if rng.random() < 0.1 else annotation
    return annotation


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("iou_type", "shapes", "same_areas"), CASES)
def test_files_and_arrays_give_equal_results(tmp_path, iou_type, shapes, same_areas, seed):
    rng = np.random.default_rng([seed, CASES.index((iou_type, shapes, same_areas))])
    ground_truth, results = make_random_files(seed, shapes, images=8)
    ground_truth["annotations"] = [
        perturb_annotation(rng, annotation) for annotation in ground_truth["annotations"]
    ]
    skeletons = {"sigmas": [None, SIGMAS[70]]} if iou_type == "keypoints" else {}
    if skeletons and seed % 2:
        ground_truth["annotations"], results = (
            truncate_keypoints(ground_truth["annotations"]),
            truncate_keypoints(results),
        )
        skeletons = {"sigmas": [SIGMAS | {9: SIGMAS[70]}]}
    files = load_coco(*write_files(tmp_path, ground_truth, results), iou_type)
    lists = files.to_lists()
    for _ in range(3):
        settings = {k: v[rng.integers(len(v))] for k, v in (SETTINGS | skeletons).items()}
        settings |= {} if same_areas else {"area_ranges": {}}
        report = files.report(**settings)
        result = am.mean_average_precision(
            *lists, iou_type=iou_type, box_format="xywh", class_metrics=True, **settings
        )
        assert report.summary["map"] > 0
        expected = {key: float(result[key]) for key in report.summary}
        assert report.summary == pytest.approx(expected, abs=1e-12)
        is_present = np.isin(report.classes, result["classes"])
        assert report.per_class["map"][is_present] == pytest.approx(
            result["map_per_class"], abs=1e-12
        )
