"""The plots. Call them with `STYLE` in force."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from autotune.reports.page.survey import Finding, Survey
from autotune.reports.page.svg import inline_svg
from autotune.reports.tables import plain
from autotune.search.trial import Trial

STYLE: dict[Any, Any] = {
    "axes.edgecolor": "#9aa3ad",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 9,
    "grid.color": "#e8ebee",
    "legend.frameon": False,
    "text.parse_math": False,  # A dollar sign in a name is text.
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
_MARKERS = "os^Dv"
_ROOF = "#30363d"
_PANEL = (6.4, 3.9)
_LONGEST_LABEL = 32
_MOST_DOTS = 256


def bandwidth_roofline(survey: Survey) -> Markup | None:
    """The plot for ops that declare no arithmetic, whose only roof is the memory's."""
    findings = [f for f in survey.timed if f.figures["bytes"] and not _has_intensity(f)]
    if not findings:
        return None
    axes = _panel("bytes moved", "GB/s")
    _scatter(
        axes, findings, lambda f: (f.figures["bytes"], f.figures["gbps"]), _family, survey.timed
    )
    if peaks := survey.peaks:
        for name, gbps, dashes in (
            ("read", peaks.read_gbps, "-"),
            ("write", peaks.write_gbps, ":"),
        ):
            axes.axhline(gbps, color=_ROOF, ls=dashes, lw=1.2, label=f"{name} peak")
        axes.set_ylim(top=1.06 * max(peaks.read_gbps, peaks.write_gbps, axes.dataLim.ymax))
    axes.set_xscale("log")
    _label_log(axes.xaxis, ticker.EngFormatter("B"))
    axes.set_ylim(bottom=0)
    return _finish(axes, "Roofline: bandwidth against bytes moved", findings)


def arithmetic_roofline(survey: Survey) -> Markup | None:
    findings = [f for f in survey.timed if _has_intensity(f)]
    if not findings:
        return None
    axes = _panel("operations a byte", "TFLOP/s")
    colours = _scatter(
        axes, findings, lambda f: (_intensity(f), f.figures["tflops"]), _unit, findings
    )
    if peaks := survey.peaks:
        tbps = peaks.read_gbps / 1e3
        roofs = {unit: peaks.tflops.get(unit, math.inf) for unit in colours}
        ridges = [roof / tbps for roof in roofs.values() if roof < math.inf]
        reach = [*map(_intensity, findings), *ridges]
        span = np.array(sorted([min(reach) / 2, *ridges, max(reach) * 2]))
        for unit, roof in roofs.items():
            axes.plot(span, np.minimum(span * tbps, roof), color=colours[unit], lw=1.2)
        slope = span[span <= max(ridges, default=math.inf)]
        axes.plot(slope, slope * tbps, color=_ROOF, lw=1.2, label="read peak")
    axes.set(xscale="log", yscale="log")
    _label_log(axes.xaxis)
    _label_log(axes.yaxis)
    return _finish(axes, "Roofline: arithmetic rate against intensity", findings)


def speedups(survey: Survey, key: str, label: str) -> Markup | None:
    """A row for each op, and a dot for each of its problems."""
    findings = [f for f in survey.timed if f.figures.get(key)]
    if not findings:
        return None
    ops = list(dict.fromkeys(f.op for f in findings))
    axes = _panel(label, "", height=max(1.3 + 0.22 * len(ops), 2.2))
    rows: dict[str, float] = {}
    for row, op in enumerate(ops):  # An op's dots fan out over its row, so none is hidden.
        anchors = [f.anchor for f in findings if f.op == op]
        offsets = np.linspace(-0.4, 0.4, len(anchors) + 2)[1:-1]
        rows |= dict(zip(anchors, row + offsets, strict=True))
    _scatter(axes, findings, lambda f: (f.figures[key], rows[f.anchor]), _family, survey.timed)
    axes.set_xscale("log")
    axes.axvline(1, color=_ROOF, lw=1.2)
    ratios = [f.figures[key] for f in findings]
    axes.set(xlim=(min(*ratios, 1) / 1.1, max(*ratios, 1.5) * 1.1), ylim=(len(ops) - 0.4, -0.6))
    _label_log(axes.xaxis, ticker.StrMethodFormatter("{x:g}×"))
    axes.set_yticks(range(len(ops)), map(_label, ops))
    return _finish(axes, label, findings)


