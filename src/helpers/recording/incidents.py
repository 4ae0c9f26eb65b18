"""Builds plain-data incidents from evidence, while the graph and the variables are alive."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from types import FrameType
from typing import Any

from torch import Tensor

from ..trace import Backward, Counter, Incident, Kind, Save
from . import describe, private_api
from .evidence import Evidence
from .graph import Graph, is_spoiled_view
from .history import History
from .ledger import Entry
from .links import LinkFinder
from .private_api import GraphNode
from .spots import Spot
from .state import State

_UNKNOWN_TENSOR = Counter(0, None, (), "activation")


class IncidentLog:
    def __init__(self, state: State, history: History | None) -> None:
        self._state = state
        self._history = history
        self.incidents: list[Incident] = []
        # A fault that recurs on every step is kept once, so that memory stays flat.
        self._indices: dict[tuple[Any, ...], list[int]] = {}
        self._last_error = 0

    def clear(self) -> None:
        self.incidents, self._indices = [], {}

    def is_new_error(self, error: BaseException) -> bool:
        """Tell whether an exception is seen for the first time on its way out of nested calls."""
        key = hash((id(error), str(error), self._state.tick))
        is_new, self._last_error = key != self._last_error, key
        return is_new

    def add_evidence(
        self, evidence: Sequence[Evidence], graph: Graph, backward: Backward, frame: FrameType
    ) -> None:
        spots = frozenset(
            (one.kind, one.kept.origin.spot, *(entry.spot for entry in one.entries[:1]))
            for one in evidence
        )
        if not evidence or self._recurs((backward.site, spots)):
            return
        links = LinkFinder(self._state, graph, backward.step, frame)
        for one in evidence:
            self._add((backward.site, spots), self._describe(one, graph, backward, links))

    def _describe(
        self, evidence: Evidence, graph: Graph, backward: Backward, links: LinkFinder
    ) -> Incident:
        state, locator = self._state, self._state.locator
        node, kept = evidence.node, evidence.kept
        assigned_to = None
        if evidence.slot == "result":
            assigned_to = describe.output_name(locator, kept.origin.spot)
        if evidence.slot.startswith("result") and kept.account.role == "input":
            kept.account.role = "activation"  # a saved output is stored without its history
        if self._history:
            self._history.add_late_save(node, evidence.slot, kept, evidence.unchecked)
            self._history.pin(graph.path_to(node), [(e, kept.account) for e in evidence.entries])
        writes = [describe.write(locator, entry) for entry in evidence.entries]
        for index, write in enumerate(writes):
            if write.between and write.between[1] is None:
                writes[index] = replace(write, between=(write.between[0], backward.site))
        tick, node_id = kept.origin.tick, state.node_id(node)
        crossings = links.leading_to(node)
        saved_again = bool(crossings) and (
            _ran_in_step(kept.origin.spot, kept.origin.step, backward)
            or links.is_used_in_this_step(kept.account)
        )
        return Incident(
            kind=evidence.kind,
            counter=describe.counter(locator, kept.account, assigned_to),
            save=Save(
                tick,
                node_id,
                evidence.slot,
                kept.account.id,
                kept.shape,
                kept.version,
                evidence.unchecked,
            ),
            saved_by=describe.operation(locator, kept.origin),
            node_name=type(node).__name__,
            writes=tuple(writes),
            backward=backward,
            current_version=evidence.current_version,
            links=crossings,
            saved_again=saved_again,
            error=evidence.error,
        )

    def add_freed(
        self,
        node: GraphNode,
        graph: Graph,
        backward: Backward,
        freed_by: Backward | None,
        frame: FrameType,
    ) -> None:
        state, origin = self._state, graph.origins[node]
        key = ("freed", backward.site, origin.spot)
        if self._recurs(key):
            return
        links = LinkFinder(state, graph, backward.step, frame)
        if self._history:
            self._history.pin(graph.path_to(node))
        crossings = links.leading_to(node)
        incident = Incident(
            kind="freed",
            counter=replace(_UNKNOWN_TENSOR, name=links.output_name(node, 0)),
            saved_by=describe.operation(state.locator, origin),
            node_name=type(node).__name__,
            backward=backward,
            freed_by=freed_by and replace(freed_by, roots=(), visited=()),
            links=crossings,
            saved_again=_ran_in_step(origin.spot, origin.step, backward)
            or any(link.remade for link in crossings),
            error=backward.error,
        )
        self._add(key, incident)

    def add_unexplained(self, kind: Kind, error: str, backward: Backward | None) -> None:
        """Record an error whose tensor could not be found, rather than stay quiet about it."""
        key = (kind, backward and backward.site)
        if not self._recurs(key):
            self._add(key, Incident(kind, _UNKNOWN_TENSOR, backward=backward, error=error))

    def add_refusal(
        self, kind: Kind, error: str, spot: Spot, tensors: Sequence[Tensor], frame: FrameType
    ) -> None:
        """Record a write that PyTorch refused, or a use of a view whose base was written."""
        state, locator = self._state, self._state.locator
        if self._recurs((kind, spot)):
            return
        is_use = "its base has been modified" in error
        tensor = next((t for t in tensors if not is_use or is_spoiled_view(t)), None)
        account = None if tensor is None else state.ledger.account(tensor)
        variables = locator.search(frame)
        tick, version = state.next_tick(), account.version if account else 0
        entry = Entry.single(0, spot, tick, state.step, version, version)
        entry.caller = locator.caller(frame)
        counter = _UNKNOWN_TENSOR
        if tensor is not None and account is not None:
            entry.account_id = account.id
            counter = describe.counter(locator, account)
            if private_api.view_root(tensor) is not tensor:
                entry.via = "view"
            if kind == "view":  # siblings share the counter, but only this one was refused
                name = next((v.name for v in variables if v.value is tensor), None)
                counter = replace(counter, name=name, shape=tuple(tensor.shape))
        write = describe.write(locator, entry)
        incident = Incident(kind, counter, writes=(write,), error=error)
        if is_use:
            earlier = [describe.write(locator, e) for e in account.recent[-1:]] if account else []
            use = Backward(tick, write.site, state.step, spot.hits, retain_graph=True, error=error)
            incident = replace(incident, writes=tuple(earlier), backward=use)
        self._add((kind, spot), incident)

    def _recurs(self, key: tuple[Any, ...]) -> bool:
        for index in self._indices.get(key, ()):
            incident = self.incidents[index]
            self.incidents[index] = replace(incident, occurrences=incident.occurrences + 1)
        return key in self._indices

    def _add(self, key: tuple[Any, ...], incident: Incident) -> None:
        self._indices.setdefault(key, []).append(len(self.incidents))
        self.incidents.append(incident)


def _ran_in_step(spot: Spot | None, step: int, backward: Backward) -> bool:
    return spot is not None and step < backward.step <= spot.last_step
