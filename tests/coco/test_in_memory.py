"""COCO data as Python objects: reading, subsets, and writing from arrays."""

import copy
import json

import numpy as np
import pytest
from pycocotools import mask as codec

from arraymetrics.coco import load_coco, to_coco_results, write_coco_results
from arraymetrics.io._coco import parsing
from tests.coco.samples import (
    SMALL_MAP,
    assert_summary,
    make_coco_objects,
    make_random_files,
    make_small_files,
    omit_keys,
    run_evaluator,
)

CASES = [("bbox", "bbox"), ("segm", "segmentation"), ("keypoints", "keypoints")]


def convert_to_numpy(row):
    """Convert a row's values to the NumPy types and bytes that evaluation loops produce."""
    row = {k: v if isinstance(v, list | dict) else np.array(v)[()] for k, v in row.items()}
    row |= {key: np.array(row[key]) for key in ("bbox", "keypoints") if key in row}
    if isinstance(rle := row.get("segmentation"), dict) and isinstance(rle["counts"], str):
        row["segmentation"] = {"size": np.array(rle["size"]), "counts": rle["counts"].encode()}
    return row | {"unused": object()}


@pytest.mark.parametrize(("iou_type", "shape"), CASES)
def test_every_input_type_matches_pycocotools(monkeypatch, iou_type, shape):
    monkeypatch.setattr(parsing, "CHUNK_ROWS", 16)
    ground_truth, results = make_random_files(0, [shape], images=10)
    before = copy.deepcopy((ground_truth, results))
    objects = make_coco_objects(ground_truth, results)
    stats = run_evaluator(*make_coco_objects(ground_truth, results), iou_type).stats
    numpy_ground_truth = ground_truth | {
        "annotations": [*map(convert_to_numpy, ground_truth["annotations"])]
    }
    mixed = (*results[:20], *map(convert_to_numpy, results[20:]))
    for arguments in [(ground_truth, results), objects, (numpy_ground_truth, mixed)]:
        files = load_coco(*arguments, iou_type)
        assert_summary(files.report().summary, stats)
        ids = [results[index]["image_id"] for index in files.preds["index"]]
        assert ids == [files.image_ids[index] for index in files.preds["image"]]
    assert (ground_truth, results) == before


def test_error_names_the_index_in_the_full_list(monkeypatch):
    monkeypatch.setattr(parsing, "CHUNK_ROWS", 2)
    ground_truth, results = make_small_files()
    with pytest.raises(ValueError, match=r"`results` is not in COCO's format.*\$\[2\]\.score"):
        load_coco(ground_truth, [*results[:2], results[2] | {"score": "high"}])
    with pytest.raises(ValueError, match=r"`results`: result 2 .* has no `bbox`"):
        load_coco(ground_truth, [*results[:2], omit_keys(results[2], "bbox")])
    with pytest.raises(ValueError, match="swapped"):
        load_coco(results, ground_truth)
    with pytest.raises(TypeError, match="a path, a dict, a list or a COCO object"):
        load_coco(ground_truth, None)
    assert load_coco(ground_truth, []).report().summary["map"] == 0


@pytest.mark.parametrize(("iou_type", "shape"), CASES)
def test_subset_matches_pycocotools(iou_type, shape):
    ground_truth, results = make_random_files(1, [shape], images=12)
    ids = [image["id"] for image in ground_truth["images"][:7]]
    files = load_coco(
        ground_truth, results, iou_type, image_ids=np.array(ids), category_ids=["class 70", 9]
    )
    assert (files.image_ids, list(files.categories)) == (sorted(ids), [9, 70])
    expected = run_evaluator(
        *make_coco_objects(ground_truth, results), iou_type, imgIds=ids, catIds=[9, 70]
    )
    assert_summary(files.report().summary, expected.stats)
    assert len(files.to_lists()[0]) == len(ids)


