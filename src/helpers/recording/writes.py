"""Enters writes in the ledger, including those that raise no version."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

from torch import Tensor

from ..trace import Concealment
from . import calls, private_api
from .history import History
from .ledger import Account, Entry
from .memory import Region, fingerprint
from .spots import Spot
from .state import State

# Past this size a hidden write is assumed to change the tensor, rather than be compared.
LARGEST_COMPARED_BYTES = 64 << 20

_LARGEST_WHOLE_BYTES = 1 << 20
_TRACKED = ("parameter", "activation")


class Snapshot(NamedTuple):
    region: Region | None  # what a write will cover
    contents: int | None
    whole: tuple[Region, int] | None  # the same for the tensor that it is a part of


class WriteRecorder:
    def __init__(self, state: State, history: History | None) -> None:
        self._state = state
        self._history = history
        # Set by whoever needs to hear of writes that PyTorch's own check could miss.
        self.suspicious: list[Tensor] | None = None

    def snapshot(
        self, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> dict[int, Snapshot]:
        """Fingerprint what an unchecked write will cover: one that changes nothing is harmless."""
        state, ledger = self._state, self._state.ledger
        targets = calls.named_targets(name, arguments, keywords)
        snapshots = {}
        for target in targets if state.last_forward_tick else ():
            account = ledger.known_account(target)
            if (account and account.unchecked) or (
                state.hooks_were_used and private_api.view_root(target).is_leaf
            ):
                part = calls.written_part(name, target, arguments)
                contents = fingerprint(part, LARGEST_COMPARED_BYTES)
                whole = (
                    self._whole(target, account)
                    if private_api.view_root(part) is not part
                    else None
                )
                snapshots[id(target)] = Snapshot(ledger.region(part), contents, whole)
        return snapshots

    def _whole(self, target: Tensor, account: Account | None) -> tuple[Region, int] | None:
        """Element-wise writes are too many to compare singly, so the first fingerprints it all."""
        if account and account.recent and account.recent[-1].tick > self._state.last_forward_tick:
            return None
        root = private_api.view_root(target)
        region, contents = self._state.ledger.region(root), fingerprint(root, _LARGEST_WHOLE_BYTES)
        return None if region is None or contents is None else (region, contents)

    def record(
        self,
        tensor: Tensor,
        before: int,
        spot: Spot,
        tick: int,
        frame: FrameType,
        part: Tensor | None = None,
        snapshot: Snapshot | None = None,
        concealed: Concealment | None = None,
    ) -> Account:
        state, ledger = self._state, self._state.ledger
        account = ledger.account(tensor)
        root = private_api.view_root(tensor)
        after = private_api.version(tensor)
        # Any other untracked tensor could be a `.data` alias from before recording began.
        is_known = root.requires_grad or (account.role == "buffer" and account.version == before)
        if ledger.data_aliases and ledger.is_data_alias(tensor):
            concealed = concealed or "data"
            before = after = account.version
        else:
            account.version = after
        if account.role == "input" and root.requires_grad and not account.recent:
            account.role = "activation"
        optimizer = state.locator.stepping_optimizer(frame) if account.role == "parameter" else None
        number = state.optimizer_pass_number if optimizer else spot.hits
        if account.role == "parameter" and not optimizer:
            # One round of `for p in model.parameters()` is one pass, as far as its author cares.
            earlier = (e.last_pass_number for e in reversed(account.entries()) if e.spot is spot)
            number = next(earlier, 0) + 1
        entry = Entry(account.id, spot, tick, tick, state.step, number, number, before, after)
        entry.concealed, entry.optimizer = concealed, optimizer
        if root is not tensor:
            entry.via = "view"
        elif concealed == "data" or (account.role in _TRACKED and not tensor.requires_grad):
            entry.via = "alias"
        if snapshot:
            entry.region, entry.earlier_contents, entry.earlier_whole = snapshot
        elif root is not tensor or part is not tensor or account.role != "activation":
            entry.region = ledger.region(tensor if part is None else part)
        if concealed or account.unchecked or state.hooks_were_used or not is_known:
            self.raise_suspicion(tensor)
        self.enter(account, entry, frame)
        return account

    def record_update(
        self,
        parameters: Sequence[Tensor],
        versions: Sequence[int],
        fused: bool,
        spot: Spot,
        frame: FrameType,
    ) -> None:
        """Record all that one optimizer step, or one broadcast of buffers, wrote."""
        state, ledger = self._state, self._state.ledger
        optimizer, caller = state.locator.stepping_optimizer(frame), state.locator.caller(frame)
        tick, step = state.next_tick(), state.step
        number = state.optimizer_pass_number if optimizer else spot.hits
        for parameter, before in zip(parameters, versions, strict=True):
            account = ledger.account(parameter)
            account.version = after = private_api.version(parameter)
            if after == before and not fused:
                continue
            entry = Entry(account.id, spot, tick, tick, step, number, number, before, after)
            entry.optimizer, entry.caller = optimizer, caller
            if after == before:
                entry.concealed = "fused"
            if entry.concealed or account.unchecked or state.hooks_were_used:
                entry.region = ledger.region(parameter)
                self.raise_suspicion(parameter)
            account.add(entry)
            if self._history:
                self._history.add_write(entry, account)

    def record_restoring(self, tensor: Tensor, is_users: bool) -> None:
        """Record that a version was put back. Libraries do so when the values are the same."""
        if (account := self._state.ledger.known_account(tensor)) is None:
            return
        account.version = version = private_api.version(tensor)
        for entry in [entry for entry in account.recent if entry.after > version]:
            entry.before, entry.after = min(entry.before, version), version
            if entry.before == version and is_users:
                entry.concealed = "restored"
                self.raise_suspicion(tensor)
            elif entry.before == version:
                account.recent.remove(entry)

    def record_dirty(self, account: Account, spot: Spot, since: int) -> None:
        """Record the version that `ctx.mark_dirty` adds once a Function's forward has returned."""
        before, tick = account.version, self._state.next_tick()
        account.version += 1
        if account.recent and account.recent[-1].last_tick > since:
            account.recent[-1].after = account.version  # the line that did the writing was seen
            return
        entry = Entry.single(account.id, spot, tick, self._state.step, before, before + 1)
        self.enter(account, entry, None)

    def record_rebinding(
        self, tensor: Tensor, account: Account, earlier: int | None, spot: Spot, frame: FrameType
    ) -> None:
        """Record `tensor.data = other`, which changes what a node holding that very tensor sees."""
        state = self._state
        account = state.ledger.follow(tensor, account)
        account.unchecked = True
        tick, version = state.next_tick(), private_api.version(tensor)
        entry = Entry.single(account.id, spot, tick, state.step, version, version)
        entry.concealed, entry.via = "data", "alias"
        entry.rebound, entry.earlier_contents = private_api.identity(tensor), earlier
        self.raise_suspicion(tensor)
        self.enter(account, entry, frame)

    def raise_suspicion(self, tensor: Tensor) -> None:
        self._state.trusted_from = private_api.next_sequence_number()
        if self.suspicious is not None:
            self.suspicious.append(tensor)

    def enter(self, account: Account, entry: Entry, frame: FrameType | None) -> None:
        if account.recent and self._continues(account, account.recent[-1], entry):
            account.recent[-1].extend(entry)
            return
        if frame is not None:
            entry.caller = self._state.locator.caller(frame)
        account.add(entry)
        if self._history and (account.role != "input" or not self._is_optimizer_state(frame)):
            self._history.add_write(entry, account)

    def _continues(self, account: Account, last: Entry, entry: Entry) -> bool:
        if last.spot is not entry.spot or last.step != entry.step or last.after != entry.before:
            return False
        if last.concealed != entry.concealed or entry.spot is None:
            return False
        if entry.concealed or entry.earlier_contents is not None or account.unchecked:
            # With no versions to split the run by, a save must not fall inside it.
            is_same = last.region == entry.region and last.rebound == entry.rebound
            return is_same and self._state.last_forward_tick <= last.tick
        return account.last_save_tick < last.tick

    def _is_optimizer_state(self, frame: FrameType | None) -> bool:
        return frame is not None and self._state.locator.stepping_optimizer(frame) is not None
