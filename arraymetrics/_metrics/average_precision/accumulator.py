"""Mean average precision as an accumulator: parse, match, store and score."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from arraymetrics._array.backend import (
    arange,
    cast,
    clamp,
    full,
    get_index_dtype,
    get_namespace,
    is_traced,
)
from arraymetrics._array.jit import jit_or_view_as_numpy
from arraymetrics._array.loops import cond
from arraymetrics._array.scans import sum_int
from arraymetrics._array.sorting import unique_inverse
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Layout, State, Table
from arraymetrics._instances import limits
from arraymetrics._instances.accumulator import InstanceAccumulator
from arraymetrics._instances.batch import PaddedBatch
from arraymetrics._instances.geometry.base import PairFilter
from arraymetrics._instances.inputs.blocks import HAS_FLAT_PREDS, Block
from arraymetrics._instances.inputs.formats import Inputs
from arraymetrics._instances.schema import InputSchema
from arraymetrics._metrics.average_precision import validation
from arraymetrics._metrics.average_precision.foreign_keys import reject_foreign_keys
from arraymetrics._metrics.average_precision.measurement import measure_block
from arraymetrics._metrics.average_precision.scoring.class_limit import apply_class_limit
from arraymetrics._metrics.average_precision.scoring.summary import build_result
from arraymetrics._metrics.average_precision.settings import Settings
from arraymetrics._metrics.average_precision.state.ids import (
    deduplicate_images,
    drop_shared_images,
    interleave_images,
)
from arraymetrics._metrics.average_precision.state.tables import (
    CLASSES,
    IMAGES,
    PREDS,
    TARGETS,
    MatchTable,
    get_table_layout,
)

if TYPE_CHECKING:
    from arraymetrics._core.padding import PadSizes


@dataclass(frozen=True)
class DetectionAccumulator(InstanceAccumulator):
    """Mean average precision. Each image is matched once, and only the outcome is stored."""

    settings: Settings
    # False for a caller that still has the shapes, and so gets stronger evidence by matching.
    checks_stored_labels: bool = field(default=True, repr=False)
    # Whether to warn of predictions beyond the detection limit. The evaluators of files, which
    # reproduce a benchmark, do not, and the torch class has torchmetrics' stricter warning.
    warns_of_limit: bool = field(default=False, repr=False)
    # Whether the state is never merged with that of another batch.
    has_one_batch: bool = field(default=False, repr=False)
    name = "MeanAveragePrecision"

    @property
    def schema(self) -> InputSchema:
        """The keys of the geometries and of the protocol."""
        return self.settings.schema

    @property
    def pair_filter(self) -> PairFilter:
        """The pairs that the thresholds and the protocol can match."""
        return self.settings.pair_filter

    def get_layout(self, like: Array) -> Layout:
        """Return the counters of `validation` and the tables of `state.tables`."""
        return Layout(
            validation.get_counter_layout(self.settings), get_table_layout(self.settings, like)
        )

    def prepare_batches(
        self, like: Array, preds: Inputs, target: Inputs, *per_image: Any, **keywords: Any
    ) -> Iterable[Block | PaddedBatch]:
        """Also reject the keys of other protocols."""
        batches = super().prepare_batches(like, preds, target, *per_image, **keywords)
        reject_foreign_keys(self.settings.protocol, target)
        return batches

    def pad_arguments(self, arguments: Mapping[str, Any], sizes: "PadSizes") -> dict[str, Any]:
        """Also reject the keys of other protocols, which padding would drop."""
        batch = super().pad_arguments(arguments, sizes)
        reject_foreign_keys(self.settings.protocol, arguments.get("target", ()))
        return batch

    def measure_block(self, block: Block) -> State:
        """Match one block."""
        # A flat table has each image once, so only another batch can repeat one.
        has_unique_images = self.has_one_batch and HAS_FLAT_PREDS in block.images
        return measure_block(self.settings, block, with_digests=not has_unique_images)

    def consolidate_state(self, state: State) -> State:
        """Keep each image once, and replace the labels by indices into the table `CLASSES`."""
        settings = self.settings
        limits.check_limit("detections", state.tables[PREDS]["label"].shape[0], limits.DETECTIONS)
        has_ids, mixed_id_count, no_id_errors = _inspect_id_counters(None, state.counters)
        tables, errors = cond(
            has_ids, lambda carry: deduplicate_images(None, carry[0]), (state.tables, no_id_errors)
        )
        errors["mixed_ids"] = mixed_id_count
        if (labels := tables[TARGETS]["label"]).shape[0] > limits.TARGETS:
            errors["excess_targets"] = clamp(sum_int(labels >= 0) - limits.TARGETS, 0)
        errors |= settings.eval_protocol.count_errors(settings, state.counters)
        if self.warns_of_limit and settings.max_detections < limits.UNLIMITED_DETECTIONS:
            errors["preds_beyond_limit"] = validation.count_preds_beyond_limit(settings, tables)
        tables = apply_class_limit(settings, _add_class_table(settings, tables))
        return State(state.counters | errors, tables)

    def finalize_state(self, state: State) -> dict[str, Any]:
        """Compute the curves and their summary."""
        has_ids = state.counters["images_with_ids"] > 0
        return build_result(self.settings, MatchTable(state.tables), has_ids)

    def deduplicate_ranks(self, ranks: list[State]) -> list[State]:
        """Drop the images that an earlier rank also has, by their `image_id` and targets."""
        return drop_shared_images(ranks)

    def interleave_ranks(self, ranks: list[State], run_length: int) -> list[State]:
        """Put the images in the data set's order, by which tied scores are ranked."""
        return interleave_images(ranks, run_length)

    def get_error_messages(self) -> Mapping[str, str]:
        """Return the deferred errors of the metric, its geometries and its protocol."""
        return validation.get_error_messages(self.settings)

    def locate_error(self, error: str, state: State) -> str:
        """Name the first image that has a deferred error."""
        if error not in state.counters and error != "clashing_ids":
            return ""  # it concerns all images together
        has_ids = bool(state.counters["images_with_ids"] > 0)
        return validation.locate_error(error, state.tables[IMAGES], has_ids)

    def iter_warnings(self, counts: Mapping[str, float], state: State) -> Iterator[str]:
        """Yield the warnings that follow from the counters and from the labels."""
        yield from validation.iter_warnings(self.settings, counts)
        if self.checks_stored_labels and (message := validation.diagnose_labels(counts, state)):
            yield message


