"""Finds stale tensors in the graphs that variables still hold, before any backward meets them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from torch import Tensor

from ...trace import Incident
from ..log.logs import Logs
from ..log.node_log import LoggedGraph
from ..pytorch import private_api
from ..pytorch.private_api import GraphNode
from ..user_code.variables import members_of, named_values
from .stale import stale_evidence


def spoiled_graphs(logs: Logs, namespace: dict[str, Any]) -> list[Incident]:
    """Return an incident for each stale tensor below a variable of the namespace."""
    variables = members_of(named_values(namespace.items()))
    names: dict[GraphNode, str] = {}
    roots = []
    for name, value, *_ in variables:
        # Asking a view for its node may rebuild it, so ask its base.
        root = private_api.view_root(value) if issubclass(type(value), Tensor) else None
        if root is not None and root.grad_fn is not None:
            names.setdefault(root.grad_fn, name)
            roots.append(root)
    graph = LoggedGraph(logs.nodes, roots)
    found = [one for one in stale_evidence(logs, graph, "") if one.kind == "stale"]
    if found:
        logs.writes.take_names(variables)
    incidents = []
    for one in found:
        newest = max(names.keys() & graph.above([one.node]), key=private_api.sequence_number)
        incidents.append(replace(one.as_incident(logs), waiting=names[newest]))
    return incidents
