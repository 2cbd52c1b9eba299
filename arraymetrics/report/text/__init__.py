"""Error analysis of texts: edit counts, the worst texts, confusions and alignments."""

from arraymetrics.report.text._alignment import Confusion
from arraymetrics.report.text._api import text_report
from arraymetrics.report.text._counts import EditCounts
from arraymetrics.report.text._report import TextReport

__all__ = ["Confusion", "EditCounts", "TextReport", "text_report"]
