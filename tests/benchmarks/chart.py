"""Draw the manual's chart: `python -m tests.benchmarks.chart RESULTS.json docs/benchmarks.png`."""

import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tests.benchmarks.interfaces import JAX, NUMPY, TORCH

WORKLOADS = ("tiny", "coco", "detr", "dense", "lvis", "masks", "keypoints")
COLORS = {NUMPY: "#0072b2", TORCH: "#e69f00", JAX: "#009e73"}


def draw_chart(rows: list[dict]) -> Figure:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes, positions = figure.subplots(), np.arange(len(WORKLOADS))
    # Keep the first row of each key, whose ratio is relative to the fastest peer.
    ratios = {(row["workload"], row["implementation"]): row["ratio"] for row in reversed(rows)}
    for offset, (name, color) in enumerate(COLORS.items(), -1):
        heights = [ratios[workload, name] for workload in WORKLOADS]
        bars = axes.bar(positions + 0.28 * offset, heights, 0.27, color=color, label=name)
        axes.bar_label(bars, fmt="%.1f", fontsize=8)
    axes.axhline(1, color="black", linewidth=0.8, linestyle="--", label="fastest Rust evaluator")
    axes.set_xticks(positions, WORKLOADS)
    axes.set_ylabel("times as fast (below 1 is slower)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left")
    return figure


if __name__ == "__main__":
    draw_chart(json.loads(Path(sys.argv[1]).read_text())["rows"]).savefig(sys.argv[2], dpi=130)
