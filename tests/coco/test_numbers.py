"""Results from files equal those of pycocotools."""

import json
import warnings

import numpy as np
import pytest
from pycocotools import mask as codec

import arraymetrics as am
from arraymetrics.cli import main
from arraymetrics.coco import coco_to_tm, load_coco
from arraymetrics.io._coco import parsing
from tests.coco.samples import (
    IMAGE_SIZE,
    assert_summary,
    evaluate_files,
    make_random_files,
    make_small_files,
    omit_keys,
    run_pycocotools,
    write_files,
)
from tests.detection.oracle import KEYPOINT_SUMMARY_KEYS, SUMMARY_KEYS
from tests.report.reference import assert_points_agree

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

# Which shapes the results have decides their areas.
CASES = [
    ("bbox", ["bbox"]),
    ("bbox", ["bbox", "segmentation"]),
    ("bbox", ["segmentation"]),
    ("segm", ["segmentation"]),
    ("segm", ["bbox", "segmentation"]),
    ("keypoints", ["keypoints"]),
    ("keypoints", ["bbox", "keypoints"]),
    ("keypoints", ["segmentation", "keypoints"]),
]


@pytest.mark.cross_section
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("iou_type", "shapes"), CASES)
def test_random_files_match_pycocotools(tmp_path, iou_type, shapes, seed):
    paths = write_files(tmp_path, *make_random_files(seed, shapes))
    actual, expected = load_coco(*paths, iou_type).report(), run_pycocotools(paths, iou_type)
    assert_summary(actual.summary, expected.stats)
    assert_points_agree(actual, expected)
    assert actual.class_names == ["class 3", "class 9", "class 11", "class 70"]


@pytest.mark.parametrize(("iou_type", "shapes"), CASES)
@pytest.mark.parametrize("extra", [{}, {"parts": [{"a": 1}, {"a": 2}]}, {"note": "}, {"}])
def test_chunk_and_block_sizes_do_not_affect_results(
    tmp_path, monkeypatch, iou_type, shapes, extra
):
    ground_truth, results = make_random_files(2, shapes, images=8)
    results[10:] = [extra | result for result in results[10:]]
    expected = evaluate_files(tmp_path, ground_truth, results, iou_type).to_dict()
    monkeypatch.setattr(parsing, "CHUNK_BYTES", 1)
    monkeypatch.setattr(parsing, "CHUNK_ROWS", 3)
    monkeypatch.setattr("arraymetrics._instances.inputs.blocks.MAX_BLOCK_IMAGES", 3)
    assert evaluate_files(tmp_path, ground_truth, results, iou_type).to_dict() == expected


@pytest.mark.parametrize(
    "directory", ["coco-val2014-100", "coco-val2017-yolact-100", "voc-100", "keypoints-coco"]
)
def test_the_command_on_public_data(data, directory, capsys):
    warnings.filterwarnings("ignore", "Classes with targets")  # one file lacks a class
    for entry in json.loads((data / directory / "expected.json").read_text())["results"].values():
        paths, iou_type = (
            [str(data / directory / entry[key]) for key in ("gt", "dt")],
            entry["iou_type"],
        )
        assert main(["coco", *paths, "--iou-type", iou_type, "--json"]) == 0
        summary = json.loads(capsys.readouterr().out)
        assert tuple(summary) == (
            KEYPOINT_SUMMARY_KEYS if iou_type == "keypoints" else SUMMARY_KEYS
        )
        assert_summary(summary, entry["stats"])
        actual = load_coco(*paths, iou_type).report()
        assert_points_agree(actual, run_pycocotools(paths, iou_type), ious=[0.5])


def test_string_ids_break_ties_as_in_pycocotools(tmp_path):
    ground_truth, results = make_random_files(3)
    for record, key in [(i, "id") for i in ground_truth["images"]] + [
        (row, "image_id") for row in ground_truth["annotations"] + results
    ]:
        record[key] = f"frame {record[key]}"
    paths = write_files(tmp_path, ground_truth, results)
    assert_summary(load_coco(*paths).report().summary, run_pycocotools(paths).stats)


def test_polygon_results_equal_their_rles(tmp_path):
    ground_truth, _ = make_random_files(4)
    polygon_annotations = [a for a in ground_truth["annotations"] if not a["iscrowd"]]
    results = [omit_keys(a, "bbox") | {"score": 0.5} for a in polygon_annotations]
    assert evaluate_files(tmp_path, ground_truth, results, "segm").summary["map"] == 1


def test_coco_to_tm_keeps_every_image(tmp_path):
    ground_truth, results = make_random_files(6, ["bbox", "segmentation"])
    paths = write_files(tmp_path, ground_truth, results)
    preds, target = coco_to_tm(paths[1], paths[0], ("bbox", "segm"))
    ids = sorted(image["id"] for image in ground_truth["images"])
    assert len(preds) == len(target) == len(ids)
    assert not all(len(image["labels"]) for image in target)
    index = ids.index(results[0]["image_id"])
    assert {key: str(array.dtype) for key, array in (preds[index] | target[index]).items()} == {
        **dict.fromkeys(("boxes", "scores", "area"), "float32"),
        **{"labels": "int32", "iscrowd": "int32", "masks": "uint8"},
    }
    assert preds[index]["labels"][0] == results[0]["category_id"]
    np.testing.assert_array_equal(preds[index]["boxes"][0], np.float32(results[0]["bbox"]))
    np.testing.assert_array_equal(
        preds[index]["masks"][0], codec.decode(results[0]["segmentation"])
    )
    assert preds[index]["masks"].shape[1:] == IMAGE_SIZE


@pytest.mark.cross_section
def test_coco_to_tm_output_is_valid_metric_input(tmp_path, backend):
    paths = write_files(tmp_path, *make_small_files())
    if backend.family == "torch":
        from arraymetrics.torch import MeanAveragePrecision

        metric = MeanAveragePrecision(box_format="xywh")
        metric.update(*metric.coco_to_tm(paths[1], paths[0]))
        result = metric.compute()
    else:
        lists = coco_to_tm(paths[1], paths[0])
        result = am.mean_average_precision(*lists, box_format="xywh")
    assert float(result["map"]) == pytest.approx(run_pycocotools(paths).stats[0])


def test_files_read_for_two_types_report_either(tmp_path):
    paths = write_files(tmp_path, *make_random_files(7, ["segmentation"]))
    files = load_coco(*paths, ("bbox", "segm"))
    for iou_type in files.iou_type:
        assert_summary(
            files.report(iou_type=iou_type).summary, run_pycocotools(paths, iou_type).stats
        )
    with pytest.raises(ValueError, match="Pass iou_type='bbox' or 'segm'"):
        files.report()
    with pytest.raises(ValueError, match="`box_format` does not apply"):
        files.report(iou_type="bbox", box_format="xyxy")