class Convergence:
    """Plots searches, all on one figure: making a figure takes longer than drawing on it."""

    def __init__(self) -> None:
        self._figure = Figure(figsize=(5.2, 2.3))
        self._axes = axes = self._figure.add_axes((0.13, 0.19, 0.85, 0.78))
        axes.set(xlabel="candidates tried", ylabel="µs", yscale="log")
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
        (self._passed,) = axes.plot([], [], "o", ms=3, mew=0, color="#8c959f")
        (self._best,) = axes.plot([], [], color=_COLOURS[0], lw=1.6, drawstyle="steps-post")
        top = axes.get_xaxis_transform()
        (self._failed,) = axes.plot([], [], "x", ms=4, color="#c62828", transform=top)

    def __call__(self, trials: Sequence[Trial]) -> Markup | None:
        times = np.array([(t.timing and t.timing.time_us) or math.nan for t in trials], float)
        if np.isnan(times).all():
            return None
        numbers, best = np.arange(1, len(trials) + 1), np.fmin.accumulate(times)
        shown = slice(None, None, math.ceil(len(trials) / _MOST_DOTS))
        failed = numbers[shown][np.isnan(times[shown])]
        self._passed.set_data(numbers[shown], times[shown])
        self._best.set_data(numbers, best)
        self._failed.set_data(failed, np.full(len(failed), 0.97))
        self._axes.set(xlim=(0, len(trials) + 1), ylim=(best[-1] / 1.08, np.nanmax(times) * 1.2))
        _label_log(self._axes.yaxis)
        return inline_svg(self._figure, "The time of each candidate, and the best so far")


def _panel(xlabel: str, ylabel: str, height: float = _PANEL[1]) -> Axes:
    figure = Figure(figsize=(_PANEL[0], height), layout="constrained")
    return figure.add_subplot(xlabel=xlabel, ylabel=ylabel)


def _scatter(
    axes: Axes,
    findings: Sequence[Finding],
    place: Callable[[Finding], tuple[float, float]],
    group: Callable[[Finding], str],
    among: Sequence[Finding],
) -> dict[str, str]:
    """Draw a dot for each finding, which links to it, and return each group's colour.

    Colours go to the groups of `among`, so that a group keeps its own from plot to plot.
    """
    names = sorted(set(map(group, among)))
    colours = dict(zip(names, itertools.cycle(_COLOURS), strict=False))
    for name, marker in zip(names, itertools.cycle(_MARKERS), strict=False):
        if not (members := [finding for finding in findings if group(finding) == name]):
            continue
        x, y = zip(*map(place, members), strict=True)
        dots = axes.scatter(x, y, 26, colours[name], marker=marker, alpha=0.75, lw=0, zorder=3)
        dots.set_label(_label(name))
        dots.set_urls([f"#{finding.anchor}" for finding in members])
    return colours


def _label_log(axis: Axis, formatter: ticker.Formatter | None = None) -> None:
    """Plain numbers on a logarithmic axis, however few or many decades it spans."""
    low, high = axis.get_view_interval()
    if high < 4 * low:
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    else:
        steps = (1, 1.5, 2, 3, 5, 7) if high < 12 * low else (1, 2, 5) if high < 200 * low else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=steps))
    axis.set_major_formatter(formatter or ticker.StrMethodFormatter("{x:,.10g}"))
    axis.set_minor_locator(ticker.NullLocator())


def _finish(axes: Axes, label: str, findings: Sequence[Finding]) -> Markup:
    figure = axes.figure
    assert isinstance(figure, Figure)
    figure.legend(loc="outside upper center", ncols=6, handletextpad=0.4, columnspacing=1.2)
    tips = {f"#{f.anchor}": plain(f"{f.id} {f.variant}").plain for f in findings}
    return inline_svg(figure, label, tips)


def _label(name: str) -> str:
    text = plain(name).plain
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…"


def _family(finding: Finding) -> str:
    return finding.family


def _unit(finding: Finding) -> str:
    return str(finding.figures["work"].unit)


def _has_intensity(finding: Finding) -> bool:
    return bool(finding.figures["tflops"] and finding.figures["bytes"])


def _intensity(finding: Finding) -> float:
    return float(finding.figures["work"].operations / finding.figures["bytes"])
