"""Tries the proposed edits, going on to any fault that lies behind the first."""

from __future__ import annotations

import textwrap
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from ..diagnosis import diagnose
from ..diagnosis.causes import Cause
from ..diagnosis.finding import Finding
from .comparing import agree, compare, errors
from .measurements import Result, Subject, Trial
from .patches import MOST_PATCHES, Outcome, Patch, ranked
from .processes import run_trial

if TYPE_CHECKING:
    from ..diagnosis.edits import Code, Edit

_MOST_TRIALS = 80
# Every fix for these changes what is computed, so the program as written has no meaning to keep.
_WITHOUT_MEANING = (Cause.STEP, Cause.CARRIED_STATE, Cause.FREED)
_NOT_REPEATABLE = "two runs with the same seeds gave different gradients, so nothing can be proved"


@dataclass(frozen=True)
class _Attempt:
    """The program after some edits, and what came of running it."""

    result: Result
    texts: Mapping[str, str] = field(default_factory=dict)
    edits: Sequence[Edit] = ()
    intents: Sequence[str] = ()
    mended: frozenset[object] = frozenset()  # the faults that the edits were for


def find_patches(
    subject: Subject,
    deep: bool,
    read: Callable[[Result], Mapping[str, str]],
    progress: Callable[[str], None],
) -> Outcome:
    """Run the subject to its first fault, and return the edits that were shown to mend it.

    `read` returns the texts that may be edited, given the first run.
    """
    started, waiting = time.monotonic(), partial(progress, "running the program to its fault")
    first = run_trial(Trial(subject, deep), float("inf"), waiting)
    if first.failing_pass is None:
        return Outcome(first.trace, has_trained=first.pass_count > 0)
    patience = 120 + 30 * (time.monotonic() - started)
    return _Search(Trial(subject, deep), first, read(first), patience, progress).outcome()


