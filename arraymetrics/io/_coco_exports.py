"""The public COCO names. If a dependency is missing, the import error names the `coco` extra."""

from arraymetrics._core.lazy_imports import require_extra

with require_extra("coco", "COCO files need {}"):
    from arraymetrics.io._coco.files import CocoFiles, coco_to_tm, load_coco
    from arraymetrics.io._coco.writer import to_coco_results, write_coco_results

__all__ = ["CocoFiles", "coco_to_tm", "load_coco", "to_coco_results", "write_coco_results"]
