"""Create JAX metrics for the data sets of `tests.epochs`, and update them.

All batches have the same shape and all states the same capacity, so that tests share compiled code.
"""

from pathlib import Path

import jax
import numpy as np

import arraymetrics.jax
from tests.epochs import CLASSES, SAMPLES, make_epoch, split_into_batches

# Sample indices.
ALL = range(SAMPLES)
EARLY, LATE = range(16), range(16, SAMPLES)

BATCH_SIZE = 16
CAPACITY = 256


def make_metric(name, **settings):
    """Create the metric for the data set `name`. `settings` override those of the data set."""
    epoch = make_epoch(name)
    sizes = {"num_classes": CLASSES, "capacity": CAPACITY} if epoch.is_detection else {}
    return getattr(arraymetrics.jax, epoch.class_name)(**epoch.settings | sizes | settings)


def make_batches(name, rows=ALL):
    """Return the samples `rows` as NumPy batches `(preds, target, keywords)`.

    The last batch is padded. For `ALL`, some of the 8 devices then receive only padding.
    """
    epoch = make_epoch(name)
    return [
        epoch.get_batch(batch_rows, BATCH_SIZE)
        for batch_rows in split_into_batches(rows, BATCH_SIZE)
    ]


def make_update_step(metric):
    """Return a new function `step(state, batch)` that calls `metric.update`."""

    def update_state(state, batch):
        preds, target, keywords = batch
        return metric.update(state, preds, target, **keywords)

    return update_state


def update_metric(metric, name, rows=ALL, state=None):
    """Add the samples `rows` of the data set `name` to `state`, or to an empty state."""
    state = metric.init() if state is None else state
    step = make_update_step(metric)
    for batch in make_batches(name, rows):
        state = step(state, batch)
    return state


def stack_trees(trees):
    """Stack the leaves of `trees` along a new leading axis, as NumPy arrays."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def load_saved_state(name, version):
    """Load a saved state as a nested dict of NumPy arrays. The file's keys are `table/column`."""
    state = {}
    with np.load(Path(__file__).parent / "states" / f"{name}-v{version}.npz") as archive:
        for path, array in archive.items():
            table, _, key = path.rpartition("/")
            parent = state.setdefault(table, {}) if table else state
            parent[key] = array
    return state
