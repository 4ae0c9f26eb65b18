"""Remembers which pass freed each node, to explain a second pass through the same graph."""

from __future__ import annotations

from ...trace import Backward
from ..log.node_log import LoggedGraph, NodeLog
from ..pytorch.private_api import GraphNode, is_freed, sequence_number
from ..pytorch.saves import holds_tensors, is_opaque


class FreedNodes:
    """The marks that one backward pass leaves on its graph, and those that it finds there."""

    def __init__(self, log: NodeLog, graph: LoggedGraph, backward: Backward) -> None:
        self._log, self._graph, self._backward = log, graph, backward
        self._freed_by: dict[GraphNode, Backward] = {}

    def mark(self) -> None:
        """Before the pass: note what is freed already, while that can still be told."""
        key, backward = self._log.freed_key, self._backward
        for node in filter(holds_tensors, self._graph.running):
            metadata = node.metadata
            # An outer pass has marked its nodes, but may not have come to this one yet.
            if key in metadata and (backward.call != "nested" or is_freed(node)):
                self._freed_by[node] = metadata[key]
                continue
            if sequence_number(node) < self._log.lifetime.first_sequence_number:
                was_freed = is_freed(node)
                if was_freed or is_opaque(node):
                    lifetime = self._graph.origins[node].lifetime
                    if lifetime and lifetime.freed_by:
                        self._freed_by[node] = lifetime.freed_by
                if was_freed:
                    continue
            if not backward.retain_graph:
                metadata[key] = backward

    def unmark_survivors(self) -> None:
        """After a failed pass: take its mark off the nodes that it never reached."""
        key = self._log.freed_key
        for node in self._graph.running:
            if node.metadata.get(key) is self._backward and not is_freed(node):
                del node.metadata[key]

    def first_met(self) -> tuple[GraphNode | None, Backward | None]:
        """Return the first node that the pass found freed, and the pass that had freed it."""
        graph, backward = self._graph, self._backward
        freed = [node for node in graph.order if is_freed(node) or is_opaque(node)]
        for node in freed:
            if node in self._freed_by:
                return node, self._freed_by[node]
            mark = node.metadata.get(self._log.freed_key)
            if mark and mark.tick > backward.tick:  # a pass nested in this one got there first
                return node, mark
        # Freed where the recorder could not see. This pass's own nodes are freed too by now.
        older = (n for n in freed if backward.retain_graph or graph.origins[n].call_site is None)
        return next(older, None), None