@jit_or_view_as_numpy
def _inspect_id_counters(
    _: None, counters: dict[str, Array]
) -> tuple[Array, Array, dict[str, Array]]:
    """Derive three values from the counters, in one compiled call.

    Returns:
        Whether any image has an id; the count of the error "mixed_ids"; and zeros for the counts
        that `deduplicate_images` returns.
    """
    with_ids, without_ids = counters["images_with_ids"], counters["images_without_ids"]
    zero = full((), 0, with_ids, get_index_dtype(with_ids))
    mixed_id_count = get_namespace(with_ids).minimum(with_ids, without_ids)
    return with_ids > 0, mixed_id_count, {"clashing_ids": zero, "differing_copies": zero}


@jit_or_view_as_numpy
def _list_all_labels(class_count: int, like: Array) -> Array:
    return arange(class_count, like)


def _add_class_table(settings: Settings, tables: dict[str, Table]) -> dict[str, Table]:
    """Add the table `CLASSES`: all labels below `num_classes`, or else those that occur."""
    like = tables[PREDS]["label"]
    if settings.num_classes:
        classes = _list_all_labels(settings.num_classes, like)
    elif is_traced(like):
        raise ValueError("Inside a JAX trace the number of classes is unknown. Pass `num_classes`.")
    else:
        labels = [cast(tables[name]["label"], get_index_dtype(like)) for name in (PREDS, TARGETS)]
        classes, (pred_labels, target_labels) = unique_inverse(labels)
        settings.check_class_count(classes.shape[0])
        tables = tables | {
            PREDS: tables[PREDS] | {"label": pred_labels},
            TARGETS: tables[TARGETS] | {"label": target_labels},
        }
    return tables | {CLASSES: {"label": cast(classes, get_namespace(like).int32)}}
