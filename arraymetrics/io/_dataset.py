"""`DataSet`: the ground truth and a model's results, as every reader returns them."""

import itertools
import warnings
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

import numpy as np

from arraymetrics._core.accumulator import Table
from arraymetrics._core.progress import open_progress_bar
from arraymetrics._instances import limits
from arraymetrics._metrics.average_precision.accumulator import DetectionAccumulator
from arraymetrics._metrics.average_precision.options import OPTION_NAMES, parse_settings
from arraymetrics._metrics.average_precision.protocols.federated import FederatedProtocol
from arraymetrics._metrics.average_precision.settings import Settings
from arraymetrics._validation.coverage import diagnose_missing_results
from arraymetrics.io._matching import find_image_offsets, match_tables, sort_by_image
from arraymetrics.report import DetectionReport
from arraymetrics.report._detection.api import build_report
from arraymetrics.report._detection.source import SourceData
from arraymetrics.report._image_ids import to_id_array

ImageDicts: TypeAlias = list[dict[str, np.ndarray]]  # one dict of columns for each image

_FIXED_OPTIONS = ("box_format", "num_classes", "class_metrics", "extended_summary")


@dataclass(eq=False, repr=False, kw_only=True)
class DataSet:
    """The validated contents of ground-truth files and results files, from one of the readers.

    Attributes:
        iou_type: The IoU types that the files were read for.
        image_ids: The id of every image.
        categories: The name of every category by its id.
        protocol: The rules that `report` applies by default.
        box_format: The format of the boxes.
        preds: Columns with a row for each prediction, in order of image: its `image` and `labels`
            as positions in `image_ids` and `categories`, its `index` in its file, its `scores`
            and its shape.
        targets: Likewise, without scores, and with flags such as `difficult`.
        per_image: Columns with a row for each image. Those named `..._labels` hold positions in
            `categories`, padded with -1.
    """

    iou_type: tuple[str, ...]
    image_ids: list[Any]
    categories: dict[Any, str]
    protocol: str
    box_format: str = "xyxy"
    preds: Table
    targets: Table
    per_image: Table = field(default_factory=dict)

    # Whether `_diagnose_report` tests the label mappings by matching, so that the accumulator need
    # not test them on its stored labels.
    _has_label_trials: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self.preds, self.targets = sort_by_image(self.preds), sort_by_image(self.targets)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: {len(self.image_ids):,} images, {len(self.categories):,} "
            f"categories, {len(self.targets['image']):,} targets, {len(self.preds['image']):,} "
            f"predictions, protocol {self.protocol!r}>"
        )

    def report(
        self,
        *,
        protocol: str | None = None,
        progress: bool = False,
        diagnostics: bool = True,
        **settings: Any,
    ) -> DetectionReport:
        """Evaluate the results. The report's `classes` are the category ids.

        Args:
            protocol: The benchmark whose rules apply, if not the attribute `protocol`.
            progress: Whether to show a progress bar if standard error is a terminal.
            diagnostics: False is faster, but omits matches, confusions and error types.
            **settings: Those of [`mean_average_precision`][arraymetrics.mean_average_precision],
                except the box format and the classes. `iou_type` selects the one to report, if the
                files were read for two. Category ids or names are used instead of labels.
        """
        if fixed_names := settings.keys() & _FIXED_OPTIONS:
            raise ValueError(f"`{min(fixed_names)}` does not apply to a report of files.")
        if unknown_names := settings.keys() - OPTION_NAMES:
            raise TypeError(f"report() got an unexpected keyword argument {min(unknown_names)!r}")
        parsed_settings = self._parse_settings(
            settings
            | {
                "iou_type": settings.get("iou_type") or self.iou_type,
                "protocol": protocol or self.protocol,
                "box_format": self.box_format,
                "num_classes": max(len(self.categories), 1),
                "class_metrics": True,
                "diagnostics": diagnostics,
            }
        )
        preds, targets = self._prepare_tables(parsed_settings)
        accumulator = DetectionAccumulator(
            parsed_settings, checks_stored_labels=not self._has_label_trials
        )
        with open_progress_bar(progress) as show_progress:
            state = match_tables(
                accumulator, preds, targets, len(self.image_ids), self.per_image, show_progress
            )
        class_ids = to_id_array(list(self.categories))
        source = SourceData(preds, targets, *self._describe_images()) if diagnostics else None
        report = build_report(
            accumulator, state, self.categories, None, self.image_ids, class_ids, source
        )
        del state  # the report has a copy, and computing its summary takes the most memory
        if message := self._diagnose_report(report):
            warnings.warn(message, stacklevel=2)
        return report

    def to_lists(self) -> tuple[ImageDicts, ImageDicts]:
        """Convert predictions and targets to NumPy arrays, with one dict for each of `image_ids`.

        Boxes are in `box_format`. Labels are the category ids, or positions in `categories` if
        some id is not an integer from 0 to 2,147,483,646.
        """
        return self._split_tables(self.preds, self.targets)

    def _parse_settings(self, options: dict[str, Any]) -> Settings:
        """Parse the report's options, and reject those for which the files have no data."""
        settings = parse_settings(options, is_format_fixed=True)
        if len(settings.iou_type) > 1 or settings.iou_type[0] not in self.iou_type:
            choices = " or ".join(map(repr, self.iou_type))
            raise ValueError(
                f"A report covers one IoU type that was read. Pass iou_type={choices}."
            )
        protocol = settings.eval_protocol
        has_lists = protocol.label_lists.keys() <= self.per_image.keys()
        if isinstance(protocol, FederatedProtocol) and self.image_ids and not has_lists:
            raise ValueError(
                f"The rules of {protocol.title} need each image's {protocol.negative_source}, "
                "which are missing from the ground truth. Most false positives would be ignored."
            )
        return settings

    def _prepare_tables(self, settings: Settings) -> tuple[Table, Table]:
        """Return the predictions and targets to match under `settings`."""
        return self.preds, self.targets

    def _describe_images(self) -> tuple[list[Any] | None, np.ndarray | None]:
        """Return each image's file name, and its height and width, if the files give them."""
        return None, None

    def _diagnose_report(self, report: DetectionReport) -> str | None:
        """Return a warning if the input suggests that the numbers of `report` are misleading."""
        return diagnose_missing_results(
            self.preds["image"], self.targets["image"], len(self.image_ids)
        )

    def _list_output_labels(self) -> np.ndarray:
        """Return `[categories]`, the label that `to_lists` gives each category."""
        ids = list(self.categories)
        are_valid_labels = all(isinstance(key, int) and 0 <= key <= limits.LABEL for key in ids)
        return np.array(ids, np.int64) if are_valid_labels else np.arange(len(ids))

    def _split_tables(self, preds: Table, targets: Table) -> tuple[ImageDicts, ImageDicts]:
        """Split both tables by image, with output labels. The targets also get `per_image`."""
        labels = self._list_output_labels()
        pred_list, target_list = (
            _split_by_image(table | {"labels": labels[table["labels"]]}, len(self.image_ids))
            for table in (preds, targets)
        )
        for name, column in self.per_image.items():
            for image, row in zip(target_list, column, strict=True):
                image[name] = labels[row[row >= 0]] if name.endswith("_labels") else row.copy()
        return pred_list, target_list


def _split_by_image(table: Table, image_count: int) -> ImageDicts:
    """Copy each image's rows of a sorted table, without the columns "image" and "index"."""
    names = [name for name in table if name not in ("image", "index")]
    return [
        {name: table[name][start:stop].copy() for name in names}
        for start, stop in itertools.pairwise(find_image_offsets(table, image_count).tolist())
    ]
