"""`COCO` has the same observable behavior as pycocotools' class, with or without its dicts."""

import contextlib
import copy
import importlib.metadata
import io
import json
import multiprocessing
import os
import pickle
import re
import threading

import numpy as np
import pytest
from pycocotools import coco as pycocotools_coco
from pycocotools import cocoeval

from arraymetrics.coco import load_coco
from arraymetrics.cocoeval import COCO, COCOeval
from tests.coco.samples import (
    assert_same_evaluation,
    make_polygon_files,
    make_random_files,
    make_small_files,
    omit_keys,
    run_evaluator,
    write_files,
)

LIBRARIES = (COCO, COCOeval), (pycocotools_coco.COCO, cocoeval.COCOeval)
SHAPE_KEYS = {"bbox": ["bbox"], "segm": ["segmentation"], "keypoints": ["keypoints"]}


def is_deferred(coco):
    return coco._deferred_annotations is not None


def write_random_files(directory, seed, shapes=("bbox",), first_id=1):
    ground_truth, results = make_random_files(seed, shapes, images=6)
    for annotation in ground_truth["annotations"]:
        annotation["id"] += first_id - 1
    for image in ground_truth["images"]:
        image["file_name"] = f"{image['id']}.png"
    return write_files(directory, {"info": {"year": 1}, "licenses": [2]} | ground_truth, results)


def load_objects(coco_class, paths):
    ground_truth = coco_class(paths[0])
    return ground_truth, ground_truth.loadRes(str(paths[1]))


def record_call(function, *arguments):
    """Return the result or the type of the exception, and the printed text without durations."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            result = function(*arguments)
        except Exception as error:
            result = type(error)
    return result, re.sub(r"t=[\d.]+s", "", output.getvalue())


def evaluate_copies(evaluator_class, objects, iou_type, **params):
    """Evaluate deep copies, since pycocotools' evaluator edits the annotations."""
    evaluator = run_evaluator(*copy.deepcopy(objects), iou_type, evaluator_class, **params)
    return evaluator.stats, omit_keys(evaluator.eval, "date", "params")


def assert_close_outcomes(actual, expected):
    if isinstance(expected, type):
        assert actual is expected
        return
    np.testing.assert_allclose(actual[0], expected[0], rtol=0, atol=1e-15)
    for name, array in expected[1].items():
        np.testing.assert_allclose(actual[1][name], array, rtol=0, atol=1e-15)


def get_first_key(mapping):
    return next(iter(mapping))


def scale_first_areas(annotations):
    for annotation in list(annotations)[:5]:
        annotation["area"] *= 9


def replace_first_annotation(coco):
    key = get_first_key(coco.anns)
    coco.anns[key] = coco.anns[key] | {"area": 1, "score": 2}


def truncate_annotations(coco):
    coco.dataset["annotations"] = coco.dataset["annotations"][::2]
    coco.createIndex()


# None of these needs the dicts of the ground truth.
QUERIES = [
    lambda coco: coco.getImgIds(),
    lambda coco: coco.getImgIds(catIds=coco.getCatIds()[:1]),
    lambda coco: coco.getImgIds(coco.getImgIds()[:4], catIds=[12345]),
    lambda coco: coco.getCatIds(catNms=["class 3", "person"]),
    lambda coco: coco.getCatIds(supNms="animal"),
    lambda coco: coco.getAnnIds(),
    lambda coco: coco.getAnnIds(coco.getImgIds()[:3], coco.getCatIds()[:2], [900, 1e4], False),
    lambda coco: coco.loadCats(coco.getCatIds()),
    lambda coco: coco.loadImgs(get_first_key(coco.imgs)),
    lambda coco: coco.info(),
    lambda coco: coco.cats[get_first_key(coco.cats)].update(name="renamed"),
    lambda coco: coco.loadImgs(coco.getImgIds())[0].update(file_name="renamed.png"),
]
OPERATIONS = [
    *QUERIES,
    lambda coco: coco.loadAnns(coco.getAnnIds()[:3]),
    lambda coco: coco.annToRLE(coco.anns[get_first_key(coco.anns)]),
    lambda coco: sorted(vars(coco)),
    lambda coco: hasattr(coco, "absent"),
    lambda coco: coco.createIndex(),
    lambda coco: scale_first_areas(coco.dataset["annotations"]),
    lambda coco: scale_first_areas(coco.anns.values()),
    lambda coco: scale_first_areas(copy.copy(coco).anns.values()),
    lambda coco: scale_first_areas(coco.loadAnns(coco.getAnnIds())),
    lambda coco: coco.imgToAnns[get_first_key(coco.imgToAnns)].clear(),
    lambda coco: coco.dataset["annotations"][0].update(image_id=coco.getImgIds()[1]),
    lambda coco: coco.dataset["annotations"][1].update(category_id=coco.getCatIds()[0]),
    lambda coco: setattr(coco, "dataset", coco.dataset | {"annotations": []}),
    lambda coco: setattr(coco, "catToImgs", {}),
    replace_first_annotation,
    truncate_annotations,
]


