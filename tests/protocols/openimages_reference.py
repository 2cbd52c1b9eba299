"""The Open Images challenge's rules, written as plain loops, and seeded data for them."""

import numpy as np

CLASS_COUNT = 6  # the last class has no targets
PARENTS = {1: 0, 2: 0, 3: [1, 2]}


def generate_dataset(seed, image_count=16):
    """Generate boxes on a coarse grid, which gives duplicates, ties and overlaps of exactly 0.5."""
    rng, preds, target = np.random.default_rng(seed), [], []

    def draw_boxes(count, sizes):
        corners = rng.integers(0, 2, (count, 2))
        return 8.0 * np.hstack([corners, corners + rng.choice(sizes, (count, 2))])

    for _ in range(image_count):
        pred_count, target_count = rng.integers(0, 30), rng.integers(0, 9)
        preds.append(
            {
                "boxes": draw_boxes(pred_count, [0, 1, 1, 2, 2, 2, 3, 4]),
                "labels": rng.integers(0, CLASS_COUNT, pred_count),
                "scores": rng.integers(0, 8, pred_count) / 8,
            }
        )
        target.append(
            {
                "boxes": draw_boxes(target_count, [0, *[1, 2, 2, 3, 4] * 3]),
                "labels": rng.choice([0, 1, 1, 1, 2, 3, 4], target_count),
                "is_group_of": rng.random(target_count) < 0.35,
                "difficult": rng.random(target_count) < 0.1,
                "negative_labels": np.flatnonzero(rng.random(CLASS_COUNT) < 0.2),
                "positive_labels": np.flatnonzero(rng.random(CLASS_COUNT) < 0.2),
            }
        )
    return preds, target


def _measure_overlap(pred, target, is_group):
    sizes = np.minimum(pred[2:], target[2:]) - np.maximum(pred[:2], target[:2])
    intersection = np.prod(np.maximum(sizes, 0))
    pred_area, target_area = (np.prod(box[2:] - box[:2]) for box in (pred, target))
    return intersection / (pred_area if is_group else pred_area + target_area - intersection)


def _choose_target(box, image, label, is_group, iou):
    """Return the first of the most similar targets of one kind, or None if it is below `iou`."""
    rows = np.flatnonzero((image["labels"] == label) & (image["is_group_of"] == is_group))
    overlaps = [_measure_overlap(box, image["boxes"][row], is_group) for row in rows]
    return rows[np.argmax(overlaps)] if max(overlaps, default=0) >= iou else None


def list_outcomes(pred, image, iou=0.5):
    """Return "tp", "fp" or "ignored" for each prediction of one image."""
    verified = {*image["labels"], *image["negative_labels"], *image["positive_labels"]}
    outcomes, matched_rows = ["ignored"] * len(pred["labels"]), set()
    for index in np.argsort(-pred["scores"], kind="stable"):
        box, label, score = (pred[key][index] for key in ("boxes", "labels", "scores"))
        if label not in verified or box[2] <= box[0] or box[3] <= box[1]:
            continue
        row = _choose_target(box, image, label, False, iou)
        if row is None or row in matched_rows:
            row = _choose_target(box, image, label, True, iou)
            if row is None:
                outcomes[index] = "fp"
                continue
            if row in matched_rows or score <= 0:
                continue
        if not image["difficult"][row]:
            matched_rows.add(row)
            outcomes[index] = "tp"
    return outcomes


def compute_class_aps(preds, target, iou=0.5):
    """Return each class's AP, or -1 if it has no targets. Tied scores keep the input's order."""
    outcomes = np.concat([list_outcomes(*pair, iou) for pair in zip(preds, target, strict=True)])
    labels, scores = (np.concat([pred[key] for pred in preds]) for key in ("labels", "scores"))
    target_labels = np.concat([image["labels"][~image["difficult"]] for image in target])
    class_aps = np.full(CLASS_COUNT, -1.0)
    for label in np.unique(target_labels):
        rows = np.flatnonzero((labels == label) & (outcomes != "ignored"))
        is_tp = outcomes[rows[np.argsort(-scores[rows], kind="stable")]] == "tp"
        precision = np.cumsum(is_tp) / np.arange(1, len(rows) + 1)
        area = sum(precision[position:].max() for position in np.flatnonzero(is_tp))
        class_aps[label] = area / np.count_nonzero(target_labels == label)
    return class_aps


def compute_map(preds, target, iou=0.5):
    class_aps = compute_class_aps(preds, target, iou)
    return class_aps[class_aps >= 0].mean()
