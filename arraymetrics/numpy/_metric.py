"""The adapter from an accumulator to a streaming class."""

from typing import Any

from arraymetrics._array.backend import HOST, full, has_fixed_shapes, is_host
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Accumulator, State
from arraymetrics._core.arguments import InputTypeError, check_arrays, get_type_name
from arraymetrics._core.evaluation import compute_result
from arraymetrics._core.serialization import check_fingerprint, compute_fingerprint
from arraymetrics._core.streaming import BUFFER_ATTRIBUTE, StreamingMetric, run_atomically


class Metric(StreamingMetric):
    """Accumulates batches, on the library and device of the first arrays that it receives."""

    # Subclasses are dataclasses of their settings, but equal settings do not imply equal states.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, accumulator: Accumulator) -> None:
        self._initialize_state(accumulator, HOST)

    @run_atomically
    def update(self, *inputs: Any, **keywords: Any) -> None:
        """Add a batch."""
        self._add_inputs(*inputs, **keywords)

    @run_atomically
    def compute(self) -> Any:
        """Compute the result for all batches so far, in the format of the metric's function."""
        return compute_result(self.accumulator, self._collect_state())

    @run_atomically
    def reset(self) -> None:
        """Discard all batches."""
        self._initialize_state(self.accumulator, HOST)

    @run_atomically
    def __getstate__(self) -> dict[str, Any]:
        self._flush_queue()  # so that a pickle does not depend on the queue's classes
        return vars(self).copy()

    def merge(self, other: "Metric") -> None:
        """Append the batches of `other`, which needs the same settings and is not changed."""
        if not isinstance(other, Metric):
            raise InputTypeError(
                f"Expected `other` to be an arraymetrics.numpy metric, got {get_type_name(other)}."
            )
        check_fingerprint(compute_fingerprint(other.accumulator), self.accumulator)
        # Hold one lock at a time, so that two metrics that merge each other cannot deadlock.
        other_state = run_atomically(Metric._collect_state)(other)
        self.accumulator.check_foreign_counters(lambda: other_state.counters)
        self._append_merged_state(other_state, other._like)

    @run_atomically
    def _append_merged_state(self, state: State, like: Array) -> None:
        """Append the `state` of another metric, which is on the device of `like`."""
        self._adopt_input_device(like)
        self._flush_buffer()
        self._append_state(state)

    def _adopt_input_device(self, like: Array) -> None:
        """Move a NumPy state to the library and device of `like`. It must have no rows yet."""
        if has_fixed_shapes(like):
            raise InputTypeError("For JAX arrays, use the classes of `arraymetrics.jax`.")
        if is_host(self._like) and not is_host(like):
            row_attributes = (BUFFER_ATTRIBUTE, *self._list_column_keys())
            if self._layout.tables and any(vars(self)[name] for name in row_attributes):
                # Raises, because the two libraries differ.
                check_arrays({"the metric's state": self._like, "the batch": like})
            self._flush_buffer()
            self._move_state(full(0, 0, like))
            vars(self)["_layout"] = self.accumulator.get_layout(like)
