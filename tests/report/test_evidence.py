"""The columns of `matches` that locate an object and name its nearest one."""

from pathlib import Path

import numpy as np
import pytest
from pycocotools import mask as codec

import arraymetrics as am
from arraymetrics.coco import load_coco
from arraymetrics.io import load_yolo
from arraymetrics.numpy import MeanAveragePrecision
from tests.coco.samples import make_random_files
from tests.detection import factories
from tests.detection.factories import BOX_A, generate_dataset, make_preds, make_targets
from tests.epochs import make_epoch
from tests.report.cases import assert_same_columns

CORNER_NAMES = ("x1", "y1", "x2", "y2")


def get_corners(columns):
    return np.stack([columns[name] for name in CORNER_NAMES], axis=1)


def encode_masks(masks):
    return [codec.encode(np.asfortranarray(mask, np.uint8)) for mask in masks]


def to_corners(xywh):
    xywh = np.reshape(xywh, (-1, 4))
    return np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])


def test_nearest_objects_are_those_of_a_dense_iou_matrix(tuning):
    tuning(block_rows=64, chunk_cells=64)  # so that a target's pairs span several chunks
    preds, target = generate_dataset(factories.draw_random_boxes, seed=3)
    matches = am.detection_report(preds, target).matches()
    for image, (image_preds, image_targets) in enumerate(zip(preds, target, strict=True)):
        ious = am.box_iou(image_preds["boxes"], image_targets["boxes"])
        ious = np.pad(ious * (ious >= 0.1) * (image_targets["iscrowd"] == 0), (0, 1))
        for columns, row_ious, others in (
            (matches.predictions, ious[:-1], image_targets),
            (matches.targets, ious.T[:-1], image_preds),
        ):
            rows, has_nearest = columns["image"] == image, row_ious.any(axis=1)
            index = np.where(has_nearest, row_ious.argmax(axis=1), -1)
            assert columns["nearest_index"][rows].tolist() == index.tolist()
            assert (
                columns["nearest_label"][rows] == np.append(others["labels"], [-1])[index]
            ).all()
            expected_iou = np.where(has_nearest, row_ious.max(axis=1), np.nan)
            np.testing.assert_allclose(columns["nearest_iou"][rows], expected_iou)


def test_boxes_and_areas_of_masks(report_factory):
    case = generate_dataset(factories.draw_random_masks, seed=2, images=3)
    report = report_factory(*case, iou_type="segm", diagnostics=True)
    for columns, images in zip(report.matches(), case, strict=True):
        rles = encode_masks(mask for image in images for mask in image["masks"])
        assert get_corners(columns).tolist() == to_corners(codec.toBbox(rles)).tolist()
        assert columns["area"].tolist() == codec.area(rles).tolist()


def test_run_length_masks_have_the_evidence_of_dense_ones():
    case = generate_dataset(factories.draw_random_masks, seed=2, images=3)
    encoded_case = [factories.map_field(images, "masks", encode_masks) for images in case]
    actual, expected = (
        am.detection_report(*inputs, iou_type="segm") for inputs in (encoded_case, case)
    )
    for columns, expected_columns in zip(actual.matches(), expected.matches(), strict=True):
        assert_same_columns(columns, expected_columns)


@pytest.mark.parametrize(
    ("settings", "shape"),
    [
        ({"box_format": "cxcywh"}, {"boxes": [[0.25, 0.5, 0.25, 0.5]]}),
        ({"iou_type": "polygon"}, {"polygons": [[[0.125, 0.25], [0.375, 0.5], [0.25, 0.75]]]}),
        (
            {"iou_type": "keypoints", "sigmas": [0.1, 0.1]},
            {"keypoints": [[[0.125, 0.75, 2], [0.375, 0.25, 2]]], "area": [100.0]},
        ),
    ],
)
def test_a_streaming_metric_gives_corners_in_pixels(settings, shape):
    target = {key: np.array(value) for key, value in (shape | {"labels": [0]}).items()}
    pred = factories.drop_fields([target], "area")[0] | {"scores": np.ones(1)}
    metric = MeanAveragePrecision(diagnostics=True, **settings)
    metric.update([pred], [target], image_sizes=[(200, 400)], image_ids=["a/b.png"])
    for columns in metric.report(image_names=["a/b.png"]).matches():
        assert get_corners(columns).tolist() == [[50, 50, 150, 150]]
        assert (columns["file_name"].item(), columns["nearest_iou"].item()) == ("a/b.png", 1)


