"""Version counters over time, as a matplotlib figure."""

from __future__ import annotations

import difflib
import io
import warnings
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from ...trace import Trace
from ..model import wording
from ..model.scene import main_scene
from ..model.story import Recorded, Story, answers_to, names_of, trace_of
from ..model.timeline import Timeline
from ..model.tracks import Span, Track, ranked_counters, spans, tracks
from . import palette
from .picture import Picture

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_DEFAULT_LANES, _MOST_LANES = 3, 12
_LABEL_WIDTH = 0.3  # the most that a label takes of the time axis
_MARKERS: dict[str, dict[str, Any]] = {
    "save": {"marker": "o", "color": palette.SAVE, "label": "saved", "markersize": 6},
    "write": {"marker": "^", "color": palette.WRITE, "label": "overwritten", "markersize": 7},
    "use": {"marker": "D", "color": palette.BACKWARD, "label": "used", "markersize": 4.5},
    "failure": {"marker": "X", "color": palette.STALE, "label": "goes wrong", "markersize": 11},
}
# The user's own style must not turn names into TeX, nor make the same run give another file.
_STYLE = {"text.parse_math": False, "font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "lanes"}


def plot_versions(
    run: Recorded | Trace, tensors: Iterable[str] | None = None, *, finding: int = 0
) -> Picture:
    """Plot version counters against the events of a run, one lane for each counter.

    `tensors` names up to 12 lanes, by a whole name or its end ("weight"); the default is the
    three written ones that tell the most. `finding` is an index into `run.findings`.
    The picture can be saved as .svg, .png or .pdf.
    """
    trace = trace_of(run)
    try:
        from matplotlib import style
    except ImportError as error:
        raise ImportError("plot_versions needs matplotlib: `pip install matplotlib`") from error
    names = [tensors] if isinstance(tensors, str) else list(() if tensors is None else tensors)
    if not all(isinstance(name, str) for name in names):
        raise TypeError('give tensors by name, as in tensors=["layer.weight"]')
    timeline = main_scene(Story(trace, finding, watch=names)).timeline
    ranked = ranked_counters(timeline)
    moving = [key for key in ranked if key == ranked[0] or timeline.versions(key)]
    lanes = tracks(timeline, _named(timeline, ranked, names) if names else moving[:_DEFAULT_LANES])

    def render(file_format: str) -> bytes:
        data = io.BytesIO()
        undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(file_format)
        with style.context(["default", _STYLE]), warnings.catch_warnings():
            if file_format == "svg":  # the browser sets its text, with fonts of its own
                warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = _figure(timeline, lanes, len(ranked) - len(lanes))
            figure.savefig(data, format=file_format, dpi=144, metadata=undated)
        return data.getvalue()

    return Picture(_alt_text(lanes), render, ("svg", "png", "pdf"))


def _named(timeline: Timeline, ranked: list[int], names: list[str]) -> list[int]:
    counters = [timeline.story.counter(key) for key in ranked]
    chosen: dict[int, None] = {}
    for name in names:
        matches = [counter for counter in counters if answers_to(counter, name)]
        if not matches:
            known = list(dict.fromkeys(other for c in counters for other in names_of(c)))
            near = difflib.get_close_matches(name, known, 8, 0.4) or known[:8]
            hint = f"; some that were: {', '.join(near)}" if near else ""
            raise ValueError(f"no tensor named {name!r} was saved or written in this run{hint}")
        # A loop may give one name to a thousand tensors; the best ranked stands for them.
        best = {counter.name: counter.id for counter in reversed(matches)}
        chosen |= dict.fromkeys(c.id for c in matches if best[c.name] == c.id)
    if len(chosen) > _MOST_LANES:
        raise ValueError(f"these names match {len(chosen)} tensors; a plot holds {_MOST_LANES}")
    return list(chosen)


def _figure(timeline: Timeline, lanes: Sequence[Track], others: int) -> Figure:
    # Not through pyplot, which would show the figure a second time at the end of the cell.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8.2, 0.95 + 1.15 * max(len(lanes), 1)), layout="constrained")
    if not lanes:
        figure.text(0.5, 0.5, "No tensor was saved or written in this run.", ha="center")
        return figure
    axes = list(figure.subplots(len(lanes), sharex=True, squeeze=False)[:, 0])
    events, end = spans(timeline), len(timeline.moments) - 0.5
    for lane, plot in zip(lanes, axes, strict=True):
        _draw_events(plot, events)
        _draw_lane(plot, lane, end)
    steps = [span for span in events if span.kind == "step"]
    roomy = [span for span in steps if span.last - span.first + 1 > end / 16]
    labelled = roomy if len(roomy) > len(steps) / 2 else steps[:: -(len(steps) // 8 + 1)]
    axes[-1].set_xticks([(s.first + s.last) / 2 for s in labelled], [s.label for s in labelled])
    axes[-1].set_xticks([span.first - 0.5 for span in steps], minor=True)
    axes[-1].tick_params(axis="x", which="minor", length=12 if labelled == steps else 3)
    left_out = f" ({wording.count(others, 'other counter')} not shown)" if others else ""
    axes[-1].set_xlabel(f"events in time order{left_out}", color=palette.QUIET)
    entries = {
        label: handle
        for plot in axes
        for handle, label in zip(*plot.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        entries.values(),
        entries,
        loc="outside upper center",
        ncols=8,
        frameon=False,
        handlelength=1.3,
        handletextpad=0.4,
        columnspacing=1.1,
    )
    return figure


def _draw_events(plot: Axes, events: Sequence[Span]) -> None:
    for span in events:
        left, right = span.first - 0.5, span.last + 0.5
        if span.kind == "backward":
            plot.axvspan(left, right, color=palette.BACKWARD_PAPER, lw=0, label="backward")
        elif span.kind == "optimizer":
            plot.axvline(span.first, color=palette.WRITE, lw=0.9, ls=":", label="optimizer step")
        elif span.kind == "skip":
            plot.axvspan(left, right, fc="white", ec=palette.LINE, hatch="xxx", label="skipped")


def _draw_lane(plot: Axes, lane: Track, end: float) -> None:
    writes = [mark for mark in lane.marks if mark.kind == "write"]
    versions = [lane.first_version, *(mark.version for mark in writes)]
    times = [0, *(mark.moment for mark in writes), end]
    plot.step(times, [*versions, versions[-1]], where="post", color=palette.INK, lw=1.4)
    for kind, style in _MARKERS.items():
        if marks := [mark for mark in lane.marks if mark.kind == kind]:
            moments, heights = [m.moment + m.nudge for m in marks], [m.version for m in marks]
            plot.plot(moments, heights, ls="", clip_on=False, **style)
    failure = next((mark for mark in lane.marks if mark.kind == "failure"), None)
    if failure:
        if lane.harm:
            plot.plot(lane.harm, [failure.version] * 2, color=palette.STALE, lw=1.6, ls="--")
        # Versions only rise, so there is free room below the curve's height where the text starts.
        start = failure.moment - end * _LABEL_WIDTH
        height = versions[bisect_left(times, start, 1) - 1] if start > 0 else failure.version
        place = failure.moment, min(height, failure.version)
        _label(plot, failure.text, place, -15, start > 0, color=palette.STALE, weight="bold")
    if unseen := next((mark for mark in writes if mark.label.startswith("still")), None):
        place, late = (unseen.moment, unseen.version), unseen.moment > end * (1 - _LABEL_WIDTH)
        _label(plot, f"written, but {unseen.label}", place, 7, late, size=8)
    also = f"   also {', '.join(lane.aliases[:3])}" if lane.aliases else ""
    plot.set_title(wording.clip(f"{lane.name} {lane.shape}{also}", 100), loc="left", size=10, pad=3)
    plot.set(xlim=(-0.5, end), ylabel="version")
    low, high = versions[0], max(versions[-1], versions[0] + 1)
    margin = (high - low) * 0.3
    plot.set_ylim(low - margin * (2 if failure else 1), high + margin * (1.5 if unseen else 1))
    ticks: list[int] = []
    needed = [failure.version] if failure else []
    for version in [*needed, versions[-1], *versions]:
        if all(abs(version - tick) > (high - low) / 4 for tick in ticks):
            ticks.append(version)
    plot.set_yticks(ticks)
    plot.tick_params(axis="x", which="both", length=0)
    plot.spines[["top", "right"]].set_visible(False)


def _label(
    plot: Axes, text: str, place: tuple[int, int], rise: int, leftwards: bool, **font: Any
) -> None:
    """Write `rise` points above a place, running to its left or to its right."""
    plot.annotate(
        text,
        place,
        (0, rise),
        textcoords="offset points",
        ha="right" if leftwards else "left",
        bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 1},
        **font,
    )


def _alt_text(lanes: Sequence[Track]) -> str:
    sentences = ["Version counters over time."]
    for lane in lanes:
        last = max([lane.first_version, *(mark.version for mark in lane.marks)])
        course = f"goes from version {lane.first_version} to {last}"
        if last == lane.first_version:
            course = f"stays at version {last}"
        failures = [f"; {mark.text}" for mark in lane.marks if mark.kind == "failure"]
        sentences.append(f"{lane.name} {course}{''.join(failures)}.")
    return " ".join(sentences)
