"""Files that would give a misleading result raise or warn, and valid files do neither."""

import json

import numpy as np
import pytest

from arraymetrics.coco import load_coco
from arraymetrics.io._coco import validation
from tests.coco.samples import (
    SMALL_MAP,
    assert_summary,
    evaluate_files,
    make_polygon_files,
    make_random_files,
    make_small_files,
    run_pycocotools,
    write_files,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

SHAPE_KEYS = {"bbox": "bbox", "segm": "segmentation", "keypoints": "keypoints"}


def map_field(rows, key, transform):
    return [row | {key: transform(row[key])} for row in rows]


@pytest.mark.parametrize("step", [-1, 1])
def test_shifted_listed_ids_warn(tmp_path, step):
    ground_truth, results = make_small_files()
    ground_truth["categories"] += [{"id": 0, "name": "objects"}, {"id": 3, "name": "other"}]
    paths = write_files(
        tmp_path, ground_truth, map_field(results, "category_id", lambda n: n + step)
    )
    with pytest.warns(
        UserWarning, match=f"labels look shifted.*one too {'high' if step > 0 else 'low'}"
    ):
        report = load_coco(*paths).report()
    assert_summary(report.summary, run_pycocotools(paths).stats)


@pytest.mark.parametrize("iou_type", SHAPE_KEYS)
@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ({3: 2, 9: 8, 70: 69}, "one too low"),
        ({3: "4", 9: "10", 70: "71"}, "one too high"),
        ({3: 0, 9: 1, 70: 3}, "from 0 among the categories in order of id"),
        ({3: 1, 9: 2, 70: 4}, "from 1 among the categories in order of id"),
        ({70: 0, 3: 1, 9: 2}, "from 0 in the list"),
    ],
)
def test_shifted_unlisted_ids_raise(tmp_path, iou_type, ids, message):
    ground_truth, results = make_random_files(0, [SHAPE_KEYS[iou_type]], images=12)
    with pytest.raises(ValueError, match=f"unknown category.*{message}"):
        load_coco(
            *write_files(tmp_path, ground_truth, map_field(results, "category_id", ids.get)),
            iou_type,
        )


def test_label_shift_is_detected_in_public_data(data, tmp_path, monkeypatch):
    monkeypatch.setattr(validation, "_TRIAL_ROWS", 100)
    ground_truth, results = (
        json.loads((data / "coco-val2017-yolact-100" / name).read_text())
        for name in ("gt.json", "dt_yolact_base.json")
    )
    ids = sorted(category["id"] for category in ground_truth["categories"])
    with pytest.raises(ValueError, match="positions from 1"):
        evaluate_files(
            tmp_path, ground_truth, map_field(results, "category_id", lambda n: ids.index(n) + 1)
        )


@pytest.mark.parametrize("iou_type", SHAPE_KEYS)
def test_extra_categories_are_dropped_with_a_warning(tmp_path, iou_type):
    ground_truth, results = make_random_files(1, [SHAPE_KEYS[iou_type]], images=8)
    results += map_field(results[:9], "category_id", lambda _: 4)
    paths = write_files(tmp_path, ground_truth, results)
    with pytest.warns(UserWarning, match=r"9 results have an unknown category \(4\), and are left"):
        files = load_coco(*paths, iou_type)
    assert_summary(files.report().summary, run_pycocotools(paths, iou_type).stats)


@pytest.mark.parametrize("seed", range(4))
def test_random_predictions_do_not_warn(tmp_path, seed):
    ground_truth, results = make_random_files(seed)
    rng = np.random.default_rng(seed)
    for predicted in (
        map_field(results, "category_id", lambda _: int(rng.choice([3, 9, 11, 70]))),
        map_field(results, "bbox", lambda _: rng.uniform(0, 100, 4).tolist()),
    ):
        assert (
            evaluate_files(tmp_path, ground_truth, predicted).summary["map"]
            < validation.MAX_SUSPICIOUS_MAP
        )


def test_high_map_runs_no_trial(tmp_path, monkeypatch):
    monkeypatch.delattr(validation, "match_tables")
    assert evaluate_files(tmp_path, *make_small_files()).summary["map"] == pytest.approx(SMALL_MAP)


def to_xyxy(box):
    return [box[0], box[1], box[0] + box[2], box[1] + box[3]]


def to_cxcywh(box):
    return [box[0] + box[2] / 2, box[1] + box[3] / 2, box[2], box[3]]


def make_translated_files():
    ground_truth, results = make_small_files()
    ground_truth["images"] = [
        image | {"height": 150, "width": 150} for image in ground_truth["images"]
    ]
    annotations, results = (
        map_field(rows, "bbox", lambda box: [box[0] + 100, box[1] + 100, *box[2:]])
        for rows in (ground_truth["annotations"], results)
    )
    return ground_truth | {"annotations": annotations}, results


@pytest.mark.parametrize(("name", "transform"), [("xyxy", to_xyxy), ("cxcywh", to_cxcywh)])
def test_results_in_another_box_format(tmp_path, name, transform):
    ground_truth, results = make_translated_files()
    with pytest.warns(UserWarning, match=f"boxes look like {name}"):
        evaluate_files(tmp_path, ground_truth, map_field(results, "bbox", transform))


