"""The time axis that all panes share: a run's events, merged into a few hundred moments."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

from ...diagnosis.causes import is_refused_write
from ...trace import Backward, Operation, OptimizerStep, Site, Write
from .folding import Group
from .story import Story

MAX_MOMENTS = 240
_SHORT_STRETCH = 12  # so few folded operations are still replayed one by one

MomentKind = Literal[
    "start", "forward", "write", "optimizer", "backward", "visit", "failure", "skip"
]


@dataclass
class Moment:
    """One position of the slider."""

    kind: MomentKind
    time: float  # the tick by which it is over; a backward pass uses the fractions after its tick
    step: int
    site: Site | None = None
    operations: list[Operation] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    backward: Backward | None = None
    optimizer: OptimizerStep | None = None
    group: Group | None = None  # the box that backward is passing
    first_step: int = 0  # of a "skip"
    pinned: bool = False  # it has a box of its own, so it is never merged


class Timeline:
    """The moments of a story, given how its graph was folded."""

    def __init__(self, story: Story, groups: Sequence[Group]) -> None:
        self.story = story
        self._groups = groups
        self._group_of = {node: i for i, group in enumerate(groups) for node in group.nodes}
        shown = [group.nodes[-1] for group in groups if not group.folded]
        self._shown_ticks = {story.trace.nodes[node].tick for node in shown}
        self._shown_steps = {story.step_of(node) for node in shown}
        self.moments = _shortened(list(self._in_order()), story)
        self._times = [moment.time for moment in self.moments]
        self._versions: dict[int, dict[int, int]] = defaultdict(dict)
        for index, moment in enumerate(self.moments):
            for write in moment.writes:
                changes = self._versions[write.counter]
                changes[index] = max(write.after, changes.get(index, 0))
        self.failure = next((i for i, m in enumerate(self.moments) if m.kind == "failure"), None)
        self.key = len(self.moments) - 1 if self.failure is None else self.failure
        self.visited: dict[int, list[int]] = defaultdict(list)
        self.freed: dict[int, int] = {}
        for backward in story.trace.backwards:
            for node, time in _visit_times(backward, story):
                visit = self.at(time)
                self.visited[node].append(visit)
                if not backward.retain_graph:
                    self.freed.setdefault(node, visit)

    def at(self, time: float) -> int:
        """Return the moment that holds a tick."""
        return min(bisect_left(self._times, time), len(self._times) - 1)

    def versions(self, counter: int) -> dict[int, int]:
        """Return a counter's version after each moment that writes it."""
        return self._versions.get(counter, {})

    def milestones(self) -> list[tuple[str, int, Site | None]]:
        """Return the save, the write and the failure, each with its moment and line."""
        story, incident = self.story, self.story.incident
        if incident is None or self.failure is None:
            return []
        found: list[tuple[str, int, Site | None]] = []
        if incident.saved_by:
            found.append(("Saved", self.at(incident.saved_by.tick), incident.saved_by.site))
        if incident.freed_by:
            freed = self.freed.get(story.victim, 0) if story.victim is not None else 0
            moment = freed or self.at(incident.freed_by.tick)
            found.append(("Freed", moment, incident.freed_by.site))
        elif story.culprit and not is_refused_write(incident):
            found.append(("Overwritten", self.at(story.culprit.tick), story.culprit.site))
        last = "Refused" if story.refused else "Needed"
        return [*found, (last, self.failure, self.moments[self.failure].site)]

    def _in_order(self) -> Iterator[Moment]:
        story = self.story
        events = [*self._forward_events(), *self._backward_events()]
        events += [
            Moment("optimizer", step.tick, step.step, step.site, optimizer=step)
            for step in story.trace.optimizer_steps
        ]
        events.sort(key=lambda event: (event.time, event.kind != "optimizer"))
        yield Moment("start", 0, events[0].step if events else 0)
        for (_, mergeable), stretch in groupby(
            _join_optimizer_writes(events),
            lambda event: (event.step, event.kind in ("forward", "write") and not event.pinned),
        ):
            alike = list(stretch)
            yield from self._merged(alike) if mergeable else alike

    def _forward_events(self) -> list[Moment]:
        operations = {
            op.tick: Moment(
                "forward", op.tick, op.step, op.site, [op], pinned=op.tick in self._shown_ticks
            )
            for op in self.story.operations.values()
        }
        writes = []
        for write in self.story.writes:
            if write.tick in operations:
                operations[write.tick].writes.append(write)
            else:
                writes.append(Moment("write", write.tick, write.step, write.site, writes=[write]))
        return [*operations.values(), *writes]

    def _backward_events(self) -> Iterator[Moment]:
        story = self.story
        for backward in story.trace.backwards:
            step, site = backward.step, backward.site
            yield Moment("backward", backward.tick, step, site, backward=backward)
            ends = {self._group_of.get(node): time for node, time in _visit_times(backward, story)}
            # Nodes without a box, such as folded leaves, finish with the last box.
            last = max(ends.values(), default=0)
            ends.pop(None, None)
            order = sorted((time, i) for i, time in ends.items() if i is not None)
            for place, (time, index) in enumerate(order, 1):
                time = last if place == len(order) else time
                yield Moment(
                    "visit", time, step, site, backward=backward, group=self._groups[index]
                )
        if story.backward:
            backward = story.backward
            time = _failure_time(story)
            yield Moment("failure", time, backward.step, backward.site, backward=backward)
        elif story.culprit:
            yield Moment("failure", _failure_time(story), story.culprit.step, story.culprit.site)

    def _merged(self, stretch: list[Moment]) -> Iterator[Moment]:
        """Merge folded operations, and the writes among them, but keep the culprit apart."""
        operations = [i for i, event in enumerate(stretch) if event.operations]
        short = _SHORT_STRETCH if stretch[0].step in self._shown_steps else 1
        if len(operations) <= short:
            for kind, events in groupby(stretch, lambda event: event.kind):
                alike = list(events)
                yield from _by_line(alike) if kind == "write" else alike
            return
        first, last = operations[0], operations[-1] + 1
        yield from _by_line(stretch[:first])
        middle = stretch[first:last]
        culprit = self.story.culprit
        guilty = [
            index
            for index, event in enumerate(middle)
            for write in event.writes
            if culprit and write.counter == culprit.counter and write.last_tick >= culprit.tick
        ]
        cuts = [0, guilty[0], guilty[-1] + 1, None] if guilty else [0, None]
        for start, stop in zip(cuts, cuts[1:], strict=False):
            if part := middle[start:stop]:
                yield _merge("forward", part)
        yield from _by_line(stretch[last:])


