"""What an assignment's source is made of: `exercises(rng)` returns a list of these."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Choice:
    """Pick one option. The options are shuffled and labelled by the seed."""

    title: str
    prompt: str
    right: str
    wrong: Mapping[str, str]  # each wrong option, and the feedback that it earns
    explanation: str = ""
    points: float = 1


@dataclass(frozen=True, kw_only=True)
class Locate:
    """Name the lines that saved and overwrote a tensor. Running the program gives the key."""

    title: str
    prompt: str
    program: str  # a script that raises the in-place error; `torch`, `nn` and `F` are given
    choices: Sequence[Choice] = ()  # further questions about the same program
    points: float = 3  # a third for the line that saved, the rest for the line that overwrote


@dataclass(frozen=True, kw_only=True)
class Repair:
    """Mend a function. Each field of code is source text that ends in a definition."""

    title: str
    prompt: str
    starter: str
    solution: str
    example: str  # visible to students: calls the function on made-up data
    trial: str  # hidden: `trial(answer, device)` returns an `Outcome` for fresh random inputs
    mistakes: Mapping[str, str] | None = None  # a wrong program, and the feedback that it earns
    explanation: str = ""
    points: float = 5


@dataclass(frozen=True, kw_only=True)
class Audit:
    """Find and mend three faults in one function: two that raise an error, and one silent."""

    repair: Repair
    raising: Sequence[str]  # the text of each line whose write PyTorch detects
    silent: str
    half_mended: str  # the function with only the silent fault left in it


Exercise = Choice | Locate | Repair | Audit
