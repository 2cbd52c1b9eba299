"""LVIS's rules. An image is annotated for only some classes, and is evaluated on those."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from arraymetrics._array.backend import asarray_like, get_namespace
from arraymetrics._array.membership import is_in, is_in_segment
from arraymetrics._core.accumulator import Table
from arraymetrics._instances import limits
from arraymetrics._instances.geometry.base import Geometry
from arraymetrics._instances.table import Instances
from arraymetrics._metrics.average_precision.parameters import Parameters
from arraymetrics._metrics.average_precision.protocols.base import (
    Defaults,
    Roles,
    require_overlap,
)
from arraymetrics._metrics.average_precision.protocols.coco import AREAS, IOUS, RECALLS, Coco
from arraymetrics._metrics.average_precision.protocols.federated import (
    NEGATIVE,
    NEGATIVE_MISSPELLINGS,
    FederatedProtocol,
    is_label_listed,
)

NOT_EXHAUSTIVE = "not_exhaustive_labels"
FREQUENCIES = {"r": "rare", "c": "common", "f": "frequent"}


class Lvis(FederatedProtocol):
    """LVIS, as its API applies the rules."""

    title = "LVIS"
    choice = Coco.choice
    limit_scope = "image"
    label_lists: ClassVar = {
        NEGATIVE: NEGATIVE_MISSPELLINGS,
        NOT_EXHAUSTIVE: ("notexhaustivecategoryids", "nonexhaustivelabels"),
    }
    frequency_names = FREQUENCIES
    negative_source = "`neg_category_ids`"
    counters = (*FederatedProtocol.counters, "unrated_targets")

    def get_defaults(self, geometries: Sequence[Geometry]) -> Defaults:
        """Return COCO's defaults, with 300 detections for each image."""
        require_overlap(self, geometries)
        return Defaults(IOUS, RECALLS, (300,), AREAS)

    def assign_roles(
        self, parameters: Parameters, preds: Instances, targets: Instances, per_image: Table
    ) -> Roles:
        """Exclude empty shapes and the predictions of classes that their image was not checked for.

        A class was checked if the image has a target of it, or lists it as negative. An unmatched
        prediction is ignored if its class is listed as not exhaustively annotated.
        """
        roles = super().assign_roles(parameters, preds, targets, per_image)
        is_empty = targets.area == 0
        present_labels = get_namespace(is_empty).where(is_empty, -1, targets.labels)
        is_present = is_in_segment(preds.labels, preds.images, present_labels, targets.images.ids)
        is_unchecked = ~(is_present | is_label_listed(preds, per_image.get(NEGATIVE)))
        preds = preds._replace(
            is_excluded=is_unchecked | (preds.area == 0),
            is_ignored=is_label_listed(preds, per_image.get(NOT_EXHAUSTIVE)),
        )
        target_flags = dict(roles.target_flags)
        if parameters.class_frequencies:
            labels = asarray_like([label for label, _ in parameters.class_frequencies], is_empty)
            target_flags["unrated_targets"] = ~is_in(targets.labels, labels)
        return roles._replace(
            preds=preds,
            targets=roles.targets._replace(is_excluded=is_empty),
            target_flags=target_flags,
            pred_flags=self.flag_unverified_preds(is_unchecked, per_image),
        )

    def iter_warnings(self, counts: Mapping[str, float]) -> Iterator[str]:
        """Also warn of labels without a frequency."""
        yield from super().iter_warnings(counts)
        if count := counts["unrated_targets"]:
            yield (
                f"{count:,.0f} targets have a label that `class_frequencies` lacks, so they count "
                "as neither rare, common nor frequent. Check that its keys are the labels."
            )


class LvisFixed(Lvis):
    """The "fixed AP" of Dave et al., 2021: a limit for each class replaces that for each image."""

    title = "LVIS fixed AP"
    class_limit = 10_000
    uses_mask_area = True  # its authors remove the boxes from the results

    def get_defaults(self, geometries: Sequence[Geometry]) -> Defaults:
        """Return LVIS's defaults without a limit for each image."""
        defaults = super().get_defaults(geometries)
        return defaults._replace(max_detection_thresholds=(limits.UNLIMITED_DETECTIONS,))
