"""Mask results do not depend on the masks' dtype or memory layout."""

import numpy as np
import pytest

from arraymetrics._array.backend import get_namespace
from tests.backends import to_numpy
from tests.detection import factories
from tests.detection.factories import BOX_A, make_preds, make_targets
from tests.detection.interfaces import native_interfaces, select_interfaces, strict_warnings

pytestmark = strict_warnings
SETTINGS = {"iou_type": "segm", "class_metrics": True}


def make_dataset(*sizes, seed=0):
    """Build masks of horizontal bands with holes, so that IoUs spread over the thresholds."""
    rng = np.random.default_rng(seed)

    def draw_bands(count, height, width):
        start, stop = rng.uniform(0, 0.3, (count, 1)), rng.uniform(0.6, 1.2, (count, 1))
        y = np.arange(height)
        is_in_band = (y >= start * height - 0.5) & (y < stop * height)
        return is_in_band[..., None] & (rng.random((count, height, width)) < 0.97)

    preds = [
        {**make_preds([BOX_A] * 6, rng.random(6)), "masks": draw_bands(6, *size)} for size in sizes
    ]
    target = [
        {**make_targets([BOX_A] * 3, iscrowd=[0, 0, 1]), "masks": draw_bands(3, *size)}
        for size in sizes
    ]
    return [factories.drop_fields(images, "boxes") for images in (preds, target)]


def assert_matches_pycocotools(interface, dataset, inputs, **settings):
    settings |= SETTINGS
    interface.start(**settings)
    interface.update(*inputs)
    interface.assert_matches(to_numpy(interface.compute()), *dataset, **settings)


def store_true_as_255(xp, masks):
    """Store true as the byte 255, as Pillow does."""
    return (masks.view(xp.uint8) * 255).view(xp.bool)


def mix_255_and_1(xp, masks):
    """Store true as 255 in each row's first word and as 1 elsewhere, so that word sums carry."""
    return xp.concat([store_true_as_255(xp, masks)[..., :8], masks[..., 8:]], axis=2)


def make_cropped_view(xp, masks):
    return xp.concat([~masks, masks], axis=2)[..., masks.shape[2] :]


def make_unaligned_view(xp, masks):
    flat = xp.reshape(masks, (-1,))
    return xp.reshape(xp.concat([flat[:3], flat])[3:], masks.shape)


def make_channels_last_view(xp, masks):
    return xp.permute_dims(xp.stack(list(masks), axis=2), (2, 0, 1))


LAYOUTS = {
    "contiguous": lambda xp, masks: masks,
    "255": store_true_as_255,
    "255 and 1": mix_255_and_1,
    "uint8": lambda xp, masks: xp.astype(masks, xp.uint8),
    "cropped": make_cropped_view,
    "unaligned": make_unaligned_view,
    "channels last": make_channels_last_view,
    "int8": lambda xp, masks: -xp.astype(masks, xp.int8),
    "int64": lambda xp, masks: xp.astype(masks, xp.int64) * 256,
}


@native_interfaces
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("input_indices", [(0,), (0, 1)])
def test_every_layout_matches_pycocotools(interface, layout, input_indices):
    dataset = make_dataset((20, 64), (9, 37), (12, 1016), (7, 2040), (8, 2051), (30, 1), (28, 28))
    inputs = interface.backend.convert(dataset)
    for image in (image for index in input_indices for image in inputs[index]):
        image["masks"] = LAYOUTS[layout](get_namespace(image["masks"]), image["masks"])
    assert_matches_pycocotools(interface, dataset, inputs)


@native_interfaces
def test_image_larger_than_one_block_matches_pycocotools(interface):
    dataset = make_dataset((600, 1200))
    for image in (dataset[0][0], dataset[1][0]):
        image |= {name: np.concatenate([column] * 5) for name, column in image.items()}
        image["masks"] &= np.arange(1200) >= 9 * np.arange(len(image["masks"]))[:, None, None]
    assert_matches_pycocotools(interface, dataset, interface.backend.convert(dataset))


@select_interfaces("jax class")
def test_jax_metric_accepts_numpy_masks(interface):
    dataset = make_dataset((20, 64), (50, 90))
    assert_matches_pycocotools(interface, dataset, dataset, extended_summary=True)


@native_interfaces
def test_sliced_padded_preds_may_be_combined_with_list_targets(interface):
    dataset = make_dataset(*[(16, 24)] * 3)
    batch = {
        name: np.stack([image[name][[*range(6), 0]] for image in dataset[0]])
        for name in dataset[0][0]
    }
    batch = {name: column[:, :6] for name, column in interface.backend.convert(batch).items()}
    assert_matches_pycocotools(interface, dataset, (batch, interface.backend.convert(dataset[1])))


@native_interfaces
@pytest.mark.parametrize("size", [(0, 8), (8, 0)])
def test_masks_without_pixels_match_nothing(interface, size):
    with pytest.warns(UserWarning, match="have no area"):
        assert interface(*make_dataset(size), iou_type="segm", input_format="list")["map"] == 0


@select_interfaces("torch class")
def test_masks_may_be_overwritten_after_update(interface):
    dataset = make_dataset((20, 64), (9, 37))
    inputs = interface.backend.convert(dataset)
    interface.start(**SETTINGS)
    interface.update(*inputs)
    for image in (image for images in inputs for image in images):
        image["masks"].zero_()
    interface.assert_matches(to_numpy(interface.compute()), *dataset, **SETTINGS)


@native_interfaces
def test_carry_from_bytes_255_and_1_loses_no_pixel(interface):
    masks = np.ones((1, 4, 16), bool)
    dataset = [{**make_preds([BOX_A]), "masks": masks}], [{**make_targets([BOX_A]), "masks": masks}]
    inputs = interface.backend.convert(dataset)
    image = inputs[0][0]
    image["masks"] = mix_255_and_1(get_namespace(image["masks"]), image["masks"])
    assert_matches_pycocotools(interface, dataset, inputs)
