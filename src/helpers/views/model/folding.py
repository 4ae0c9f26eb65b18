"""Choose which parts of a graph get a box of their own, and fold the rest.

A fold is always an unbroken stretch of time, so folding cannot make a cycle, and its cost grows
with the graph only through a few single passes.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from .story import Story

# What reads at a glance. A caller may ask for more.
GLANCE_BOXES = 16
GLANCE_COLUMN = 6
GLANCE_WIDTH = 3
GLANCE_STEPS = 2


@dataclass(frozen=True)
class Group:
    """The nodes that share one box: a single node, one operation's nodes, or a fold."""

    nodes: tuple[int, ...]
    folded: bool = False
    aside: bool = False  # the backward pass in question never comes here


def fold(story: Story, nodes: Collection[int], limit: int | None = None) -> list[Group]:
    """Split nodes into groups, in time order: `limit` at most, or as many as read at a glance.

    Leaves are left out unless there is room for them all, as one parameter feeds every step.
    """
    leaves = [node for node in nodes if story.is_leaf(node)]
    inner = _in_forward_order(story, set(nodes).difference(leaves))
    tick = {node: story.trace.nodes[node].tick for node in inner}
    operations = [tuple(same) for _, same in groupby(inner, tick.get)]
    singles: list[tuple[int, ...]] = [(node,) for node in inner]
    bare: list[tuple[int, ...]] = [(leaf,) for leaf in leaves]
    if not limit and inner and story.step_of(inner[0]) != story.step_of(inner[-1]):
        bare = []  # edges from each parameter to each step would hide the one that matters
    # The most detail that fits: every node, every operation, and then no leaves.
    for units in (
        bare + singles,
        bare + operations,
        operations if len(operations) > 1 else singles,
    ):
        if len(units) <= limit if limit else _reads_at_a_glance(story, units):
            return [Group(unit) for unit in units]
    return _Folder(story, units, limit).groups()


def _reads_at_a_glance(story: Story, units: Sequence[tuple[int, ...]]) -> bool:
    """Say whether these boxes, in forward order, would make few enough rows and columns."""
    if len(units) > GLANCE_BOXES:
        return False
    row_of: dict[int, int] = {}
    widths: dict[int, int] = defaultdict(int)
    for unit in units:
        step = story.step_of(unit[0])
        inputs = {other for node in unit for other in story.trace.nodes[node].inputs}
        above = [
            n for n in inputs if n in row_of and (story.is_leaf(n) or story.step_of(n) == step)
        ]
        row = 1 + max((row_of[node] for node in above), default=0)
        row_of |= dict.fromkeys(unit, row)
        widths[row] += 1
    return len(widths) <= GLANCE_COLUMN and max(widths.values(), default=0) <= GLANCE_WIDTH


def _in_forward_order(story: Story, nodes: set[int]) -> list[int]:
    """Sort by time, and within one operation put each node after its inputs."""
    known = story.trace.nodes
    order: dict[int, None] = {}
    entered = set()
    pending = sorted(nodes, key=lambda node: (known[node].tick, node), reverse=True)
    while pending:
        node = pending[-1]
        if node in entered:
            order[pending.pop()] = None
        else:
            entered.add(node)
            pending += [n for n in reversed(known[node].inputs) if n in nodes and n not in entered]
    return sorted(order, key=lambda node: known[node].tick)


