"""Tell what a student wrote from what they were handed, and find answers under other names."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from difflib import SequenceMatcher

from ..key import Key, Question
from .statements import Statement, statements

LABELLED_LINE = re.compile(r"^.*?(?:# |\*\*)([A-Z]\d\d)(?:\*\*.*| *)$", re.MULTILINE)
MAX_GAP = 3  # from one labelled line of a program to the next
ASSIGNED = re.compile(r"\s*(\w+)\s*(?::\s*str\s*)?[=:]+(.*)", re.DOTALL)


def own_statements(cells: dict[str, str], key: Key) -> list[Statement]:
    """Drop the visible tests and every untouched starter, wherever the student left a copy.

    Otherwise a duplicate of the starter further down would replace their answer.
    """
    checks = [check for question in key.questions for check in question.checks]
    tests = {statement.form for check in checks for statement in statements(check)}
    units = [unit for question in key.questions for unit in starter_units(question)]
    forms = [{statement.form for statement in unit} for unit in units]
    kept: list[Statement] = []
    for place, source in cells.items():
        present = [(each.form, each) for each in statements(source, place)]
        held = {form for form, _ in present}
        handed_out = tests.union(*(unit for unit in forms if unit <= held))
        kept += [each for form, each in present if form not in handed_out and not is_prose(each)]
    # A student who redefines only a starter's helper still needs the rest of it, so it runs first.
    theirs = functions(kept)
    needed = [unit for unit in units if len(unit) > 1 and functions(unit).keys() & theirs.keys()]
    return [*(statement for unit in needed for statement in unit), *kept]


def starter_units(question: Question) -> list[list[Statement]]:
    """Split a starter into what is answered as one: each blank, or a function and its helpers."""
    parsed = list(statements(question.starter, "the starter"))
    return [parsed] if question.behaviours else [[each] for each in parsed]


def is_prose(statement: Statement) -> bool:
    """Say whether it is a bare string, which is what a text cell becomes in a script."""
    match statement.tree:
        case ast.Module([ast.Expr(ast.Constant())]):
            return True
    return False


def functions(code: Iterable[Statement]) -> dict[str, str]:
    """Return each function's source by name. Judge by the text, so that a broken one counts."""
    found = ((re.search(r"^(?:def|class)\s+(\w+)", s.source, re.MULTILINE), s) for s in code)
    return {match[1]: statement.source for match, statement in found if match}


def renamed_functions(code: list[Statement], key: Key) -> dict[str, list[str]]:
    """Find copies such as `score_fixed`, by their name or their body. A helper is not a copy."""
    starters = {name: question.starter for name, question in key.repairs.items()}
    given = functions(each for starter in starters.values() for each in statements(starter))
    defined = functions(code)
    answers = "\n".join(source for name, source in defined.items() if name in given)
    aliases: dict[str, list[str]] = {}
    for name, source in reversed(defined.items()):
        if starters and name not in given and not re.search(rf"\b{name}\b", answers):
            likeness = {each: alike(words(source), words(starters[each])) for each in starters}
            closest = next(
                (n for n in starters if n in name), max(likeness, key=likeness.__getitem__)
            )
            if closest in name or likeness[closest] > 0.7:
                aliases.setdefault(closest, []).append(name)
    return aliases


def words(source: str) -> list[str]:
    return re.findall(r"\w+", re.sub(r"#.*", "", source))[:2000]


def alike(first: list[str] | str, second: list[str] | str) -> float:
    return SequenceMatcher(None, first, second, autojunk=False).ratio()


def assignment(statement: Statement, variables: set[str]) -> tuple[str, str] | None:
    """Read `name = text` even if it is not valid Python, or the name has a slip in it."""
    if not (match := ASSIGNED.match(statement.source)):
        return None
    name, text = match[1].casefold(), re.sub(r"(?<=\w) +#.*", "", match[2]).strip()
    same_question = [each for each in variables if digits(each) == digits(name)]
    closest = max(sorted(same_question), key=lambda each: alike(each, name), default="")
    return (closest, text) if alike(closest.casefold(), name) > 0.8 else None


def digits(name: str) -> list[str]:
    return re.findall(r"\d+", name)


def labelled_lines(text: str) -> dict[str, dict[str, str]]:
    """Return, for each label in a handout, the labelled lines of its program or list of options."""
    found: dict[str, dict[str, str]] = {}
    listing: dict[str, str] = {}
    end = 0
    for match in LABELLED_LINE.finditer(text):
        if text.count("\n", end, match.start()) > MAX_GAP:
            listing = {}
        listing[match[1]], end = match[0], match.end()
        found.setdefault(match[1], listing)
    return found
