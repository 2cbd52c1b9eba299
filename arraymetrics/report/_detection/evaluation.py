"""The data behind a detection report, and the values that its text, plots and page share."""

import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from arraymetrics._array.transfer import as_host_array
from arraymetrics._array.typing import InputArray
from arraymetrics._instances.geometry import GEOMETRIES, list_option_names
from arraymetrics._metrics.average_precision.scoring.summary import (
    ClassScores,
    compute_class_scores,
    compute_summary,
    find_threshold_index,
)
from arraymetrics._metrics.average_precision.settings import Settings
from arraymetrics.report._confusions import Confusions
from arraymetrics.report._detection import tables
from arraymetrics.report._detection.errors import Errors, compute_errors
from arraymetrics.report._detection.host_matches import ALL_AREAS, HostMatches
from arraymetrics.report._detection.images import Images, hash_target_labels
from arraymetrics.report._detection.match_table import Columns, count_per_image
from arraymetrics.report._detection.operating_points import (
    BestF1,
    Outcomes,
    Point,
    collect_outcomes,
    find_best_f1,
)
from arraymetrics.report._detection.pairs import Pairs, count_confusions, find_pairs
from arraymetrics.report._detection.weighted import WeightedClasses, WeightedSummary
from arraymetrics.report._intervals import Interval, WeightedMetrics
from arraymetrics.report._names import NamedClasses, describe_unpredicted_classes
from arraymetrics.report._resampling import Items
from arraymetrics.report._tables import Table

MinScore: TypeAlias = float | Sequence[float] | InputArray  # one for all classes, or one for each
_ScoreT = TypeVar("_ScoreT", bound=MinScore)

