"""Updates that repeat a format are queued, which changes neither the state nor any error."""

import copy
import pickle
import re

import numpy as np
import pytest

from arraymetrics._array.pytree import list_leaves, map_leaves
from arraymetrics._instances.accumulator import InstanceAccumulator
from tests.backends import to_numpy
from tests.epochs import SAMPLES, assert_same, make_epoch, split_into_batches
from tests.states.streaming import make_metric, on_numpy_and_torch, update_metric

pytestmark = on_numpy_and_torch


def make_batches(name, size, is_padded):
    get_batch = make_epoch(name).get_batch if is_padded else make_epoch(name).get_list_batch
    return map(get_batch, split_into_batches(range(SAMPLES), size))


def count_queued_batches(metric):
    return len(metric.buffer.queue.batches) if metric.buffer.queue else 0


def keep_ids(index, preds, target, image_ids):
    return {"image_ids": image_ids}


def add_dataset_ids(index, preds, target, image_ids):
    if isinstance(target, dict):
        target["image_id"] = image_ids
        return {}
    for image, image_id in zip(target, image_ids, strict=True):
        image["image_id"] = np.array([image_id])
    return {}


def mask_some_images(index, preds, target, image_ids):
    return {"valid": image_ids % 3 > 0} if index % 8 > 3 else {}


def vary_formats(index, preds, target, image_ids):
    pairs = [(preds, target)] if isinstance(preds, dict) else zip(preds, target, strict=True)
    for pred_image, target_image in pairs:
        if index % 7 == 3:
            pred_image["boxes"] = pred_image["boxes"].astype(np.int64)
        if index % 7 == 5:
            target_image["area"] = np.full(target_image["labels"].shape, 2_000.0)
        if index % 5 == 2:
            target_image.pop("negative_labels", None)
        if not len(target_image["labels"]):
            target_image["boxes"] = target_image["labels"] = np.zeros(0)
    return {}


@pytest.mark.parametrize("edit_batch", [keep_ids, add_dataset_ids, mask_some_images, vary_formats])
@pytest.mark.parametrize(
    ("name", "size", "is_padded", "block_rows"),
    [
        ("boxes", 1, False, 2**18),
        ("boxes", 2, False, 45),
        ("keypoints", 3, False, 2**18),
        ("openimages", 2, False, 2**18),
        ("openimages", 2, True, 2**18),
    ],
)
def test_the_queue_does_not_change_the_state(
    backend, name, size, is_padded, block_rows, edit_batch, tuning, monkeypatch
):
    tuning(block_rows=block_rows, buffer_blocks=2)

    def run_epoch():
        metric, queued_counts = make_metric(backend, name), []
        for index, (preds, target, keywords) in enumerate(make_batches(name, size, is_padded)):
            keywords = edit_batch(index, preds, target, **keywords)
            # The copies are writeable.
            preds, target, keywords = copy.deepcopy(backend.convert((preds, target, keywords)))
            metric.update(preds, target, **keywords)
            queued_counts.append(count_queued_batches(metric))
            for array in list_leaves((preds, target, keywords)):
                array[...] = 1  # a caller may reuse its arrays
        return to_numpy(metric._collect_state()), max(queued_counts)

    state, queued_count = run_epoch()
    assert queued_count > 1
    monkeypatch.setattr(InstanceAccumulator, "create_queue", lambda *_, **__: None)
    expected_state, _ = run_epoch()
    map_leaves(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), state, expected_state)


def replace_in_all(key, convert):
    return lambda images: [image | {key: convert(image[key])} for image in images]


def replace_in_last(key, convert):
    return lambda images: images[:-1] + replace_in_all(key, convert)(images[-1:])


def move_one_box(images):
    first, second = (image["boxes"] for image in images)
    return [images[0] | {"boxes": first[:-1]}, images[1] | {"boxes": np.r_[first[-1:], second]}]