def compare_random_operations(paths, iou_type, seed, step_count):
    """Apply the same random operations to both libraries, and compare all effects."""
    rng = np.random.default_rng(seed)
    loaded = [record_call(load_objects, coco_class, paths) for coco_class, _ in LIBRARIES]
    assert loaded[0][1] == loaded[1][1]
    pairs = [objects for objects, _ in loaded]
    for step in range(step_count):
        operation = rng.choice(QUERIES if step < step_count // 2 else OPERATIONS)
        role = rng.integers(2)
        actual, expected = (record_call(operation, pair[role]) for pair in pairs)
        np.testing.assert_equal(actual, expected)
        if rng.random() < 0.2:
            pairs = [pickle.loads(pickle.dumps(pair)) for pair in pairs]
        if step in (step_count // 2 - 1, step_count - 1):
            actual, expected = (
                record_call(evaluate_copies, library[1], pair, iou_type)[0]
                for library, pair in zip(LIBRARIES, pairs, strict=True)
            )
            assert_close_outcomes(actual, expected)
    for actual, expected in zip(*pairs, strict=True):
        assert list(actual.dataset) == list(expected.dataset)
        assert pickle.dumps(actual.dataset["info"]) == pickle.dumps(expected.dataset["info"])
        for name, value in vars(expected).items():
            assert repr(vars(actual)[name]) == repr(value)
        assert all(actual.imgs[image["id"]] is image for image in actual.dataset["images"])


@pytest.mark.parametrize("seed", range(9))
def test_random_operations_match_pycocotools(tmp_path, seed):
    iou_type = [*SHAPE_KEYS][seed % 3]
    shapes = SHAPE_KEYS[iou_type] + ["bbox"] * (seed % 2)
    paths = write_random_files(tmp_path, seed, shapes, first_id=seed // 3 % 2)
    compare_random_operations(paths, iou_type, seed, step_count=10)


@pytest.mark.parametrize(
    ("ground_truth", "results", "iou_type"),
    [
        ("coco-val2014-100/gt.json", "coco-val2014-100/dt_bbox.json", "bbox"),
        ("coco-val2014-100/gt.json", "coco-val2014-100/dt_segm.json", "segm"),
        ("keypoints-coco/gt_4img.json", "keypoints-coco/dt_4img.json", "keypoints"),
    ],
)
def test_real_files_match_pycocotools(data, ground_truth, results, iou_type):
    compare_random_operations((data / ground_truth, data / results), iou_type, 0, step_count=8)


@pytest.mark.parametrize("first_id", [0, 1])
@pytest.mark.parametrize(
    ("iou_type", "shapes", "params"),
    [
        ("bbox", ["bbox"], {"catIds": [70, 9, 5], "useCats": 0}),
        ("bbox", ["segmentation"], {"maxDets": [1, 2, 3, 100]}),
        ("segm", ["segmentation"], {"catIds": [3]}),
        ("segm", ["segmentation", "bbox"], {}),
        ("keypoints", ["keypoints"], {}),
    ],
)
def test_evaluation_builds_no_dicts(tmp_path, iou_type, shapes, params, first_id):
    paths = write_random_files(tmp_path, 1, shapes, first_id)
    objects, expected_objects = (load_objects(library[0], paths) for library in LIBRARIES)
    for path in paths:
        path.unlink()
    for query in QUERIES:
        record_call(query, objects[0])
    params = params | {"imgIds": [*objects[1].getImgIds()[first_id:], 5000]}
    actual = run_evaluator(*copy.deepcopy(objects), iou_type, COCOeval, **params)
    assert_same_evaluation(actual, run_evaluator(*expected_objects, iou_type, **params))
    assert actual.slow_reason is None
    assert is_deferred(actual.cocoGt)
    assert is_deferred(actual.cocoDt)


def assert_same_outcome(load, iou_type="bbox"):
    """Compare the objects that `load(coco_class)` returns and their evaluation, or its error."""
    (actual, text), (expected, expected_text) = (record_call(load, x) for x, _ in LIBRARIES)
    assert text == expected_text
    if isinstance(expected, type):
        assert actual is expected
        return
    assert_close_outcomes(
        record_call(evaluate_copies, COCOeval, actual, iou_type)[0],
        record_call(evaluate_copies, cocoeval.COCOeval, expected, iou_type)[0],
    )
    for actual_object, expected_object in zip(actual, expected, strict=True):
        assert isinstance(actual_object, COCO)
        assert repr(actual_object.dataset) == repr(expected_object.dataset)


@pytest.mark.parametrize(
    ("annotation", "result"),
    [
        ({"id": 2}, {}),
        ({"bbox": [0, 0, 10, 10, 0.5]}, {}),
        ({"area": float("nan")}, {}),
        ({"image_id": "1", "category_id": 1.0}, {"image_id": 1.0}),
        ({"category_id": "1"}, {"category_id": "2"}),
        ({"category_id": 7, "bbox": "invalid"}, {"category_id": "cat"}),
        ({"note": 2**70}, {"note": "\ud800}, {"}),
        ({"id": [1]}, {}),
        ({}, {"image_id": "1"}),
        ({}, {"image_id": "1.png"}),
        ({}, {"image_id": 3}),
        ({}, {"score": float("nan")}),
        ({}, {"bbox": [0, 0, 10, 10, 45]}),
        ({}, {"bbox": None}),
        ({}, {"bbox": []}),
        ({}, {"caption": "a cat"}),
        ({}, {"category_name": "dog", "file_name": "2.png", "area": 1e5, "id": 0}),
    ],
    ids=ascii,
)
def test_unusual_rows_load_as_in_pycocotools(tmp_path, annotation, result):
    ground_truth, results = make_small_files()
    ground_truth["annotations"][0] |= annotation
    results = [results[0] | {"area": 9} | result, *(row | {"area": 9} for row in results[1:])]
    paths = write_files(tmp_path, {"info": {}} | ground_truth, results)
    assert_same_outcome(lambda coco_class: load_objects(coco_class, paths))


def test_unusual_files_load_as_in_pycocotools(tmp_path):
    ground_truth, results = make_small_files()
    ground_truth["info"] = {}
    valid_text = json.dumps(results).encode()
    invalid_texts = [b"", b"[]", b"[1]", valid_text[:-9], b"\xef\xbb\xbf" + valid_text]
    cases = [(ground_truth, text) for text in [*invalid_texts, {"annotations": results}]]
    cases += [(text, results) for text in invalid_texts]
    # The `loadRes` of pycocotools 2.0.9 fails without "info". Later releases, and ours, do not.
    has_info_bug = importlib.metadata.version("pycocotools") == "2.0.9"
    keys = [key for key in ground_truth if key != "info" or not has_info_bug]
    cases += [(omit_keys(ground_truth, key), results) for key in keys]
    cases += [(ground_truth, [*results, omit_keys(results[0], key)]) for key in results[0]]
    cases += [(ground_truth | {"images": ground_truth["images"] * 2}, results)]
    for case in cases:
        paths = write_files(tmp_path, *case)
        assert_same_outcome(lambda coco_class, paths=paths: load_objects(coco_class, paths))
    assert_same_outcome(lambda coco_class: coco_class(tmp_path / "absent.json"))


def test_shapes_that_only_the_dicts_have(tmp_path):
    ground_truth, results = make_polygon_files()[0] | {"info": {}}, make_small_files()[1]
    paths = write_files(tmp_path, ground_truth, results)
    assert_same_outcome(lambda coco_class: load_objects(coco_class, paths), "segm")
    ground_truth, results = make_random_files(0, ["segmentation"], images=4)
    results[1:] = [result | {"bbox": [0, 0, 60, 60]} for result in results[1:]]
    paths = write_files(tmp_path, {"info": {}} | ground_truth, results)
    assert_same_outcome(lambda coco_class: load_objects(coco_class, paths))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_results_as_an_array(tmp_path, dtype):
    paths = write_random_files(tmp_path, 2, first_id=0)
    results = json.loads(paths[1].read_text())
    rows = [[x["image_id"], *x["bbox"], x["score"], x["category_id"]] for x in results]

    def load(coco_class):
        ground_truth, array = coco_class(paths[0]), np.array([*rows, [*rows[0][:6], 4]], dtype)
        loaded = ground_truth.loadRes(array)
        array[:] = 0
        return ground_truth, loaded

    assert_same_outcome(load)
    evaluator = run_evaluator(*load(COCO), "bbox", COCOeval)
    assert is_deferred(evaluator.cocoDt) == (dtype is not np.int64)


def test_results_as_a_list_are_shared_with_the_caller(tmp_path):
    paths = write_random_files(tmp_path, 3)

    def load(coco_class):
        ground_truth, results = coco_class(paths[0]), json.loads(paths[1].read_text())
        loaded = ground_truth.loadRes(results)
        assert loaded.dataset["annotations"] is results
        results[0]["score"] = results[-1]["id"]
        return ground_truth, loaded

    assert_same_outcome(load)
    assert is_deferred(load(COCO)[0])


def test_subclasses_keep_their_overrides(tmp_path):
    paths = write_random_files(tmp_path, 4)

    def load_with_index(coco_class):
        class Filtered(coco_class):
            def createIndex(self):
                annotations = self.dataset["annotations"]
                self.dataset["annotations"] = [x for x in annotations if x["num_keypoints"]]
                super().createIndex()

        return load_objects(Filtered, paths)

    def load_with_aliases(coco_class):
        class Aliased(coco_class):
            def __init__(self, annotation_file=None):
                super().__init__(annotation_file=annotation_file)
                self.annotations_by_image = self.imgToAnns

            def getAnnIds(self, *arguments, **keywords):
                return super().getAnnIds(*arguments, **keywords)[1:]

        return load_objects(Aliased, paths)

    assert_same_outcome(load_with_index)
    assert_same_outcome(load_with_aliases)
    assert issubclass(COCO, pycocotools_coco.COCO)


def test_deferred_attribute_can_be_deleted(tmp_path):
    coco = COCO(write_random_files(tmp_path, 0)[0])
    del coco.dataset
    assert coco.anns
    assert not hasattr(coco, "dataset")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_data_loader_inherits_the_dicts(tmp_path):
    coco, stop = COCO(write_random_files(tmp_path, 0)[0]), threading.Event()
    threading.Thread(target=stop.wait).start()  # a training process has threads
    try:
        worker = multiprocessing.get_context("fork").Process(target=os._exit, args=(0,))
        worker.start()
        worker.join()
    finally:
        stop.set()
    assert not is_deferred(coco)


@pytest.mark.parametrize("coco_class", [COCO, pycocotools_coco.COCO])
@pytest.mark.parametrize("iou_type", SHAPE_KEYS)
def test_report_equals_that_of_load_coco(tmp_path, coco_class, iou_type):
    paths = write_random_files(tmp_path, 5, SHAPE_KEYS[iou_type])
    evaluator = run_evaluator(*load_objects(coco_class, paths), iou_type, COCOeval)
    actual, expected = evaluator.report(), load_coco(*paths, iou_type).report()
    np.testing.assert_equal(actual.to_dict(), expected.to_dict())
    np.testing.assert_equal(actual.matches(), expected.matches())
    np.testing.assert_allclose(list(actual.summary.values()), evaluator.stats, rtol=0, atol=1e-12)
    assert actual.matches()[0]["file_name"][0].endswith(".png")


def test_report_follows_params(tmp_path):
    paths = write_random_files(tmp_path, 5)
    evaluator = COCOeval(*load_objects(COCO, paths), "bbox")
    image_ids = evaluator.params.imgIds = evaluator.params.imgIds[1:]
    evaluator.params.catIds, evaluator.params.iouThrs = [70], np.array([0.3, 0.5])
    files = load_coco(*paths, image_ids=image_ids, category_ids=[70])
    expected = files.report(iou_thresholds=[0.3, 0.5])
    np.testing.assert_equal(evaluator.report().matches(), expected.matches())
    evaluator.params.useCats = 0
    with pytest.raises(ValueError, match="useCats"):
        evaluator.report()