def test_xyxy_ground_truth_warns(tmp_path):
    ground_truth, results = make_translated_files()
    assert evaluate_files(tmp_path, ground_truth, results).summary["map"] == pytest.approx(
        SMALL_MAP
    )
    ground_truth["annotations"] = map_field(ground_truth["annotations"], "bbox", to_xyxy)
    with pytest.warns(UserWarning, match="3 of the 3 boxes extend beyond their image"):
        evaluate_files(tmp_path, ground_truth, map_field(results, "bbox", to_xyxy))


def test_file_names_that_are_all_ids_of_other_images(tmp_path):
    ground_truth, results = make_small_files()
    ground_truth["images"] = map_field(
        ground_truth["images"], "file_name", {"1.png": "2.png", "2.png": "1.png"}.get
    )
    assert evaluate_files(tmp_path, ground_truth, results).summary["map"] == pytest.approx(
        SMALL_MAP
    )
    with pytest.warns(UserWarning, match="the numbers in the file names"):
        evaluate_files(tmp_path, ground_truth, map_field(results, "image_id", lambda n: 3 - n))


def test_crowd_only_ground_truth_warns(tmp_path):
    ground_truth, results = make_small_files()
    ground_truth["annotations"] = map_field(ground_truth["annotations"], "iscrowd", lambda _: 1)
    with pytest.warns(UserWarning, match="crowd"):
        assert evaluate_files(tmp_path, ground_truth, results).summary["map"] == -1


@pytest.mark.parametrize("key", ["ignore", "ignore_flag", "ignored", "difficult", "is_difficult"])
def test_a_missed_target_that_is_ignored(tmp_path, key):
    ground_truth, results = make_small_files()
    ground_truth["annotations"][1][key] = 1
    with pytest.warns(UserWarning, match=f"1 annotations have `{key}`.*pycocotools would not"):
        assert evaluate_files(tmp_path, ground_truth, results[:2]).summary["map"] == 1
    ground_truth["annotations"][1]["iscrowd"] = 1  # as mmdetection's converters write crowds
    assert evaluate_files(tmp_path, ground_truth, results[:2]).summary["map"] == 1


@pytest.mark.parametrize("shape", [[[0, 0, 10, 10]], [5, 5]])
def test_degenerate_annotation_polygon_warns(tmp_path, shape):
    ground_truth, results = make_polygon_files()
    ground_truth["annotations"][1]["segmentation"] = shape
    with pytest.warns(UserWarning, match="three or more points.*first is annotation 1 "):
        assert evaluate_files(tmp_path, ground_truth, results, "segm").summary[
            "map"
        ] == pytest.approx(SMALL_MAP)


def test_degenerate_result_polygon_warns(tmp_path):
    ground_truth, results = make_polygon_files()
    results[2]["segmentation"] = [results[2]["bbox"]]
    with pytest.warns(UserWarning, match="three or more points.*first is result 2"):
        assert evaluate_files(tmp_path, ground_truth, results, "segm").summary[
            "map"
        ] == pytest.approx(SMALL_MAP)


def test_normalized_polygons_warn(tmp_path):
    ground_truth, results = make_polygon_files(lambda points: [(points / 100).ravel().tolist()])
    with (
        pytest.warns(UserWarning, match="3 annotations of 3 have an empty mask"),
        pytest.warns(UserWarning, match="3 results of 3 have an empty mask"),
        pytest.warns(UserWarning, match="have no area"),
    ):
        evaluate_files(tmp_path, ground_truth, results, "segm")


def test_normalized_result_polygons_warn(tmp_path):
    _, results = make_polygon_files(lambda points: [(points / 45).ravel().tolist()])
    with pytest.warns(UserWarning, match="3 results of 3 have an empty mask"):
        assert (
            evaluate_files(tmp_path, make_polygon_files()[0], results, "segm").summary["map"] == 0
        )


@pytest.mark.parametrize("key", ["is_crowd", "isCrowd", "is_group_of", "IsGroupOf"])
def test_other_names_for_iscrowd(tmp_path, key):
    ground_truth, results = make_small_files()
    for annotation, value in zip(ground_truth["annotations"], (0, "0", None), strict=True):
        annotation[key] = value
    assert evaluate_files(tmp_path, ground_truth, results).summary["map"] == pytest.approx(
        SMALL_MAP
    )
    ground_truth["annotations"][1][key] = True
    inside_crowd = results[0] | {"bbox": [21, 1, 2, 2], "score": 1}
    with pytest.warns(UserWarning, match=f"1 annotations have `{key}` set, and are crowds"):
        report = evaluate_files(tmp_path, ground_truth, [*results[:2], inside_crowd])
    assert report.summary["map"] == 1


@pytest.mark.parametrize("predicted_image_count", [0, 2])
def test_missing_results_warn(tmp_path, predicted_image_count):
    ground_truth, results = make_small_files()
    ground_truth["images"] = [{"id": n} for n in range(12)]
    ground_truth["annotations"] = [
        ground_truth["annotations"][0] | {"image_id": n} for n in range(12)
    ]
    with pytest.warns(
        UserWarning, match=f"{12 - predicted_image_count} of the 12 annotated images have no"
    ):
        evaluate_files(
            tmp_path,
            ground_truth,
            [results[0] | {"image_id": n} for n in range(predicted_image_count)],
        )