INVALID_EDITS = {
    "boolean labels": replace_in_last("labels", lambda labels: labels > 0),
    "2-D labels": replace_in_all("labels", lambda labels: labels[:, None]),
    "0-D labels": replace_in_last("labels", lambda labels: np.array(labels[0])),
    "wide boxes": replace_in_all("boxes", lambda boxes: np.c_[boxes, boxes]),
    "flat boxes": replace_in_all("boxes", np.ravel),
    "empty rows": replace_in_last("boxes", lambda boxes: boxes[:, :0]),
    "no boxes": replace_in_last("boxes", lambda boxes: boxes[:0]),
    "None": replace_in_last("boxes", lambda boxes: None),
    "list": replace_in_last("labels", np.ndarray.tolist),
    "equal totals": move_one_box,
    "missing key": lambda images: [images[0], {"labels": images[1]["labels"]}],
    "lookalike": lambda images: [images[0], images[1] | {"dont_care": 1}],
    "foreign key": lambda images: [images[0], images[1] | {"negative_labels": np.array([1])}],
    "no dict": lambda images: [images[0], list(images[1])],
    "too few images": lambda images: images[:1],
}


INVALID_PADDED_EDITS = {
    "transposed": lambda batch: batch | {"boxes": batch["boxes"].transpose(1, 0, 2)},
    "flattened": lambda batch: batch | {"labels": batch["labels"].ravel()},
    "narrow boxes": lambda batch: batch | {"boxes": batch["boxes"][..., :2]},
    "padded lookalike": lambda batch: batch | {"dont_care": 1},
    "one image": lambda batch: {
        key: column.reshape(1, 8, *column.shape[2:]) for key, column in batch.items()
    },
}


@pytest.mark.parametrize("edit_name", INVALID_EDITS | INVALID_PADDED_EDITS)
def test_invalid_input_raises_at_once_and_loses_no_queued_batch(backend, edit_name):
    epoch = make_epoch("boxes")
    rows = np.flatnonzero(epoch.target["labels"][:, 1] >= 0)[:2]
    preds, target, _ = (epoch.get_list_batch if edit_name in INVALID_EDITS else epoch.get_batch)(
        rows
    )
    inputs = backend.convert((preds, (INVALID_EDITS | INVALID_PADDED_EDITS)[edit_name](target)))
    with pytest.raises(ValueError, match="target") as first_error:
        make_metric(backend, "boxes").update(*inputs)
    metric = update_metric(backend, make_metric(backend, "boxes"), "boxes", range(SAMPLES))
    assert count_queued_batches(metric)
    with pytest.raises(first_error.type, match=re.escape(str(first_error.value))):
        metric.update(*inputs)
    assert_same(metric.compute(), epoch.compute_expected(ids=False))


@pytest.mark.parametrize("copy_metric", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_the_queued_batches(backend, copy_metric):
    metric = update_metric(backend, make_metric(backend, "boxes"), "boxes", range(20))
    assert count_queued_batches(metric)
    for each in (copy_metric(metric), metric):
        result = update_metric(backend, each, "boxes", range(20, SAMPLES)).compute()
        assert_same(result, make_epoch("boxes").compute_expected(ids=False))


@pytest.mark.mock_device
@pytest.mark.backends("torch")
def test_queued_batches_move_with_the_metric(backend):
    metric = update_metric(backend, make_metric(backend, "boxes"), "boxes", range(SAMPLES))
    assert count_queued_batches(metric)
    assert metric.cpu().device.type == "cpu"
    assert_same(metric.compute(), make_epoch("boxes").compute_expected(ids=False))


@pytest.mark.no_mock_device
@pytest.mark.backends("torch")
def test_queued_half_tensors_are_flushed_under_another_autocast_type(backend):
    import torch

    metric = make_metric(backend, "boxes")
    for preds, target, _ in backend.convert(list(make_batches("boxes", 5, is_padded=True))):
        metric.update(preds | {"scores": preds["scores"].half()}, target)
    assert count_queued_batches(metric)
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(metric.compute(), make_epoch("boxes").compute_expected(ids=False))
