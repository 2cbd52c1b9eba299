"""Draw the figures of the manual's report.md: `python -m tests.report.figures docs`.

It reads YOLACT's results on COCO from the directory that ARRAYMETRICS_DATA names.
"""

import os
import sys
from pathlib import Path

from matplotlib import pyplot

from arraymetrics.io import load_coco

DOTS_PER_INCH = 80


def draw_figures(data_directory, output_directory):
    directory = data_directory / "coco-val2017-yolact-100"
    report = load_coco(directory / "gt.json", directory / "dt_yolact_base.json").report()
    report.plot().savefig(output_directory / "report.png", dpi=DOTS_PER_INCH)
    report.plot_confusions().figure.savefig(
        output_directory / "report-confusions.png", dpi=DOTS_PER_INCH
    )
    report.plot_errors().figure.savefig(output_directory / "report-errors.png", dpi=DOTS_PER_INCH)


if __name__ == "__main__":
    pyplot.switch_backend("agg")
    draw_figures(Path(os.environ["ARRAYMETRICS_DATA"]), Path(sys.argv[1]))
