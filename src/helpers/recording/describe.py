"""Turns the recorder's working records into the plain data of a `Trace`."""

from __future__ import annotations

from ..trace import Counter, Operation, Site, Write
from .ledger import Account, Entry
from .origins import Origin
from .source import Position, tensor_behind
from .spots import Locator, Spot


def operation(locator: Locator, origin: Origin) -> Operation | None:
    if (spot := origin.spot) is None:
        return None
    module = (spot.module.path, spot.module.type_name) if spot.module else (None, None)
    site = locator.site(spot)
    return Operation(origin.tick, spot.name, site, origin.step, origin.pass_number, *module)


def caller_site(locator: Locator, position: Position | None) -> Site | None:
    return locator.sources.site(position) if position else None


def write(locator: Locator, entry: Entry) -> Write:
    spot = entry.spot
    module = spot.module if spot else None
    first, second = (locator.site(edge) if edge else None for edge in entry.between or (None, None))
    name = spot.name if spot else "a write outside PyTorch"
    return Write(
        tick=entry.tick,
        last_tick=entry.last_tick,
        counter=entry.account_id,
        operation=f"{entry.optimizer}.step" if entry.optimizer else name,
        site=locator.site(spot) if spot else None,
        step=entry.step,
        pass_number=entry.pass_number,
        before=entry.before,
        after=entry.after,
        count=entry.count,
        module=module.path if module else None,
        module_type=module.type_name if module else None,
        through=written_expression(locator, spot),
        via=entry.via,
        optimizer=entry.optimizer,
        concealed=entry.concealed,
        between=(first, second) if entry.between else None,
        caller=caller_site(locator, entry.caller),
    )


def written_expression(locator: Locator, spot: Spot | None) -> str | None:
    if spot is None or spot.position is None or spot.library is not None:
        return None
    return locator.sources.written_expression(spot.position, spot.name)


def output_name(locator: Locator, spot: Spot | None, index: int = 0, count: int = 1) -> str | None:
    """Return the variable that a call's output was assigned to."""
    if spot is None or spot.position is None or not spot.direct:
        return None
    names = locator.sources.assigned_names(spot.position)
    # `nn.LSTM` packs the three outputs of its one call as `output, (h, c)`.
    is_lstm = spot.name == "lstm"
    if is_lstm and len(names) == 2 and count == 3 and index:
        return f"{names[1]}[{index - 1}]"
    is_known = len(names) == count or (is_lstm and index == 0 and len(names) > 1)
    return names[index] if is_known and names[index] != "_" else None


def counter(locator: Locator, account: Account, assigned_to: str | None = None) -> Counter:
    if not account.recent:
        return Counter(
            account.id, account.name or assigned_to, account.shape, account.role, account.aliases
        )
    spelled = []
    for entry in account.entries():
        if expression := written_expression(locator, entry.spot):
            is_item = entry.spot and entry.spot.name != "__setitem__" and entry.via is None
            spelled.append((expression if is_item else tensor_behind(expression), expression))
    name = account.name or assigned_to or next((tensor for tensor, _ in spelled), None)
    others = dict.fromkeys([*account.aliases, *(expression for _, expression in spelled)])
    aliases = tuple(other for other in others if other != name)
    role = "buffer" if _is_refilled(account) else account.role
    return Counter(account.id, name, account.shape, role, aliases)


def _is_refilled(account: Account) -> bool:
    """Tell whether the program uses a tensor as a place to put one value after another."""
    if account.role == "parameter":
        return False
    entries = [entry for entry in account.entries() if entry.spot]
    repeats = len({entry.spot for entry in entries}) < len(entries)
    fills = {"fill_", "copy_", "zero_", "normal_", "uniform_"}
    is_filled = any(entry.spot and entry.spot.name in fills for entry in entries)
    return repeats or any(e.count != 1 for e in entries) or (account.role == "input" and is_filled)
