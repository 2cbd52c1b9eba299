"""Utilities that create and update the torch metrics for the datasets of `tests.epochs`."""

import torch

import arraymetrics.torch
from arraymetrics._array.pytree import list_leaves
from tests.backends import Backend
from tests.epochs import SAMPLES, make_epoch, split_into_batches

ALL = range(SAMPLES)
EARLY, LATE = range(16), range(16, SAMPLES)


def make_metric(name, **settings):
    epoch = make_epoch(name)
    return getattr(arraymetrics.torch, epoch.class_name)(**epoch.settings | settings)


def make_batch(name, rows, device="cpu", ids=True):
    return Backend("torch", device).convert(make_epoch(name).get_list_batch(rows, ids))


def update_metric(metric, name, rows, device="cpu", ids=True, size=5):
    for batch_rows in split_into_batches(rows, size):
        preds, target, keywords = make_batch(name, batch_rows, device, ids)
        metric.update(preds, target, **keywords)
    return metric


def run_forward(metric, name, rows, device="cpu"):
    preds, target, keywords = make_batch(name, rows, device)
    return metric(preds, target, **keywords)


def list_state_tensors(metric):
    """Return every tensor that the metric stores for its batches, including the buffer."""
    states = [getattr(metric, name) for name in metric._defaults.keys() - {"stamp", "origins"}]
    return [leaf for leaf in list_leaves(states) if isinstance(leaf, torch.Tensor)]


def to_tensors(*pytrees, device="cpu"):
    return Backend("torch", device).convert(pytrees)
