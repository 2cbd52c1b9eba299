"""LVIS files are evaluated with the LVIS protocol."""

import gzip
import json

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics._metrics.average_precision.protocols.lvis import LvisFixed
from arraymetrics.coco import coco_to_tm, load_coco
from tests.coco.samples import SMALL_MAP, make_polygon_files, make_small_files, omit_keys


def make_lvis_files(files=make_small_files, negative=(), not_exhaustive=()):
    """Make the small files with these lists on the first image, which has a false dog."""
    ground_truth, results = files()
    for image, lists in zip(
        ground_truth["images"], [(negative, not_exhaustive), ((), ())], strict=True
    ):
        image["neg_category_ids"], image["not_exhaustive_category_ids"] = map(list, lists)
    for category, frequency in zip(ground_truth["categories"], "fr", strict=True):
        category["frequency"] = frequency
    return ground_truth, results


@pytest.mark.parametrize(
    ("name", "iou_type", "protocol"),
    [("bbox", "bbox", None), ("segm", "segm", None), ("bbox_fixed", "bbox", "lvis_fixed")],
)
def test_real_files_give_the_numbers_of_the_lvis_api(data, name, iou_type, protocol):
    directory = data / "lvis-val-100"
    results = json.loads(gzip.decompress((directory / "dt_synthetic.json.gz").read_bytes()))
    if iou_type == "segm":  # as they were when the numbers were recorded
        results = [omit_keys(result, "bbox") for result in results]
    files = load_coco(directory / "gt.json.gz", results, iou_type)
    expected = json.loads((directory / "expected.json").read_text())[name]
    summary = files.report(protocol=protocol).summary
    assert list(summary.values()) == pytest.approx(list(expected.values()), abs=1e-12)


@pytest.mark.parametrize(
    ("lists", "dog"),
    [({}, 1), ({"negative": [2, 99]}, 0.5), ({"negative": [2], "not_exhaustive": [2]}, 1)],
)
def test_label_lists_apply_to_report_and_arrays(lists, dog):
    files = load_coco(*make_lvis_files(**lists))
    summary = files.report().summary
    assert (summary["map_rare"], summary["map_common"]) == (dog, -1)
    assert summary["map_frequent"] == pytest.approx(51 / 101)
    settings = {"protocol": files.protocol, "class_frequencies": files.class_frequencies}
    result = am.mean_average_precision(*files.to_lists(), box_format="xywh", **settings)
    assert summary == pytest.approx({key: float(result[key]) for key in summary})


def test_the_protocol_and_the_frequencies_can_be_overridden():
    files = load_coco(*make_lvis_files())
    assert files.report(protocol="coco").summary["map"] == pytest.approx(SMALL_MAP)
    assert files.report(class_frequencies={1: "r", "dog": "c"}).summary["map_common"] == 1
    assert "map_rare" not in files.report(average="micro").summary
    with pytest.raises(ValueError, match="No key of `class_frequencies`"):
        files.report(class_frequencies={"dogs": "r"})


def test_coco_to_tm_keeps_label_lists_as_integers():
    ground_truth, results = make_lvis_files(negative=[2])
    lists = coco_to_tm(results, ground_truth)
    result = am.mean_average_precision(*lists, box_format="xywh", protocol="lvis")
    assert result["map"] == pytest.approx(SMALL_MAP)


def test_lvis_protocol_requires_label_lists():
    with pytest.raises(ValueError, match="need each image's `neg_category_ids`"):
        load_coco(*make_small_files()).report(protocol="lvis")
    ground_truth, results = make_small_files()
    ground_truth["images"][0]["not_exhaustive_category_ids"] = [2]
    files = load_coco(ground_truth, results)
    with pytest.raises(ValueError, match="need each image's `neg_category_ids`"):
        files.report()
    assert files.report(protocol="coco").summary["map"] == pytest.approx(SMALL_MAP)


@pytest.mark.filterwarnings("error")
def test_ignore_is_honored_without_a_warning():
    ground_truth, results = make_lvis_files()
    ground_truth["annotations"][1]["ignore"] = 1
    assert load_coco(ground_truth, results).report().summary["map"] == 1


def test_excluded_categories_count_toward_max_detections():
    ground_truth, results = make_lvis_files()
    results[2]["score"] = 0.95
    report = load_coco(ground_truth, results, category_ids=["cat"]).report(
        max_detection_thresholds=[1]
    )
    assert report.summary["map"] == 0


def test_fixed_ap_breaks_ties_at_the_class_limit_by_file_order(monkeypatch):
    monkeypatch.setattr(LvisFixed, "class_limit", 1)
    ground_truth, results = make_lvis_files(negative=[2])
    results[2]["score"] = results[1]["score"]  # the later in the file, but on the earlier image
    assert load_coco(ground_truth, results).report(protocol="lvis_fixed").summary["map_rare"] == 1


def test_only_fixed_ap_uses_the_mask_area():
    ground_truth, results = make_lvis_files(make_polygon_files, negative=[2])
    results[2]["bbox"] = [5, 5, 0, 0]
    files = load_coco(ground_truth, results, "segm")
    dogs = [files.report(protocol=name).summary["map_rare"] for name in ("lvis", "lvis_fixed")]
    assert dogs == [1, 0.5]


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
@pytest.mark.parametrize("protocol", ["voc", "voc07", "ultralytics"])
def test_other_protocols_apply_to_coco_files(protocol, iou_type):
    files = load_coco(*make_polygon_files(), iou_type)
    summary = files.report(protocol=protocol).summary
    settings = {"protocol": protocol, "iou_type": iou_type, "box_format": "xywh"}
    result = am.mean_average_precision(*files.to_lists(), **settings)
    assert summary == pytest.approx({key: float(result[key]) for key in summary})
    # On these files, only VOC's integration differs from COCO's.
    assert np.isclose(summary["map"], SMALL_MAP, rtol=0, atol=1e-4) == (protocol == "ultralytics")
