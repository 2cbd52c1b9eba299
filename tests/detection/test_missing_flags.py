"""NaN in a flag column, which is how a data frame stores a missing value."""

import numpy as np
import pytest

import arraymetrics as am


@pytest.mark.parametrize("flag", ["iscrowd", "ignore", "difficult"])
def test_nan_flag_is_false(flag):
    boxes = np.array([[x, 0, x + 10, 10] for x in (0, 20, 40)])
    preds = {"image_id": [0], "boxes": boxes[:1], "labels": [0], "scores": [0.9]}
    target = {"image_id": [0] * 3, "boxes": boxes, "labels": [0] * 3, flag: [0, np.nan, 1]}
    assert am.mean_average_precision(preds, target)["mar_100"] == 0.5
