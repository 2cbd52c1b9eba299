"""The reader of COCO's panoptic format: a JSON file, and a PNG file of segment ids per image."""

from arraymetrics._core.lazy_imports import require_extra

with require_extra("files", "Reading panoptic files needs {}"):
    from arraymetrics.io._panoptic.documents import get_default_directory
    from arraymetrics.io._panoptic.files import PanopticFiles, open_panoptic_files, read_id_map

__all__ = ["PanopticFiles", "get_default_directory", "open_panoptic_files", "read_id_map"]
