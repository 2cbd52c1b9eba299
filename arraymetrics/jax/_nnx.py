"""The adapter to Flax NNX's mutable metrics. Only `as_nnx` imports it, so Flax is optional."""

import inspect
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from flax.nnx.training.metrics import MetricState

from arraymetrics._core.arguments import describe_unknown_keyword
from arraymetrics._core.serialization import FINGERPRINT_KEY
from arraymetrics.jax._capacity import get_capacity
from arraymetrics.jax._metric import Metric
from arraymetrics.jax._state import JaxState


class StateVariables(nnx.Module):
    """A nested dict of arrays, with one `MetricState` for each array.

    `nnx.replace_by_pure_dict` flattens nested dicts, so it cannot restore a variable of one.
    """

    def __init__(self, state: JaxState) -> None:
        self.names = tuple(sorted(state))
        for name, value in state.items():
            setattr(self, name, (StateVariables if isinstance(value, dict) else MetricState)(value))

    def get_value(self) -> JaxState:
        """Return the state as a dict of arrays."""
        return {name: getattr(self, name).get_value() for name in self.names}

    def set_value(self, state: JaxState) -> None:
        """Replace the arrays by those of `state`, whose capacity may differ."""
        if (names := tuple(sorted(state))) != self.names:
            raise ValueError(f"Expected a state with the keys {self.names}, got {names}.")
        for name in names:
            getattr(self, name).set_value(state[name])


class NnxMetric(nnx.metrics.Metric):
    """An NNX metric that keeps the state of `metric` in the variables of `state`.

    Args:
        metric: The wrapped metric.
        argnames: For parameters of `metric.update`, other keywords under which `update` gets them.
    """

    def __init__(self, metric: Metric, argnames: dict[str, str]) -> None:
        _state_parameter, *parameters = inspect.signature(metric.update).parameters
        for name in argnames:
            if name not in parameters:
                raise TypeError(describe_unknown_keyword("as_nnx", name, parameters))
        self.metric = metric
        # NNX needs static attributes to be hashable, so these are tuples.
        self.parameter_keywords = tuple((name, argnames.get(name, name)) for name in parameters)
        self.required_keywords = tuple(({"preds": "preds", "target": "target"} | argnames).values())
        self.state = StateVariables(metric.init())

    def reset(self) -> None:
        """Empty the state. It keeps its capacity, which `grow` may have increased."""
        accumulator, state = self.metric.accumulator, self.state.get_value()
        layout = accumulator.get_layout(jnp.asarray(state[FINGERPRINT_KEY]))
        self.state.set_value(Metric(accumulator, get_capacity(layout, state)).init())

    def update(self, mask: jax.Array | None = None, **keywords: Any) -> None:
        """Add a batch. `mask` is combined with `valid`.

        Unknown `keywords` are ignored, because a `MultiMetric` passes all of them to every metric.
        """
        for keyword in self.required_keywords:
            if keyword not in keywords:
                raise TypeError(f"Expected the keyword `{keyword}`, got {list(keywords)}.")
        inputs = {name: keywords.get(keyword) for name, keyword in self.parameter_keywords}
        if mask is not None:
            valid = inputs["valid"]
            inputs["valid"] = mask if valid is None else jnp.logical_and(mask, valid)
        self.state.set_value(self.metric.update(self.state.get_value(), **inputs))

    def compute(self) -> Any:
        """Compute the result for all batches since the last `reset`."""
        return self.metric.compute(self.state.get_value())