def test_unlabeled_keypoints_are_outside_the_box():
    target = {"keypoints": np.array([[[0, 0, 0], [5, 9, 1], [7, 6, 2]]]), "labels": np.array([0])}
    pred, target = target | {"scores": np.ones(1)}, target | {"area": np.array([50.0])}
    report = am.detection_report([pred], [target], iou_type="keypoints", sigmas=[0.1] * 3)
    assert get_corners(report.matches().targets).tolist() == [[5, 6, 7, 9]]


def test_no_targets_and_no_names_give_the_sentinels():
    columns = am.detection_report([make_preds([BOX_A])], [make_targets()]).matches().predictions
    keys = ("file_name", "nearest_index", "nearest_label", "nearest_name")
    assert [columns[key].item() for key in keys] == ["", -1, -1, ""]


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_coco_rows_lead_to_the_entries_of_the_files(iou_type):
    ground_truth, results = make_random_files(0, ["bbox" if iou_type == "bbox" else "segmentation"])
    for image in ground_truth["images"]:
        image["file_name"] = f"photos/{image['id']}.jpg"
    report = load_coco(ground_truth, results, iou_type).report()
    columns = report.subset(report.image_ids[1:]).matches().predictions
    entries = [results[index] for index in columns["index"]]
    boxes = [entry.get("bbox") or codec.toBbox(entry["segmentation"]) for entry in entries]
    np.testing.assert_allclose(get_corners(columns), to_corners(boxes), rtol=1e-6)
    assert columns["file_name"].tolist() == [f"photos/{row['image_id']}.jpg" for row in entries]


def test_yolo_rows_have_normalized_corners(tmp_path):
    for name, score in (("labels", ""), ("preds", "0.9")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "cat.txt").write_text(f"0 0.5 0.5 0.25 0.5 {score}")
    columns = load_yolo(tmp_path / "labels", tmp_path / "preds").report().matches().targets
    assert get_corners(columns).tolist() == [[0.375, 0.25, 0.625, 0.75]]
    assert columns["file_name"].tolist() == ["cat"]


def resume_torch_state(batch, backend):
    import torch

    from tests.torch.updates import make_metric

    metric = make_metric("boxes", diagnostics=True)
    path = Path(__file__).parents[1] / "torch" / "states" / "diagnostics-v2.pt"
    metric.load_state_dict(torch.load(path, weights_only=True))
    preds, target, keywords = backend.convert(batch)
    metric.to(preds["labels"].device).update(preds, target, **keywords)
    return metric.report()


def resume_jax_state(batch, backend):
    from tests.jax.updates import load_saved_state, make_metric

    metric, (preds, target, keywords) = make_metric("boxes", diagnostics=True), batch
    state = metric.upgrade(load_saved_state("diagnostics", 2))
    return metric.report(metric.update(state, preds, target, **keywords))


@pytest.mark.backends("torch", "jax")
def test_a_state_saved_without_evidence_resumes(backend):
    epoch, resume = make_epoch("boxes"), {"torch": resume_torch_state, "jax": resume_jax_state}
    actual = resume[backend.family](epoch.get_batch(range(16, 32)), backend).matches()
    preds, target, keywords = epoch.get_batch(range(32))
    expected = am.detection_report(preds, target, **keywords).matches()
    for columns in expected:
        for name in (*CORNER_NAMES, "area"):
            columns[name][columns["image"] < 16] = np.nan
    # A prediction's nearest target was always stored, but a target's nearest prediction was not.
    for name, value in {"index": -1, "label": -1, "name": "", "iou": np.nan}.items():
        expected.targets[f"nearest_{name}"][expected.targets["image"] < 16] = value
    for columns, expected_columns in zip(actual, expected, strict=True):
        assert_same_columns(columns, expected_columns)


def test_a_flat_table_is_indexed_within_each_image():
    polygons = np.array([[[0, 0], [size, 0], [0, size]] for size in (10, 20, 30)])
    target = {"image_id": ["b.png", "a.png", "b.png"], "polygons": polygons, "labels": np.arange(3)}
    report = am.detection_report(target | {"scores": np.ones(3)}, target, iou_type="polygon")
    columns = report.matches().predictions
    rows = zip(columns["file_name"], columns["index"], columns["x2"], strict=True)
    assert sorted(rows) == [("a.png", 0, 20), ("b.png", 0, 10), ("b.png", 1, 30)]