class _Folder:
    """Shows the units nearest in time to the ones that matter, for as long as there is room."""

    def __init__(self, story: Story, units: list[tuple[int, ...]], limit: int | None) -> None:
        self.story, self.units, self.limit = story, units, limit
        self.unit_of = {node: index for index, unit in enumerate(units) for node in unit}
        self.steps = [story.step_of(unit[0]) for unit in units]
        reached = story.reached
        self.aside = [bool(reached) and reached.isdisjoint(unit) for unit in units]
        # Each step has two strands: what the backward pass reaches, and what it does not.
        self.strands: dict[tuple[int, bool], list[int]] = defaultdict(list)
        for index, key in enumerate(zip(self.steps, self.aside, strict=True)):
            self.strands[key].append(index)

    def groups(self) -> list[Group]:
        anchors = self._anchors()
        shown: list[int] = []
        for index in dict.fromkeys([*anchors, *self._neighbours(anchors)]):
            wider = sorted([*shown, index])
            if self.limit:
                fits = len(list(self._pieces(wider))) <= self.limit
            else:
                fits = index in anchors or self._stays_slim(wider, index)
            if fits:
                shown = wider
        pieces = [strand[start:stop] for strand, start, stop in self._pieces(shown)]
        return [
            Group(
                tuple(node for index in piece for node in self.units[index]),
                folded=len(piece) > 1,
                aside=all(self.aside[index] for index in piece),
            )
            for piece in sorted(pieces, key=lambda piece: piece[0])
        ]

    def _anchors(self) -> list[int]:
        """Return the units that the picture is about, most important first."""
        story = self.story
        nodes = [story.victim, *(story.backward.roots[:1] if story.backward else ())]
        for link in story.incident.links[:2] if story.incident else ():
            nodes += [link.source, link.target]
        anchors = [self.unit_of[node] for node in nodes if node in self.unit_of]
        if story.culprit and self.units:
            ticks = [story.trace.nodes[unit[0]].tick for unit in self.units]
            index = bisect_left(ticks, story.culprit.tick)
            if story.refused:
                anchors.append(max(index - 1, 0))
            elif index < len(ticks) and ticks[index] == story.culprit.tick:
                anchors.append(index)
        return anchors or list(self._healthy_anchors())

    def _healthy_anchors(self) -> Iterator[int]:
        """With nothing wrong, show how the first steps end and where they save what changes."""
        story = self.story
        wanted = story.watched or {key for key, writes in story.writes_to.items() if writes}
        for strand in list(self.strands.values())[:GLANCE_STEPS]:
            savers = (
                index
                for index in strand
                for node in self.units[index]
                if any(save.counter in wanted for save in story.saves_of.get(node, ()))
            )
            yield next(savers, strand[0])
            yield strand[-1]

    def _neighbours(self, anchors: list[int]) -> list[int]:
        """Return other units, nearest to an anchor first."""
        reach = self.limit or GLANCE_BOXES
        distance: dict[int, float] = {}
        for rank, anchor in enumerate(anchors):
            strand = self.strands[self.steps[anchor], self.aside[anchor]]
            place = bisect_left(strand, anchor)
            for other in range(max(place - reach, 0), min(place + reach, len(strand))):
                away = abs(other - place) * (1.5 if rank else 1)
                if not self.limit and abs(other - place) > 1 and self._off_path(strand[other]):
                    continue
                distance[strand[other]] = min(away, distance.get(strand[other], away))
        near = sorted(distance, key=distance.__getitem__)
        if self.limit:
            return near + list(range(min(len(self.units), 2 * reach)))
        if len(self.units) > GLANCE_BOXES:
            return near
        # In a small run, what an earlier backward pass went through is part of the story.
        visited = {node for backward in self.story.trace.backwards for node in backward.visited}
        return near + [
            i for i, unit in enumerate(self.units) if self.aside[i] and unit[-1] in visited
        ]

    def _off_path(self, index: int) -> bool:
        return bool(self.story.path) and self.story.path.isdisjoint(self.units[index])

    def _stays_slim(self, shown: list[int], added: int) -> bool:
        """Say whether one more box keeps its step a single short column."""
        key = self.steps[added], self.aside[added]
        firsts = [strand[start] for strand, start, _ in self._pieces(shown)]
        column = sum((self.steps[first], self.aside[first]) == key for first in firsts)
        if self.aside[added]:
            return len(firsts) <= GLANCE_COLUMN + 2
        linked = bool(self.story.incident and self.story.incident.links)  # its label takes a row
        if len(firsts) > GLANCE_BOXES or column > GLANCE_COLUMN - linked:
            return False
        place = bisect_left(strand := self.strands[key], added)
        before, after = strand[max(place - 1, 0)], strand[min(place + 1, len(strand) - 1)]
        if before != added and before in shown and before in self._feeders(added):
            return True
        return after != added and after in shown and self._feeders(after) == {added}

    def _feeders(self, index: int) -> set[int]:
        """Return the units of the same step whose results this one takes."""
        nodes = self.story.trace.nodes
        inputs = {
            self.unit_of.get(n, index) for node in self.units[index] for n in nodes[node].inputs
        }
        return {other for other in inputs - {index} if self.steps[other] == self.steps[index]}

    def _pieces(self, shown: list[int]) -> Iterator[tuple[Sequence[int], int, int]]:
        """Yield slices of unit indices, one for each box."""
        everything = range(len(self.units))
        done = 0
        for step in dict.fromkeys(self.steps[index] for index in shown):
            start, stop = bisect_left(self.steps, step), bisect_left(self.steps, step + 1)
            if done < start:
                yield everything, done, start
            done = stop
            for aside in (False, True):
                strand = self.strands.get((step, aside), [])
                places = [
                    bisect_left(strand, index)
                    for index in shown
                    if start <= index < stop and self.aside[index] == aside
                ]
                cuts = sorted({0, len(strand), *places, *(place + 1 for place in places)})
                yield from ((strand, a, b) for a, b in zip(cuts, cuts[1:], strict=False))
        if done < len(everything):
            yield everything, done, len(everything)