class _Search:
    def __init__(
        self,
        trial: Trial,
        first: Result,
        originals: Mapping[str, str],
        patience: float,
        progress: Callable[[str], None],
    ) -> None:
        self._trial = replace(trial, failing_pass=first.failing_pass)
        self._first, self._originals = first, originals
        self._patience, self._progress = patience, progress
        self._failing_pass = first.failing_pass or 0
        self._finding = _first_finding(first)
        self._tried: set[object] = set()
        self._patches: list[Patch] = []
        self._crash = ""  # the first error of another kind that an edit led to
        self._reference = self._run_as_written()
        self._has_meaning = bool(self._reference) and self._finding.cause not in _WITHOUT_MEANING

    def outcome(self) -> Outcome:
        self._explore(_Attempt(self._first))
        patches = ranked(self._patches if self._reference else self._compared_with_each_other())
        outcome = Outcome(self._first.trace, self._originals)
        if self._patches and not self._is_repeatable((patches or self._patches)[0]):
            return replace(outcome, why_unproved=_NOT_REPEATABLE)
        outcome = replace(outcome, patches=patches, wrong_gradients=self._wrong_gradients())
        return outcome if patches else replace(outcome, why_unproved=self._why_none())

    def _run_as_written(self) -> Result | None:
        if self._finding.kind in ("leaf", "view", "neighbour") and self._finding.was_raised:
            return None
        # Keeping every graph takes memory, so do without for as long as that works.
        for keeps_graphs in (self._finding.kind == "freed", True):
            trial = replace(self._trial, is_reference=True, keeps_graphs=keeps_graphs)
            result = self._run(trial, "computing the gradients as written")
            if result.is_clean or keeps_graphs:
                break
        written, actual = (run.passes.get(self._failing_pass) for run in (result, self._first))
        if not result.is_clean or written is None:
            return None
        # If it agrees with a run that went wrong, the write may have got past its copies too.
        is_suspect = self._finding.kind == "silent" and actual and not errors(actual, written)
        return None if is_suspect else result

    def _explore(self, start: _Attempt) -> None:
        """Try each edit for an attempt's first fault, and then go deeper if none was enough."""
        from ..diagnosis.edits import Code, propose

        finding = _first_finding(start.result)
        start = replace(start, mended=start.mended | {_fingerprint(finding)})
        further: list[_Attempt] = []
        code = Code({**self._originals, **start.texts})
        for edit in propose(finding.incidents, code):
            if self._is_enough():
                return
            if self._is_needless(edit):
                continue
            attempts = list(self._attempts(start, code, edit))
            further += [one for one in attempts[::-1] if _gets_further(one, start)][:1]
            if further and len(start.edits) and self._has_meaning:
                break  # in a long chain of faults, follow the likeliest edit for each
        for attempt in further:
            if not self._is_settled() and not self._is_enough():
                self._explore(attempt)

    def _attempts(self, start: _Attempt, code: Code, edit: Edit) -> Iterator[_Attempt]:
        """Run an edit with its tidying, and without if that fails."""
        for tidy in (True, False):
            texts = {**start.texts, **edit.new_texts(code, tidy)}
            if (key := frozenset(texts.items())) in self._tried:
                continue
            self._tried.add(key)
            result = self._run(replace(self._trial, texts=texts), f"trying edit {len(self._tried)}")
            if result.trace.crash and not self._crash:
                self._crash = textwrap.shorten(result.trace.crash.error, 160, placeholder=" ...")
            edits, intents = [*start.edits, edit], [*start.intents, edit.describe(tidy)]
            attempt = _Attempt(result, texts, edits, intents, start.mended)
            yield attempt
            if result.is_clean and result.pass_count >= self._first.pass_count:
                self._patches.append(self._patch(attempt))
                if not self._patches[-1].does_harm:
                    return

    def _patch(self, attempt: _Attempt) -> Patch:
        result, reference = attempt.result, self._reference
        effect = compare(result, reference, self._failing_pass) if reference else None
        is_same = bool(effect and effect.is_same and self._failing_pass in result.passes)
        return Patch(
            "; then ".join(attempt.intents),
            attempt.texts,
            result,
            effect,
            keeps_meaning=is_same and self._has_meaning,
            assumes_intent=any(edit.when for edit in attempt.edits),
            cuts_on_purpose=any(edit.cuts_on_purpose for edit in attempt.edits),
            mends_a_slip=any(edit.mends_a_slip for edit in attempt.edits),
        )

    def _is_settled(self) -> bool:
        """Tell whether there is a patch as good as any could be."""
        if self._has_meaning:
            return any(patch.keeps_meaning for patch in self._patches)
        return any(not patch.does_harm for patch in self._patches)

    def _is_needless(self, edit: Edit) -> bool:
        """Once a patch is found, only an edit with another meaning is worth a run."""
        if self._has_meaning:
            return self._is_settled() and (edit.is_guess or not edit.when)
        return not edit.when and any(not (p.does_harm or p.assumes_intent) for p in self._patches)

    def _is_enough(self) -> bool:
        harmless = [patch for patch in ranked(self._patches) if not patch.does_harm]
        is_full = self._is_settled() and len(harmless) == MOST_PATCHES
        return is_full or len(self._tried) >= _MOST_TRIALS

    def _compared_with_each_other(self) -> list[Patch]:
        """With no reference, a patch starves what the most generous of them trains."""
        results = [patch.result for patch in self._patches]
        if len(results) < 2:
            return self._patches
        widest = max(results, key=lambda one: sum(len(p.uses) for p in one.passes.values()))
        effects = [compare(result, widest, self._failing_pass) for result in results]
        return [
            replace(patch, effect=effect.only_starved() if effect.starved else None)
            for patch, effect in zip(self._patches, effects, strict=True)
        ]

    def _is_repeatable(self, patch: Patch) -> bool:
        if any(one.effect and one.effect.is_same for one in self._patches):
            return True  # two runs have agreed already
        again = self._run(replace(self._trial, texts=patch.texts), "checking that runs repeat")
        return again.is_clean and agree(again, patch.result)

    def _wrong_gradients(self) -> list[tuple[str, float]]:
        measured = self._first.passes.get(self._failing_pass)
        if self._reference is None or measured is None:
            return []
        return errors(measured, self._reference.passes[self._failing_pass])

    def _why_none(self) -> str:
        if self._patches:
            return "each edit that ran would starve a parameter, or train it on another loss"
        if self._tried:
            crash = f" (one ended with {self._crash})" if self._crash else ""
            return f"no edit let the program run, of {len(self._tried)} tried{crash}"
        return "no small edit to your own files fits this fault"

    def _run(self, trial: Trial, doing: str) -> Result:
        return run_trial(trial, self._patience, partial(self._progress, doing))


def _gets_further(attempt: _Attempt, start: _Attempt) -> bool:
    """Tell a fault that lay behind the mended one from the same fault, or an earlier one."""
    result = attempt.result
    if result.failing_pass is None or result.failing_pass < (start.result.failing_pass or 0):
        return False
    return _fingerprint(_first_finding(result)) not in attempt.mended


def _first_finding(result: Result) -> Finding:
    return diagnose(result.trace, with_remedies=False)[0]


def _fingerprint(finding: Finding) -> object:
    """Know a fault by the text of its lines, as edits change their numbers."""
    sites = (finding.saved_at, *finding.written_at, finding.needed_at)
    writers = tuple(write.module for write in finding.incidents[0].writes[:1])
    return finding.kind, finding.tensor, writers, tuple(s and s.text.strip() for s in sites)
