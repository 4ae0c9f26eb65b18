"""Tell what a student wrote from what they were handed."""

from __future__ import annotations

import ast
import re

from IPython.core.inputtransformer2 import TransformerManager

from ..key import Key, Label, Question

CELL_MAGIC = re.compile(r"\A(\s*)%%.*")


def without_handout(cells: dict[int, str], key: Key) -> dict[int, str]:
    """Drop the visible tests and every untouched starter, wherever the student left a copy.

    Otherwise a duplicate of the starter further down would replace their answer.
    """
    checks = {check.strip() for question in key.questions for check in question.checks}
    units = [unit for question in key.questions for unit in starter_units(question)]
    kept = {}
    for number, source in cells.items():
        edited = without_units(source, units)
        if edited.strip() and source.strip() not in checks:
            kept[number] = edited
    # A student who redefines only a starter's helper still needs the rest of it, so it runs first.
    needed = [
        ast.unparse(statement)
        for unit in units
        if len(unit) > 1
        and any(defines(c, s.name) for c in kept.values() for s in unit if hasattr(s, "name"))
        for statement in unit
    ]
    return {0: "\n".join(needed), **kept} if needed else kept


def starter_units(question: Question) -> list[list[ast.stmt]]:
    """Each blank for a label is answered alone, but a function comes with its helpers."""
    parsed = statements(question.starter)
    return [[blank] for blank in parsed] if isinstance(question.rubric[0], Label) else [parsed]


def without_units(source: str, units: list[list[ast.stmt]]) -> str:
    """Blank out the units that a cell holds unchanged, whatever their comments and layout."""
    try:
        present = [(ast.dump(statement), statement) for statement in statements(source)]
    except RecursionError:
        return source
    held = {dump for dump, _ in present}
    dumps = [set(map(ast.dump, unit)) for unit in units]
    untouched = {dump for unit in dumps if unit <= held for dump in unit}
    lines = source.split("\n")
    for dump, statement in present:
        if dump in untouched:
            decorators = getattr(statement, "decorator_list", [])
            first = min(node.lineno for node in [statement, *decorators])
            last = statement.end_lineno or first
            lines[first - 1 : last] = [""] * (last - first + 1)
    return "\n".join(lines)


def statements(source: str) -> list[ast.stmt]:
    """Parse a cell, magics and all. A cell that does not parse has no statements."""
    # IPython would turn all that follows `%%diagnose` into one string.
    source = CELL_MAGIC.sub(r"\1", source)
    try:
        try:
            return ast.parse(source).body
        except SyntaxError:
            # IPython drops leading blank lines, which would shift the line numbers.
            blank_lines = len(source) - len(source.lstrip("\n"))
            return ast.parse("\n" * blank_lines + TransformerManager().transform_cell(source)).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def defines(source: str, variable: str) -> bool:
    """Judge by the text, so that a cell with a syntax error counts too."""
    pattern = rf"^[ \t]*((def|class)\s+{variable}\b|{variable}\s*=(?!=))"
    return re.search(pattern, source, re.MULTILINE) is not None
