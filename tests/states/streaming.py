"""Utilities that create and update the NumPy or torch class for a dataset of `tests.epochs`."""

import importlib

import pytest

from tests.epochs import make_epoch, split_into_batches

on_eager_backends = pytest.mark.backends("numpy", "strict", "torch")
on_numpy_and_torch = pytest.mark.backends("numpy", "torch")


def make_metric(backend, name, **settings):
    epoch, package = make_epoch(name), importlib.import_module(f"arraymetrics.{backend.family}")
    return getattr(package, epoch.class_name)(**epoch.settings | settings)


def update_metric(backend, metric, name, rows, size=5):
    for batch_rows in split_into_batches(rows, size):
        preds, target, keywords = backend.convert(
            make_epoch(name).get_list_batch(batch_rows, ids=False)
        )
        metric.update(preds, target, **keywords)
    return metric
