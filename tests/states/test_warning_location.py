"""A warning names the line that called the metric."""

import numpy as np
import pytest

import arraymetrics as am
from tests.epochs import make_epoch
from tests.states.streaming import make_metric, on_numpy_and_torch

pytestmark = on_numpy_and_torch


def test_a_warning_of_compute_names_the_caller(backend):
    inputs = backend.convert(make_epoch("boxes").get_batch(range(4))[:2])
    settings = {"max_detection_thresholds": [1], "average": "micro"}
    metric = make_metric(backend, "boxes", **settings)
    metric.update(*inputs)
    for compute in (metric.compute, lambda: am.mean_average_precision(*inputs, **settings)):
        with pytest.warns(UserWarning, match="more than 1 detection") as records:
            compute()
        assert {record.filename for record in records} == {__file__}


def test_a_warning_of_update_names_the_caller(backend):
    target = {"boxes": np.ones((4, 4)), "labels": np.zeros(4, int), "image_id": np.arange(4)}
    preds = target | {"scores": np.ones(4), "image_id": np.arange(4, 8)}
    with pytest.warns(UserWarning, match="no 'image_id' in common") as records:
        make_metric(backend, "boxes").update(*backend.convert((preds, target)))
    assert {record.filename for record in records} == {__file__}
