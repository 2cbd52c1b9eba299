"""Runs the class of a text metric in the framework of any backend."""

import importlib

import pytest

import arraymetrics as am

# For tests that cover no further array code, and would only make JAX compile again.
eager_only = pytest.mark.backends("numpy", "strict32", "torch")

METRIC_CLASS_NAMES = {
    am.ocr_accuracy: "OCRAccuracy",
    am.char_error_rate: "CharErrorRate",
    am.word_error_rate: "WordErrorRate",
    am.normalized_edit_distance: "NormalizedEditDistance",
}


def run_epoch(backend, function, batches, **settings):
    """Update the class of `function` with each `(preds, target[, keywords])`, then compute."""
    module = importlib.import_module(f"arraymetrics.{backend.family}")
    metric = getattr(module, METRIC_CLASS_NAMES[function])(**settings)
    batches = [(*batch, {})[:3] for batch in backend.convert(list(batches))]
    if backend.family != "jax":
        for preds, target, keywords in batches:
            metric.update(preds, target, **keywords)
        return metric.compute()
    import jax

    state, step = metric.init(), jax.jit(metric.update)
    for preds, target, keywords in batches:
        has_strings = any(isinstance(leaf, str) for leaf in jax.tree.leaves((preds, target)))
        has_lists = any(isinstance(leaf, int) for leaf in jax.tree.leaves((preds, target)))
        state = (metric.update if has_strings or has_lists else step)(
            state, preds, target, **keywords
        )
    return metric.compute(state)
