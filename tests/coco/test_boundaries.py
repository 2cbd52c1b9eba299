"""`iou_type="boundary"` for files, in the command and in the report."""

import json

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics.cli import main
from arraymetrics.coco import load_coco
from arraymetrics.io import load_yolo
from tests.coco.samples import assert_summary, make_coco_objects, make_random_files, write_files
from tests.detection.oracle import SUMMARY_KEYS, BoundaryEvaluator
from tests.report.test_gallery import encode_target_images

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")


@pytest.mark.parametrize("options", [[], ["--dilation-ratio", "0.005"]])
def test_command_matches_reference_implementation(data, capsys, options):
    expected = json.loads((data / "boundary-coco-val2014-100/expected.json").read_text())
    paths = [str(data / expected[key]) for key in ("gt", "dt")]
    assert main(["coco", *paths, "--iou-type", "boundary", "--json", *options]) == 0
    result = json.loads(capsys.readouterr().out)
    stats = expected["results"][f"dilation_ratio_{options[1] if options else 0.02}"]["stats"]
    assert [result[key] for key in SUMMARY_KEYS] == pytest.approx(stats, rel=0, abs=1e-12)


def test_polygons_and_crowds_match_reference():
    files = make_random_files(0, ["segmentation"], images=4)
    evaluator = BoundaryEvaluator(*make_coco_objects(*files), dilation_ratio=0.1)
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    dataset = load_coco(*files, ("segm", "boundary"))
    report = dataset.report(iou_type="boundary", dilation_ratio=0.1)
    assert_summary(report.summary, evaluator.stats)
    assert 0 < report.summary["map"] < dataset.report(iou_type="segm").summary["map"]


def test_lvis_rules_apply_to_files_and_arrays():
    ground_truth, results = make_random_files(1, ["segmentation"], images=4)
    for image in ground_truth["images"]:
        image |= {"neg_category_ids": [], "not_exhaustive_category_ids": [1]}
    for category in ground_truth["categories"]:
        category["frequency"] = "f"
    dataset = load_coco(ground_truth, results, "boundary")
    summary = dataset.report(dilation_ratio=0.1).summary
    settings = {"protocol": "lvis", "class_frequencies": dataset.class_frequencies}
    settings["dilation_ratio"] = 0.1
    result = am.mean_average_precision(*dataset.to_lists(), iou_type="boundary", **settings)
    assert summary == pytest.approx({key: float(result[key]) for key in summary})
    assert summary["map_frequent"] > 0


def test_reports_of_different_ratios_are_not_compared():
    dataset = load_coco(*make_random_files(0, ["segmentation"], images=4), "boundary")
    with pytest.raises(ValueError, match="dilation_ratio"):
        am.compare(dataset.report(), dataset.report(dilation_ratio=0.1))


def test_page_draws_the_contours_of_the_masks(tmp_path):
    files = make_random_files(0, ["segmentation"], images=2)
    dataset = load_coco(*files, ("segm", "boundary"))

    def list_target_paths(iou_type):
        (*_, image) = encode_target_images(dataset.report(iou_type=iou_type))
        return sorted(drawn["path"] for drawn in image["objects"])

    assert list_target_paths("boundary") == list_target_paths("segm")
    paths, page = write_files(tmp_path, *files), tmp_path / "report.html"
    assert main(["coco", *map(str, paths), "--iou-type", "boundary", "--html", str(page)]) == 0
    assert "mask boundaries" in page.read_text()


def test_yolo_segments_need_image_sizes(tmp_path):
    lines = {"labels": "0 0 0 0.3 0 0.3 0.4 0 0.4", "preds": "0 0 0 0.2 0 0.2 0.4 0 0.4 0.9"}
    for name, line in lines.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text(line)
    paths = [tmp_path / name for name in lines]
    options = {"task": "segment", "iou_type": "boundary"}
    with pytest.raises(ValueError, match="image's diagonal"):
        load_yolo(*paths, **options)
    dataset = load_yolo(*paths, **options, image_sizes=(30, 40))
    result = am.mean_average_precision(
        *dataset.to_lists(), iou_type="boundary", dilation_ratio=0.04, extended_summary=True
    )
    np.testing.assert_array_equal(result["ious"][0, 0], [[0.5]])
    precisions = [dataset.report(dilation_ratio=ratio).summary["map"] for ratio in (0.04, 0.5)]
    assert 0 < precisions[0] < precisions[1]
