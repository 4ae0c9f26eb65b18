"""After backward has raised: which saved tensors were stale, or which node was freed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..trace import Backward
from . import private_api
from .checkpoints import checkpoints_of
from .evidence import Evidence, entries_after_save, entries_after_version
from .graph import Graph
from .ledger import Account, Entry
from .messages import StaleMessage, error_kind, parse_stale
from .private_api import GraphNode
from .saves import is_opaque, saved_by
from .state import Kept, State


def stale_evidence(state: State, graph: Graph, error: str) -> list[Evidence]:
    """Return evidence for each stale counter, with the one that PyTorch reported first."""
    reported = parse_stale(error)
    first: Evidence | None = None
    found: dict[Account, Evidence] = {}
    for node in graph.order:
        for slot, tensor, unchecked in saved_by(node):
            if unchecked or private_api.version(tensor) == 0:
                continue
            account = state.ledger.account_of_saved(tensor)
            if first and account in found:
                continue
            message = private_api.unpack_error(node, slot)
            stale = parse_stale(message)
            shape = tuple(tensor.shape)
            # A Function unpacks all its tensors at once, so the message may be about another.
            if stale and (stale.current_version, stale.shape) == (
                private_api.version(tensor),
                shape,
            ):
                kept = Kept(account, graph.origins[node], stale.saved_version, shape)
                evidence = Evidence("stale", node, slot, kept, [], stale.current_version)
                evidence.entries = _bumps(kept, state.ledger.is_data_alias(tensor))
                evidence.entries = evidence.entries or _accumulation(state, graph, kept, stale)
            elif message and error_kind(message) == "view":
                kept = Kept(account, graph.origins[node], 0, shape)
                entries = [entry for entry in entries_after_save(kept) if not entry.concealed]
                kept.version = entries[0].before if entries else 0
                evidence = Evidence("view", node, slot, kept, entries, private_api.version(tensor))
            else:
                continue
            found.setdefault(account, evidence)
            if first is None and (stale == reported if stale else error_kind(error) == "view"):
                first = evidence
    if first is None and reported:
        guesses = (one for node in graph.order for one in _hidden_matches(state, node, reported))
        first = next(guesses, None)
    others = [
        one for one in found.values() if not first or one.kept.account is not first.kept.account
    ]
    return [replace(first, error=error), *others] if first else others


def _bumps(kept: Kept, is_data_alias: bool) -> list[Entry]:
    entries = entries_after_version(kept.account.entries(), kept.version)
    # A tensor with another counter may share the storage, so time must agree too.
    entries = [
        entry if entry.tick >= kept.origin.tick else replace(entry, tick=kept.origin.tick)
        for entry in entries
        if entry.last_tick >= kept.origin.tick
    ]
    if is_data_alias:  # then writes through the alias are the ones that count
        return [
            replace(e, concealed=None, via=None)
            for e in entries_after_save(kept)
            if e.concealed == "data"
        ]
    if not entries and kept.account.whole:
        return [entry for entry in entries_after_save(kept) if not entry.concealed]
    return entries


def _accumulation(state: State, graph: Graph, kept: Kept, stale: StaleMessage) -> list[Entry]:
    """Backward adds to a `.grad` in place, out of any mode's sight. Name it if only one fits."""
    calls = [call for call in state.accumulations.values() if call.tick > kept.origin.tick]
    gradients = (leaf.grad for leaf in graph.leaves if leaf.grad is not None)
    if len(calls) != 1 or all(state.ledger.known_account(g) is not kept.account for g in gradients):
        return []
    tick, _, spot, step, number, *_ = calls[0]
    before, after = stale.saved_version, stale.current_version
    return [
        Entry(
            kept.account.id, spot, tick, tick, step, number, number, before, after, after - before
        )
    ]


def _hidden_matches(state: State, node: GraphNode, reported: StaleMessage) -> Iterator[Evidence]:
    candidates: list[Kept] = list(node.metadata.get(state.hidden_saves_key, ()))
    for checkpoint in checkpoints_of(state, node):
        candidates += checkpoint.inputs
    for kept in sorted(candidates, key=lambda kept: kept.shape != reported.shape):
        versions = (kept.version, kept.account.version)
        if versions == (reported.saved_version, reported.current_version):
            entries = _bumps(kept, is_data_alias=False)
            yield Evidence("stale", node, "input", kept, entries, reported.current_version)


def freed_node(
    state: State, graph: Graph, backward: Backward, freed_before: dict[GraphNode, Backward]
) -> GraphNode | None:
    """Return the first node that this pass met already freed."""
    freed = [n for n in graph.order if private_api.is_freed(n) or is_opaque(type(n))]
    known = [node for node in freed if node in freed_before]
    if known:
        return known[0]
    # Freed where the recorder could not see. This pass's own nodes are freed too by now.
    older = (n for n in freed if backward.retain_graph or graph.origins[n].spot is None)
    return next(older, None)
