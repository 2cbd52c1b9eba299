"""What the reports on semantic and panoptic segmentation have in common.

Both metrics are a mean, over classes, of a ratio of sums over images. So the distance from a score
to 1 is a sum of terms, one for each error. The *loss* of an image, a confusion or an error type is
the sum of its terms.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

import numpy as np

from arraymetrics._array.rows import take_rows
from arraymetrics.report._confusions import Confusions
from arraymetrics.report._intervals import Values
from arraymetrics.report._names import NamedClasses
from arraymetrics.report._resampling import Items
from arraymetrics.report._segmentation.label_maps import ErrorFilter, Layers, MapPair
from arraymetrics.report._segmentation.weighted import ClassTerms, WeightedScores
from arraymetrics.report._tables import Table

Columns: TypeAlias = dict[str, np.ndarray]
_EvaluationT = TypeVar("_EvaluationT", bound="Evaluation")


class Images(NamedTuple):
    """A report's images. Each column is `[images]`."""

    ids: np.ndarray
    file_names: np.ndarray  # of the photographs; "" if it is unknown
    positions: np.ndarray  # in the input, which a subset does not change


class Cells(NamedTuple):
    """Parts of the confusion matrices of images. The index of no class is the class count."""

    image: np.ndarray
    true: np.ndarray
    predicted: np.ndarray
    counts: np.ndarray
    loss: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation(abc.ABC):
    """The host data of a segmentation report. Each derived value is computed once.

    Attributes:
        classes: The labels `[classes]`.
        class_names: Their distinct, printable names.
        stored_images: The images, or None without diagnostics. All rows then belong to image 0.
        load_maps: Gives the label maps of the image at a position, if they are available.
        rows: The metric's table, which has a column `image`.
    """

    task: ClassVar[str]
    score_name: ClassVar[str]  # of the mean over classes
    class_score_name: ClassVar[str]
    score_keys: ClassVar[tuple[str, ...]]  # the scores in `per_class`, the main one first
    image_score_key: ClassVar[str]  # the column of `per_image` that ranks the images
    headings: ClassVar[Mapping[str, str]]  # for the keys of columns that differ from them
    unit: ClassVar[str]  # what a confusion counts
    no_class_name: ClassVar[str]
    error_legend: ClassVar[str]

    classes: np.ndarray
    class_names: list[str]
    stored_images: Images | None
    load_maps: Callable[[int], MapPair] | None
    rows: Any

    @property
    @abc.abstractmethod
    def settings(self) -> Mapping[str, object]:
        """The settings that must be equal for two reports to be compared."""

    @property
    @abc.abstractmethod
    def terms(self) -> ClassTerms:
        """The summands of each image and class. The first is the numerator of the score."""

    @property
    @abc.abstractmethod
    def cells(self) -> Cells:
        """The confusions of each image."""

    @abc.abstractmethod
    def compute_scores(self, terms: np.ndarray) -> Values:
        """Apply the metric's formulas to `terms [..., classes, terms]`."""

    @abc.abstractmethod
    def compute_denominators(self, terms: np.ndarray) -> np.ndarray:
        """Compute the score's denominator `[...]` from `terms [..., terms]`."""

    @abc.abstractmethod
    def count_targets_and_preds(self, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Count the targets `[...]` and the predictions `[...]` in `terms [..., terms]`."""

    @abc.abstractmethod
    def list_target_areas(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """List images, class indices and areas, whose sums do not depend on the predictions."""

    @abc.abstractmethod
    def build_count_columns(self, terms: np.ndarray) -> Columns:
        """Convert `terms [classes, terms]` to the integer columns of `per_class`."""

    @abc.abstractmethod
    def build_image_columns(self, terms: np.ndarray) -> Columns:
        """Convert `terms [images, terms]` to the scores and the counts of `per_image`."""

    @abc.abstractmethod
    def convert_maps(self, preds: Any, target: Any) -> MapPair:
        """Convert one image's input to its label maps."""

    @abc.abstractmethod
    def build_layers(self, image: int, maps: MapPair, select_errors: ErrorFilter) -> Layers:
        """Divide the `maps` of an image into the regions to draw."""

    def get_class_mask(self, summary_key: str) -> np.ndarray:
        """Return which classes `[classes]` count toward a value of the summary."""
        return np.ones(len(self.classes), bool)

    def build_error_tables(self) -> list[Table]:
        """Tabulate what the metric knows about its errors, apart from confusions."""
        return []

    def list_notes(self) -> list[str]:
        """List what the reader of the summary must know, apart from the classes that it covers."""
        return []

    def get_csv_tables(self) -> dict[str, Callable[[], Columns]]:
        """Return the function that builds each table of `save_csv`."""
        names = np.array(self.class_names, object)
        return {
            "classes": lambda: {"label": self.classes, "name": names, **self.per_class},
            "images": lambda: self.per_image,
            "confusions": self.list_confusions,
        }

    def check_diagnostics(self) -> None:
        """Raise `ValueError` unless the evaluation has data for each image."""
        if self.stored_images is None:
            raise ValueError(
                "This report has no data for each image, since it was evaluated with "
                "diagnostics=False. Evaluate with diagnostics=True."
            )

    @property
    def images(self) -> Images:
        """The images. Raises without diagnostics."""
        self.check_diagnostics()
        assert self.stored_images is not None
        return self.stored_images

    @property
    def has_confusions(self) -> bool:
        """Whether `cells` is available."""
        return self.stored_images is not None

    @property
    def named_classes(self) -> NamedClasses:
        """The label and the name of each class."""
        return list(zip(self.classes.tolist(), self.class_names, strict=True))

    @property
    def name_by_class(self) -> dict[Hashable, str]:
        """The name of each class index. Labels may repeat, and comparable reports share them."""
        return dict(enumerate(self.class_names))

    @functools.cached_property
    def class_terms(self) -> np.ndarray:
        """The sums `[classes, terms]` over all images."""
        return self.terms.sum_by_index(self.terms.class_index, len(self.classes))

    @functools.cached_property
    def class_weights(self) -> np.ndarray:
        """The loss `[classes + 1]` of one unit of error in each class, and 0 for no class."""
        denominators = self.compute_denominators(self.class_terms)
        divisors = np.append(denominators * np.count_nonzero(denominators), [0])
        return np.divide(1, divisors, out=np.zeros(len(divisors)), where=divisors > 0)

    @functools.cached_property
    def summary(self) -> dict[str, float]:
        """The metric's scalars."""
        scores = self.compute_scores(self.class_terms)
        return {key: float(value) for key, value in scores.items() if not np.ndim(value)}

    @functools.cached_property
    def per_class(self) -> Columns:
        """The scores and the counts, each `[classes]`."""
        scores = self.compute_scores(self.class_terms)
        columns = {key: scores[f"{key}_per_class"] for key in self.score_keys}
        return columns | self.build_count_columns(self.class_terms)

    @functools.cached_property
    def has_targets(self) -> np.ndarray:
        """Whether each class `[classes]` has targets."""
        return self.count_targets_and_preds(self.class_terms)[0] > 0

    @functools.cached_property
    def unpredicted_classes(self) -> list[str]:
        """The names of the classes that have targets and no prediction, most targets first."""
        target_counts, pred_counts = self.count_targets_and_preds(self.class_terms)
        counts = np.where(pred_counts > 0, 0, target_counts)
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        return [self.class_names[index] for index in order]

    @functools.cached_property
    def per_image(self) -> Columns:
        """The id, the scores, the counts and the loss, each `[images]`."""
        ids, (image, class_index, values) = self.images.ids, self.terms
        image_terms = self.terms.sum_by_index(image, len(ids))
        losses = (self.compute_denominators(values) - values[:, 0]) * self.class_weights[
            class_index
        ]
        with np.errstate(invalid="ignore"):  # 0 / 0 for an image with nothing to count
            columns = self.build_image_columns(image_terms)
        return {"image": ids, **columns, "loss": np.bincount(image, losses, len(ids)).astype(float)}

    @functools.cached_property
    def worst_images(self) -> np.ndarray:
        """The indices of the images with errors, by ascending score and then descending loss."""
        scores = self.per_image[self.image_score_key]
        order = np.lexsort((-self.per_image["loss"], scores))
        return order[scores[order] < 1]

    @functools.cached_property
    def confusions(self) -> tuple[Confusions, np.ndarray]:
        """The cells of the confusion matrix, and the loss `[cells]` of each."""
        cells, size = self.cells, len(self.classes) + 1
        keys, inverse = np.unique(cells.true * size + cells.predicted, return_inverse=True)
        counts = np.bincount(inverse, cells.counts).astype(np.int64)
        true, predicted = np.divmod(keys[counts > 0], size)
        losses = np.bincount(inverse, cells.loss)[counts > 0]
        return Confusions(true, predicted, counts[counts > 0]), losses

    @functools.cached_property
    def ranked_confusions(self) -> tuple[Confusions, np.ndarray]:
        """As `confusions`, but only those between two classes, by descending loss."""
        cells, losses = self.confusions
        is_foreground = np.maximum(cells.true, cells.predicted) < len(self.classes)
        rows: np.ndarray = np.flatnonzero(is_foreground & (cells.true != cells.predicted))
        rows = rows[np.argsort(-losses[rows], kind="stable")]
        return take_rows(cells, rows), losses[rows]

    def list_confusions(self) -> Columns:
        """Return `ranked_confusions` with names, and as fractions of the true class."""
        (true, predicted, counts), losses = self.ranked_confusions
        names = np.array(self.class_names, object)
        return {
            "true": names[true],
            "predicted": names[predicted],
            "count": counts,
            "fraction": counts / self.count_targets_and_preds(self.class_terms)[0][true],
            "loss": losses.astype(float),
        }

    def find_example(self, select_errors: ErrorFilter) -> int:
        """Return the index of the image on which the selected errors have the largest loss."""
        cells = self.cells
        losses = cells.loss * select_errors(cells.true, cells.predicted)
        return int(np.bincount(cells.image, losses).argmax())

    def select_images(self: _EvaluationT, mask: np.ndarray) -> _EvaluationT:
        """Keep the images in `mask [images]`."""
        indices: np.ndarray = np.flatnonzero(mask[self.rows.image])
        rows = take_rows(self.rows, indices)
        return dataclasses.replace(
            self,
            stored_images=Images(*(column[mask] for column in self.images)),
            rows=rows._replace(image=(np.cumsum(mask) - 1)[rows.image]),
        )

    def build_resampling_items(self) -> Items:
        """Describe the images for resampling the summary."""
        image, class_index = self._target_cells
        support_counts = {
            key: len(np.unique(image[self.get_class_mask(key)[class_index]]))
            for key in self.summary
        }
        return self._build_items(self.compute_scores, support_counts)

    def build_class_items(self, name_by_class: Mapping[Hashable, str]) -> Items:
        """Describe the images for resampling the score of each class that has targets."""
        indices = {
            name_by_class.get(index, ""): index for index in np.flatnonzero(self.has_targets)
        }
        image_counts = np.bincount(self._target_cells[1])

        def compute_class_scores(terms: np.ndarray) -> Values:
            scores = self.compute_scores(terms)[f"{self.score_keys[0]}_per_class"]
            return {name: scores[:, index] for name, index in indices.items()}

        support_counts = {name: int(image_counts[index]) for name, index in indices.items()}
        return self._build_items(compute_class_scores, support_counts)

    @functools.cached_property
    def _target_cells(self) -> Sequence[np.ndarray]:
        """The image and the class index of each row of `terms` that has targets."""
        has_targets = self.count_targets_and_preds(self.terms.values)[0] > 0
        return self.terms.image[has_targets], self.terms.class_index[has_targets]

    def _build_items(
        self, compute_scores: Callable[[np.ndarray], Values], support_counts: Mapping[str, int]
    ) -> Items:
        ids, class_count = self.images.ids, len(self.classes)
        # A hash of the area of each class in each image shows whether two reports share targets.
        image, class_index, areas = self.list_target_areas()
        multipliers = np.random.default_rng(0).integers(2**63, size=class_count)
        digests = np.zeros(len(ids), np.int64)
        np.add.at(digests, image, multipliers[class_index] * areas.astype(np.int64))
        measure = WeightedScores(self.terms, class_count, compute_scores, support_counts)
        return Items(
            "image",
            ids.tolist(),
            digests.tolist(),
            self.settings,
            measure,
            max_batch_size=measure.max_batch_size,
            unpredicted_classes=self.unpredicted_classes,
            task=self.task,
        )
