"""The numbered story of a finding, shared by the terminal and the HTML report."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import count
from typing import Literal

from ...diagnosis.finding import Finding
from ...diagnosis.wording import quoted
from ...trace import Backward, Incident, Operation, Site, Write

_MOST_WRITE_STEPS = 8
_MOST_OTHER_TENSORS = 6


@dataclass(frozen=True)
class Step:
    role: Literal["save", "write", "link", "need"]
    site: Site | None
    label: str
    details: tuple[str, ...] = ()


def steps_of(finding: Finding) -> list[Step]:
    """Return what happened, in the order that it happened."""
    incident = finding.incidents[0]
    events = [incident.saved_by, incident.backward, incident.freed_by, *incident.writes]
    looped = any(event and event.pass_number > 1 for event in events)
    steps = []
    if incident.saved_by:
        at = "" if finding.saved_version is None else f", at version {finding.saved_version:,}"
        details = _details(incident.saved_by, looped)
        steps.append(Step("save", incident.saved_by.site, f"saved here{at}", details))
    if incident.freed_by:
        details = _details(incident.freed_by, looped)
        steps.append(Step("write", incident.freed_by.site, "freed here", details))
    writes = _merge_by_line(incident.writes)
    steps += [_write_step(incident, write, looped) for write in writes[:_MOST_WRITE_STEPS]]
    if len(writes) > _MOST_WRITE_STEPS:
        more = len(writes) - _MOST_WRITE_STEPS
        steps.append(Step("write", None, f"and overwritten at {more} more places"))
    if finding.link and (user := incident.links[0].used_by):
        label = f"the link: `{finding.link}` is used again here, with its history"
        steps.append(Step("link", user.site, label, _details(user, looped=False)))
    if backward := incident.backward:
        label = {"freed": "needed again here", "view": "used here"}.get(
            incident.kind, "needed here"
        )
        if backward.site is None:
            label = "needed by a backward call that is not in your code"
        is_later = incident.saved_by and incident.saved_by.step < backward.step
        if is_later and incident.saved_again:
            label += ", in a later training step"
        steps.append(Step("need", backward.site, label, _details(backward, looped)))
    return _numbered(_in_time_order(steps, incident, finding))


def _numbered(steps: list[Step]) -> list[Step]:
    """The link gets no number, so that saved, overwritten and needed are 1 to 3, as in pictures."""
    if len(steps) == 1:
        return steps
    numbers = count(1)
    return [
        step if step.role == "link" else replace(step, label=f"{next(numbers)}. {step.label}")
        for step in steps
    ]


def _in_time_order(steps: list[Step], incident: Incident, finding: Finding) -> list[Step]:
    """The link comes after the writes, unless the later step writes after it has used the link."""
    user = incident.links[0].used_by if finding.link else None
    if user is None:
        return steps
    link = next(step for step in steps if step.role == "link")
    later = sum(
        write.tick > user.tick for write in _merge_by_line(incident.writes)[:_MOST_WRITE_STEPS]
    )
    position = steps.index(link)
    steps.insert(position - later, steps.pop(position))
    return steps


def other_tensors_note(finding: Finding) -> str | None:
    if not finding.other_tensors:
        return None
    names = ", ".join(map(quoted, finding.other_tensors[:_MOST_OTHER_TENSORS]))
    more = len(finding.other_tensors) - _MOST_OTHER_TENSORS
    state = "stale" if finding.kind == "stale" else "changed"
    return f"also {state} for this reason: {names}" + (f" and {more} more" if more > 0 else "")


def _merge_by_line(writes: tuple[Write, ...]) -> list[Write]:
    merged: dict[tuple[object, ...], Write] = {}
    for write in writes:
        key = (write.site and (write.site.file, write.site.line), write.module, write.between)
        if first := merged.get(key):
            total = first.count and write.count and first.count + write.count
            write = replace(first, count=total, after=max(first.after, write.after))
        merged[key] = write
    return list(merged.values())


def _write_step(incident: Incident, write: Write, looped: bool) -> Step:
    if write.site is None:
        first, second = write.between or (None, None)
        label = "changed outside PyTorch"
        if first and second and (first.file, first.line) == (second.file, second.line):
            label += f", between two calls on line {first.line}"
        elif first and second:
            label += f", between {_line(first, second)} and {_line(second, first)}"
        return Step(
            "write", None, label if write.between else "overwritten by a line that was not seen"
        )
    details = list(_details(write, looped))
    if incident.kind in ("leaf", "view") and incident.backward is None:
        return Step("write", write.site, "this write was refused", tuple(details))
    if write.via and write.through and write.through != incident.counter.name:
        kind = "view" if write.via == "view" else "alias"
        details.insert(0, f"through the {kind} `{write.through}`")
    elif write.via:
        details.insert(0, f"through {'a view' if write.via == 'view' else 'an alias'} of it")
    times = (
        "many times "
        if write.count is None
        else f"{write.count:,} times "
        if write.count > 1
        else ""
    )
    moved = "now" if write.after > write.before else "still"
    version = write.after if moved == "now" else incident.current_version
    if moved == "still" and incident.kind == "stale":
        moved = "now"
    label = f"overwritten {times}here, {moved} version {version:,}"
    return Step("write", write.site, label, tuple(details))


def _line(site: Site, other: Site) -> str:
    return f"line {site.line}" if site.file == other.file else f"{site.file}:{site.line}"


def _details(event: Operation | Write | Backward, looped: bool) -> tuple[str, ...]:
    details = []
    site = event.site
    if not isinstance(event, Backward) and event.module not in (None, "self"):
        details.append(f"in `{event.module}` ({event.module_type})")
    if looped and (not isinstance(event, Write) or event.count is not None):
        start = "from" if isinstance(event, Write) and event.count != 1 else "on"
        details.append(f"{start} pass {event.pass_number:,} through this line")
    caller = None if isinstance(event, Operation) else event.caller
    if site and caller and not site.function.endswith("forward"):
        details.append(f"called from {_line(caller, site)}")
    if site and site.library:
        details.append(f"by {short_library_path(site.library.file)}:{site.library.line}")
        if site.library.text.strip():
            details[-1] += f": `{site.library.text.strip()}`"
    return tuple(details)


def short_library_path(path: str) -> str:
    return path.replace("\\", "/").rpartition("-packages/")[2]