@pytest.mark.parametrize(
    ("subset", "message"),
    [
        ({"image_ids": [1, 3]}, "`image_ids` has 3"),
        ({"category_ids": ["cow"]}, "`category_ids` has 'cow'"),
        ({"image_ids": []}, "is empty"),
        ({"category_ids": "cat"}, "a list of ids"),
    ],
)
def test_invalid_subset_ids_are_rejected(subset, message):
    with pytest.raises((ValueError, TypeError), match=message):
        load_coco(*make_small_files(), **subset)


@pytest.mark.filterwarnings("error::UserWarning")
def test_missing_results_warn_unless_their_images_are_excluded():
    ground_truth, _ = make_random_files(2)
    perfect_results = [row | {"score": 1} for row in ground_truth["annotations"]]
    results = [row for row in perfect_results if row["image_id"] % 4]
    with pytest.warns(UserWarning, match="annotated images have no result"):
        assert load_coco(ground_truth, results).report().summary["map"] > 0.5
    assert load_coco(ground_truth, results, image_ids="results").report().summary["map"] == 1
    with pytest.raises(ValueError, match="leaves no image"):
        load_coco(ground_truth, [], image_ids="results")


@pytest.mark.parametrize(("iou_type", "shape"), CASES)
def test_written_results_are_read_by_pycocotools(tmp_path, iou_type, shape):
    ground_truth, results = make_random_files(3, [shape], images=8)
    files, path = load_coco(ground_truth, results, iou_type), tmp_path / "results.json"
    write_coco_results(path, files.to_lists()[0], files.image_ids, box_format="xywh")
    written = json.loads(path.read_text())
    assert written == sorted(results, key=lambda row: row["image_id"])


@pytest.mark.slow_on_jax
def test_a_padded_batch_of_any_library_is_written(backend):
    masks = np.zeros((2, 2, 1, 4, 6), np.float32)
    masks[0, 0, 0, 1:3, 2:5] = 0.9
    batch = {
        "boxes": np.tile(np.float32([0.25, 0.5, 0.75, 1]), (2, 2, 1)),
        "keypoints": np.full((2, 2, 1, 2), 0.5, np.float32),
        "masks": masks,
        "scores": np.full((2, 2), 0.5, np.float32),
        "labels": np.array([[1, -1], [0, 0]]),
    }
    ids, valid, sizes = backend.convert([np.array(v) for v in ([7, 8], [1, 0], [[4, 8], [1, 1]])])
    options = {"valid": valid, "image_sizes": sizes, "category_ids": np.array([5, 90])}
    (result,) = json.loads(json.dumps(to_coco_results(backend.convert(batch), ids, **options)))
    assert codec.toBbox(result.pop("segmentation")).tolist() == [2, 1, 3, 2]
    shapes = {"bbox": [2, 2, 4, 2], "keypoints": [4, 2, 1]}
    assert result == {"image_id": 7, "category_id": 90, "score": 0.5} | shapes


def test_image_ids_may_be_single_element_arrays():
    preds = load_coco(*make_small_files()).to_lists()[0]
    assert to_coco_results(preds, [np.array([7]), np.array([8])]) == to_coco_results(preds, [7, 8])


def test_invalid_predictions_do_not_overwrite_the_file(tmp_path):
    files, path = load_coco(*make_small_files()), tmp_path / "results.json"
    preds, ids = files.to_lists()[0], files.image_ids
    write_coco_results(path, preds, ids, box_format="xywh")
    with pytest.raises(ValueError, match="to be 2 integers or strings"):
        write_coco_results(path, preds, ids[:1])
    with pytest.raises(
        ValueError, match="image 1 have the label 2, which is missing from `category_ids`"
    ):
        write_coco_results(path, preds, ids, category_ids={1: 1})
    preds[1]["scores"][0] = np.nan
    with pytest.raises(ValueError, match="image 2 have non-finite scores"):
        write_coco_results(path, preds, ids)
    assert load_coco(make_small_files()[0], path).report().summary["map"] == pytest.approx(
        SMALL_MAP
    )
