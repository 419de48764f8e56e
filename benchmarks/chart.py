"""Draws the ratios of the last comparison with Temporal: `python -m benchmarks.chart FILE`."""

import json
import sys
from pathlib import Path

from matplotlib import pyplot

from benchmarks.conftest import RATIOS_KEY


def draw(ratios, path):
    measures = [measure.partition(" (")[0] for measure in ratios]
    achieved = list(ratios.values())
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(8, 0.9 + 0.42 * len(ratios)), layout="constrained")
    bars = axes.barh(measures, achieved, color="#2f6f8f", height=0.6)
    axes.bar_label(bars, fmt="%.1fx", padding=6)
    axes.set(xscale="log", xlim=(1, 1.8 * max(achieved)))
    axes.set_xlabel("Times better than Temporal's tuned server")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.xaxis.set_minor_formatter("")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, metadata={"Date": None})
    print(f"Drew {path}")


if __name__ == "__main__":
    draw(json.loads(Path(".pytest_cache/v", RATIOS_KEY).read_text()), Path(sys.argv[1]))
