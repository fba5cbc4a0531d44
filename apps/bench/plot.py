"""Draws saved comparisons as bars of throughput, with one panel for each memory and path."""

import importlib
from pathlib import Path
from typing import Any

from targets import Json, facing_ucx

COLOURS = {
    "Yonder": "#0072b2",
    "Tuned UCX": "#e69f00",
    "Plain libfabric": "#009e73",
    "Copy within one process": "#b0b0b0",
}
BAR_HEIGHT = 0.27
# For smaller transfers, a rate says less than a time.
SMALLEST_BYTES = 2**20


def rates(memory: str, path: str, measured: Json, name: str) -> dict[str, float]:
    """GB/s by contender, leaving out those that do not go the same way."""
    case = facing_ucx(measured, name) or {}
    references = case["references"]
    candidates = [case, measured["ucx"].get(name), None, None]
    if path == "local":
        candidates[3] = references.get("copy") if memory == "host" else measured["cuda"].get(name)
    elif memory == "host":
        candidates[2] = references.get("plain")
    return {
        label: entry["gb_per_s"] for label, entry in zip(COLOURS, candidates, strict=True) if entry
    }


def case_title(case: Json) -> str:
    size: str = case["name"].rpartition("x")[2]
    digits = size.rstrip("BKMGi")
    size = f"{digits} {size[len(digits) :]}"
    return size if case["pieces"] == 1 else f"{case['pieces']:,} \N{MULTIPLICATION SIGN} {size}"


def draw_panel(axes: Any, results: Json, path: str) -> dict[str, Any]:
    """Returns one bar of each contender, for the legend."""
    measured = results["paths"][path]
    cases = [case for case in measured["bench"]["cases"] if case["bytes"] >= SMALLEST_BYTES]
    legend = {}
    for row, case in enumerate(cases):
        bars = rates(results["memory"], path, measured, case["name"])
        for place, (label, rate) in enumerate(bars.items()):
            centre = row + (place - (len(bars) - 1) / 2) * BAR_HEIGHT
            legend[label] = axes.barh(centre, rate, BAR_HEIGHT * 0.9, color=COLOURS[label])
            text = f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
            axes.bar_label(legend[label], [text], padding=3, fontsize=8)
    machine = results["machine"]
    hardware = machine["gpu"] if results["memory"] == "cuda" else machine["cpu"]
    memory = "GPU" if results["memory"] == "cuda" else "Host"
    way = "over tcp" if path == "tcp" else "on one host"
    axes.set_title(
        f"{memory} {results['op']} {way}\n{hardware}, {machine['cores']} cores",
        fontsize=10,
        loc="left",
    )
    axes.set_yticks(range(len(cases)), [case_title(case) for case in cases])
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.set_xlabel("GB/s")
    axes.spines[["top", "right"]].set_visible(False)
    return legend


def draw(comparisons: list[Json], destination: Path) -> None:
    # Loaded here, because measuring must work without it.
    matplotlib = importlib.import_module("matplotlib")
    figures = importlib.import_module("matplotlib.figure")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "yonder"})

    columns = max(len(results["paths"]) for results in comparisons)
    size = (5 * columns, 2.9 * len(comparisons) + 0.4)
    figure = figures.Figure(figsize=size, constrained_layout=True)
    legend: dict[str, Any] = {}
    for row, results in enumerate(comparisons):
        for column, path in enumerate(results["paths"]):
            axes = figure.add_subplot(len(comparisons), columns, row * columns + column + 1)
            legend |= draw_panel(axes, results, path)
    figure.legend(
        legend.values(),
        legend.keys(),
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        ncol=len(legend),
        frameon=False,
    )
    figure.savefig(destination, bbox_inches="tight", metadata={"Date": None})
