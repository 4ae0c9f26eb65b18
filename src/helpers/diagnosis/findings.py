"""Groups incidents by cause and describes each group."""

from __future__ import annotations

from collections.abc import Sequence

from ..trace import Incident, Site, Trace
from . import wording
from .causes import carries_state, cause_of, lesson_for
from .finding import Finding
from .remedies import remedies_for


def diagnose(trace: Trace) -> list[Finding]:
    """Return one finding for each cause: errors that PyTorch raised first, then silent ones."""
    groups: dict[tuple[object, ...], list[Incident]] = {}
    for incident in trace.incidents:
        groups.setdefault(_reason(incident), []).append(incident)
    findings = [_describe(group) for group in groups.values()]
    return sorted(findings, key=lambda finding: finding.kind == "silent")


def _reason(incident: Incident) -> tuple[object, ...]:
    when = incident.backward.tick if incident.backward else id(incident)
    cause = cause_of(incident)
    if incident.kind == "stale" and carries_state(incident):
        return when, cause
    lines = frozenset((site.file, site.line) for site in _write_sites(incident))
    return when, incident.kind, cause, lines


def _write_sites(incident: Incident) -> tuple[Site, ...]:
    events = [incident.freed_by] if incident.freed_by else incident.writes
    sites: dict[tuple[str, int], Site] = {}
    for event in events:
        if event.site:
            sites.setdefault((event.site.file, event.site.line), event.site)
    return tuple(sites.values())


def _describe(group: Sequence[Incident]) -> Finding:
    first = group[0]
    cause = cause_of(first)
    link = wording.link_name(group) if carries_state(first) else None
    tensor = wording.tensor_name(first)
    others = dict.fromkeys(wording.tensor_name(incident) for incident in group[1:])
    saved_version, current_version = wording.versions(first)
    return Finding(
        kind=first.kind,
        tensor=tensor,
        cause=cause.value,
        headline=wording.headline(first),
        saved_at=first.saved_by.site if first.saved_by else None,
        written_at=_write_sites(first),
        needed_at=first.backward.site if first.backward else None,
        saved_version=saved_version,
        current_version=current_version,
        link=link,
        other_tensors=tuple(other for other in others if other != tensor),
        notes=tuple(wording.notes(first, cause, link)),
        remedies=tuple(remedies_for(first, cause, link)),
        lesson=lesson_for(cause, first, link),
        incidents=tuple(group),
    )