_DEFAULT_MIN_PROBABILITY = 0.25
_MAX_PROBABILITY = 1.001  # rounding can exceed 1 slightly
_RESAMPLES_PER_BATCH = 16
# The settings that must be equal for two reports to be compared.
_COMPARED_SETTINGS = (
    *("protocol", "iou_type", "iou_thresholds", "rec_thresholds", "max_detection_thresholds"),
    *("average", "area_ranges", *list_option_names(GEOMETRIES), "class_frequencies"),
)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One evaluation on the host. Its methods validate the arguments that come from users."""

    matches: HostMatches
    images: Images
    class_names: list[str]

    @property
    def settings(self) -> Settings:
        """The evaluation's settings."""
        return self.matches.settings

    @property
    def default_iou(self) -> float:
        """The IoU threshold 0.5, or the lowest threshold if 0.5 is not among them."""
        has_50 = find_threshold_index(self.settings, 0.5) is not None
        return 0.5 if has_50 else min(self.settings.iou_thresholds)

    def resolve_min_score(self, score: _ScoreT | None) -> _ScoreT | float:
        """Return `score`, or for None the default: 0.25 for probabilities, else no threshold."""
        if score is not None:
            return score
        return _DEFAULT_MIN_PROBABILITY if self.has_probabilities else -np.inf

    @functools.cached_property
    def has_probabilities(self) -> bool:
        """Whether all finite scores are from 0 to 1."""
        scores = self.matches.preds.score
        return not (np.isfinite(scores) & ((scores < 0) | (scores > _MAX_PROBABILITY))).any()

    def check_probabilities(self, operation: str) -> None:
        """Raise `ValueError` unless the scores are probabilities, as `operation` requires."""
        if not self.has_probabilities:
            scores = self.matches.preds.score
            raise ValueError(
                f"{operation} requires scores from 0 to 1, got {scores.min():g} to "
                f"{scores.max():g}. Convert them to probabilities, such as logits with a sigmoid."
            )

    @functools.cached_property
    def summary(self) -> dict[str, float]:
        """The value of each of the protocol's summary keys."""
        settings = self.settings
        with np.errstate(all="ignore"):
            result = compute_summary(settings, self.matches.table, self.matches.iou_type)
        return {
            key: float(result[key]) for key in settings.eval_protocol.define_summary_keys(settings)
        }

    @functools.cached_property
    def per_class(self) -> Columns:
        """The columns `[classes]` that `DetectionReport.per_class` documents."""
        scores, class_count = self.compute_class_scores(), len(self.class_names)
        # The slice drops the placeholder column of an evaluation without classes.
        average_precision = scores.average_precision[0, :, :class_count]
        columns = {"targets": self.matches.count_targets(), "map": average_precision.mean(axis=0)}
        for key, iou in (("map_50", 0.5), ("map_75", 0.75)):
            index = find_threshold_index(self.settings, iou)
            columns[key] = np.full(class_count, -1.0) if index is None else average_precision[index]
        columns[self.settings.get_recall_key()] = scores.recall[0, :, :class_count].mean(axis=0)
        return columns | get_best_f1_columns(self.best_f1.per_class)

    @functools.cached_property
    def best_f1(self) -> BestF1:
        """The points with the best F1 at `default_iou`."""
        return find_best_f1(self.collect_outcomes(self.default_iou))

    @functools.cached_property
    def unpredicted_classes(self) -> list[str]:
        """The names of the classes that have targets and no prediction, most targets first."""
        target_counts = self.matches.count_targets()
        target_counts[self.matches.preds.label] = 0
        order = np.argsort(-target_counts, kind="stable")
        return [self.class_names[index] for index in order[: np.count_nonzero(target_counts)]]

    def compute_class_scores(self, with_curves: bool = False) -> ClassScores:
        """Compute each class's AP and recall in one view: all areas, the largest limit."""
        settings, matches = self.settings, self.matches
        views = [(ALL_AREAS, settings.max_detections)]
        with np.errstate(all="ignore"):
            return compute_class_scores(
                settings, matches.table, matches.iou_type, "class", views, (), with_curves
            )

    def collect_outcomes(self, iou: float) -> Outcomes:
        """Collect the true and the false positives at the threshold `iou`."""
        return collect_outcomes(self.matches, self.get_threshold_index(iou))

    def pool_outcomes(self, iou: float, name_or_label: object) -> Outcomes:
        """Collect the outcomes of one class or, if `name_or_label` is None, of all as one."""
        outcomes = self.collect_outcomes(iou)
        if name_or_label is None:
            return outcomes.merge_classes()
        return outcomes.select_class(self.get_class_index(name_or_label))

    def find_pairs(self, score: MinScore, iou: float) -> Pairs:
        """Find the matched pairs at an operating point."""
        self._check_diagnostics()
        return find_pairs(self.matches, self.parse_min_score(score), self.get_threshold_index(iou))

    def count_per_image(self, score: MinScore, iou: float) -> Columns:
        """Count each image's outcomes at an operating point."""
        min_score, threshold_index = self.parse_min_score(score), self.get_threshold_index(iou)
        return count_per_image(self.matches, min_score, threshold_index, self.images)

    def count_confusions(self, score: float, iou: float) -> Confusions:
        """Count the cells of the confusion matrix at an operating point."""
        self._check_diagnostics()
        min_score = self.parse_min_score(score)
        if min_score.ndim:
            raise ValueError(
                "Confusions are matched across classes, so they need one `score` for all classes, "
                f"got {score!r}."
            )
        return count_confusions(self.matches, min_score, self.get_threshold_index(iou))

    def compute_errors(self, iou: float) -> Errors:
        """Compute TIDE's error types over all scores."""
        return compute_errors(self.matches, self.find_pairs(-np.inf, iou), iou)

    @property
    def name_by_class(self) -> dict[Hashable, str]:
        """The name of each label."""
        return dict(self.get_named_classes(range(len(self.class_names))))

    def build_class_items(self, name_by_class: Mapping[Hashable, str]) -> Items:
        """Describe the images for resampling the AP of each class, under the name of its label."""
        names = [name_by_class.get(label, "") for label in self.matches.class_ids.tolist()]
        return self.build_resampling_items(WeightedClasses(self.matches, names))

    def build_resampling_items(self, measure: WeightedMetrics | None = None) -> Items:
        """Describe the images for resampling `measure`, by default the summary."""
        return Items(
            "image",
            self.images.ids.tolist(),
            hash_target_labels(self.matches),
            {name: getattr(self.settings, name) for name in _COMPARED_SETTINGS},
            measure or WeightedSummary(self.matches),
            checksums=self.matches.shape_checksums,
            max_batch_size=_RESAMPLES_PER_BATCH,
            id_hint=self.images.id_hint,
            unpredicted_classes=self.unpredicted_classes,
        )

    def build_summary_table(self, intervals: Mapping[str, Interval] | None = None) -> Table:
        """Tabulate `summary`, and note the classes that it covers and that lack predictions."""
        notes = []
        if self.settings.average != "micro":
            covered_count = np.count_nonzero(self.matches.count_targets())
            present_count = np.count_nonzero(self.matches.mark_present_classes())
            notes.append(
                f"The means cover {covered_count:,} of {present_count:,} classes that occur: those "
                "with a target that is not ignored."
            )
        if self.unpredicted_classes:
            notes.append(describe_unpredicted_classes(self.unpredicted_classes))
        table = tables.build_summary_table(self.settings, self.summary, intervals)
        return table._replace(note="\n".join(notes))

    def build_class_table(self) -> Table:
        """Tabulate `per_class` for the classes that have any prediction or target."""
        is_present = self.matches.mark_present_classes()
        names = [self.class_names[index] for index in np.flatnonzero(is_present)]
        columns = {key: column[is_present] for key, column in self.per_class.items()}
        best_point = self.best_f1.overall
        return tables.build_class_table(self.settings, names, columns, best_point, self.default_iou)

    def parse_min_score(self, score: MinScore) -> np.ndarray:
        """Convert the argument `score` to float64, as a scalar or `[classes]`."""
        min_score, class_count = as_host_array(score).astype(np.float64), len(self.class_names)
        if min_score.shape not in ((), (class_count,)) or np.isnan(min_score).any():
            raise ValueError(
                f"Expected `score` to be a number, or one for each of the {class_count:,} "
                f"classes, got {score!r}."
            )
        return min_score

    def get_threshold_index(self, iou: float) -> int:
        """Return the index of `iou` among the IoU thresholds. Raise if it is absent."""
        index = find_threshold_index(self.settings, iou)
        if index is None:
            choices = ", ".join(f"{threshold:.9g}" for threshold in self.settings.iou_thresholds)
            raise ValueError(
                f"The report was not evaluated at iou={iou}. Choose one of {choices}, or evaluate "
                "with it among the `iou_thresholds`."
            )
        return index

    def get_class_index(self, name_or_label: Any) -> int:
        """Return the index of the class with this name, or else with this label."""
        for keys in (self.class_names, self.matches.class_ids.tolist()):
            if name_or_label in keys:
                return keys.index(name_or_label)
        raise ValueError(f"No class has the name or label {name_or_label!r}.")

    def select_classes(self, classes: Sequence[object] | None) -> list[int]:
        """Return the indices of `classes`, which must have targets; by default all that have."""
        target_counts = self.matches.count_targets()
        if classes is None:
            return np.flatnonzero(target_counts).tolist()
        indices = list(
            map(self.get_class_index, [classes] if isinstance(classes, str) else classes)
        )
        for index in indices:
            if not target_counts[index]:
                name = self.class_names[index]
                raise ValueError(f"The class {name!r} has no targets, so it has no AP to plot.")
        return indices

    def get_named_classes(self, indices: Iterable[int]) -> NamedClasses:
        """Return the label and the name of each of the classes at `indices`."""
        return [(self.matches.class_ids.item(index), self.class_names[index]) for index in indices]

    def _check_diagnostics(self) -> None:
        if not self.settings.diagnostics:
            raise ValueError(
                "This report has no matched pairs, since it was evaluated with diagnostics=False. "
                "Evaluate with diagnostics=True."
            )


def get_best_f1_columns(point: Point) -> dict[str, Any]:
    """Return the score and the rates of `point`, under the keys `best_score` and so on."""
    return {f"best_{key}": getattr(point, key) for key in ("score", "precision", "recall", "f1")}
