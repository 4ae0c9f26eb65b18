"""What each box of the graph says, and how that changes from moment to moment."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ...trace import Operation, Save
from . import captions, wording
from .folding import Group
from .repeats import fold_title
from .timeline import Timeline

_ORDINARY_ROWS = 2
NAME_LENGTH = 28  # characters

Style = Literal["title", "detail", "tensor", "event"]
Tone = Literal["plain", "hidden", "quiet", "stale", "write", "alarm", "link", "start"]


@dataclass(frozen=True)
class Look:
    """How a row looks from one moment on."""

    moment: int
    right: str = ""
    tone: Tone = "plain"


@dataclass(frozen=True)
class Row:
    """One line of text in a box, with a fixed left part and a right part that may change."""

    style: Style
    left: str
    looks: tuple[Look, ...] = (Look(0),)

    def at(self, moment: int) -> Look:
        return next((look for look in reversed(self.looks) if look.moment <= moment), self.looks[0])


def fixed(style: Style, left: str, right: str = "", tone: Tone = "plain") -> Row:
    return Row(style, left, (Look(0, right, tone),))


def operations_in(timeline: Timeline, group: Group) -> list[Operation]:
    story = timeline.story
    if group.nodes and story.is_leaf(group.nodes[0]):  # a leaf never shares its box
        return []
    ticks = dict.fromkeys([story.trace.nodes[node].tick for node in group.nodes])
    return [story.operations[tick] for tick in ticks if tick in story.operations]


def rows(timeline: Timeline, group: Group, number: int | None) -> list[Row]:
    """Return a box's rows. `number` is the fold's number, if the box is a fold."""
    heading = _fold_heading(timeline, group, number) if group.folded else _heading(timeline, group)
    return [*heading, *_tensor_rows(timeline, group), *_event_rows(timeline, group)]


def _heading(timeline: Timeline, group: Group) -> Iterator[Row]:
    story = timeline.story
    node = story.trace.nodes[group.nodes[-1]]
    names = (story.trace.nodes[key].tensor for key in group.nodes if key in story.results)
    name = ", ".join(wording.variables(filter(None, names))) or node.tensor or ""
    name = wording.short_name(name, NAME_LENGTH)
    if story.is_leaf(node.id):
        yield fixed("title", f"{name or 'leaf'} {wording.shape(node.shape)}".strip())
        yield fixed("detail", node.name)
        return
    shown = story.trace.nodes[story.victim] if story.victim in group.nodes else node
    kind = wording.clip(shown.name, 34)
    if len(group.nodes) > 1:
        kind += f" +{len(group.nodes) - 1:,}"
    operation = story.operations.get(node.tick)
    if operation is None:
        yield fixed("title", name or kind)
        yield fixed("detail", kind if name else "", "" if node.tick else "made before recording")
        return
    title = wording.clip(wording.operation(operation), NAME_LENGTH)
    if node.id not in story.results:
        title = f"inside {title}"
    where = wording.line(operation.site) if operation.site else ""
    yield fixed("title", f"{title} → {name}" if name else title, where)
    yield fixed("detail", kind, wording.short_name(operation.module or "", 20))


def _fold_heading(timeline: Timeline, group: Group, number: int | None) -> Iterator[Row]:
    story = timeline.story
    operations = operations_in(timeline, group)
    first, last = story.step_of(group.nodes[0]), story.step_of(group.nodes[-1])
    if first != last:
        title = wording.count(last - max(first, 1) + 1, "more training step")
    elif len(operations) > 1:
        title = fold_title(story, operations, group.nodes)
        title = title.replace(" more ", " ") if group.aside else title  # none of them is drawn
    elif operations:
        title = f"more of {wording.clip(operations[0].name, NAME_LENGTH)}"
    else:
        title = "older nodes"
    yield fixed("title", title, f"fold {number}" if number else "")
    where = wording.lines(op.site for op in operations)
    size, modules = wording.count(len(group.nodes), "node"), _modules(operations)
    yield fixed("detail", f"{size} in {modules}" if modules else size, where)
    if group.aside:
        yield fixed("detail", "does not feed the failing loss")


def _modules(operations: list[Operation]) -> str:
    """Name the one module that holds them all, or else the outermost ones."""
    paths = [tuple(m.split(".")) for m in dict.fromkeys(op.module for op in operations) if m]
    shared = ".".join(wording.common_start(paths))
    return wording.clip(shared or wording.listing([path[0] for path in paths], "module"), 24)


def _tensor_rows(timeline: Timeline, group: Group) -> Iterator[Row]:
    story = timeline.story
    own = story.incident.save if story.incident else None
    harmed = {incident.counter.id for incident in story.harmful}
    alike: dict[tuple[int, int], list[Save]] = defaultdict(list)
    for node in group.nodes:
        for save in story.saves_of.get(node, ()):
            if not group.folded or (save.counter in harmed and save in story.spoiled):
                alike[save.counter, save.version].append(save)

    def rank(saves: list[Save]) -> tuple[bool, ...]:
        counter = saves[0].counter
        spoiled = any(save in story.spoiled for save in saves)
        written = bool(story.writes_to.get(counter))
        return own not in saves, not spoiled, counter not in story.watched, not written

    ranked = sorted(alike.values(), key=rank)
    room = _ORDINARY_ROWS + (len(ranked) == _ORDINARY_ROWS + 1)
    if len(ranked) > room:
        yield fixed("detail", f"{wording.count(len(ranked), 'saved tensor')}, among them:")
    for saves in reversed(ranked[:room]):  # what matters most stands next to the story below
        save = min(saves, key=lambda save: (save != own, save not in story.spoiled))
        label = f"{_tensor_label(timeline, save)} {wording.clip(wording.shape(save.shape), 22)}"
        if len(saves) > 1:
            label += f" ×{len(saves):,}"
        looks = _looks(timeline, save)
        if any(look.tone == "stale" for look in looks):
            # What matters gets two lines, which keeps the box narrow.
            prefix = "1. saves " if save == own else ""
            yield Row("tensor", prefix + label, tuple(Look(k.moment, "", k.tone) for k in looks))
            yield Row("tensor", "", looks)
        else:
            yield Row("tensor", label, looks)


def _tensor_label(timeline: Timeline, save: Save) -> str:
    """Use the user's name for a saved tensor, or else PyTorch's name for its place."""
    name = timeline.story.counter(save.counter).name
    return wording.short_name(name or f"its {wording.slot(save.slot)}", NAME_LENGTH)


def _looks(timeline: Timeline, save: Save) -> tuple[Look, ...]:
    """Follow one saved tensor from the save to the end of the run."""
    story = timeline.story
    saved, freed = timeline.at(save.tick), timeline.freed.get(save.node)
    spoiled = timeline.at(story.spoiled[save]) if save in story.spoiled else None
    versions, visits = timeline.versions(save.counter), timeline.visited.get(save.node, ())
    changes = {saved, *versions, *(moment for moment in (freed, spoiled) if moment is not None)}
    looks, now = [], save.version
    for moment in sorted(change for change in changes if change >= saved):
        now = max(now, versions.get(moment, now))
        if spoiled is not None and moment >= spoiled:
            incident = next(i for i in story.harmful if i.counter.id == save.counter)
            # The recorder may know the final version without having seen the write.
            now = now if now > save.version else incident.current_version or now
            word = "CHANGED" if incident.kind == "silent" else "STALE"
            looks.append(Look(moment, f"✗ {word}: saved v{save.version}, now v{now}", "stale"))
        elif freed is not None and moment >= freed:
            if story.incident and story.incident.kind == "freed" and save.node == story.victim:
                looks.append(Look(moment, f"✗ FREED: saved v{save.version}, now gone", "stale"))
            else:
                looks.append(Look(moment, f"used at v{now}, freed", "quiet"))
            break
        elif now > save.version and all(visit < moment for visit in visits):
            note = "already used" if visits else "never used"
            looks.append(Look(moment, f"v{save.version} → v{now}, {note}", "quiet"))
        else:
            looks.append(Look(moment, f"saved v{save.version}, now v{now}"))
    return tuple(looks)


def _event_rows(timeline: Timeline, group: Group) -> Iterator[Row]:
    """Write the story on the boxes where it happens."""
    story, incident = timeline.story, timeline.story.incident
    if incident is None or story.refused:
        return
    milestones = {name: (moment, site) for name, moment, site in timeline.milestones()}
    culprit, last = story.culprit, story.trace.nodes[group.nodes[-1]]
    is_victim = story.victim in group.nodes
    if is_victim and "Freed" in milestones:
        moment, site = milestones["Freed"]
        yield _later(moment, "2. freed by an earlier backward", wording.line(site), "write")
    elif culprit:
        moment, site = milestones["Overwritten"]
        where = wording.line(site) if site else ""
        if is_victim:
            code = captions.writer(culprit, 24).strip("`")
            yield _later(moment, f"2. overwritten by {code}", where, "write")
            if total := captions.all_writes(story):
                yield _later(moment, total, "", "write")
        elif not group.folded and last.tick == culprit.tick and last.id in story.results:
            name = wording.short_name(incident.counter.name or "the saved tensor", NAME_LENGTH)
            yield _later(moment, f"2. overwrites {name}", "", "write")
    if story.backward and not set(story.backward.roots).isdisjoint(group.nodes):
        start = timeline.at(story.backward.tick)
        yield _later(start, "backward starts here", wording.line(story.backward.site), "start")
    if is_victim and "Needed" in milestones:
        moment, site = milestones["Needed"]
        outcome = "wrong gradient" if incident.kind == "silent" else "backward stops"
        yield _later(moment, f"3. needed: {outcome}", wording.line(site), "alarm")


def _later(moment: int, left: str, right: str, tone: Tone) -> Row:
    """Return a row that keeps its place but stays blank until its moment."""
    return Row("event", left, (Look(0, "", "hidden"), Look(moment, right, tone)))
