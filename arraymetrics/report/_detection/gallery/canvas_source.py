"""Load the images of a detection report onto the canvases of their objects."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from arraymetrics._metrics.average_precision.state.tables import TARGETS
from arraymetrics.report._detection.gallery.objects import Canvas, ReportObjects
from arraymetrics.report._image_ids import ImageProvider
from arraymetrics.report._image_source import Image, ImageSource

_EXTENT_TOLERANCE = 1.02  # targets often exceed their image slightly


class LoadedImage(NamedTuple):
    """An image that covers its canvas, at any resolution."""

    canvas: Canvas
    pixels: Image.Image | None = None  # in RGB; None for a blank canvas
    cost: float = 0  # the time that decoding took, as a number of pixels


class CanvasSource(ImageSource):
    """An `ImageSource` for the images of `objects`."""

    def __init__(
        self, objects: ReportObjects, images: ImageProvider | None, file_names: Iterable[str]
    ) -> None:
        super().__init__(objects.evaluation.images, images, file_names)
        self._objects = objects

    def load_image(
        self, image: int, location: Any, choose_zoom: Callable[[Canvas], float]
    ) -> LoadedImage:
        """Decode an image, and choose its canvas. Several threads may call this at once.

        Args:
            image: The index of the image.
            location: The result of `locate_image`.
            choose_zoom: Gives the number of pixels that are needed for one unit of the canvas.
        """

        def is_unrotated(width: int, height: int) -> bool:
            if size := self._objects.get_annotated_size(image):
                return (size[0] - size[1]) * (width - height) > 0
            extent = self._objects.find_extent(image, TARGETS) / _EXTENT_TOLERANCE
            return bool((extent <= (width, height)).all() and (extent > (height, width)).any())

        def choose_fraction(width: int, height: int) -> float:
            canvas = self._objects.choose_canvas(image, (width, height))
            return choose_zoom(canvas) * max(canvas.width / width, canvas.height / height)

        decoded = self.decode_image(image, location, is_unrotated, choose_fraction)
        if decoded is None:
            return LoadedImage(self._objects.choose_canvas(image, None))
        canvas = self._objects.choose_canvas(image, decoded.size)
        return LoadedImage(canvas, decoded.pixels, decoded.cost)
