"""Adapters to the metric interfaces of JAX frameworks, which are imported on first use."""

from typing import TYPE_CHECKING

from arraymetrics._core.arguments import InputTypeError, get_type_name
from arraymetrics.jax._metric import Metric

if TYPE_CHECKING:
    from arraymetrics.jax._nnx import NnxMetric


def as_nnx(metric: Metric, /, **argnames: str) -> "NnxMetric":
    """Wrap `metric` as a `flax.nnx.metrics.Metric`, to use alone or in an `nnx.MultiMetric`.

    The wrapper's `update` takes the arguments of `metric.update` as keywords, and ignores other
    keywords. NNX's `mask` acts as `valid`. `state.get_value()` returns the underlying state, for
    `metric.report`, `usage` or `grow`, and `state.set_value` replaces it. `reset` keeps a capacity
    that `grow` has increased.

    Args:
        metric: A metric of `arraymetrics.jax`.
        **argnames: The keyword under which the wrapper receives an argument, if it differs from
            the parameter's name. For example, `preds="logits"`.
    """
    if not isinstance(metric, Metric):
        raise InputTypeError(
            f"Expected a metric of `arraymetrics.jax`, got {get_type_name(metric)}."
        )
    from arraymetrics.jax._nnx import NnxMetric

    return NnxMetric(metric, argnames)
