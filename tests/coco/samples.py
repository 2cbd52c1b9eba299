"""Generate COCO files, and evaluate them with pycocotools as the reference."""

import contextlib
import copy
import io
import json
import re
from pathlib import Path

import numpy as np
from pycocotools import mask as codec
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from arraymetrics.coco import load_coco

IMAGE_SIZE = (150, 170)


def make_small_files():
    """Make two cats on one image and a dog on another, with a missed cat and a false dog."""
    boxes = [(1, 1, [0, 0, 10, 10]), (1, 1, [20, 0, 10, 10]), (2, 2, [0, 0, 40, 40])]
    ground_truth = {
        "images": [{"id": n, "height": 50, "width": 60, "file_name": f"{n}.png"} for n in (1, 2)],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        "annotations": [
            {"id": n, "image_id": i, "category_id": c, "bbox": b, "area": b[2] * b[3], "iscrowd": 0}
            for n, (i, c, b) in enumerate(boxes, 1)
        ],
    }
    results = [
        {"image_id": i, "category_id": c, "bbox": list(b), "score": score}
        for (i, c, b), score in zip(
            [boxes[0], boxes[2], (1, 2, [5] * 4)], (0.9, 0.6, 0.7), strict=True
        )
    ]
    return ground_truth, results


SMALL_MAP = (51 / 101 + 0.5) / 2
SIGMAS = {3: [0.2, 0.05, 0.1, 0.15, 0.1], 70: np.linspace(0.04, 0.12, 17).tolist()}


def make_polygon_files(format_polygon=lambda points: [points.ravel().tolist()]):
    """Make the small files, with each box's corners `[4, 2]` as its `segmentation`."""
    ground_truth, results = make_small_files()
    for row in ground_truth["annotations"] + results:
        x, y, w, h = row["bbox"]
        row["segmentation"] = format_polygon(
            np.array([[x, y], [x + w, y], [x + w, y + h], [x, y + h]])
        )
    return ground_truth, results


def truncate_keypoints(rows):
    """Keep only five keypoints in the random rows of category 3, to fit its `SIGMAS`."""
    rows = [r | {"keypoints": r["keypoints"][:15]} if r["category_id"] == 3 else r for r in rows]
    return [
        r | {"num_keypoints": sum(v > 0 for v in r["keypoints"][2::3])} if "id" in r else r
        for r in rows
    ]


def _make_polygons(rng, box):
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) + rng.normal(0, 0.05, (4, 2))
    parts = [corners] if rng.random() < 0.7 else [corners * [0.4, 1], corners * [0.5, 1] + [0.5, 0]]
    return [(box[:2] + part * box[2:]).ravel().tolist() for part in parts]


def encode_compressed_rle(polygons, size=IMAGE_SIZE):
    rle = codec.merge(codec.frPyObjects(polygons, *size))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def _encode_uncompressed_rle(polygons):
    pixels = codec.decode(encode_compressed_rle(polygons)).ravel("F")
    edges = np.flatnonzero(np.diff(pixels, prepend=0, append=2))
    return {"size": list(IMAGE_SIZE), "counts": np.diff(edges, prepend=0).tolist()}


def _make_image_objects(rng, image_id):
    """Make the annotations of one image, and results near them."""
    annotations, results = [], []
    for _ in range(rng.integers(0, 6)):
        box = np.concatenate([rng.uniform(0, 50, 2), rng.uniform(12, 125) * rng.uniform(0.8, 1, 2)])
        polygons, crowd = _make_polygons(rng, box), int(rng.random() < 0.15)
        points = box[:2] + rng.random((17, 2)) * box[2:]
        visible = rng.integers(0, 3, 17) * (rng.random() < 0.8)
        ids = {"image_id": image_id, "category_id": int(rng.choice([3, 70]))}
        annotations.append(
            ids
            | {"bbox": box.tolist(), "area": box[2:].prod() * 0.8, "iscrowd": crowd}
            | {"segmentation": _encode_uncompressed_rle(polygons) if crowd else polygons}
            | {"keypoints": np.column_stack([points, visible]).ravel().tolist()}
            | {"num_keypoints": int((visible > 0).sum() * (rng.random() < 0.9))}
        )
        for _ in range(rng.integers(0, 4)):
            predicted_box = box + rng.normal(0, 0.08, 4) * np.tile(box[2:], 2)
            predicted = points + rng.normal(0, rng.uniform(0, 0.1), (17, 2)) * box[2:]
            results.append(
                ids
                | {"score": int(rng.integers(8)) / 8, "bbox": predicted_box.tolist()}
                | {"segmentation": encode_compressed_rle(_make_polygons(rng, predicted_box))}
                | {"keypoints": np.column_stack([predicted, np.ones(17)]).ravel().tolist()}
                | ({"category_id": 9} if rng.random() < 0.1 else {})
            )
    return annotations, results


