"""A trace, indexed for drawing, with the one incident that a picture is about."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Protocol

from ...diagnosis import diagnose
from ...diagnosis.finding import Finding
from ...trace import Backward, Counter, Incident, Operation, Save, Trace, Write
from . import wording


class Recorded(Protocol):
    """A run, or anything else that holds a trace."""

    @property
    def trace(self) -> Trace: ...


def trace_of(run: Recorded | Trace) -> Trace:
    """Return the run's trace, or say why it cannot be drawn."""
    trace = run if isinstance(run, Trace) else getattr(run, "trace", None)
    if not isinstance(trace, Trace):
        raise TypeError(
            f"expected the `run` of `with record() as run:` or its trace, not {type(run).__name__}"
        )
    if not trace.has_history:
        raise ValueError(
            "this run was recorded with history=False, which keeps findings but nothing to draw; "
            "record it again with `record(history=True)`"
        )
    return trace


def answers_to(counter: Counter, name: str) -> bool:
    """Say whether `name` is one of the counter's names, or the end of one."""
    return any(known == name or known.endswith(f".{name}") for known in names_of(counter))


def names_of(counter: Counter) -> list[str]:
    return list(dict.fromkeys(name for name in (counter.name, *counter.aliases) if name))


class Story:
    """What happened in a run, seen from one finding (or from none, in a healthy run).

    `watch` names tensors to favour, so that a fixed run shows what went wrong in a broken one.
    """

    def __init__(self, trace: Trace, finding: int = 0, watch: Iterable[str] = ()) -> None:
        self.trace = trace
        self.findings = diagnose(trace)
        if not isinstance(finding, int) or not 0 <= finding < max(len(self.findings), 1):
            has = wording.count(len(self.findings), "finding")
            raise ValueError(f"finding={finding!r} is not an index into this run's {has}")
        self.finding: Finding | None = self.findings[finding] if self.findings else None
        self.watched = dict.fromkeys(
            counter.id
            for name in watch
            for counter in trace.counters.values()
            if answers_to(counter, name)
        )
        # An incident may name a save that the history lacks, such as a checkpoint.
        savers = [incident.saved_by for incident in trace.incidents if incident.saved_by]
        operations = sorted([*savers, *trace.operations], key=lambda op: op.tick)
        self.operations: dict[int, Operation] = {op.tick: op for op in operations if op.tick}
        self._ticks = list(self.operations)
        self.saves_of: dict[int, list[Save]] = defaultdict(list)
        self.saves_at: dict[int, list[Save]] = defaultdict(list)
        # An incident's account of a save wins: it knows when a checkpoint really made it.
        told = {(i.save.node, i.save.slot): i.save for i in trace.incidents if i.save}
        self.saves = [told.pop((save.node, save.slot), save) for save in trace.saves]
        self.saves += told.values()
        for save in self.saves:
            self.saves_of[save.node].append(save)
            self.saves_at[save.tick].append(save)
        self.incidents = [*map(self._with_save, self.finding.incidents if self.finding else ())]
        self.incident: Incident | None = self.incidents[0] if self.incidents else None
        self.backward: Backward | None = self.incident.backward if self.incident else None
        self.writes_to: dict[int, list[Write]] = defaultdict(list)
        for write in self.writes:
            self.writes_to[write.counter].append(write)

    def _with_save(self, incident: Incident) -> Incident:
        """A freed node no longer knows what it saved, but the history does."""
        node = incident.backward.failed_node if incident.backward else None
        if incident.kind != "freed" or incident.save or node not in self.saves_of:
            return incident
        save = self.saves_of[node][0]
        return replace(
            incident, save=save, counter=self.trace.counters.get(save.counter, incident.counter)
        )

    @cached_property
    def writes(self) -> list[Write]:
        """Every write that happened, with those that only an incident remembers."""
        writes = list(self.trace.writes)
        spans = defaultdict(list)
        for write in writes:
            spans[write.counter].append((write.tick, write.last_tick))
        for incident in self.incidents:
            if incident.kind in ("stale", "silent"):
                for write in incident.writes:
                    if not any(a <= write.tick <= b for a, b in spans[write.counter]):
                        writes.append(write)
        return sorted(writes, key=lambda write: write.tick)

    def _overwrites(self, incident: Incident, save: Save) -> Iterator[Write]:
        """Yield the writes that came between a save and the backward pass that needed it."""
        # An incident sums up long runs of writes, which the history has one by one.
        writes = self.writes_to.get(save.counter, [])
        end = max((e.tick for e in (incident.backward, *incident.writes[-1:]) if e), default=0)
        for index in range(bisect_left(writes, save.tick, key=lambda w: w.last_tick), len(writes)):
            write = writes[index]
            if write.tick > end:
                return
            unseen = incident.kind == "silent" and write.last_tick > save.tick
            if unseen or write.after > save.version:
                yield write

    @cached_property
    def culprits(self) -> list[Write]:
        """The writes that spoiled the tensor, or the one that PyTorch refused."""
        incident = self.incident
        if incident is None or incident.kind == "freed":
            return []
        found = list(self._overwrites(incident, incident.save)) if incident.save else []
        return found or list(incident.writes)

    @property
    def culprit(self) -> Write | None:
        return self.culprits[0] if self.culprits else None

    @property
    def refused(self) -> bool:
        """Whether PyTorch refused a write, or the use of a view whose base was written."""
        return self.incident is not None and self.incident.kind in ("leaf", "view")

    @property
    def victim(self) -> int | None:
        """The node that needed the spoiled tensor."""
        if self.incident and self.incident.save:
            return self.incident.save.node
        return self.backward.failed_node if self.backward else None

    @cached_property
    def reached(self) -> set[int]:
        """The nodes that lie behind the loss of the backward pass in question."""
        nodes = self.trace.nodes
        found = {root for root in (self.backward.roots if self.backward else ()) if root in nodes}
        pending = list(found)
        while pending:
            for other in nodes[pending.pop()].inputs:
                if other not in found and other in nodes:
                    found.add(other)
                    pending.append(other)
        return found

    @cached_property
    def path(self) -> set[int]:
        """The nodes through which backward gets from the loss to the victim."""
        if self.victim not in self.reached:
            return set()
        users = defaultdict(list)
        for node in self.reached:
            for other in self.trace.nodes[node].inputs:
                users[other].append(node)
        found, pending = {self.victim}, [self.victim]
        while pending:
            for user in users[pending.pop()]:
                if user not in found:
                    found.add(user)
                    pending.append(user)
        return found

    @cached_property
    def results(self) -> set[int]:
        """The nodes that end an operation, as against those inside one."""
        nodes = self.trace.nodes
        inner = {
            other
            for node in nodes.values()
            for other in node.inputs
            if other in nodes and nodes[other].tick == node.tick
        }
        return nodes.keys() - inner

    @cached_property
    def harmful(self) -> list[Incident]:
        """Every overwritten tensor of the run, this finding's first."""
        incidents = [*self.incidents, *self.trace.incidents]
        return [incident for incident in incidents if incident.kind in ("stale", "silent")]

    @cached_property
    def spoiled(self) -> dict[Save, int]:
        """Map each save that backward needs but cannot trust to the tick that spoiled it.

        A save that is overwritten and never needed does no harm, so it is not here.
        """
        spoiled = {}
        # Other findings of the same backward pass are marked too, though the story is not theirs.
        incidents = {
            incident.counter.id: incident
            for incident in reversed(self.harmful)
            if incident.backward and self.backward and incident.backward.tick == self.backward.tick
        }
        freed = self._freed_before_backward()
        for save in self.saves:
            incident = incidents.get(save.counter)
            if incident is None or save.node in freed or save.node not in self.reached:
                continue
            exposed = incident.kind == "stale" or self._as_exposed(save, incident)
            if exposed and (write := next(self._overwrites(incident, save), None)):
                spoiled[save] = write.tick
        for incident in self.harmful:
            if incident.save and incident.backward:
                spoiled[incident.save] = next(
                    self._overwrites(incident, incident.save), incident.backward
                ).tick
        return spoiled

    def _as_exposed(self, save: Save, incident: Incident) -> bool:
        """Say whether a silent change harms this save as it does the incident's own."""
        # BatchNorm saves its running statistics in training mode too, but never reads them.
        if incident.save is None or any(
            w.concealed == "running-statistics" for w in incident.writes
        ):
            return False
        same_place = (save.slot, save.unchecked) == (incident.save.slot, incident.save.unchecked)
        return same_place and self.trace.nodes[save.node].name == incident.node_name

    def _freed_before_backward(self) -> set[int]:
        return {
            node
            for earlier in self.trace.backwards
            if self.backward and earlier.tick < self.backward.tick and not earlier.retain_graph
            for node in earlier.visited
        }

    def counter(self, counter: int) -> Counter:
        known = self.trace.counters.get(counter)
        if known is None:  # dropped from a full history, but its incident remembers it
            known = next((i.counter for i in self.incidents if i.counter.id == counter), None)
        return known or Counter(counter, None, (), "activation")

    def step_of(self, node: int) -> int:
        """Return the node's training step, or 0 if it was made before recording began."""
        place = bisect_right(self._ticks, self.trace.nodes[node].tick)
        return self.operations[self._ticks[place - 1]].step if place else 0

    def is_leaf(self, node: int) -> bool:
        return self.trace.nodes[node].name == "AccumulateGrad"
