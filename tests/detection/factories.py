"""Seeded test data: lists of predictions and of targets, with one dict of NumPy arrays per image.

An image generator takes a NumPy `Generator` and returns the predictions and the targets of one
image. Unless it says otherwise, its values are exact in float32 and its row counts fit
`PADDED_WIDTHS`.
"""

import numpy as np

CLASS_COUNT = 4
PADDED_WIDTHS = (32, 16)  # padded row counts per image: predictions, targets
LARGE_PADDED_WIDTHS = (256, 256)
MASK_SIZE = (101, 117)  # odd, so that the pixel count is not a multiple of the word size

# Three disjoint `xyxy` boxes. The tests use the third for false positives.
BOX_A, BOX_B, FAR_BOX = [0, 0, 10, 10], [20, 0, 30, 10], [90, 90, 100, 100]


def _make_image(boxes, labels, **fields):
    """Build one image's dict, broadcasting `labels` and `fields` to one value per box."""
    boxes = np.array(boxes, float).reshape(-1, 4)
    fields = {key: np.broadcast_to(value, len(boxes)).copy() for key, value in fields.items()}
    return {"boxes": boxes, "labels": np.broadcast_to(labels, len(boxes)).astype(int), **fields}


def make_preds(boxes=(), scores=0.9, labels=0):
    """Build the predictions of one image."""
    return _make_image(boxes, labels, scores=np.array(scores, float))


def make_targets(boxes=(), labels=0, iscrowd=0, **fields):
    """Build the targets of one image."""
    return _make_image(boxes, labels, iscrowd=np.array(iscrowd, int), **fields)


def make_box_row(count):
    """Return `count` disjoint 10x10 boxes along the x axis."""
    return [[20 * index, 0, 20 * index + 10, 10] for index in range(count)]


def generate_dataset(make_image, seed, images=8):
    """Return the predictions and the targets of `images` calls of the generator `make_image`."""
    rng = np.random.default_rng(seed)
    pairs = [make_image(rng) for _ in range(images)]
    return [prediction for prediction, _ in pairs], [target for _, target in pairs]


def _round_to_float32(values):
    return np.float32(values).astype(float)


def _to_xyxy(corner, size):
    return np.hstack([corner, corner + size])


def _draw_row_counts(rng):
    """Draw the prediction count and the target count of an image; each is 0 in 12% of images."""
    return (rng.integers(1, width + 1) * (rng.random() > 0.12) for width in PADDED_WIDTHS)


def draw_random_boxes(rng, crowd_fraction=0.1):
    """Generate objects of every size, some overlapping, with predictions jittered around them."""
    pred_count, target_count = _draw_row_counts(rng)
    size = np.exp(
        rng.uniform(2, 5.3, (target_count + 2, 1)) + rng.normal(0, 0.3, (target_count + 2, 2))
    )
    corner, labels = (
        rng.uniform(-20, 150, size.shape),
        rng.integers(0, CLASS_COUNT - 1, target_count + 2),
    )
    source_index = rng.integers(0, target_count + 2, pred_count)
    noise = rng.normal(0, 1, (2, pred_count, 2)) * rng.uniform(0, 0.2, (pred_count, 1))
    boxes = _to_xyxy(
        corner[source_index] + noise[0] * size[source_index], size[source_index] * np.exp(noise[1])
    )
    pred_labels = np.where(
        rng.random(pred_count) < 0.8, labels[source_index], rng.integers(0, CLASS_COUNT, pred_count)
    )
    return (
        make_preds(
            _round_to_float32(boxes), _round_to_float32(rng.random(pred_count)), pred_labels
        ),
        make_targets(
            _round_to_float32(_to_xyxy(corner, size)[:target_count]),
            labels[:target_count],
            rng.random(target_count) < crowd_fraction,
        ),
    )


def draw_crowds(rng):
    """Generate an image in which half of the targets are crowds."""
    return draw_random_boxes(rng, crowd_fraction=0.5)


def draw_tied_scores(rng):
    """Generate an image with five score values, including a negative one and both signed zeros."""
    prediction, target = draw_random_boxes(rng)
    scores = rng.choice([-1.5, -0.0, 0.0, 0.5, 7], len(prediction["scores"]))
    return {**prediction, "scores": scores}, target


