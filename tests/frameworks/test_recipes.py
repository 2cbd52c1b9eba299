"""The manual's recipes for detection libraries give pycocotools' summary.

transformers and supervision are the real libraries. ultralytics and detectron2 are replaced by
mocks with their documented attributes.
"""

import json
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.detection import factories, oracle
from tests.processes import ROOT

IMAGE_HEIGHT, IMAGE_WIDTH = 512, 1024  # powers of 2, so that normalizing is exact


def load_recipe(name):
    return SimpleNamespace(**runpy.run_path(str(ROOT / "docs" / "examples" / f"{name}.py")))


def assert_matches_pycocotools(actual, preds, target):
    expected = oracle.evaluate(preds, target)
    assert 0 < expected["map"] < 1
    for key in oracle.SUMMARY_KEYS:
        assert actual.get(key, -1) == pytest.approx(expected[key], abs=1e-6), key


@pytest.fixture
def case():
    """Predictions and targets with crowds, and a last image that has neither."""
    preds, target = factories.generate_dataset(factories.draw_random_boxes, seed=1)
    return [*preds, factories.make_preds()], [*target, factories.make_targets()]


def normalize_boxes(boxes):
    """Convert corners in pixels to centers and sizes as fractions of the image."""
    corners = boxes.reshape(-1, 2, 2) / [IMAGE_WIDTH, IMAGE_HEIGHT]
    return np.hstack([corners.mean(axis=1), corners[:, 1] - corners[:, 0]])


def test_hugging_face_trainer(tmp_path):
    import transformers

    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8], depths=[1], out_indices=[1]
    )
    sizes = {"d_model": 32, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "num_queries": 6}
    config = transformers.DetrConfig(
        backbone_config=backbone, encoder_layers=1, decoder_layers=1, num_labels=3, **sizes
    )
    model = transformers.DetrForObjectDetection(config).eval()
    for parameter in model.parameters():  # DETR's initialization gives all queries the same box
        torch.nn.init.normal_(parameter, std=0.2)
    processor, pixel_values = transformers.DetrImageProcessorPil(), torch.randn(5, 3, 32, 32)
    size = IMAGE_HEIGHT, IMAGE_WIDTH
    with torch.no_grad():
        outputs = processor.post_process_object_detection(model(pixel_values), 0, [size] * 5)
    preds = [{key: values.numpy() for key, values in image.items()} for image in outputs]
    # The last batch has one image, with more targets than the batch has images.
    target = [
        factories.make_targets(image["boxes"][:count].round() + 7 * count, image["labels"][:count])
        for image, count in zip(preds, [2, 0, 1, 5, 4], strict=True)
    ]
    dataset = [
        {
            "pixel_values": pixels,
            "boxes": torch.tensor(normalize_boxes(image["boxes"]), dtype=torch.float32),
            "class_labels": torch.tensor(image["labels"]),
            "orig_size": torch.tensor(size),
        }
        for pixels, image in zip(pixel_values, target, strict=True)
    ]

    def collate_samples(samples):
        labels = [dict(sample) for sample in samples]
        pixels = torch.stack([label.pop("pixel_values") for label in labels])
        return {"pixel_values": pixels, "labels": labels}

    arguments = {"output_dir": tmp_path, "per_device_eval_batch_size": 2, "use_cpu": True}
    trainer = load_recipe("hf_detection").build_trainer(
        model, processor, collate_samples, disable_tqdm=True, **arguments
    )
    actual = {key.removeprefix("eval_"): value for key, value in trainer.evaluate(dataset).items()}
    assert_matches_pycocotools(actual, preds, target)


def test_supervision_detections(case, tmp_path):
    import supervision as sv

    preds, target = case
    ground_truth = oracle.build_coco_index(target, "bbox", "xyxy", range(10)).dataset
    for image in ground_truth["images"]:
        image |= {"file_name": f"{image['id']}.jpg", "height": IMAGE_HEIGHT, "width": IMAGE_WIDTH}
    ground_truth["categories"] = [{"id": label, "name": str(label)} for label in range(10)]
    path = tmp_path / "ground_truth.json"
    path.write_text(json.dumps(ground_truth, default=lambda value: value.tolist()))
    dataset = sv.DetectionDataset.from_coco(str(tmp_path), str(path))
    predictions = [
        sv.Detections(image["boxes"], confidence=image["scores"], class_id=image["labels"])
        for image in preds[:-1]
    ]
    report = load_recipe("supervision_detections").evaluate_detections(
        [*predictions, sv.Detections.empty()], dataset.annotations.values(), dataset.classes
    )
    assert_matches_pycocotools(report.summary, preds, target)


class MockBoxes(SimpleNamespace):
    def cpu(self):
        return self

    def numpy(self):
        return MockBoxes(**{key: values.numpy() for key, values in vars(self).items()})


def test_ultralytics_results(case, tmp_path):
    preds, target = case[0], factories.drop_fields(case[1], "iscrowd")
    results = []
    for index, (pred, image) in enumerate(zip(preds, target, strict=True)):
        columns = {"xywhn": normalize_boxes(pred["boxes"]), "conf": pred["scores"]}
        columns["cls"] = pred["labels"]
        boxes = MockBoxes(**{key: torch.tensor(values).float() for key, values in columns.items()})
        size = IMAGE_HEIGHT, IMAGE_WIDTH
        results.append(SimpleNamespace(boxes=boxes, path=f"val/{index}.a.jpg", orig_shape=size))
        if len(image["labels"]):
            rows = np.column_stack([image["labels"], normalize_boxes(image["boxes"])])
            np.savetxt(tmp_path / f"{index}.a.txt", rows)
    report = load_recipe("ultralytics_results").evaluate_results(iter(results), tmp_path)
    assert_matches_pycocotools(report.summary, preds, target)


class MockBoxMode:
    XYXY_ABS, XYWH_ABS = 0, 1

    @classmethod
    def convert(cls, box, from_mode, to_mode):
        assert (from_mode, to_mode) == (cls.XYWH_ABS, cls.XYXY_ABS)
        x, y, width, height = box
        return [x, y, x + width, y + height]


def test_detectron2_evaluator(case, monkeypatch):
    preds, target = case
    coco = oracle.build_coco_index(target, "bbox", "xyxy", range(10))
    records = [
        {
            "image_id": image_id,
            "annotations": [
                row | {"bbox_mode": MockBoxMode.XYWH_ABS} for row in coco.imgToAnns[image_id]
            ],
        }
        for image_id in coco.imgs
    ]
    modules = {
        "data": SimpleNamespace(DatasetCatalog={"val": records}),
        "evaluation": SimpleNamespace(DatasetEvaluator=object),
        "structures": SimpleNamespace(BoxMode=MockBoxMode),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, f"detectron2.{name}", module)
    evaluator = load_recipe("detectron2_evaluator").BoxEvaluator("val")
    evaluator.reset()
    for record, pred in zip(records, preds, strict=True):
        instances = SimpleNamespace(
            pred_boxes=SimpleNamespace(tensor=torch.tensor(pred["boxes"]).float()),
            scores=torch.tensor(pred["scores"]).float(),
            pred_classes=torch.tensor(pred["labels"]),
        )
        evaluator.process([{"image_id": record["image_id"]}], [{"instances": instances}])
    assert_matches_pycocotools(evaluator.evaluate()["bbox"], preds, target)
