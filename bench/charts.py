"""The charts of docs/performance.md: panels of bars, one bar for each allocator."""

import io
import statistics
from dataclasses import dataclass

import matplotlib
from matplotlib.figure import Figure

import tables
from measure import TraceFigures

OURS, THEIRS = "#1a6fc4", "#9aa0a6"


@dataclass
class Panel:
    title: str
    values: list[float]
    labels: list[str]


def _draw(names: list[str], panels: list[Panel]) -> str:
    drawing = Figure(figsize=(9.6, 0.6 + 0.3 * len(names)), layout="constrained")
    colours = [OURS if each.startswith("pagequilt") else THEIRS for each in names]
    for axes, panel in zip(drawing.subplots(1, len(panels), sharey=True), panels, strict=True):
        # A bar that would dwarf the others is cut short, and drawn hollow.
        longest = min(max(panel.values), 5 * statistics.median(panel.values))
        bars = axes.barh(names, [min(each, longest) for each in panel.values], color=colours)
        for bar, value, colour in zip(bars, panel.values, colours, strict=True):
            if value > longest:
                bar.set(fill=False, hatch="//", edgecolor=colour)
        axes.bar_label(bars, panel.labels, padding=3)
        axes.set(xlim=(0, 1.35 * longest), xticks=[], ylim=(len(names) - 0.5, -0.5))
        axes.set_title(panel.title, loc="left", fontsize=10)
        axes.tick_params(left=False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    text = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "pagequilt"}):
        drawing.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()


def _times(title: str, values: list[float]) -> Panel:
    return Panel(title, values, [tables.figure(each) for each in values])


def _ratios(title: str, held: list[list[float]]) -> Panel:
    means = [statistics.geometric_mean(each) for each in held]
    return Panel(title, means, [f"{each:.3f}" for each in means])


def traces(figures: list[TraceFigures]) -> str:
    return _draw(
        [each.title for each in figures],
        [
            _ratios("Held over live", [each.idle.held for each in figures]),
            _ratios("The same, kernels in flight", [each.busy.held for each in figures]),
            _times("Second pass, ms", [each.second_seconds * 1e3 for each in figures]),
        ],
    )


def operations(times: dict[str, dict[str, float]]) -> str:
    shown = ("mixed/1000/1/1", "mixed/1000/64/1", "mixed/1000/1/8")
    return _draw(
        list(times),
        [
            _times(f"{tables.MIXED[key]}, ns", [each[key] for each in times.values()])
            for key in shown
        ],
    )
