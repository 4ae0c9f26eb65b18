"""Deep mode: compares what saved tensors hold, to catch writes that bypass PyTorch."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor

from ..log.harmless import harmless
from ..log.logs import Logs
from ..log.write_log import CounterHistory
from ..pytorch.graph import nodes_since
from ..pytorch.memory import Region, fingerprint, quick_fingerprint, storage_of
from ..pytorch.private_api import GraphNode, is_tracing
from ..pytorch.saves import saved_by, slots_that_matter
from ..user_code.call_sites import CallSite
from .writes import WriteRecorder

# Memory shared with NumPy is hashed again at every call, to narrow down when it changed.
_MOST_POLLED_BYTES = 1 << 20
_MOST_POLLED_TENSORS = 16


@dataclass(slots=True)
class _Exposed:
    counter: CounterHistory
    contents: int | None
    size: int


class ContentChecker:
    def __init__(self, logs: Logs, writes: WriteRecorder) -> None:
        self._logs, self._writes = logs, writes
        self.exposed: dict[Region, _Exposed] = {}
        self._last_call_site: CallSite | None = None
        self._next_number = 0  # of the first node that has not been looked at

    def after_plain_call(self, result: Tensor, call_site: CallSite, first: int, end: int) -> None:
        self._last_call_site = call_site
        if (node := result.grad_fn) is not None:
            self.fingerprint_new(node, first, end)

    def fingerprint_new(self, start: GraphNode, first: int, end: int) -> None:
        """Fingerprint what a call's nodes saved, and any that were made unseen before it."""
        lowest, self._next_number = min(first, self._next_number), end
        for node in nodes_since(start, lowest) if end > lowest + 1 else (start,):
            if saved := saved_by(node, slots_that_matter):
                found = [quick_fingerprint(one[1]) or self._fingerprint(one[1]) for one in saved]
                node.metadata.setdefault(self._logs.nodes.contents_key, tuple(found))

    @harmless
    def _fingerprint(self, tensor: Tensor) -> int | None:
        if is_tracing():
            return None
        self.watch_if_exposed(tensor)
        return fingerprint(tensor)

    def watch_if_exposed(self, tensor: Tensor) -> None:
        # Both `tensor.numpy()` and `torch.from_numpy` leave the storage fixed in size.
        write_log, storage = self._logs.writes, storage_of(tensor)
        if storage is None or storage.resizable() or tensor.nbytes > _MOST_POLLED_BYTES:
            return
        if (region := write_log.region(tensor)) is None or region in self.exposed:
            return
        counter, contents = write_log.counter(tensor), write_log.fingerprint_at(region)
        self.exposed[region] = _Exposed(counter, contents, tensor.nbytes)
        while len(self.exposed) > _MOST_POLLED_TENSORS or (
            sum(other.size for other in self.exposed.values()) > _MOST_POLLED_BYTES
        ):
            del self.exposed[next(iter(self.exposed))]

    def poll(self, call_site: CallSite | None) -> None:
        """Before a call: enter a write for whatever changed since the last call."""
        logs = self._logs
        for region, watch in list(self.exposed.items()):
            if (now := logs.writes.fingerprint_at(region)) is None:
                del self.exposed[region]
            elif now != watch.contents:
                counter = watch.counter
                run = logs.new_run(counter.id, None, counter.version, counter.version)
                run.concealed, run.region = "unseen", region
                run.between = (self._last_call_site, call_site)
                self._writes.enter(counter, run, None)
                watch.contents = now

    def after_call(self, call_site: CallSite | None, wrote: bool) -> None:
        self._last_call_site = call_site
        for region, watch in self.exposed.items() if wrote else ():
            watch.contents = self._logs.writes.fingerprint_at(region)
