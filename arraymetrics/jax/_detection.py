"""Mean average precision as pure functions of a fixed-shape state."""

from dataclasses import KW_ONLY, InitVar, dataclass, field
from typing import TYPE_CHECKING

import jax
import numpy as np

from arraymetrics._array.backend import is_traced
from arraymetrics._array.typing import InputArray
from arraymetrics._core.arguments import parse_positive_int
from arraymetrics._core.serialization import COUNTERS_KEY, FINGERPRINT_KEY, USED_ROWS_KEY
from arraymetrics._instances import limits
from arraymetrics._instances.inputs.formats import Inputs
from arraymetrics._metrics.average_precision.accumulator import DetectionAccumulator
from arraymetrics._metrics.average_precision.options import DetectionOptions, IouType
from arraymetrics._metrics.average_precision.settings import Settings
from arraymetrics.jax._capacity import RowCounts, Usage, get_capacity
from arraymetrics.jax._metric import Metric
from arraymetrics.jax._operations import grow_state, replicate_leaves
from arraymetrics.jax._state import DROPPED_ROWS, JaxState, is_stacked_state
from arraymetrics.jax._symbolic import allow_symbolic_batch_size
from arraymetrics.report import DetectionReport
from arraymetrics.report._detection.api import build_report
from arraymetrics.report._image_ids import ImageNames
from arraymetrics.report._names import ClassNames

# The detections per image that `num_images` assumes under a protocol without a limit. Common
# detectors return at most this many.
_DEFAULT_DETECTIONS_PER_IMAGE = 300


