"""Draws the comparison through the SDKs. Every axis is linear and starts at zero."""

from matplotlib import pyplot

from benchmarks.rounds import APPLICATION_CPU, LONE, OUTSIDE_CPU, RATE
from benchmarks.tables import figure, median

_PANELS = {
    RATE: "Workflows a second\n(more is better)",
    LONE: "A lone workflow, p50, ms\n(less is better)",
    OUTSIDE_CPU: "Server and database\nCPU per workflow, ms\n(less is better)",
    APPLICATION_CPU: "Application\nCPU per workflow, ms\n(less is better)",
}
_OURS, _THEIRS = "#2f6f8f", "#a0a7ad"


def draw(results, path):
    ours = [name for name in results if name.startswith("tt-persist")]
    names = ours + [name for name in results if name not in ours]
    colours = [_OURS if name in ours else _THEIRS for name in names]
    pyplot.rcParams.update({"svg.fonttype": "none", "font.size": 9})
    size = (10, 1.2 + 0.34 * len(names))
    chart, panels = pyplot.subplots(
        1, len(_PANELS), figsize=size, sharey=True, layout="constrained"
    )
    chart.suptitle("One workflow with one step, through each engine's Python SDK")
    for axes, (measure, title) in zip(panels, _PANELS.items(), strict=True):
        values = [median(results[name], measure) for name in names]
        bars = axes.barh(names, values, color=colours, height=0.65)
        axes.bar_label(bars, fmt=figure, padding=3)
        axes.set_title(title, loc="left", fontsize="medium")
        axes.set(xlim=(0, 1.25 * max(values)), xticks=[])
        axes.tick_params(left=False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    path.parent.mkdir(exist_ok=True)
    chart.savefig(path, metadata={"Date": None})
