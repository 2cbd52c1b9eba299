"""Flat tables, with a row for each object, against pycocotools and against lists of images."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from pycocotools import mask as coco_mask

import arraymetrics as am
from tests.backends import to_numpy
from tests.detection import factories
from tests.detection.factories import BOX_A, generate_dataset, make_preds, make_targets
from tests.detection.interfaces import eager_interfaces, native_interfaces


def flatten_images(images, image_ids, seed=None):
    """Concatenate `images`. With a seed, interleave them but keep each image's rows in order."""
    counts = [len(image["labels"]) for image in images]
    table = {key: np.concatenate([image[key] for image in images]) for key in images[0]}
    table["image_id"] = np.repeat(image_ids, counts)
    if seed is None:
        return table
    rng = np.random.default_rng(seed)
    order = np.argsort(np.concatenate([np.sort(rng.random(count)) for count in counts]))
    return {key: column[order] for key, column in table.items()}


def make_table(image, image_ids):
    return image | {"image_id": np.array(image_ids)}


@pytest.fixture(scope="module")
def dataset():
    return generate_dataset(factories.draw_random_boxes, 5)


@native_interfaces
def test_shuffled_tables_match_pycocotools(interface, dataset):
    image_ids = 7 * np.arange(8) + 3
    tables = [flatten_images(images, image_ids, seed=0) for images in dataset]
    interface.start(class_metrics=True)
    interface.update(*interface.backend.convert(tables))
    interface.assert_matches(to_numpy(interface.compute()), *dataset, class_metrics=True)


@eager_interfaces
def test_a_table_of_masks_matches_pycocotools(interface):
    images = generate_dataset(factories.draw_random_boxes, 2, images=4)
    images = [[factories.add_box_masks(image) for image in role] for role in images]
    preds, target = interface.backend.convert([flatten_images(x, range(4), 1) for x in images])
    planes = np.asfortranarray(to_numpy(target["masks"]).transpose(1, 2, 0), np.uint8)
    interface.start(iou_type="segm")
    interface.update(preds, target | {"masks": coco_mask.encode(planes)})
    interface.assert_matches(to_numpy(interface.compute()), *images, iou_type="segm")


@pytest.mark.backends("numpy")
@pytest.mark.parametrize(
    "image_ids",
    [np.arange(8) - 4, np.arange(8) << 40, np.arange(8.0), np.array(list("abcdefgh"), object)],
)
def test_ids_of_any_kind_give_the_result_of_lists(backend, dataset, image_ids):
    list_ids = image_ids.astype(int) if image_ids.dtype == float else image_ids
    expected = am.mean_average_precision(*dataset, image_ids=list_ids)
    preds, target = (flatten_images(images, image_ids, seed=1) for images in dataset)
    with_ids = [image | {"image_id": key} for image, key in zip(dataset[1], image_ids, strict=True)]
    np.testing.assert_equal(am.mean_average_precision(preds, target), expected)
    np.testing.assert_equal(am.mean_average_precision(preds, with_ids), expected)
    for other in (target, dataset[1]):
        actual = am.mean_average_precision(preds, other, image_ids=image_ids)
        np.testing.assert_equal(actual, expected)


@pytest.mark.backends("numpy")
def test_ids_are_positions_in_a_list_without_ids(backend, dataset):
    actual = am.mean_average_precision(dataset[0], flatten_images(dataset[1], range(8), seed=2))
    np.testing.assert_equal(actual, am.mean_average_precision(*dataset))


@pytest.mark.backends("numpy")
def test_per_image_arguments_follow_image_ids(backend):
    preds = make_table(make_preds([[0, 0, 0.5, 0.5]] * 2), [9, 4])
    target = make_table(make_targets([[0, 0, 0.5, 0.5]]), [4]) | {"negative_labels": [[0], [-1]]}
    settings = {"protocol": "lvis", "image_sizes": [[10, 10], [1000, 1000]]}
    result = am.mean_average_precision(preds, target, image_ids=[9, 4], **settings)
    assert (result["map_large"], result["map_small"]) == (1, -1)
    with pytest.raises(ValueError, match=r"`image_sizes` .* flat tables need `image_ids`"):
        am.mean_average_precision(preds, target, **settings)


@pytest.mark.backends("numpy")
def test_empty_tables_and_python_lists_are_accepted(backend):
    target = {"image_id": ["a"], "boxes": [BOX_A], "labels": [0]}
    no_preds = {"image_id": [], "boxes": [], "labels": [], "scores": []}
    assert am.mean_average_precision(no_preds, target)["map"] == 0
    assert am.mean_average_precision(target | {"scores": [1]}, target)["map"] == 1
    assert am.mean_average_precision(no_preds, no_preds)["map"] == -1