def make_random_files(seed, shapes=("bbox",), images=24):
    """Make shuffled files with tied scores. The results have only the shape keys `shapes`."""
    rng = np.random.default_rng(seed)
    ids = rng.permutation(1000)[:images].tolist()
    rows_by_role = zip(*(_make_image_objects(rng, image_id) for image_id in ids), strict=True)
    annotations, results = (
        rng.permutation([r for rows in s for r in rows]).tolist() for s in rows_by_role
    )
    ground_truth = {
        "images": [{"id": n, "height": IMAGE_SIZE[0], "width": IMAGE_SIZE[1]} for n in ids],
        "categories": [{"id": n, "name": f"class {n}"} for n in (70, 3, 9, 11)],
        "annotations": [{"id": n, **fields} for n, fields in enumerate(annotations, 1)],
    }
    dropped = {"bbox", "segmentation", "keypoints"} - set(shapes)
    return ground_truth, [omit_keys(result, *dropped) for result in results]


def omit_keys(record, *keys):
    return {key: value for key, value in record.items() if key not in keys}


def write_files(directory, ground_truth, results):
    """Write both files as JSON, or unchanged if they are bytes, and return their paths."""
    paths = directory / "gt.json", directory / "results.json"
    for path, content in zip(paths, (ground_truth, results), strict=True):
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return paths


def evaluate_files(directory, ground_truth, results, iou_type="bbox", **settings):
    return load_coco(*write_files(directory, ground_truth, results), iou_type).report(**settings)


def make_coco_objects(ground_truth, results):
    """Build pycocotools' `COCO` objects from copies of the data."""
    ground_truth, results = copy.deepcopy((ground_truth, results))
    coco = COCO()
    coco.dataset = {"info": {}} | ground_truth  # some versions require `info`
    with contextlib.redirect_stdout(io.StringIO()):
        coco.createIndex()
        return coco, coco.loadRes(results)


def run_evaluator(ground_truth, results, iou_type="bbox", evaluator_class=COCOeval, **params):
    """Evaluate, accumulate and summarize. The returned evaluator has the output in `text`."""
    evaluator = evaluator_class(ground_truth, results, iou_type)
    vars(evaluator.params).update(copy.deepcopy(params))
    with contextlib.redirect_stdout(io.StringIO()) as text:
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    evaluator.text = re.sub(r"t=\d+\.\d\ds", "t=", text.getvalue())
    return evaluator


def run_pycocotools(paths, iou_type="bbox", sigmas=None):
    objects = make_coco_objects(*(json.loads(Path(path).read_bytes()) for path in paths))
    return run_evaluator(
        *objects, iou_type, **({"kpt_oks_sigmas": np.array(sigmas)} if sigmas else {})
    )


def assert_summary(summary, stats):
    np.testing.assert_allclose(list(summary.values()), stats, rtol=0, atol=1e-12)


def assert_same_evaluation(actual, expected, tolerance=1e-15):
    np.testing.assert_allclose(actual.stats, expected.stats, rtol=0, atol=tolerance)
    assert list(actual.eval) == list(expected.eval)
    assert actual.eval["counts"] == expected.eval["counts"]
    np.testing.assert_equal(vars(actual.eval["params"]), vars(expected.eval["params"]))
    for name in ("precision", "recall", "scores"):
        arrays = actual.eval[name], expected.eval[name]
        np.testing.assert_allclose(*arrays, rtol=0, atol=tolerance, strict=True)
