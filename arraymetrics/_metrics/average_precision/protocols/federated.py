"""The rules that federated data sets share, in which an image is verified for only some classes."""

from collections.abc import Mapping
from typing import ClassVar

from arraymetrics._array.backend import arange, get_namespace
from arraymetrics._array.indexing import mask_rows
from arraymetrics._array.membership import is_in_segment
from arraymetrics._array.rows import drop_padding_rows
from arraymetrics._array.typing import Array
from arraymetrics._core.accumulator import Table
from arraymetrics._instances.table import Instances
from arraymetrics._metrics.average_precision.parameters import Parameters
from arraymetrics._metrics.average_precision.protocols.base import EvalProtocol

NEGATIVE = "negative_labels"
NEGATIVE_MISSPELLINGS = ("negcategoryids", "neglabels", "negativecategoryids")


class FederatedProtocol(EvalProtocol):
    """A protocol that excludes the predictions of classes that their image was not verified for.

    Attributes:
        negative_source: What the benchmark's files call the negative labels.
    """

    negative_source: ClassVar[str]
    counters: ClassVar[tuple[str, ...]] = (
        *EvalProtocol.counters,
        "unjudged_preds",
        "unlisted_preds",
    )

    def flag_unverified_preds(self, is_unverified: Array, per_image: Table) -> dict[str, Array]:
        """Return `is_unverified [preds]` under the name of its counter."""
        # Two counters, since the list was probably forgotten only if no batch has it.
        return {"unlisted_preds" if NEGATIVE in per_image else "unjudged_preds": is_unverified}

    def count_errors(
        self, parameters: Parameters, counters: Mapping[str, Array]
    ) -> dict[str, Array]:
        """Count the excluded predictions as errors if the negative labels were left out."""
        has_no_lists = counters["unlisted_preds"] == 0
        return {"missing_negative_labels": mask_rows(has_no_lists, counters["unjudged_preds"])}

    def get_error_messages(self, parameters: Parameters) -> Mapping[str, str]:
        """Return the message for missing negative labels."""
        return {
            "missing_negative_labels": (
                f"Targets lack `{NEGATIVE}`, so the rules of {self.title} would leave out all "
                "{count} predictions of a class that their image has no target of, and AP would be "
                f"too high. Give each image's {self.negative_source} under that key, even if there "
                "are none."
            )
        }


def is_label_listed(preds: Instances, label_lists: Array | None) -> Array:
    """Test whether each prediction's label is in its row of `label_lists [images, width]`."""
    if label_lists is None or not label_lists.shape[1]:
        return preds.resolve_flags(None)
    labels = get_namespace(label_lists).reshape(label_lists, (-1,))
    labels, positions = drop_padding_rows(labels >= 0, (labels, arange(labels.shape[0], labels)))
    return is_in_segment(preds.labels, preds.images, labels, positions // label_lists.shape[1])