@pytest.mark.backends("numpy")
def test_spotting_takes_tables_with_strings(backend):
    square = np.array([[0, 0], [9, 0], [9, 9], [0, 9]])
    table = {"image_id": [2, 1, 2], "polygons": np.stack([square, square, square + 20])}
    result = am.text_spotting(table | {"texts": ["a", "b", "x"]}, table | {"texts": list("abc")})
    assert (result["hmean"], result["e2e_hmean"]) == (1, pytest.approx(2 / 3))


@pytest.mark.backends("numpy")
@pytest.mark.parametrize("second_box", [BOX_A, [20, 20, 30, 30]], ids=["same targets", "others"])
def test_an_image_that_is_split_between_updates_raises(backend, second_box):
    from arraymetrics.numpy import MeanAveragePrecision

    metric = MeanAveragePrecision()
    for box, score in ((BOX_A, 0.9), (second_box, 0.8)):
        preds = make_table(make_preds([box]), [1]) | {"scores": [score]}
        metric.update(preds, make_table(make_targets([box]), [1]))
    with pytest.raises(ValueError, match="all its rows in one `update`"):
        metric.compute()


@pytest.mark.backends("numpy")
def test_paths_and_either_unicode_form_name_one_image(backend):
    preds = make_table(make_preds([BOX_A]), [Path("caf\u00e9.jpg")])
    target = make_table(make_targets([BOX_A]), ["cafe\u0301.jpg"])
    assert am.mean_average_precision(preds, target)["map"] == 1


@pytest.mark.backends("numpy")
@pytest.mark.parametrize(
    ("changes", "keywords", "message"),
    [
        ({"image_id": [1]}, {}, r"has 2 rows but 'image_id' has 1.*single image's dict"),
        ({"image_id": 1}, {}, "an id for each row"),
        ({"image_id": ["1", "2"]}, {}, "both be integers or both strings, got '1' and 1"),
        ({"image_id": [1.5, 2]}, {}, "integers or strings"),
        ({"image_id": np.array(["a", None])}, {}, "missing values"),
        ({}, {"image_ids": [1, 3]}, r"preds\['image_id'\]\[1\] is 2, which is not among"),
        ({}, {"image_ids": [1, 2, 1]}, "the image 1 twice"),
        ({"boxes": np.zeros((2, 5))}, {}, r"preds\['boxes'\] has shape \[2, 5\]"),
        ({"boxes": [[0, 0, 1, 1], [0]]}, {}, "differ in shape"),
        ({"scores": None}, {}, "Expected the key 'scores'"),
        ({"is_valid": [1, 1]}, {}, "Name it 'valid'"),
    ],
)
def test_invalid_tables_are_rejected(backend, changes, keywords, message):
    preds = make_table(make_preds([BOX_A] * 2), [1, 2]) | changes
    with pytest.raises(ValueError, match=message):
        am.mean_average_precision(preds, make_table(make_targets([BOX_A]), [1]), **keywords)


@pytest.mark.backends("numpy")
def test_an_error_names_the_first_row_of_an_unlisted_image(backend):
    preds = make_table(make_preds([BOX_A] * 5), [1, 1, 1, 2, 2])
    with pytest.raises(ValueError, match=r"preds\['image_id'\]\[3\] is 2"):
        am.mean_average_precision(preds, make_table(make_targets([BOX_A]), [1]), image_ids=[1])


@pytest.mark.backends("torch")
@pytest.mark.no_mock_device
def test_an_unsorted_table_keeps_the_declared_box_format(backend):
    import torch

    class BoundingBoxes(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl
        format = SimpleNamespace(value="XYWH")

    preds = make_table(make_preds([[10, 10, 30, 30]] * 2), [2, 1])
    preds, target = backend.convert((preds, preds | {"boxes": np.array([[10, 10, 20, 20]] * 2)}))
    target["boxes"] = target["boxes"].as_subclass(BoundingBoxes)
    assert am.mean_average_precision(preds, target)["map"] == 1


@pytest.mark.backends("numpy")
def test_tables_without_a_common_image_warn(backend):
    preds = make_table(make_preds([BOX_A] * 4), [f"{name}.jpg" for name in "abcd"])
    with pytest.warns(UserWarning, match="no 'image_id' in common.*'a.jpg' and 'a'"):
        am.mean_average_precision(preds, make_table(make_targets([BOX_A] * 4), list("abcd")))


@pytest.mark.backends("jax")
def test_pad_batch_takes_tables_and_jit_rejects_them(backend, dataset):
    import jax

    from arraymetrics.jax import MeanAveragePrecision, pad_batch

    metric = MeanAveragePrecision(num_classes=100, capacity=64)
    sizes = {"batch_size": 10, "pred_width": 256, "target_width": 64, "image_ids": np.arange(8) + 5}
    tables = [flatten_images(images, sizes["image_ids"], seed=3) for images in dataset]
    expected = pad_batch(metric, *dataset, **sizes)
    np.testing.assert_equal(pad_batch(metric, *tables, **sizes), expected)
    with pytest.raises(TypeError, match="Convert the table with `pad_batch`"):
        jax.jit(metric.update)(metric.init(), *tables)
