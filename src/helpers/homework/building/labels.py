"""Labels for lines and options, such as K47.

They stand in for line numbers and letters. JupyterLab hides line numbers, an added line would
shift them, and another seed's "line 9" or "b" would often be right by luck.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass
from random import Random

from ..errors import HomeworkError

LETTERS = "ABCDEFGHJKLMNPRSTUVWXYZ"
COMMENT_COLUMN = 80


class Labels:
    """Hands out each label once."""

    def __init__(self, rng: Random) -> None:
        self._unused = [f"{letter}{number}" for letter in LETTERS for number in range(10, 100)]
        rng.shuffle(self._unused)

    def draw(self) -> str:
        return self._unused.pop()


@dataclass(frozen=True)
class Listing:
    """A program with a label in a comment on each simple statement."""

    source: str
    labelled: str
    by_line: dict[int, str]  # every line of a statement maps to the statement's label

    def label_of(self, text: str) -> str:
        """Return the label of the one line that reads exactly so."""
        lines = [line.strip() for line in self.source.splitlines()]
        if lines.count(text) != 1:
            raise HomeworkError(f"{text!r} should be exactly one line of the program.")
        return self.label_at(lines.index(text) + 1)

    def label_at(self, line: int) -> str:
        if line not in self.by_line:
            raise HomeworkError(
                f"The answer is line {line}, but a line that opens a block gets no label. "
                "Put the operation on a line of its own."
            )
        return self.by_line[line]


def label_lines(source: str, labels: Labels) -> Listing:
    lines = source.splitlines()
    simple = [
        node
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.stmt) and not hasattr(node, "body")
    ]
    by_line: dict[int, str] = {}
    column = max((len(line) for line in lines if len(line) <= COMMENT_COLUMN), default=0)
    for node in sorted(simple, key=lambda node: node.lineno):
        # Only a statement's last line is sure to be outside a string and to have no backslash.
        last = node.end_lineno or node.lineno
        if last not in by_line:
            label = labels.draw()
            by_line |= dict.fromkeys(range(node.lineno, last + 1), label)
            lines[last - 1] = f"{lines[last - 1]:<{column}}  # {label}"
    return Listing(source, "\n".join(lines), by_line)
