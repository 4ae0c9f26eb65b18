"""Everything that the browser needs to replay runs, as plain JSON data."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from difflib import SequenceMatcher
from typing import Any

from ...collector import collector_paused
from ...trace import Site
from ..model import boxes, captions, wording
from ..model.scene import Box, Scene, opened
from ..model.timeline import Moment, Timeline
from ..model.tracks import ranked_counters, spans, tracks
from ..stills import graph
from . import geometry

_LANES = 12
_CONTEXT = 6  # source lines kept on either side of a line that ran
_LISTED = 12  # entries in a box's details

Json = dict[str, Any]


@collector_paused()
def replay(scenes: Mapping[str, Scene]) -> Json:
    """Return the named runs, and for each pair of them which moments correspond."""
    timelines = [scene.timeline for scene in scenes.values()]
    return {
        "rowHeights": geometry.ROW_HEIGHTS,
        "runs": [{"name": name, **_Run(scene).data()} for name, scene in scenes.items()],
        "twins": [[_twins(one, other) for other in timelines] for one in timelines],
    }


def _twins(one: Timeline, other: Timeline) -> list[int]:
    """Map each moment of one run to the same point in the other, or to the nearest one."""

    def signatures(timeline: Timeline) -> list[tuple[object, ...]]:
        story, found = timeline.story, []
        for moment in timeline.moments:
            node = story.victim if moment.kind == "failure" else None
            node = moment.group.nodes[-1] if moment.group else node
            known = story.trace.nodes.get(node) if node is not None else None
            operation = story.operations.get(known.tick) if known else None
            names = [op.name for op in ([operation] if operation else moment.operations[:1])]
            found.append((_phase(moment), moment.step, *names))
        return found

    twins: list[int] = []
    matcher = SequenceMatcher(None, signatures(one), signatures(other), autojunk=False)
    for _, start, stop, other_start, other_stop in matcher.get_opcodes():
        twin = other_start - 1
        for moment in one.moments[start:stop]:
            # Where the programs differ, wait rather than run on into another phase.
            if twin + 1 < other_stop and _phase(other.moments[twin + 1]) == _phase(moment):
                twin += 1
            twins.append(twin)
    return twins


def _phase(moment: Moment) -> str:
    return {"failure": "visit", "write": "forward"}.get(moment.kind, moment.kind)


class _Run:
    """Collects one run's data, and with it the source lines that the data points at."""

    def __init__(self, scene: Scene) -> None:
        self.scene, self.timeline, self.story = scene, scene.timeline, scene.timeline.story
        self.files: dict[str, dict[int, str]] = defaultdict(dict)

    def data(self) -> Json:
        timeline = self.timeline
        counters = ranked_counters(timeline)
        others = len(counters[_LANES:])
        return {
            "alt": graph.alt_text(self.scene, graph.headline(self.scene)),
            "failed": timeline.failure is not None,
            "key": timeline.key,
            "moments": [self._moment(index) for index in range(len(timeline.moments))],
            "milestones": [
                {"name": name, "moment": moment, "site": self._site(site)}
                for name, moment, site in timeline.milestones()
            ],
            "spans": [vars(span) for span in spans(timeline)],
            "lanes": [
                vars(track)
                | {"shortName": wording.short_name(track.name, 21)}
                | {"marks": [vars(m) | {"site": self._site(m.site)} for m in track.marks]}
                for track in tracks(timeline, counters[:_LANES])
            ],
            "otherLanes": f"{wording.count(others, 'more counter')} not shown" if others else "",
            "graph": self._graph(self.scene, depth=0),
            "files": [self._excerpt(file) for file in self.files],  # last: the rest fills it
        }

    def _site(self, site: Site | None) -> Json | None:
        if site is None:
            return None
        self.files[site.file][site.line] = site.text
        return {"file": list(self.files).index(site.file), "line": site.line}

    def _excerpt(self, file: str) -> Json:
        """Keep only the lines near those that ran, since the page is made to be shared."""
        source = self.story.trace.sources.get(file)
        lines = dict(enumerate(re.split(r"\r\n|\r|\n", source.rstrip()), 1)) if source else {}
        ran = self.files[file]
        near = {line + offset for line in ran for offset in range(-_CONTEXT, _CONTEXT + 1)}
        texts = {line: lines.get(line, ran.get(line)) for line in sorted(near)}
        return {
            "name": wording.printable(wording.file_label(file)),
            "lines": [
                [line, wording.printable(text[:400])]
                for line, text in texts.items()
                if text is not None
            ],
        }

    def _moment(self, index: int) -> Json:
        moment = self.timeline.moments[index]
        sites = dict.fromkeys(operation.site for operation in moment.operations)
        node = self.story.trace.nodes[moment.group.nodes[-1]] if moment.group else None
        if node and moment.group and not moment.group.folded and not self.story.is_leaf(node.id):
            # Backward stays on its own line, and undoes another.
            sites = dict.fromkeys(
                op.site for op in boxes.operations_in(self.timeline, moment.group)
            )
        return {
            "kind": moment.kind,
            "step": moment.step,
            "caption": wording.printable(captions.caption(self.timeline, index)),
            "site": self._site(moment.site),
            "also": [self._site(site) for site in list(sites)[:40] if site and site != moment.site],
        }

    def _graph(self, scene: Scene, depth: int) -> Json:
        placed = geometry.place(scene)
        clusters = dict.fromkeys(cluster for box in scene.boxes for cluster in box.clusters)
        return {
            "size": placed.size,
            "leftOut": scene.left_out,
            "clusters": [
                {"label": cluster.label, "kind": cluster.kind, "rect": rect}
                for cluster in clusters
                if (rect := placed.frames.get(cluster.key))
            ],
            "boxes": [
                self._box(scene, box, depth) | {"rect": rect}
                for box, rect in zip(scene.boxes, placed.boxes, strict=True)
            ],
            "edges": [
                {"tail": edge.tail, "head": edge.head, "kind": edge.kind, "points": points}
                for edge in scene.edges
                if (points := placed.curves.get((edge.tail, edge.head)))
            ],
        }

    def _box(self, scene: Scene, box: Box, depth: int) -> Json:
        timeline, story, nodes = self.timeline, self.story, box.group.nodes
        operations = boxes.operations_in(timeline, box.group)
        site = operations[0].site if operations else None
        if box.kind == "refusal":
            site = timeline.moments[timeline.key].site
        freed = [timeline.freed.get(node) for node in nodes if not story.is_leaf(node)]
        failing = box.kind == "refusal" or story.victim in nodes
        opens = depth == 0 and (box.kind == "fold" or (failing and len(nodes) > 1))
        return {
            "kind": box.kind,
            "rows": [
                {"style": row.style, "left": row.left, "looks": [vars(k) for k in row.looks]}
                for row in box.rows
            ],
            "born": box.born,
            "runs": sorted({timeline.at(operation.tick) for operation in operations}),
            "visits": sorted(
                {moment for node in nodes for moment in timeline.visited.get(node, ())}
            ),
            "freed": None if None in freed else max(filter(None, freed), default=None),
            "fails": timeline.failure if failing else None,
            "site": self._site(site),
            "details": list(self._details(box)),
            "inside": self._graph(opened(scene, box), depth + 1) if opens else None,
        }

    def _details(self, box: Box) -> Iterable[Json]:
        """List a fold's lines, or an operation's saved tensors."""
        story = self.story
        entries: Counter[tuple[str, Site | None]] = Counter()
        if box.kind == "fold":
            entries.update(
                (wording.operation(op), op.site)
                for op in boxes.operations_in(self.timeline, box.group)
            )
        if len(entries) < 2:
            entries.clear()
            for node in box.group.nodes:
                for save in story.saves_of.get(node, ()):
                    name, shape = story.counter(save.counter).name, wording.shape(save.shape)
                    what = f"`{name}` {shape}" if name else f"a {shape} tensor"
                    keeper = story.trace.nodes[node].name
                    entries[f"{keeper} saves {what} as {save.slot}, at v{save.version}", None] += 1
        for (text, site), times in list(entries.items())[:_LISTED]:
            again = f" ×{times:,}" if times > 1 else ""
            yield {"text": wording.printable(text + again), "site": self._site(site)}
        if len(entries) > _LISTED:
            yield {"text": f"and {len(entries) - _LISTED:,} more", "site": None}
