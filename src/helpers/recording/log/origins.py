"""The call that made a node, and the batches in which most calls are logged."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from operator import call, is_not
from typing import Any, NamedTuple

from torch import Tensor

from ...trace import Backward
from ..pytorch import private_api
from ..user_code.call_sites import CallSite

_FIELDS = 7
BATCH_LENGTH = 512 * _FIELDS
_is_alive = partial(is_not, None)


@dataclass(eq=False)
class GraphLifetime:
    """The calls between two freeing backward passes. It lives as long as any of their nodes."""

    first_tick: int
    first_sequence_number: int
    freed_by: Backward | None = None  # the closing pass, if it left no mark on the nodes


class Origin(NamedTuple):
    """The call that made a node."""

    tick: int
    first_sequence_number: int
    call_site: CallSite | None
    step: int
    pass_number: int
    lifetime: GraphLifetime | None = None
    end_sequence_number: int = 0
    batch: CallBatch | None = None  # the one open at the time, which may describe the nodes below
    shape: tuple[int, ...] | None = None  # of a batched call's result, known only with history


UNSEEN = Origin(0, 0, None, 0, 0)


class CallBatch:
    """A run of calls within one step, which costs far less than tagging the node of each.

    Each call adds to `calls` its first and next sequence number, tick, call site, pass number, and
    its result's shape and weak reference. The list is flat to spare the garbage collector.
    """

    def __init__(self, step: int, lifetime: GraphLifetime) -> None:
        self.step = step
        self.lifetime = lifetime
        self.calls: list[Any] = []

    @property
    def count(self) -> int:
        return len(self.calls) // _FIELDS

    @property
    def end(self) -> int:
        """The sequence number after that of its last node."""
        number: int = self.calls[1 - _FIELDS]
        return number

    def results(self) -> Iterator[Tensor]:
        """Yield the results that are still alive."""
        return filter(_is_alive, map(call, self.calls[_FIELDS - 1 :: _FIELDS]))

    def origins_by_number(self, lifetime: GraphLifetime | None) -> dict[int, Origin]:
        calls = zip(*[iter(self.calls)] * _FIELDS, strict=True)
        step = self.step
        return {
            number: origin
            for first, end, tick, call_site, hits, shape, _ in calls
            for origin in [Origin(tick, first, call_site, step, hits, lifetime, end, None, shape)]
            for number in range(first, end)
        }

    def close(self, key: str) -> None:
        """Hand the batch to the results that are still alive.

        Every other live node of the batch lies below one of those, or below a node whose `Origin`
        holds the batch. So a graph holds the batches of all its nodes, and they are freed with it.
        """
        with private_api.unobserved():
            for result in self.results():
                # Asking a view for its node may rebuild it, so ask its base.
                node: Any = private_api.view_root(result).grad_fn
                if node is not None:
                    # Keep only its first and latest batch, or a loop's views would pile them up.
                    node.metadata[key] = (*node.metadata.get(key, ())[:1], self)
        self.calls[_FIELDS - 1 :: _FIELDS] = [None] * self.count