def _failure_time(story: Story) -> float:
    # A hook or a custom backward may write after the call began.
    return max((event.tick for event in (story.culprit, story.backward) if event), default=0) + 0.5


def _visit_times(backward: Backward, story: Story) -> Iterator[tuple[int, float]]:
    """Spread a pass's nodes over the fractions of its tick; a failure falls on the half."""
    nodes = backward.visited
    middle = len(nodes)
    if story.backward and story.backward.tick == backward.tick and story.victim in nodes:
        middle = nodes.index(story.victim)  # nothing stopped it: the finding is a silent one
    start = backward.tick
    for index, node in enumerate(nodes):
        if index < middle:
            yield node, start + 0.4 * (index + 1) / middle
        else:
            yield node, _failure_time(story) + 0.4 * (index - middle) / len(nodes)


def _join_optimizer_writes(events: Iterable[Moment]) -> list[Moment]:
    joined: list[Moment] = []
    for event in events:
        by_optimizer = event.kind == "write" and event.writes[0].optimizer
        if by_optimizer and joined and joined[-1].kind == "optimizer":
            joined[-1].writes += event.writes
            joined[-1].time = event.time
        else:
            joined.append(event)
    return joined


def _by_line(events: Sequence[Moment]) -> list[Moment]:
    """Merge a run of writes into one moment for each line, however the lines interleave."""
    lines: dict[object, list[Moment]] = defaultdict(list)
    for event in events:
        lines[event.site and (event.site.file, event.site.line)].append(event)
    merged = [_merge("write", same) for same in lines.values()]
    for moment, same in zip(merged, lines.values(), strict=True):
        moment.time = events[-1].time if moment is merged[-1] else same[0].time
    return merged


def _merge(kind: MomentKind, moments: Sequence[Moment]) -> Moment:
    return Moment(
        kind,
        moments[-1].time,
        moments[-1].step,
        moments[0].site,
        [operation for moment in moments for operation in moment.operations],
        [write for moment in moments for write in moment.writes],
        first_step=moments[0].step,
    )


def _shortened(moments: list[Moment], story: Story) -> list[Moment]:
    """Keep the moments nearest to those that matter, and skip over the stretches between."""
    if len(moments) <= MAX_MOMENTS:
        return moments
    times = [moment.time for moment in moments]
    ticks = [write.tick for write in (story.culprit,) if write]
    if story.incident:
        ticks += [e.tick for e in (story.incident.saved_by, story.incident.freed_by) if e]
    anchors = sorted(
        {0, len(moments) - 1}
        | {bisect_left(times, tick) for tick in ticks}
        | {i for i, moment in enumerate(moments) if moment.pinned or moment.kind == "failure"}
    )

    def distance(index: int) -> int:
        place = bisect_right(anchors, index)
        return min(abs(index - anchor) for anchor in anchors[place - 1 : place + 1])

    kept = {*anchors, *sorted(range(len(moments)), key=distance)[: MAX_MOMENTS // 3]}
    shortened = []
    for keep, indices in groupby(range(len(moments)), kept.__contains__):
        stretch = [moments[index] for index in indices]
        shortened += stretch if keep or len(stretch) < 3 else [_merge("skip", stretch)]
    return shortened