def draw_grid_boxes(rng, step=16):
    """Generate boxes on a grid: IoUs tie and equal thresholds, and areas equal 32² or 96²."""

    base_sizes = np.array([[1, 2], [2, 2], [6, 6], rng.integers(3, 7, 2)])

    def draw_boxes(count):
        sizes = rng.choice(base_sizes, count) + rng.choice([-1, 0, 0, 0, 1], (count, 2))
        return step * _to_xyxy(rng.choice([0, 0, 0, 0, 1, 2], (count, 2)), sizes)

    pred_count, target_count = _draw_row_counts(rng)
    return (
        make_preds(
            draw_boxes(pred_count),
            rng.integers(0, 6, pred_count) / 8,
            rng.integers(0, 2, pred_count),
        ),
        make_targets(
            draw_boxes(target_count),
            rng.integers(0, 2, target_count),
            rng.random(target_count) < 0.15,
        ),
    )


def draw_area_bound_boxes(rng):
    """Generate boxes of 31 to 33 or 95 to 97 pixels a side, so that matches cross area ranges."""

    def draw_boxes(count):
        sizes = rng.choice([32, 96], (count, 1)) + rng.choice([-1, 0, 0, 1], (count, 2))
        return _to_xyxy(rng.choice([0, 2, 200], (count, 1)) * np.ones(2), sizes)

    pred_count, target_count = _draw_row_counts(rng)
    return make_preds(
        draw_boxes(pred_count), _round_to_float32(rng.random(pred_count))
    ), make_targets(draw_boxes(target_count))


def draw_explicit_areas(rng):
    """Generate targets with an explicit `area` on or near the bounds of the area ranges."""
    prediction, target = draw_random_boxes(rng)
    areas = [0, 1, 1023.5, 1024, 1024.5, 5000, 9216, 9217, 1e10, 2e10]
    return prediction, {**target, "area": rng.choice(areas, len(target["labels"]))}


def draw_overlap_chain(rng, length=16):
    """Generate boxes that overlap their neighbors, so that each match affects the next."""
    offsets = 4.0 * np.arange(length)[:, None] * [1, 0, 1, 0]
    boxes, scores = offsets + np.array([0, 0, 40, 40]), np.arange(length) / 256
    scores = [scores, scores[::-1], rng.permutation(scores), 0.5][rng.integers(4)]
    shift = rng.integers(1, 4) * np.array([1, 0, 1, 0])
    return make_preds(boxes + shift, scores), make_targets(boxes, iscrowd=rng.random(length) < 0.03)


def draw_duplicate_boxes(rng):
    """Generate many duplicates of three overlapping boxes."""
    pred_count, target_count = _draw_row_counts(rng)
    boxes = np.array([[0, 0, 32, 32], [0, 0, 32, 40], [0, 0, 32, 24]])
    return (
        make_preds(rng.choice(boxes, pred_count), rng.integers(0, 3, pred_count) / 2),
        make_targets(rng.choice(boxes, target_count), iscrowd=rng.random(target_count) < 0.1),
    )


def draw_threshold_pairs(rng):
    """Generate one pair of integer boxes per class, with an IoU within 2e-7 of a threshold.

    This uses rejection sampling: for random targets of up to 4,096 pixels a side, solve for the
    prediction's height, round it, and keep the pairs whose IoU is still close to the threshold.
    """
    sample_count = 100_000
    target_size = rng.integers(1000, 4097, (sample_count, 2))
    target_size[:3, 1] = 20 * rng.integers(50, 205, 3)
    width = target_size[:, 0] - rng.integers(0, 200, sample_count) * (np.arange(sample_count) >= 3)
    shift = rng.integers(0, 40, sample_count) * (np.arange(sample_count) % 2)
    threshold = rng.integers(10, 20, sample_count) / 20
    overlap_width, area = np.minimum(width, target_size[:, 0] - shift), target_size.prod(1)
    height = np.round(threshold * area / (overlap_width - threshold * (width - overlap_width)))
    intersection = overlap_width * height
    is_close = np.abs(intersection / (area + width * height - intersection) - threshold) < 2e-7
    selected = np.flatnonzero(is_close & (height <= target_size[:, 1]))[:CLASS_COUNT]
    boxes = np.column_stack([shift, 0 * shift, shift + width, height])[selected]
    labels = np.arange(len(selected))
    prediction = make_preds(boxes, _round_to_float32(rng.random(len(selected))), labels)
    return prediction, make_targets(_to_xyxy(0 * target_size, target_size)[selected], labels)


