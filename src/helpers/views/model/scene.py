"""A folded graph as boxes, edges and clusters, ready for either the still or the moving picture."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

from ...trace import Incident
from . import boxes, captions, wording
from .boxes import Row
from .folding import Group, fold
from .story import Story
from .timeline import Timeline

EdgeKind = Literal["plain", "path", "link"]


@dataclass(frozen=True)
class Cluster:
    key: str
    label: str
    kind: Literal["step", "module"]


@dataclass
class Box:
    kind: Literal["operation", "leaf", "fold", "refusal"]
    group: Group
    rows: list[Row]
    born: int  # the moment at which it appears
    number: int | None = None  # what opens it
    clusters: list[Cluster] = field(default_factory=list)  # outermost first


@dataclass(frozen=True)
class Edge:
    """Data flows from `tail` to `head`, so backward goes the other way."""

    tail: int
    head: int
    kind: EdgeKind


@dataclass(frozen=True)
class Scene:
    timeline: Timeline
    boxes: list[Box]
    edges: list[Edge]
    left_out: str


def main_scene(story: Story, limit: int | None = None) -> Scene:
    """Fold the whole run, into `limit` boxes at most."""
    room = limit and limit - story.refused  # a refused write takes a box
    groups = fold(story, story.trace.nodes, room)
    scene = _scene(Timeline(story, groups), groups, len(story.trace.nodes), numbered=True)
    if story.incident and story.refused:
        _add_refusal(scene, story.incident)
    return scene


def opened(scene: Scene, box: Box, limit: int | None = None) -> Scene:
    """Show what a box holds, on the same time axis."""
    groups = fold(scene.timeline.story, box.group.nodes, limit)
    return _scene(scene.timeline, groups, len(box.group.nodes), numbered=False)


def _scene(timeline: Timeline, groups: list[Group], total: int, *, numbered: bool) -> Scene:
    story = timeline.story
    drawn, folds = [], 0
    for group in groups:
        folds += group.folded
        number = folds if numbered and group.folded else None
        kind: Literal["operation", "leaf", "fold"] = "fold" if group.folded else "operation"
        ticks = [story.trace.nodes[group.nodes[0]].tick]
        if story.victim in group.nodes:  # a checkpoint saves for a node before that node is made
            ticks += [save.tick for save in story.saves_of.get(story.victim, ())]
        born = timeline.at(min(ticks))
        rows = boxes.rows(timeline, group, number)
        leaf = story.is_leaf(group.nodes[0])
        drawn.append(Box("leaf" if leaf else kind, group, rows, born, number))
    edges = _connect(story, drawn)
    _cluster(timeline, drawn)
    return Scene(timeline, drawn, edges, _left_out(story, groups, total))


def _connect(story: Story, drawn: Sequence[Box]) -> list[Edge]:
    """Return the edges, and label each box that reaches into an earlier training step."""
    nodes = story.trace.nodes
    box_of = {node: index for index, box in enumerate(drawn) for node in box.group.nodes}
    names = {link.target: link.tensor for i in story.incidents for link in i.links}
    edges: dict[tuple[int, int], Edge] = {}
    carried: dict[int, dict[int, None]] = {}
    for node, head in box_of.items():
        for other in nodes[node].inputs:
            tail = box_of.get(other, head)
            if tail == head:
                continue
            across = not story.is_leaf(other) and 0 < story.step_of(other) < story.step_of(node)
            if across:
                edges[tail, head] = Edge(tail, head, "link")
                carried.setdefault(head, {})[other] = None
            elif node in story.path and other in story.path:
                edges[tail, head] = Edge(tail, head, "path")
            else:
                edges.setdefault((tail, head), Edge(tail, head, "plain"))
    for head, targets in carried.items():
        known = [
            name for node in list(targets)[:9] if (name := names.get(node) or _name(story, node))
        ]
        known = wording.variables(known)
        what = wording.clip(wording.listing(known, "tensor", 1), 30) or "a tensor"
        verb = "reach" if len(known) > 1 else "reaches"
        step = max(story.step_of(node) for node in targets)
        drawn[head].rows.insert(
            0, boxes.fixed("event", f"{what} {verb} into step {step}", "", "link")
        )
    return list(edges.values())


def _name(story: Story, node: int) -> str | None:
    """Name a node's result, which for an in-place operation is the tensor that it wrote."""
    made = story.trace.nodes[node]
    written = (write.counter for write in story.writes if write.last_tick == made.tick)
    return made.tensor or next((story.counter(counter).name for counter in written), None)


