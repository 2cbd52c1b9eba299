"""COCO files: read and evaluate them, and convert between them and arrays."""

from arraymetrics.io._coco_exports import (
    CocoFiles,
    coco_to_tm,
    load_coco,
    to_coco_results,
    write_coco_results,
)

__all__ = ["CocoFiles", "coco_to_tm", "load_coco", "to_coco_results", "write_coco_results"]
