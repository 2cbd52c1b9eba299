"""panopticapi's rules, restated with a mask for each segment."""

import collections

import numpy as np


def count_outcomes(preds, targets):
    """Return `[TP, FP, FN, IoU sum]` by class id, for images with `segments_info` as lists."""
    totals = collections.defaultdict(lambda: np.zeros(4))
    for pred_image, target_image in zip(preds, targets, strict=True):
        is_void = target_image["segmentation"] == 0
        unmatched_preds = {
            segment["id"]: (segment["category_id"], pred_image["segmentation"] == segment["id"])
            for segment in pred_image["segments_info"]
        }
        crowd_masks = {}
        for segment in target_image["segments_info"]:
            class_id, mask = segment["category_id"], target_image["segmentation"] == segment["id"]
            if segment.get("iscrowd"):
                crowd_masks[class_id] = mask
                continue
            for pred_id, (pred_class_id, pred_mask) in unmatched_preds.items():
                union = (mask | (pred_mask & ~is_void)).sum()
                iou = (mask & pred_mask).sum() / max(union, 1)
                if pred_class_id == class_id and iou > 0.5:
                    totals[class_id] += [1, 0, 0, iou]
                    del unmatched_preds[pred_id]
                    break
            else:
                totals[class_id] += [0, 0, 1, 0]
        for class_id, mask in unmatched_preds.values():
            if (is_void | crowd_masks.get(class_id, False))[mask].mean() <= 0.5:
                totals[class_id] += [0, 1, 0, 0]
    return dict(totals)


def compute_expected(preds, targets, things, stuffs):
    """Return the result that `panoptic_quality` should give."""
    totals, classes = count_outcomes(preds, targets), [*sorted(things), *sorted(stuffs)]
    scores = {}
    for class_id, (matches, false_positives, misses, iou_sum) in totals.items():
        size = matches + (false_positives + misses) / 2
        scores[class_id] = {
            "pq": iou_sum / size,
            "sq": iou_sum / max(matches, 1),
            "rq": matches / size,
        }
    result = {"classes": np.array(classes)}
    for name in ("pq", "sq", "rq"):
        for suffix, group in (("", classes), ("_things", things), ("_stuff", stuffs)):
            values = [scores[class_id][name] for class_id in group if class_id in scores]
            result[name + suffix] = np.mean(values) if values else np.nan
        per_class = [scores[x][name] if x in scores else np.nan for x in classes]
        result[f"{name}_per_class"] = np.array(per_class)
    return result
