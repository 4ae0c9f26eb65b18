"""The rubric of an audit's repair, in which each fault earns its points alone."""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .key import Question


def with_item_per_fault(question: Question, half_mended: str, *, raising_points: float) -> Question:
    """Give each fault an item, which tolerates every program in which that fault is mended.

    `half_mended` has only the silent fault, and differs from the starter by a line for each other.
    The question's last item becomes the silent fault's.
    """
    silent = question.behaviours[-1]
    starter = re.sub(r" +# [A-Z]\d\d$", "", question.starter, flags=re.MULTILINE)
    pairs = zip(half_mended.splitlines(), starter.splitlines(), strict=True)
    faulty = {sound: line for sound, line in pairs if sound != line}
    choices = [left for count in range(len(faulty) + 1) for left in combinations(faulty, count)]

    def unmended(program: str, left: tuple[str, ...]) -> str:
        return "\n".join(faulty[line] if line in left else line for line in program.splitlines())

    # The explanation has a sentence for each fault, which names its tensor. The silent one is last.
    *loud, quiet = re.split(r"(?<=\.) (?=[A-Z])", silent.explanation)

    def why(line: str) -> str:
        tensor = re.split(r"\W", line)[0]
        return " ".join([f"It is `{line}`.", *(each for each in loud if f"`{tensor}`" in each)])

    raising = [
        replace(
            silent,
            description=f"The {which} fault that raises is mended",
            points=raising_points / len(faulty),
            tolerated=[
                unmended(program, left)
                for left in choices
                for program in [half_mended, question.solution]
                if sound not in left and (left or program is half_mended)
            ],
            explanation=why(faulty[sound].strip()),
        )
        for which, sound in zip(["first", "second"], faulty, strict=True)
    ]
    tolerated = [unmended(question.solution, left) for left in choices if left]
    last = replace(silent, description="The silent fault is mended", tolerated=tolerated)
    return replace(question, rubric=[*raising, replace(last, explanation=quiet)])
