"""mmsegmentation's rules restated class by class, and seeded label maps."""

import numpy as np

from tests.backends import to_numpy


def compute_reference(preds, target, num_classes, ignore_index=255, reduce_zero_label=False):
    """Return the result of `semantic_iou` for NumPy label maps."""
    preds, target = (
        np.concatenate([np.ravel(image).astype(np.int64) for image in maps])
        for maps in (preds, target)
    )
    is_counted = target != ignore_index
    if reduce_zero_label:
        is_counted, target = is_counted & (target != 0), target - 1
    preds, target, classes = preds[is_counted], target[is_counted], range(num_classes)
    intersections = np.array([np.sum((preds == k) & (target == k)) for k in classes])
    target_areas = np.array([np.sum(target == k) for k in classes])
    pred_areas = np.array([np.sum(preds == k) for k in classes])
    matrix, is_class = np.zeros((num_classes, num_classes), int), np.isin(preds, classes)
    np.add.at(matrix, (target[is_class], preds[is_class]), 1)
    with np.errstate(invalid="ignore"):
        iou = intersections / (target_areas + pred_areas - intersections)
        dice = 2 * intersections / (target_areas + pred_areas)
        accuracy = intersections / target_areas
    return {
        "miou": np.nanmean(iou),
        "dice": np.nanmean(dice),
        "pixel_accuracy": intersections.sum() / target_areas.sum(),
        "mean_accuracy": np.nanmean(accuracy),
        "iou_per_class": iou,
        "dice_per_class": dice,
        "accuracy_per_class": accuracy,
        "confusion_matrix": matrix,
    }


def assert_result_equal(result, expected, tolerance=1e-12):
    result = to_numpy(result)
    assert result.keys() == expected.keys()
    np.testing.assert_array_equal(result["confusion_matrix"], expected["confusion_matrix"])
    for key, value in expected.items():
        np.testing.assert_allclose(result[key], value, rtol=0, atol=tolerance, err_msg=key)


def make_label_maps(seed, shape=(4, 12, 16), num_classes=6, noise=0.2, block=4, void=255):
    """Return predictions and targets of blocks, with void pixels and predictions of no class.

    The last class never occurs, and the one before it is only predicted.
    """
    generator, (*leading_shape, height, width) = np.random.default_rng(seed), shape
    grid_shape = (*leading_shape, -(-height // block), -(-width // block))
    blocks = generator.choice([*range(num_classes - 2), void], grid_shape)
    target = blocks.repeat(block, -2).repeat(block, -1)[..., :height, :width]
    random_preds = generator.choice([*range(num_classes - 1), void], shape)
    preds = np.where(generator.random(shape) < noise, random_preds, np.roll(target, 1, -1))
    dtype = np.min_scalar_type(void)
    return preds.astype(dtype), target.astype(dtype)


def make_logits(labels, num_classes, seed=0):
    """Return logits `[..., C, H, W]` whose argmax is `labels`."""
    is_best = labels[..., None, :, :] == np.arange(num_classes)[:, None, None]
    return (np.random.default_rng(seed).random(is_best.shape) + is_best - 3).astype(np.float32)
