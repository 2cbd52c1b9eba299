"""The format variants that tools write give the same result as canonical files."""

import codecs
import gzip
import json

import pytest

from arraymetrics.coco import load_coco
from arraymetrics.io._coco import parsing
from tests.coco.samples import (
    SMALL_MAP,
    encode_compressed_rle,
    evaluate_files,
    make_polygon_files,
    make_small_files,
    omit_keys,
    write_files,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

EXPECTED_RESULTS = {"map": SMALL_MAP, "map_small": 51 / 101, "map_medium": 1, "best_f1": 2 / 3}


def assert_expected_results(report):
    flat = report.to_dict()
    assert {key: flat[key] for key in EXPECTED_RESULTS} == pytest.approx(
        EXPECTED_RESULTS, abs=1e-12
    )
    assert flat["map_per_class/dog"] == 0.5


def make_renumbered_files(list_key, key, transform):
    ground_truth, results = make_small_files()
    for record in ground_truth[list_key]:
        record["id"] = transform(record["id"])
    for record in ground_truth["annotations"] + results if key else ():
        record[key] = transform(record[key])
    return ground_truth, results


@pytest.mark.parametrize(
    ("list_key", "key"),
    [("images", "image_id"), ("categories", "category_id"), ("annotations", "")],
)
@pytest.mark.parametrize(
    "transform",
    [
        *(lambda n: n - 1, lambda n: n - 2, lambda n: n * 10**6, lambda n: 2**53 + n),
        *(lambda n: 10**30 + n, lambda n: f"id_{n}", lambda n: f"00{n}", float),
        lambda n: n if n == 1 else "two",
    ],
)
def test_id_types_and_ranges_are_accepted(tmp_path, list_key, key, transform):
    ground_truth, results = make_renumbered_files(list_key, key, transform)
    files = load_coco(*write_files(tmp_path, ground_truth, results))
    assert_expected_results(files.report())
    assert files.report().classes.tolist() == [
        category["id"] for category in ground_truth["categories"]
    ]
    labels = [int(image["labels"][0]) for image in files.to_lists()[1]]
    assert 0 <= labels[0] < labels[1] < 2**31


def test_annotation_ids_are_ignored(tmp_path):
    assert_expected_results(
        evaluate_files(tmp_path, *make_renumbered_files("annotations", "", lambda _: 0))
    )


@pytest.mark.parametrize(
    "transform",
    [
        lambda row: omit_keys(row, "id", "area", "iscrowd"),
        lambda row: row | {"area": None, "iscrowd": None, "segmentation": None},
        lambda row: row | {"iscrowd": False, "segmentation": [], "attributes": {"a": [{}, {}]}},
        lambda row: row | {"image_id": str(row["image_id"]), "iscrowd": "0"},
        lambda row: row | {"category_id": float(row["category_id"]), "iscrowd": 0.0},
        lambda row: row | {"ignore": 0, "difficult": "0"},
        lambda row: row | {"bbox": list(map(str, row["bbox"]))},
    ],
)
def test_missing_and_coercible_fields_are_accepted(tmp_path, transform):
    ground_truth, results = make_small_files()
    ground_truth["annotations"] = list(map(transform, ground_truth["annotations"]))
    assert_expected_results(evaluate_files(tmp_path, ground_truth, list(map(transform, results))))


@pytest.mark.parametrize(
    "serialize",
    [
        lambda data: codecs.BOM_UTF8 + json.dumps(data).encode(),
        lambda data: json.dumps(data, indent="\t").replace("\n", "\r\n").encode() + b"\r\n",
        lambda data: json.dumps(data).encode("utf-16"),
        lambda data: gzip.compress(codecs.BOM_UTF8 + json.dumps(data).encode()),
    ],
)
def test_encodings_and_compression_are_accepted(tmp_path, serialize):
    assert_expected_results(evaluate_files(tmp_path, *map(serialize, make_small_files())))


@pytest.mark.parametrize("keys", [(), ("images", "categories")])
def test_results_inside_a_data_set(tmp_path, keys):
    ground_truth, results = make_small_files()
    assert_expected_results(
        evaluate_files(
            tmp_path,
            ground_truth,
            {key: ground_truth[key] for key in keys} | {"annotations": results},
        )
    )


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints"])
@pytest.mark.parametrize("results", [[], {"annotations": []}])
def test_no_results(tmp_path, iou_type, results):
    ground_truth, _ = make_small_files()
    for annotation in ground_truth["annotations"]:
        annotation |= {"segmentation": [[0, 0, 9, 0, 9, 9]], "keypoints": [1, 1, 2] * 17}
    summary = evaluate_files(tmp_path, ground_truth, results, iou_type).summary
    assert (summary["map"], summary["mar_medium"], summary["map_large"]) == (0, 0, -1)


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints"])
def test_no_annotations(tmp_path, iou_type):
    ground_truth, results = make_small_files()
    shapes = {"segmentation": [[0, 0, 9, 0, 9, 9]], "keypoints": [1, 1, 2] * 17}
    with pytest.warns(UserWarning, match="`annotations` is empty"):
        report = evaluate_files(
            tmp_path, ground_truth | {"annotations": []}, [r | shapes for r in results], iou_type
        )
    assert (report.summary["map"], report.at(0).micro.fp) == (-1, 3)
    with pytest.warns(UserWarning, match="`annotations` is empty"):
        empty = evaluate_files(
            tmp_path, {"images": [], "categories": [], "annotations": []}, [], iou_type
        )
    assert set(empty.summary.values()) == {-1}


def test_non_finite_predictions_are_false_positives(tmp_path):
    ground_truth, results = make_small_files()
    results.append(results[0] | {"bbox": [float("nan")] * 4, "score": 0.1})
    results.append(results[0] | {"bbox": [20, 0, 10, 10], "score": float("nan")})
    with pytest.warns(UserWarning, match="2 predictions have a NaN score, a non-finite"):
        assert_expected_results(evaluate_files(tmp_path, ground_truth, results))


def test_a_subset_of_images_or_categories(tmp_path):
    ground_truth, results = make_small_files()
    ground_truth["annotations"].append(
        ground_truth["annotations"][0] | {"image_id": 3, "bbox": [0, 0, -1, 1]}
    )
    ground_truth["annotations"].append(ground_truth["annotations"][0] | {"category_id": 3})
    with pytest.warns(UserWarning, match="2 annotations are left out"):
        assert_expected_results(evaluate_files(tmp_path, ground_truth, results))


@pytest.mark.parametrize(
    "wrap_polygon", [lambda p: p, lambda p: [[1, 1, 2, 2], p], lambda p: [p, [3, 3], []]]
)
def test_unnested_and_degenerate_polygons(tmp_path, wrap_polygon):
    ground_truth, results = make_small_files()
    for row in ground_truth["annotations"] + results:
        x, y, w, h = row.pop("bbox")
        row["segmentation"] = wrap_polygon([x, y, x + w, y, x + w, y + h, x, y + h])
        row["bbox"] = []
    assert_expected_results(evaluate_files(tmp_path, ground_truth, results, "segm"))


def test_custom_skeleton(tmp_path):
    ground_truth, results = make_small_files()
    ground_truth["annotations"] = [
        ground_truth["annotations"][0]
        | {"area": 10_000, "keypoints": [10, 10, 2, 50, 50, 2, 0, 0, 0]},
        ground_truth["annotations"][2],  # a class without a skeleton
    ]
    results = [results[0] | {"keypoints": [10, 10, 1, 56, 58, 1, 99, 99, 1]}]
    report = evaluate_files(tmp_path, ground_truth, results, "keypoints", sigmas=[0.05] * 3)
    assert report.summary["map"] == pytest.approx(0.7)
    with pytest.raises(ValueError, match="3 keypoints for each object but there are 17 sigmas"):
        evaluate_files(tmp_path, ground_truth, results, "keypoints")


@pytest.mark.parametrize(
    "format_polygon",
    [
        lambda points: points.tolist(),
        lambda points: [points.tolist()],
        lambda points: points[:, None].tolist(),  # an OpenCV contour
        lambda points: [points[:, None].tolist(), [[[1, 1]]]],
        lambda points: [encode_compressed_rle([points.ravel().tolist()], (50, 60))],
    ],
)
@pytest.mark.parametrize("file_index", [0, 1])
def test_nested_polygon_formats_are_accepted(tmp_path, format_polygon, file_index):
    files = list(make_polygon_files())
    files[file_index] = make_polygon_files(format_polygon)[file_index]
    assert_expected_results(evaluate_files(tmp_path, *files, "segm"))


@pytest.mark.parametrize("empty", [[], [[]]])
def test_empty_masks_among_others(tmp_path, empty):
    ground_truth, results = make_polygon_files()
    ground_truth["annotations"][1]["segmentation"] = results[2]["segmentation"] = empty
    files = load_coco(*write_files(tmp_path, ground_truth, results[::-1]), "segm")
    assert_expected_results(files.report())
    assert files.to_lists()[1][0]["masks"].sum(axis=(1, 2)).tolist() == [100, 0]
    results_without_boxes = [omit_keys(result, "bbox") for result in results[::-1]]
    assert_expected_results(evaluate_files(tmp_path, ground_truth, results_without_boxes))


def test_the_largest_mask(tmp_path):
    ground_truth, results = make_small_files()
    size, pixels = [233, 1103 * 2089], 2**29 - 1
    masks = [
        {"size": size, "counts": [1, n, 1, 1, pixels - n - 3]} for n in (pixels - 9, 2**28 + 99)
    ]
    ground_truth["annotations"] = [ground_truth["annotations"][0] | {"segmentation": masks[0]}]
    summary = evaluate_files(
        tmp_path, ground_truth, [results[0] | {"segmentation": masks[1]}], "segm"
    ).summary
    assert (summary["map_50"], summary["map"]) == pytest.approx((1, 0.1))


@pytest.mark.parametrize(
    ("names", "ids"),
    [
        (["cat.1.jpg", "val/dog.png"], ["cat.1", "dog"]),
        (["cat.jpg", "val\\dog.png"], ["cat.jpg", "dog.png"]),
        (["x/a.jpg", "y/a.jpg"], ["x/a.jpg", "y/a.jpg"]),
        (["0002.jpg", "0003.jpg"], [2, 3]),  # the first is also the other image's id
    ],
)
@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_results_that_name_their_images(tmp_path, monkeypatch, names, ids, iou_type):
    monkeypatch.setattr(parsing, "CHUNK_BYTES", 1)
    ground_truth, results = make_polygon_files()
    ground_truth["images"][1] |= {"height": 70}
    for image, name in zip(ground_truth["images"], names, strict=True):
        image["file_name"] = name
    results = [result | {"image_id": ids[result["image_id"] - 1]} for result in results]
    assert_expected_results(evaluate_files(tmp_path, ground_truth, results, iou_type))


def test_results_that_name_their_categories(tmp_path):
    ground_truth, results = make_small_files()
    results = [r | {"category_id": ["cat", "dog"][r["category_id"] - 1]} for r in results]
    assert_expected_results(evaluate_files(tmp_path, ground_truth, results))


@pytest.mark.parametrize(
    "get_names",
    [
        lambda row: (["cat", "DOG"][row["category_id"] - 1], f"val/{row['image_id']}.png"),
        lambda row: ("animal", "renamed.png"),
        lambda row: (str(row["category_id"]), ""),
        lambda row: (["cat"], 7),
    ],
)
def test_names_that_do_not_contradict_the_ids(tmp_path, get_names):
    ground_truth, results = make_small_files()
    for result in results:
        result["category_name"], result["file_name"] = get_names(result)
    assert_expected_results(evaluate_files(tmp_path, ground_truth, results))


def test_duplicate_images_and_categories_are_accepted(tmp_path):
    ground_truth, results = make_small_files()
    assert_expected_results(
        evaluate_files(
            tmp_path, {k: v * (1 + (k != "annotations")) for k, v in ground_truth.items()}, results
        )
    )


@pytest.mark.parametrize("key", ["category_id", "image_id"])
def test_annotations_without_a_usable_id(tmp_path, key):
    ground_truth, results = make_small_files()
    without_id = omit_keys(ground_truth["annotations"][0], key, "bbox")
    ground_truth["annotations"][1:1] = [
        without_id,
        *(without_id | {key: invalid_value} for invalid_value in (None, "", 1.5, [1], {})),
    ]
    with pytest.warns(UserWarning, match="6 annotations are left out.*first is annotation 1 "):
        assert_expected_results(evaluate_files(tmp_path, ground_truth, results))
    ground_truth["annotations"][-1]["bbox"] = []
    with pytest.warns(UserWarning, match="left out"), pytest.raises(ValueError, match="tion 8 "):
        evaluate_files(tmp_path, ground_truth, results)


@pytest.mark.parametrize("invalid_value", ["", {"a": 1}, [["x"]]])
@pytest.mark.parametrize(
    ("iou_type", "ground_truth_keys", "result_keys"),
    [
        ("bbox", ["segmentation", "keypoints", "num_keypoints"], ["segmentation", "keypoints"]),
        ("segm", ["bbox", "keypoints", "num_keypoints"], ["keypoints"]),
        ("keypoints", ["segmentation"], ["segmentation"]),
    ],
)
def test_unused_fields_are_not_read(
    tmp_path, iou_type, ground_truth_keys, result_keys, invalid_value
):
    ground_truth, results = make_polygon_files()
    for row in ground_truth["annotations"] + results:
        row["keypoints"] = [*row["bbox"][2:], 2] * 17
    expected = evaluate_files(tmp_path, ground_truth, results, iou_type).to_dict()
    for row in ground_truth["annotations"]:
        row |= dict.fromkeys([*ground_truth_keys, "id", "score"], invalid_value)
    for row in results:
        row |= dict.fromkeys([*result_keys, "id", "area", "iscrowd"], invalid_value)
    for image in ground_truth["images"] if iou_type != "segm" else ():
        image |= {"height": invalid_value, "width": invalid_value}
    assert evaluate_files(tmp_path, ground_truth, results, iou_type).to_dict() == expected


def test_nested_keypoints_are_accepted(tmp_path):
    ground_truth, results = make_small_files()
    for row in ground_truth["annotations"] + results:
        x, y, w, h = row["bbox"]
        row["keypoints"] = [[x, y, 2], [x + w, y + h, 2]]
    report = evaluate_files(tmp_path, ground_truth, results, "keypoints", sigmas=[0.05] * 2)
    assert report.summary["map"] == pytest.approx(SMALL_MAP)


def test_a_box_that_is_inverted_by_rounding(tmp_path):
    ground_truth, results = make_small_files()
    ground_truth["annotations"][1]["bbox"] = [5, 5, -0.001, 4]
    assert_expected_results(evaluate_files(tmp_path, ground_truth, results))
