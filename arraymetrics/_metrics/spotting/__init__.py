"""Text spotting: polygons and their transcripts, scored by ICDAR 2015's rules."""

from arraymetrics._metrics.spotting.api import text_spotting

__all__ = ["text_spotting"]
