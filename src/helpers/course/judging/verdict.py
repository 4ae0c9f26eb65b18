"""The answer to a check."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from ...trace import Trace
from ...views.explorer.markup import explorer_html
from ..display import markup
from .differences import Difference
from .picture import draw_difference


@dataclass(frozen=True, repr=False)
class Verdict:
    """Whether an answer passed, and why. In a notebook, a failed repair shows its evidence too."""

    passed: bool
    reason: str
    attempted: bool = True
    _: KW_ONLY
    round: int = 0  # of the trial, for a repair that failed
    difference: Difference | None = None
    trace: Trace | None = None

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"{self._heading()[1]}. {self.reason}"

    def _repr_html_(self) -> str:
        body = markup.prose(self.reason)
        if self.difference and (picture := draw_difference(self.difference)):
            body += markup.image("Your values plotted beside those of the reference", picture)
        # Before a backward pass, the explorer would have nothing to add to the error.
        if not (self.trace and self.trace.backwards):
            return markup.panel(*self._heading(), body)
        explorer = explorer_html(self.trace)
        if not self.trace.incidents:  # open, its all-clear would seem to contradict the verdict
            summary = '<summary style="cursor:pointer">See the graph that your code built</summary>'
            explorer = f"<details>{summary}{explorer}</details>"
        return markup.panel(*self._heading(), body) + explorer

    def _heading(self) -> tuple[str, str]:
        if not self.attempted:
            return markup.GREY, "○ Not attempted"
        return (markup.GREEN, "✓ Correct") if self.passed else (markup.AMBER, "✗ Not yet")