def _cluster(timeline: Timeline, drawn: list[Box]) -> None:
    story = timeline.story
    inner = [box for box in drawn if box.kind != "leaf"]
    spans = {(story.step_of(b.group.nodes[0]), story.step_of(b.group.nodes[-1])) for b in inner}
    for box in inner:
        first, last = story.step_of(box.group.nodes[0]), story.step_of(box.group.nodes[-1])
        if len(spans) > 1:
            box.clusters.append(
                Cluster(f"step{first}", wording.steps(min(first or 1, last), last), "step")
            )
    for _, same in groupby(sorted(inner, key=_strand), _strand):
        members = [(box, _module_path(timeline, box.group)) for box in same]
        for outer in _module_runs(members, 0):
            _module_runs(outer, len(wording.common_start([path for _, path in outer])))


def _strand(box: Box) -> tuple[str, bool]:
    return box.clusters[0].key if box.clusters else "", box.group.aside


_Members = list[tuple[Box, tuple[str, ...]]]


def _module_runs(members: _Members, depth: int) -> list[_Members]:
    """Put a frame round each run of boxes that come from one module below `depth`."""
    runs = [list(run) for _, run in groupby(members, lambda member: member[1][: depth + 1])]
    runs = [run for run in runs if len(run) > 1 and len(run[0][1]) > depth]
    for run in runs:
        label = wording.clip(
            ".".join(wording.common_start([path for _, path in run])), 40, keep_end=True
        )
        cluster = Cluster(f"module{run[0][0].group.nodes[0]}_{depth}", label, "module")
        for box, _ in run:
            box.clusters.append(cluster)
    return runs


def _module_path(timeline: Timeline, group: Group) -> tuple[str, ...]:
    modules = {op.module for op in boxes.operations_in(timeline, group)}
    return wording.common_start([tuple(module.split(".")) if module else () for module in modules])


def _add_refusal(scene: Scene, incident: Incident) -> None:
    """What PyTorch refused made no node, so it gets a box of its own."""
    timeline, story, counter = scene.timeline, scene.timeline.story, incident.counter
    site = timeline.moments[timeline.key].site
    name = wording.short_name(counter.name or "a tensor", boxes.NAME_LENGTH)
    rows = [
        boxes.fixed("title", wording.clip(wording.code(site, "a call"), 40), wording.line(site)),
        boxes.fixed("tensor", f"{name} {wording.shape(counter.shape)}", "", "stale"),
        boxes.fixed("event", f"✗ REFUSED: {captions.PROTECTED[incident.kind]}", "", "alarm"),
    ]
    for index, box in reversed(list(enumerate(scene.boxes))):
        if counter.name and story.trace.nodes[box.group.nodes[-1]].tensor == counter.name:
            scene.edges.append(Edge(index, len(scene.boxes), "path"))
            break
    scene.boxes.append(Box("refusal", Group(()), rows, timeline.key))


def _left_out(story: Story, groups: Sequence[Group], total: int) -> str:
    folds = [len(group.nodes) for group in groups if group.folded]
    merged = sum(len(group.nodes) - 1 for group in groups if not group.folded)
    leaves = total - sum(len(group.nodes) for group in groups)
    parts = []
    if folds:
        parts.append(f"{sum(folds):,} in {wording.count(len(folds), 'fold')}")
    if merged:
        parts.append(f"{merged:,} merged into their operation (+n)")
    if leaves:
        parts.append(f"{leaves:,} {'leaf' if leaves == 1 else 'leaves'} left out")
    nodes = wording.count(total, "node")
    text = f"Of {nodes}: {', '.join(parts)}." if parts else f"{nodes}, none left out."
    if story.trace.dropped_events:
        text += f" The recorder dropped {wording.count(story.trace.dropped_events, 'event')}."
    return text
