"""The geometries: how similar a prediction and a target are, for each type of shape."""

from collections.abc import Iterable

from arraymetrics._instances.geometry.base import Geometry
from arraymetrics._instances.geometry.boundaries import BoundaryGeometry
from arraymetrics._instances.geometry.boxes import BoxGeometry
from arraymetrics._instances.geometry.keypoints import KeypointGeometry
from arraymetrics._instances.geometry.masks import MaskGeometry
from arraymetrics._instances.geometry.polygons import PolygonGeometry

# By the name that `iou_type` takes.
GEOMETRIES: dict[str, type[Geometry]] = {
    "bbox": BoxGeometry,
    "segm": MaskGeometry,
    "keypoints": KeypointGeometry,
    "polygon": PolygonGeometry,
    "boundary": BoundaryGeometry,
}


def list_option_names(iou_types: Iterable[str]) -> list[str]:
    """List the public settings that apply only to one of `iou_types`, such as "sigmas"."""
    return [name for iou_type in iou_types for name in GEOMETRIES[iou_type].option_parsers]


def get_shape_type(iou_type: str) -> str:
    """Return the IoU type whose input `iou_type` takes, such as "segm" for "boundary"."""
    return GEOMETRIES[iou_type].extends or iou_type
