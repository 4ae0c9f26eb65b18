"""Before a node runs: has a value that it will use changed, with no error to come?"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torch import Tensor

from . import private_api
from .checkpoints import Checkpoint, checkpoints_of
from .evidence import Evidence, entries_after_save
from .graph import Graph
from .ledger import Entry
from .memory import Region, fingerprint, overlap, storage_of, tensor_at
from .origins import UNSEEN
from .private_api import GraphNode
from .saves import Saved, affects_gradient, saved_by
from .state import Kept, State

_CHANGE_SHAPE_ONLY = {
    "squeeze_",
    "unsqueeze_",
    "t_",
    "transpose_",
    "as_strided_",
    "swapdims_",
    "swapaxes_",
}


class SilentInspector:
    """Inspects the nodes of one backward pass."""

    def __init__(self, state: State, graph: Graph, is_first_pass: bool) -> None:
        self._state = state
        self._graph = graph
        self._is_first_pass = is_first_pass
        self._checkpoints_done: set[Checkpoint] = set()

    def inspect(self, node: GraphNode) -> Iterator[Evidence]:
        state = self._state
        saved = saved_by(node)
        contents = node.metadata.get(state.contents_key, ()) if state.deep else ()
        for index, one in enumerate(saved):
            earlier = contents[index] if len(contents) == len(saved) else None
            if evidence := self._inspect_saved(node, one, earlier):
                yield evidence
        for checkpoint in checkpoints_of(state, node) if state.checkpoints_were_used else ():
            if checkpoint not in self._checkpoints_done:
                self._checkpoints_done.add(checkpoint)
                yield from self._inspect_checkpoint(node, checkpoint)

    def _inspect_saved(self, node: GraphNode, saved: Saved, earlier: int | None) -> Evidence | None:
        slot, tensor, unchecked = saved
        ledger = self._state.ledger
        now = fingerprint(tensor) if earlier is not None else None
        if now is not None and now == earlier:
            return None
        account = ledger.known_account(tensor) if now is None else ledger.account(tensor)
        if account is None or (now is None and not account.recent and not account.whole):
            return None
        if not affects_gradient(self._graph, node, slot):
            return None
        origin, version = self._graph.origins[node], private_api.version(tensor)
        if origin is UNSEEN and now is None and not self._predates_recording(node):
            return None
        kept = Kept(account, origin, version, tuple(tensor.shape), ledger.region(tensor))
        entries = _touching(kept, private_api.identity(tensor))
        if now is None and not self._changed(entries, tensor):
            return None
        if not unchecked:
            if private_api.unpack_error(node, slot) is not None:
                return None  # PyTorch will say so itself
            # The version has not moved, so these went through another counter.
            entries = [
                e
                if e.concealed
                else replace(e, concealed="data", via="alias", before=version, after=version)
                for e in entries
            ]
        elif entries:
            kept.version = min(version, entries[0].before)
        return Evidence(
            "silent", node, slot, kept, entries or self._unplaced(kept), version, unchecked
        )

    def _unplaced(self, kept: Kept) -> list[Entry]:
        """Stand in for a write that shows only in the contents, somewhere after the save."""
        tick, version = self._state.tick, kept.version
        entry = Entry.single(kept.account.id, None, tick, self._state.step, version, version)
        entry.concealed, entry.between = "unseen", (kept.origin.spot, None)
        return [entry]

    def _predates_recording(self, node: GraphNode) -> bool:
        # Later on, a node without an origin could as well be another thread's, made just now.
        is_older = private_api.sequence_number(node) < self._state.first_sequence_number
        return self._is_first_pass and is_older

    def _inspect_checkpoint(self, node: GraphNode, checkpoint: Checkpoint) -> Iterator[Evidence]:
        for kept in checkpoint.unchecked:
            entries = _touching(kept, None)
            if not entries and kept.contents is None:
                continue
            is_inner = kept.last_relevant_tick < float("inf")
            tensor = None if is_inner else self._state.ledger.tensor_at(kept.region)
            if tensor is None:
                changed = bool(entries)
            elif kept.contents is None:
                changed = self._changed(entries, tensor)
            else:
                changed = fingerprint(tensor) != kept.contents
            if changed:
                entries, version = entries or self._unplaced(kept), kept.account.version
                slot = "recomputed" if is_inner else "closure"
                yield Evidence("silent", node, slot, kept, entries, version, "checkpoint")

    def _changed(self, entries: list[Entry], tensor: Tensor) -> bool:
        """Tell whether the writes left anything different: a clamp often does not."""
        storage = storage_of(tensor)
        if entries and (whole := entries[0].earlier_whole) and storage is not None:
            now = tensor_at(whole[0], storage)
            covers_all = whole[0].bytes == range(storage.nbytes())
            if covers_all and now is not None and fingerprint(now) == whole[1]:
                return False
        compared: set[Region | None] = set()
        for entry in entries:
            if entry.region in compared:
                continue  # the first write to a region knows what it held at the save
            compared.add(entry.region)
            part: Tensor | None = tensor if entry.rebound else None
            if entry.region and storage is not None:
                part = tensor_at(entry.region, storage)
            earlier = entry.earlier_contents
            if earlier is None or part is None or fingerprint(part) != earlier:
                return True
        return False


def _touching(kept: Kept, identity: int | None) -> list[Entry]:
    def touches(entry: Entry) -> bool:
        if entry.rebound:
            return identity in (entry.rebound, None)
        if entry.spot and entry.spot.name in _CHANGE_SHAPE_ONLY:
            return False
        return not (entry.region and kept.region) or overlap(entry.region, kept.region)

    return list(filter(touches, entries_after_save(kept)))
