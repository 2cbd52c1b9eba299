"""The streaming classes, on each eager library."""

import copy
import pickle

import numpy as np
import pytest

import arraymetrics as am
import arraymetrics.numpy as numpy_metrics
from arraymetrics._array.backend import get_namespace
from arraymetrics._array.pytree import list_leaves, map_leaves
from tests.backends import Backend
from tests.epochs import NAMES, SAMPLES, assert_same, make_epoch
from tests.states.streaming import on_eager_backends, update_metric

ALL, EARLY, LATE = range(SAMPLES), range(16), range(16, SAMPLES)
NUMPY = Backend("numpy")
for_each_metric = pytest.mark.parametrize("name", NAMES)


def make_metric(name, **settings):
    return getattr(numpy_metrics, make_epoch(name).class_name)(
        **make_epoch(name).settings | settings
    )


def compute_expected(name, rows=ALL):
    return make_epoch(name).compute_expected(rows, ids=False)


@on_eager_backends
@for_each_metric
def test_batches_accumulate_on_the_input_library(backend, name):
    metric = update_metric(backend, make_metric(name), name, EARLY)
    assert_same(metric.compute(), compute_expected(name, EARLY), 1e-12)
    result = update_metric(backend, metric, name, LATE).compute()
    assert_same(result, compute_expected(name), 1e-12)
    assert {get_namespace(value) for value in list_leaves(result)} == {
        get_namespace(backend.array([0], int))
    }
    metric.reset()
    assert_same(
        update_metric(NUMPY, metric, name, LATE).compute(), compute_expected(name, LATE), 1e-12
    )


@on_eager_backends
@for_each_metric
def test_merge_appends_the_other_batches(backend, name):
    first, second = (
        update_metric(backend, make_metric(name), name, rows) for rows in (LATE, EARLY)
    )
    total = make_metric(name)
    for other in (first, make_metric(name), second):
        total.merge(other)
    assert_same(total.compute(), compute_expected(name, [*LATE, *EARLY]), 1e-12)
    assert_same(second.compute(), compute_expected(name, EARLY), 1e-12)


@for_each_metric
def test_copies_and_pickles_are_independent(name):
    metric = update_metric(NUMPY, make_metric(name), name, EARLY)
    for other in (copy.copy(metric), copy.deepcopy(metric), pickle.loads(pickle.dumps(metric))):
        assert_same(update_metric(NUMPY, other, name, LATE).compute(), compute_expected(name))
    assert_same(metric.compute(), compute_expected(name, EARLY))


@for_each_metric
def test_the_input_may_be_overwritten_after_update(name):
    metric, (preds, target, _) = make_metric(name), make_epoch(name).get_batch(ALL, ids=False)
    metric.update(preds, target)
    map_leaves(lambda array: array.fill(0), (preds, target))
    assert_same(metric.compute(), compute_expected(name))


def test_merge_rejects_different_settings_and_non_metrics():
    with pytest.raises(ValueError, match="strip is True there and False here"):
        make_metric("cer").merge(make_metric("cer", strip=True))
    with pytest.raises(TypeError, match="got dict"):
        make_metric("cer").merge({})


def test_string_and_array_batches_can_be_mixed():
    metric = numpy_metrics.CharErrorRate(alphabet="ab")
    metric.update(["ab"], ["abb"])
    metric.update(np.eye(3)[[[1, 2]]], ["ab"])
    metric.update("a", "b")
    assert metric.compute() == 2 / 6


def test_report_equals_detection_report():
    preds, target, _ = make_epoch("boxes").get_list_batch(ALL)
    report = update_metric(NUMPY, make_metric("boxes"), "boxes", ALL).report(list("abc"))
    expected = am.detection_report(preds, target, class_names=list("abc"), diagnostics=False)
    assert report.to_dict() == expected.to_dict()


def test_a_deferred_error_raises_in_compute():
    metric = numpy_metrics.OCRAccuracy()
    metric.update(np.eye(3)[[[1, 2]]], np.array([[1, 7]]))
    with pytest.raises(ValueError, match="1 classes are beyond"):
        metric.compute()


@pytest.mark.backends("jax")
@pytest.mark.parametrize("name", ["boxes", "cer"])
def test_error_for_jax_arrays_names_the_jax_classes(backend, name):
    with pytest.raises(TypeError, match=r"arraymetrics\.jax"):
        update_metric(backend, make_metric(name), name, range(2))
