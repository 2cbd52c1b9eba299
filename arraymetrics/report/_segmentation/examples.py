"""Render images of a segmentation report, from its label maps and its photographs."""

import numpy as np

from arraymetrics.report._html import PanelRow
from arraymetrics.report._image_ids import ImageProvider, format_image_name
from arraymetrics.report._image_source import ImageSource
from arraymetrics.report._segmentation.evaluation import Evaluation
from arraymetrics.report._segmentation.label_maps import ErrorFilter, MapProvider
from arraymetrics.report._segmentation.overlays import Overlay, render_layers
from arraymetrics.report._segmentation.tables import get_heading


def select_all_errors(true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Select every error. This is the default `ErrorFilter`."""
    return np.ones(true.shape, bool)


class Examples:
    """Renders the images of `evaluation`. The providers are the arguments of `save_html`."""

    def __init__(
        self, evaluation: Evaluation, images: ImageProvider | None, label_maps: MapProvider | None
    ) -> None:
        if label_maps is None and evaluation.load_maps is None:
            raise ValueError(
                "Drawing needs label maps, which a metric's state does not keep. Pass "
                "`label_maps`, a function from an image id to its prediction and its target."
            )
        self._evaluation, self._label_maps = evaluation, label_maps
        self.source = ImageSource(evaluation.images, images, evaluation.images.file_names)

    def render_image(
        self, image: int, select_errors: ErrorFilter = select_all_errors
    ) -> dict[str, Overlay]:
        """Render the target, the prediction and the selected errors of the image at an index."""
        evaluation = self._evaluation
        if self._label_maps is not None:
            maps = evaluation.convert_maps(*self._label_maps(evaluation.images.ids.item(image)))
        else:
            assert evaluation.load_maps is not None
            maps = evaluation.load_maps(evaluation.images.positions.item(image))
        layers = evaluation.build_layers(image, maps, select_errors)
        return render_layers(layers, len(evaluation.classes), self.source, image)

    def describe_image(self, image: int) -> str:
        """Return an image's name and score."""
        evaluation, key = self._evaluation, self._evaluation.image_score_key
        score = f"{get_heading(evaluation, key)} {evaluation.per_image[key][image]:.3f}"
        return f"{format_image_name(evaluation.images, image)}, {score}"

    def build_row(self, title: str, select_errors: ErrorFilter) -> PanelRow:
        """Show the selected errors on the image where they cost the most."""
        image = self._evaluation.find_example(select_errors)
        overlays = self.render_image(image, select_errors)
        return encode_row(title, f"in {self.describe_image(image)}", overlays)


def encode_row(title: str, subtitle: str, overlays: dict[str, Overlay]) -> PanelRow:
    """Convert `overlays`, under their captions, to a part of a page."""
    panels = [overlay.encode_panel(caption) for caption, overlay in overlays.items()]
    return PanelRow(title, subtitle, panels)