@dataclass(frozen=True)
class MeanAveragePrecision(Metric, DetectionOptions):
    """Mean average precision for JAX: frozen, hashable settings. The caller holds the state.

    `init`, `update`, `merge`, `reduce`, `grow` and `compute` also run inside `jit`, `scan` and
    `shard_map`. The other settings are those of
    [`mean_average_precision`][arraymetrics.mean_average_precision].

    Attributes:
        num_classes: Labels lie in `[0, num_classes)`, and `classes` is that range.
        capacity: The maximum number of valid detections in a state. The same limit applies to
            targets and to images.
        num_images: An alternative to `capacity`, which is then this number times the largest of
            `max_detection_thresholds`, or times 300 under a protocol without a limit and under
            Open Images'. Only `capacity` is stored.
        diagnostics: Whether to keep what a report needs for its matches, confusions and errors.

    Examples:
        >>> import jax
        >>> import jax.numpy as jnp
        >>> from arraymetrics.jax import MeanAveragePrecision
        >>> metric = MeanAveragePrecision(num_classes=3, capacity=100)
        >>> target = {"boxes": jnp.array([[[0.0, 0, 10, 10]]]), "labels": jnp.array([[2]])}
        >>> preds = target | {"scores": jnp.array([[0.9]])}
        >>> state = jax.jit(metric.update)(metric.init(), preds, target)
        >>> float(metric.compute(state)["map"])
        1.0
    """

    if TYPE_CHECKING:
        accumulator: DetectionAccumulator = field(init=False)

    num_classes: int = field()  # required: `field()` removes the inherited default
    capacity: int = None  # type: ignore[assignment]  # `__post_init__` replaces None
    _: KW_ONLY
    num_images: InitVar[int | None] = None
    diagnostics: bool = False

    def __post_init__(self, num_images: int | None) -> None:
        parse_positive_int("num_classes", self.num_classes, limits.CLASSES)
        settings = self._resolve_settings()
        capacity = _resolve_capacity(self.capacity, num_images, settings)
        Metric.__init__(self, DetectionAccumulator(settings, warns_of_limit=True), capacity)

    @allow_symbolic_batch_size
    def update(
        self,
        state: JaxState,
        preds: Inputs,
        target: Inputs,
        *,
        valid: InputArray | None = None,
        image_ids: InputArray | None = None,
        image_sizes: InputArray | None = None,
    ) -> JaxState:
        """Return `state` with a batch added, given as JAX or NumPy arrays in any input format.

        `state` is copied, so it stays usable. Donate it in your own jitted step to make the cost
        independent of `capacity`.
        """
        return super().update(state, preds, target, valid, image_ids, image_sizes)

    def usage(self, state: JaxState) -> Usage:
        """Return `(needed, capacity)` for `state`.

        `needed` is the capacity that the batches so far need, including the rows that were
        dropped. For a stack of per-device states it is the maximum over the devices.

        This synchronizes with the host, so call it outside `jit`.
        """
        like = self._validate_state(state, is_stacked=is_stacked_state(state))
        if is_traced(like):
            raise TypeError("`usage` reads values on the host. Call it outside `jit`.")
        needed = self._read_max_row_counts(like, state).compute_needed_capacity()
        return Usage(needed, get_capacity(self.accumulator.get_layout(like), state))

    def grow(self, state: JaxState, capacity: int) -> JaxState:
        """Return `state`, or a stack of per-device states, with the larger `capacity`.

        Every method accepts the result, and a jitted step compiles once more for it. Dropped rows
        cannot be recovered, so a state that has overflowed raises `ValueError`.
        """
        like = self._validate_state(state, is_stacked=is_stacked_state(state))
        capacity = parse_positive_int("capacity", capacity, limits.DETECTIONS)
        old_capacity = get_capacity(self.accumulator.get_layout(like), state)
        if capacity < old_capacity:
            raise ValueError(
                f"`capacity` must be at least the state's capacity of {old_capacity:,}, "
                f"got {capacity:,}."
            )
        if not is_traced(like):
            row_counts = self._read_max_row_counts(like, state)
            if row_counts.counters[DROPPED_ROWS]:
                raise ValueError(row_counts.describe_overflow())
        return grow_state((self.accumulator, capacity), like, state)

    def report(
        self,
        state: JaxState,
        class_names: ClassNames | None = None,
        iou_type: IouType | None = None,
        image_names: ImageNames | None = None,
    ) -> DetectionReport:
        """Build the detailed report for `state`. This runs on the host: call it outside `jit`."""
        like = self._validate_state(state)
        decoded_state = self._try_view_state(like, state) or self._decode_state(like, state)[0]
        return build_report(self.accumulator, decoded_state, class_names, iou_type, image_names)

    def _read_max_row_counts(self, like: jax.Array, state: JaxState) -> RowCounts:
        """Fetch the row counts of `state` or, for a stack, of the device that needs most rows."""
        # The tables are large and stay on their devices.
        metadata = {key: state[key] for key in (FINGERPRINT_KEY, COUNTERS_KEY, USED_ROWS_KEY)}
        metadata = jax.device_get(replicate_leaves(None, like, metadata))
        fingerprints, stored_counters = metadata[FINGERPRINT_KEY], metadata[COUNTERS_KEY]
        row_counts = [
            RowCounts(
                {name: int(rows[index]) for name, rows in metadata[USED_ROWS_KEY].items()},
                self._read_counters(like, fingerprints[index], stored_counters[index]),
            )
            for index in np.ndindex(fingerprints.shape[:-1])  # only `()` for a single state
        ]
        return max(row_counts, key=RowCounts.compute_needed_capacity)


def _resolve_capacity(capacity: int | None, num_images: int | None, settings: Settings) -> int:
    """Validate `capacity`, or derive it from `num_images` and the limit for each image."""
    if (capacity is None) == (num_images is None):
        raise TypeError(
            "Pass exactly one of `capacity` and `num_images` to size the state, "
            f"got capacity={capacity!r} and num_images={num_images!r}."
        )
    if num_images is not None:
        max_detections = settings.max_detections
        is_unlimited = max_detections >= settings.eval_protocol.nominal_limit
        rows_per_image = _DEFAULT_DETECTIONS_PER_IMAGE if is_unlimited else max_detections
        max_images = limits.DETECTIONS // rows_per_image
        capacity = parse_positive_int("num_images", num_images, max_images) * rows_per_image
    return parse_positive_int("capacity", capacity, limits.DETECTIONS)
