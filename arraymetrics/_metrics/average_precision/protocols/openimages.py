"""The rules of the Open Images challenge. Its class hierarchy is applied beforehand."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from arraymetrics._array.membership import is_in_segment
from arraymetrics._core.accumulator import Table
from arraymetrics._instances.geometry.base import Geometry
from arraymetrics._instances.inputs.target_flags import GROUP_OF_SPELLINGS, TARGET_FLAGS
from arraymetrics._instances.matching.rules import ChoiceRule
from arraymetrics._instances.table import Instances
from arraymetrics._metrics.average_precision.parameters import Parameters
from arraymetrics._metrics.average_precision.protocols.base import (
    ALL_AREAS,
    Defaults,
    Roles,
)
from arraymetrics._metrics.average_precision.protocols.coco import RECALLS
from arraymetrics._metrics.average_precision.protocols.federated import (
    NEGATIVE,
    NEGATIVE_MISSPELLINGS,
    FederatedProtocol,
    is_label_listed,
)

GROUP_OF, POSITIVE = "is_group_of", "positive_labels"

_CROWD_FLAG = replace(TARGET_FLAGS["iscrowd"], lookalikes=("groundtruthiscrowd",))
_GROUP_OF_FLAG = replace(
    TARGET_FLAGS["difficult"], optional=False, misspellings=(*GROUP_OF_SPELLINGS, "isgroup")
)


class OpenImages(FederatedProtocol):
    """The detection track of the challenge, as TensorFlow's Object Detection API evaluates it."""

    title = "Open Images"
    # An object has a target for each of its ancestor classes, all with the same box. The priority
    # tells them apart when matching across classes.
    choice = ChoiceRule(priority="same_label", last_on_tie=False, allow_fallback=False)
    has_exact_area = True
    has_fixed_iou_keys = False
    fields: ClassVar = {"target": TARGET_FLAGS | {"iscrowd": _CROWD_FLAG, GROUP_OF: _GROUP_OF_FLAG}}
    crowd_column = GROUP_OF
    label_lists: ClassVar = {
        NEGATIVE: NEGATIVE_MISSPELLINGS,
        POSITIVE: ("poscategoryids", "poslabels", "positivecategoryids"),
    }
    nominal_limit = 10_000
    negative_source = "image-level labels with `Confidence` 0"
    counters = (*FederatedProtocol.counters, "inverted_preds", "negative_scores", "group_targets")

    def get_defaults(self, geometries: Sequence[Geometry]) -> Defaults:
        """Return an IoU of 0.5 without area ranges. The recall thresholds serve only to plot."""
        for geometry in geometries:
            if geometry.name != "bbox":
                raise ValueError(
                    f"protocol='openimages' has rules only for boxes, got "
                    f"iou_type={geometry.name!r}. Use protocol='coco'."
                )
        return Defaults((0.5,), RECALLS, (self.nominal_limit,), ALL_AREAS)

    def assign_roles(
        self, parameters: Parameters, preds: Instances, targets: Instances, per_image: Table
    ) -> Roles:
        """Mark the groups, and exclude the predictions that are empty or of an unverified class.

        A class is verified if the image has a target of it, or has it in either list.
        """
        roles = super().assign_roles(parameters, preds, targets, per_image)
        is_verified = is_in_segment(preds.labels, preds.images, targets.labels, targets.images.ids)
        for name in self.label_lists:
            is_verified = is_verified | is_label_listed(preds, per_image.get(name))
        width, height = preds.shapes.data.width, preds.shapes.data.height
        is_inverted = (width < 0) | (height < 0)
        # An inverted box is no false positive here, so it gets a warning of its own.
        shapes = preds.shapes._replace(is_well_formed=preds.shapes.is_well_formed | is_inverted)
        is_group = targets.columns[GROUP_OF]
        return Roles(
            preds=preds._replace(
                is_excluded=~is_verified | (width <= 0) | (height <= 0),
                description=(shapes, preds.area),
            ),
            targets=roles.targets._replace(is_reusable=roles.targets.is_ignored, is_group=is_group),
            digest_columns=[*roles.digest_columns, is_group],
            pred_flags={
                **self.flag_unverified_preds(~is_verified, per_image),
                "inverted_preds": is_inverted,
                "negative_scores": shapes.is_well_formed & (preds.columns["scores"] < 0),
            },
            target_flags={"group_targets": is_group},
        )

    def iter_warnings(self, counts: Mapping[str, float]) -> Iterator[str]:
        """Warn of inverted predictions, and of scores that cannot match a group."""
        if count := counts["inverted_preds"]:
            yield (
                f"{count:,.0f} predictions have an inverted box, and the rules of {self.title} "
                "leave them out. Check the order and the format of the coordinates."
            )
        if (count := counts["negative_scores"]) and counts["group_targets"]:
            yield (
                f"{count:,.0f} predictions have a negative score, but under the rules of "
                f"{self.title} only a score above 0 can match a group-of box. Convert the scores "
                "to probabilities."
            )
