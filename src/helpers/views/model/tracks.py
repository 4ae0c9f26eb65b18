"""Version lanes as data: for each counter, its saves, writes and needs along the timeline."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from ...diagnosis.causes import is_refused_write
from ...trace import Save, Site
from . import wording
from .story import names_of
from .timeline import Timeline

_FEW_WRITES = 9


@dataclass(frozen=True)
class Mark:
    kind: Literal["save", "write", "use", "failure"]
    moment: int
    version: int
    text: str
    site: Site | None = None
    label: str = ""  # what stands beside a write on the lane
    nudge: float = 0  # of a moment: an in-place operation writes first, and then saves


@dataclass(frozen=True)
class Track:
    """One version counter, which a tensor shares with its views and aliases."""

    name: str
    shape: str
    aliases: list[str]
    first_version: int
    marks: list[Mark]  # in time order
    held: list[tuple[int, int]]  # from a save to the backward pass that uses it
    harm: tuple[int, int] | None  # from the write to the backward pass that it spoils


@dataclass(frozen=True)
class Span:
    kind: Literal["step", "backward", "optimizer", "skip"]
    first: int
    last: int
    label: str = ""


def ranked_counters(timeline: Timeline) -> list[int]:
    """Return the counters that were saved or written, those that tell the most first."""
    story = timeline.story
    guilty = {incident.counter.id: place for place, incident in enumerate(story.incidents)}
    watched = {counter: place for place, counter in enumerate(story.watched)}
    saved = dict.fromkeys(save.counter for save in story.saves)
    written = dict.fromkeys(write.counter for write in story.writes)

    def rank(key: int) -> tuple[int, ...]:
        return (
            guilty.get(key, len(story.incidents)),
            watched.get(key, len(watched)),
            not (key in saved and key in written),
            story.counter(key).name is None,
            key not in written,
        )

    ranked = sorted({**guilty, **saved, **written}, key=rank)
    # A loop makes a new `hidden` on every pass: each name gets one lane before any gets two.
    seen: dict[object, int] = defaultdict(int)
    turn = {}
    for key in ranked:
        counter = story.counter(key)
        turn[key] = seen[counter.name, counter.shape]
        seen[counter.name, counter.shape] += 1
    return sorted(ranked, key=lambda key: (turn[key] > 0, rank(key)))


def tracks(timeline: Timeline, counters: Sequence[int]) -> list[Track]:
    saves: dict[int, list[Save]] = {counter: [] for counter in counters}
    for save in timeline.story.saves:
        if save.counter in saves:
            saves[save.counter].append(save)
    return [_track(timeline, counter, saves[counter]) for counter in counters]


def _track(timeline: Timeline, key: int, saves: list[Save]) -> Track:
    story = timeline.story
    counter = story.counter(key)
    marks: dict[tuple[int, int], Mark] = {}  # by moment, then in the order that they can occur
    held = set()
    for moment, version in timeline.versions(key).items():
        writes = [write for write in timeline.moments[moment].writes if write.counter == key]
        change, label = f"v{writes[0].before} → v{version}", f"v{version}"
        if version == writes[0].before:
            change = label = f"still v{version}"
        elif version - writes[0].before > _FEW_WRITES:
            label += f" ({wording.tally(writes)})"
        text = f"{wording.tally(writes)}, {change}"
        marks[moment, 0] = Mark("write", moment, version, text, writes[0].site, label)
    for save in saves:
        saved = timeline.at(save.tick)
        if (saved, 1) not in marks:
            node, operation = story.trace.nodes.get(save.node), story.operations.get(save.tick)
            text = f"saved at v{save.version} by {node.name if node else 'a node'}"
            site, nudge = operation.site if operation else None, 0.3 * ((saved, 0) in marks)
            marks[saved, 1] = Mark("save", saved, save.version, text, site, nudge=nudge)
        for used in timeline.visited.get(save.node, ()):
            if save not in story.spoiled or used < timeline.at(story.spoiled[save]):
                held.add((saved, used))
                site = timeline.moments[used].site
                marks[used, 2] = Mark("use", used, save.version, f"used at v{save.version}", site)
    harm = None
    if incident := next((i for i in story.incidents if i.counter.id == key), None):
        needed = incident.save.version if incident.save else 0
        if story.refused:
            needed = incident.writes[0].before if incident.writes else 0
            text = "write refused" if is_refused_write(incident) else "use refused"
        elif incident.kind == "stale":
            text = f"needs v{needed}, finds v{incident.current_version}"
        else:
            text = "already freed" if incident.kind == "freed" else "changed, with no error"
        site = timeline.moments[timeline.key].site
        marks[timeline.key, 3] = Mark("failure", timeline.key, needed, text, site)
        if incident.save:
            held.add((timeline.at(incident.save.tick), timeline.key))
            spoiled = story.spoiled.get(incident.save)
            freed = timeline.freed.get(incident.save.node, timeline.key)
            harm = (freed if spoiled is None else timeline.at(spoiled), timeline.key)
    starts = [save.version for save in saves[:1]] + [w.before for w in story.writes_to[key][:1]]
    ordered = [marks[place] for place in sorted(marks)]
    name, *aliases = names_of(counter) or [_describe(timeline, key, saves)]
    return Track(
        wording.clip(name, 60, keep_end=True),
        wording.clip(wording.shape(counter.shape), 30),
        [wording.clip(alias, 40) for alias in aliases[:6]],
        min(starts or [mark.version for mark in ordered], default=0),
        ordered,
        _united(held),
        harm,
    )


def _describe(timeline: Timeline, key: int, saves: list[Save]) -> str:
    """Name a tensor that the user did not."""
    story = timeline.story
    operation = story.operations.get(saves[0].tick) if saves else None
    if operation:
        return f"{wording.operation(operation)}'s {wording.slot(saves[0].slot)}"
    return f"unnamed {story.counter(key).role}"


def _united(spans: set[tuple[int, int]]) -> list[tuple[int, int]]:
    united: list[tuple[int, int]] = []
    for first, last in sorted(spans):
        if united and first <= united[-1][1]:
            united[-1] = (united[-1][0], max(last, united[-1][1]))
        else:
            united.append((first, last))
    return united


def spans(timeline: Timeline) -> list[Span]:
    """Return the training steps, backward passes, optimizer steps and skips on the axis."""
    moments = list(enumerate(timeline.moments))
    found = []
    for step, same in groupby(moments, lambda pair: pair[1].kind != "skip" and pair[1].step):
        indices = [index for index, _ in same]
        if step:
            found.append(Span("step", indices[0], indices[-1], f"step {step:,}"))
    for tick, same in groupby(moments, lambda pair: pair[1].backward and pair[1].backward.tick):
        indices = [index for index, _ in same]
        if tick:
            found.append(Span("backward", indices[0], indices[-1], "backward"))
    for index, moment in moments:
        if moment.optimizer:
            found.append(Span("optimizer", index, index, f"{moment.optimizer.optimizer}.step"))
        elif moment.kind == "skip":
            found.append(Span("skip", index, index, wording.steps(moment.first_step, moment.step)))
    return found
