"""Inputs and settings shared by the tests of diagnostics and of resampling."""

import numpy as np
import pytest

from arraymetrics._metrics.average_precision.protocols import PROTOCOLS
from tests.detection import factories

PROTOCOL_SETTINGS = [{"protocol": name} for name in PROTOCOLS]
parametrize_protocols = pytest.mark.parametrize("settings", PROTOCOL_SETTINGS, ids=list(PROTOCOLS))


def make_case(settings, seed=1):
    """Make predictions with distinct scores, and targets with the fields of the protocol."""
    preds, target = factories.generate_dataset(factories.draw_random_boxes, seed)
    rng = np.random.default_rng(seed)
    preds = factories.map_field(preds, "scores", lambda scores: rng.random(len(scores)))
    protocol = settings.get("protocol", "coco")
    for image in target if protocol != "coco" else ():
        image["difficult"] = image.pop("iscrowd")
        if protocol.startswith("lvis"):
            image["negative_labels"] = np.setdiff1d([0, 1], image["labels"])
            image["not_exhaustive_labels"] = image["labels"][:1]
        if protocol == "openimages":
            image["negative_labels"] = np.setdiff1d([0, 1], image["labels"])
            image["is_group_of"] = rng.random(len(image["labels"])) < 0.3
    return preds, target


def select_images(case, indices):
    return [[images[index] for index in indices] for images in case]


def assert_same_columns(actual, expected):
    assert list(actual) == list(expected)
    for key, column in expected.items():
        if column.dtype.kind == "f":
            # In float32, an area is rounded three times: in two differences and in their product.
            rtol = 3 * 2.0**-24 if key == "area" else 1e-7
            np.testing.assert_allclose(actual[key], column, rtol=rtol, atol=1e-6, err_msg=key)
        else:
            assert actual[key].tolist() == column.tolist(), key
