"""Ties each new node of the graph to the call that made it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from ..log.logs import Logs
from ..log.origins import Origin
from ..pytorch.calls import tensors_in
from ..pytorch.graph import node_of
from ..pytorch.private_api import GraphNode, next_sequence_number, sequence_number, view_root
from ..pytorch.saves import is_opaque
from .contents import ContentChecker
from .survey import Surveyor

_SAVE_NOTHING = {"copy_", "add_", "sub_", "fill_", "zero_", "neg_", "__iadd__", "__isub__"}


class NodeRecorder:
    def __init__(self, logs: Logs, contents: ContentChecker) -> None:
        self._logs, self._contents = logs, contents
        self.surveyor = Surveyor(logs)

    def tag(self, outputs: Sequence[Tensor], origin: Origin, arguments: Sequence[Any]) -> None:
        """Tag the nodes behind a call's outputs."""
        made = range(origin.first_sequence_number, next_sequence_number())
        for index, tensor in enumerate(outputs):
            # A write to a view puts its node on the base, and the view's own comes after.
            root = view_root(tensor)
            for node in map(node_of, (tensor,) if root is tensor else (root, tensor)):
                if node is None or sequence_number(node) not in made:
                    continue
                node.metadata.setdefault(self._logs.nodes.origin_key, origin)
                if is_opaque(node):
                    used = {id(one): one for one in (*tensors_in(arguments), *outputs)}
                    self._guess_saves(node, origin, list(used.values()))
                if self._logs.surveys:
                    self.look_into(node, origin)
            if self._logs.history and node is not None:
                self._logs.history.add_output(node, tensor, origin, index, len(outputs))

    def _guess_saves(self, node: GraphNode, origin: Origin, used: Sequence[Tensor]) -> None:
        """Remember what such a node may hold; an error's versions will tell which it was."""
        name = origin.call_site.name if origin.call_site else ""
        if name == "__setitem__":
            used = [tensor for tensor in used[1:] if not tensor.is_floating_point()]  # indices
        if used and name not in _SAVE_NOTHING:
            kept = [self._logs.record_save(tensor, origin) for tensor in used]
            # An argument that shares the target's counter was saved before the write.
            kept += [
                replace(k, version=k.version - 1) for k in kept[1:] if k.counter is kept[0].counter
            ]
            node.metadata.setdefault(self._logs.nodes.hidden_saves_key, kept)

    def look_into(self, node: GraphNode, origin: Origin) -> None:
        """Show a call's new nodes, from this one down, to the history and to deep mode."""
        if self._logs.trust.deep:
            first = origin.first_sequence_number
            self._contents.fingerprint_new(node, first, next_sequence_number())
        self.surveyor.survey(node, origin)