def convert_box_format(images, box_format):
    """Convert the boxes of `images` from `xyxy` to `box_format`."""

    def convert_boxes(boxes):
        corner, size = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
        start = corner + size / 2 if box_format == "cxcywh" else corner
        return boxes if box_format == "xyxy" else np.hstack([start, size])

    return map_field(images, "boxes", convert_boxes)


def map_field(images, key, transform):
    """Apply `transform` to the field `key` of each image that has it."""
    return [{**image, key: transform(image[key])} if key in image else image for image in images]


def drop_fields(images, *keys):
    """Return copies of `images` without the fields `keys`."""
    return [{key: value for key, value in image.items() if key not in keys} for image in images]


def add_box_masks(image, size=MASK_SIZE):
    """Return `image` with a mask of shape `size` for each box, true inside the box."""
    y, x = np.arange(size[0])[:, None] + 0.5, np.arange(size[1]) + 0.5
    left, top, right, bottom = image["boxes"].T[..., None, None]
    return {**image, "masks": (left < x) & (x < right) & (top < y) & (y < bottom)}


def draw_random_masks(rng):
    """Generate boxes and masks with holes, some empty, in one of three image sizes."""
    size = [MASK_SIZE, (64, 64), (100, 99)][rng.integers(3)]
    pair = map_field(draw_random_boxes(rng), "boxes", lambda boxes: np.round(0.6 * boxes))
    pair = [add_box_masks(image, size) for image in pair]
    return map_field(pair, "masks", lambda masks: masks & (rng.random(masks.shape) < 0.97))


def draw_grid_masks(rng):
    """Generate boxes on a grid, with masks that fill them."""
    return [add_box_masks(image) for image in draw_grid_boxes(rng)]


def draw_keypoints(rng, points=17):
    """Generate `points` keypoints per box, with tied scores and some fully unlabeled targets."""
    prediction, target = draw_random_boxes(rng)
    pred_count, target_count = len(prediction["labels"]), len(target["labels"])
    boxes = np.vstack([target["boxes"], [[300, 300, 350, 400]]])
    size = (boxes[:, 2:] - boxes[:, :2])[:, None]
    skeletons = boxes[:, None, :2] + size * rng.random((target_count + 1, points, 2))
    source_index = rng.integers(0, target_count + 1, pred_count)
    noise_scale = rng.choice([0.01, 0.03, 0.06, 0.1, 1], (pred_count, 1, 1))
    pred_points = skeletons[source_index] + size[source_index] * noise_scale * rng.normal(
        0, 1, (pred_count, points, 2)
    )
    visibility = rng.integers(0, 3, (target_count, points)) * (rng.random((target_count, 1)) < 0.8)
    target |= {"keypoints": _round_to_float32(np.dstack([skeletons[:target_count], visibility]))}
    target["labels"] = target["labels"] // 2
    prediction |= {
        "keypoints": _round_to_float32(
            np.dstack([pred_points, rng.integers(0, 2, (pred_count, points))])
        ),
        "labels": np.append(target["labels"], 0)[source_index],
        "scores": rng.integers(0, 16, pred_count) / 16,
    }
    return prediction, target


def pad_dataset(preds, target, widths=None):
    """Convert to padded batches, with garbage padding rows shuffled among the valid rows.

    Each padding row is marked by a negative label or by `valid`, never by both.
    """
    return tuple(map(_pad_images, (preds, target), widths or PADDED_WIDTHS))


def _pad_images(images, width):
    rng = np.random.default_rng(0)
    counts = np.array([len(image["labels"]) for image in images])
    is_valid = rng.permuted(np.arange(max(width, *counts)) < counts[:, None], axis=1)
    batch = {key: _pad_field([image[key] for image in images], is_valid, key) for key in images[0]}
    padding_labels = rng.choice([-1, -7, 0, 10**6], is_valid.shape)
    batch["labels"] = np.where(is_valid, batch["labels"], padding_labels)
    return {**batch, "valid": is_valid | (padding_labels < 0)}


def _pad_field(arrays, is_valid, key):
    """Stack `arrays` into `[images, rows, ...]`, with NaN or 1 where `is_valid` is false."""
    shape = np.max([array.shape[1:] for array in arrays], axis=0).astype(int)
    shape = np.maximum(shape, MASK_SIZE) if key == "masks" else shape
    batch = np.zeros((*is_valid.shape, *shape), arrays[0].dtype)
    batch[~is_valid] = np.nan if batch.dtype.kind == "f" else 1
    for index, array in enumerate(arrays):
        batch[(index, is_valid[index], *map(slice, array.shape[1:]))] = array
    return batch
