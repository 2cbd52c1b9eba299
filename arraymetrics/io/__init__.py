"""Readers of file formats. Each of those for detection returns a `DataSet`."""

from typing import TYPE_CHECKING

from arraymetrics._core.lazy_imports import make_lazy_getattr

__all__ = [
    "DataSet",
    "PairedTexts",
    "evaluate_panoptic_files",
    "evaluate_semantic_files",
    "load_coco",
    "load_dota",
    "load_openimages",
    "load_openimages_hierarchy",
    "load_transcripts",
    "load_voc",
    "load_yolo",
]

# Each reader is imported on first use, since they need different extras.
if TYPE_CHECKING:
    from arraymetrics.io._coco_exports import load_coco
    from arraymetrics.io._dataset import DataSet
    from arraymetrics.io._dota import load_dota
    from arraymetrics.io._openimages.classes import load_openimages_hierarchy
    from arraymetrics.io._openimages.files import load_openimages
    from arraymetrics.io._panoptic.report import evaluate_panoptic_files
    from arraymetrics.io._semantic.files import evaluate_semantic_files
    from arraymetrics.io._transcripts.api import PairedTexts, load_transcripts
    from arraymetrics.io._voc import load_voc
    from arraymetrics.io._yolo.files import load_yolo
else:
    __getattr__ = make_lazy_getattr(
        __name__,
        {
            "_coco_exports": ["load_coco"],
            "_dota": ["load_dota"],
            "_openimages.classes": ["load_openimages_hierarchy"],
            "_openimages.files": ["load_openimages"],
            "_transcripts.api": ["PairedTexts", "load_transcripts"],
            "_panoptic.report": ["evaluate_panoptic_files"],
            "_semantic.files": ["evaluate_semantic_files"],
            "_voc": ["load_voc"],
            "_yolo.files": ["load_yolo"],
        },
        default_module="_dataset",
    )
