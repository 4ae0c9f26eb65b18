"""The student's notebook, the solution notebook and the rubric, all from the same sections."""

from __future__ import annotations

from collections.abc import Sequence

import nbformat

from ..key import METADATA, Key, Question
from .questions import Cell, Section, markdown

SETUP = """\
import torch
import torch.nn.functional as F
from torch import nn

from autograd_clinic import record"""
INTRODUCTION = """\
# {title}

{count} on PyTorch's in-place error, for {points:g} points. Everything runs on the CPU.

- Answer in the cells provided, and keep the names of their variables and functions.
- Where a question asks for a line or an option, give its label in quotes, such as `"Q00"`. A \
line's label is the comment at its end.
- Code is graded by what it computes on inputs that you have not seen, so any correct approach \
earns the points. Making an error go away does not: the gradients must be right.
- The visible tests are for your own use, and earn nothing. They fail until you have answered.
- Use the course's tools if your instructor allows it: run `%load_ext autograd_clinic`, then put \
`%%diagnose` at the top of a cell."""
CLOSING = """\
## Hand in

Restart the kernel and run all cells, to see what the grader will see. Then save this notebook and \
upload the `.ipynb` file. Only the notebook is graded, so keep all your code in it. On Binder, \
download it first: nothing there is kept."""


def plural(count: float, noun: str) -> str:
    return f"{count:g} {noun}{'' if count == 1 else 's'}"


def notebook(key: Key, sections: Sequence[Section], *, solved: bool) -> str:
    count = plural(len(sections), "question")
    title = f"{key.title}: solution" if solved else key.title
    cells = [markdown(INTRODUCTION.format(title=title, count=count, points=key.points))]
    cells.append(Cell(key.setup))
    for number, section in enumerate(sections, start=1):
        question = section.question
        heading = f"## {number}. {question.title} ({plural(question.points, 'point')})"
        first, *rest = section.cells
        cells += [markdown(f"{heading}\n\n{first.source}"), *rest]
        if solved:
            cells.append(markdown(rubric_table(question)))
    cells.append(markdown(CLOSING))

    document = nbformat.v4.new_notebook()
    document.metadata = {
        "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
        "language_info": {"name": "python"},
        METADATA: {"edition": key.edition},
    }
    for index, cell in enumerate(cells):
        make = nbformat.v4.new_code_cell if cell.is_code else nbformat.v4.new_markdown_cell
        source = cell.solution if solved and cell.solution else cell.source
        metadata = {"tags": ["raises-exception"]} if cell.raises else {}
        document.cells.append(make(source, id=f"cell-{index}", metadata=metadata))
    return str(nbformat.writes(document)) + "\n"


def rubric_table(question: Question) -> str:
    rows = ["| Points | For | Key |", "|---|---|---|"]
    for item in question.rubric:
        labels = " or ".join(getattr(item, "accepted", []))
        cells = [f"{item.points:g}", item.description, f"**{labels}** " * bool(labels)]
        cells[2] += item.explanation
        rows.append(f"| {' | '.join(' '.join(c.split()).replace('|', '&#124;') for c in cells)} |")
    return "\n".join(rows)


def rubric(key: Key) -> str:
    parts = [
        f"# Rubric: {key.title}",
        f"{plural(key.points, 'point')}. Each row is all or nothing.",
    ]
    for question in key.questions:
        parts += [f"## {question.name}. {question.title}", rubric_table(question)]
    return "\n\n".join(parts) + "\n"
