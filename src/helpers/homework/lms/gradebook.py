"""Read a Canvas or Moodle gradebook export, and fill one column of a copy."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..errors import HomeworkError
from .matching import Person, match_students, squash
from .spreadsheet import Dialect, readings, to_bytes
from .submissions import Student

Layout = Literal["Canvas gradebook", "Moodle grading worksheet", "Moodle gradebook"]

# Headings are compared in the form that `squash` gives them.
NAMES = ("student", "studentname", "fullname", "firstname", "lastname", "surname")
LOGINS = ("sisuserid", "sisloginid", "idnumber", "emailaddress", "username")
CANVAS_ITEM = re.compile(r"(.+?)\s*\(\d+\)")
MOODLE_ITEM = re.compile(r"(?:[^:]+:\s*)?(.+?)\s*\(Real\)", re.IGNORECASE)
# Three digits after the mark could be thousands or decimals.
NUMBER = re.compile(r"\d+([.,](\d\d?|\d{4,}))?(E\+?\d\d?)?", re.IGNORECASE)


@dataclass(frozen=True)
class Gradebook:
    path: Path
    layout: Layout
    rows: list[list[str]]
    header: int  # the index of the row of headings
    dialect: Dialect

    def column(self, *headings: str) -> int | None:
        found = (i for i, cell in enumerate(self.rows[self.header]) if squash(cell) in headings)
        return next(found, None)

    def cell(self, row: int, column: int | None) -> str:
        cells = self.rows[row]
        return plain(cells[column]) if column is not None and column < len(cells) else ""


@dataclass(frozen=True)
class Filled:
    data: bytes
    notes: list[str]
    unmatched: dict[Student, str]  # with the reason
    absent: list[str]  # in the gradebook, with no score from this batch


def plain(text: str) -> str:
    """Undo full-width characters and fixed spaces."""
    return unicodedata.normalize("NFKC", text).strip()


def read_gradebook(path: Path) -> Gradebook:
    if not path.is_file():
        raise HomeworkError(f"The gradebook {path} does not exist.")
    for rows, dialect in readings(path):
        for index, row in enumerate(rows):
            if layout := recognise({squash(cell) for cell in row}):
                gradebook = Gradebook(path, layout, rows, index, dialect)
                refuse_shifted_rows(gradebook)
                return gradebook
    raise HomeworkError(
        f"{path} has no row of Canvas or Moodle headings. Expected 'Student' and 'ID' (Canvas), "
        "'Identifier' and 'Grade' (Moodle's grading worksheet), or 'First name' and 'Last name' "
        "(Moodle's gradebook). Export it with the site's language set to English."
    )


def recognise(headings: set[str]) -> Layout | None:
    if "id" in headings and headings & {"student", "studentname", "sisloginid"}:
        return "Canvas gradebook"
    if {"identifier", "grade"} <= headings:
        return "Moodle grading worksheet"
    if "firstname" in headings and headings & {"lastname", "surname"}:
        return "Moodle gradebook"
    return None


def refuse_shifted_rows(gradebook: Gradebook) -> None:
    """A stray separator would put a score under the wrong heading."""
    width = len(gradebook.rows[gradebook.header])
    for index in range(gradebook.header + 1, len(gradebook.rows)):
        if any(cell.strip() for cell in gradebook.rows[index][width:]):
            raise HomeworkError(
                f"{gradebook.path}, row {index + 1}, has more cells than there are headings. "
                f"Put quotes around any value that contains {gradebook.dialect.separator!r}."
            )


def people(gradebook: Gradebook) -> list[Person]:
    """Return the students, passing over rows such as Canvas's 'Points Possible'."""
    headings = [squash(cell) for cell in gradebook.rows[gradebook.header]]
    id_column = gradebook.column("id", "identifier")
    found = []
    for row in range(gradebook.header + 1, len(gradebook.rows)):
        cells = {heading: gradebook.cell(row, i) for i, heading in enumerate(headings)}
        name = " ".join(cells[heading] for heading in NAMES if cells.get(heading))
        logins = tuple(cells[heading] for heading in LOGINS if cells.get(heading))
        identifier = gradebook.cell(row, id_column)
        repeats_header = [squash(cell) for cell in gradebook.rows[row]] == headings
        has_two_names = sum(bool(cells.get(heading)) for heading in NAMES) > 1
        is_listed = re.search(r"\d", identifier) or logins or has_two_names
        if is_listed and not repeats_header:
            found.append(Person(row, name or identifier, identifier, logins))
    return found


def score_column(gradebook: Gradebook, wanted: str | None, title: str) -> int | None:
    """Return the column to fill, or None when a new one is to be added."""
    if wanted is None and gradebook.layout == "Moodle grading worksheet":
        return gradebook.column("grade")
    headings = [cell.strip() for cell in gradebook.rows[gradebook.header]]
    name = squash(wanted or title)
    found = [i for i, heading in enumerate(headings) if name == squash(heading)] or [
        i for i, heading in enumerate(headings) if name == squash(item_name(heading) or "")
    ]
    if len(found) == 1:
        return found[0]
    if wanted is None and not found:
        return None
    choices = [headings[i] for i in found] or [h for h in headings if item_name(h)] or headings
    raise HomeworkError(
        f"{gradebook.path} has {'several columns' if found else 'no column'} called "
        f"{wanted or title!r}. Give --column one of: {', '.join(map(repr, choices))}."
    )


def item_name(heading: str) -> str | None:
    match = CANVAS_ITEM.fullmatch(plain(heading)) or MOODLE_ITEM.fullmatch(plain(heading))
    return match[1] if match else None


def points_possible_row(gradebook: Gradebook) -> int | None:
    rows = range(gradebook.header + 1, len(gradebook.rows))
    return next((r for r in rows if "pointspossible" in map(squash, gradebook.rows[r])), None)


def maximum(gradebook: Gradebook, roster: list[Person], column: int) -> float | None:
    """Return what the LMS marks a column out of, where the export says."""
    if (possible := points_possible_row(gradebook)) is not None:
        cells = {possible: gradebook.cell(possible, column)}
    else:
        source = gradebook.column("maximumgrade")
        cells = {person.row: gradebook.cell(person.row, source) for person in roster}
    maxima = {read_maximum(gradebook, row, text) for row, text in cells.items() if text}
    if len(maxima) > 1:
        listed = " and ".join(f"{value:g}" for value in sorted(maxima))
        raise HomeworkError(f"{gradebook.path} gives the maximum grade as both {listed}.")
    return maxima.pop() if maxima else None


def read_maximum(gradebook: Gradebook, row: int, text: str) -> float:
    if not NUMBER.fullmatch(text):
        raise HomeworkError(
            f"{gradebook.path}, row {row + 1}: the maximum grade {text!r} is not a plain "
            "number. Write it as 20 or 20.00, or choose another column with --column."
        )
    return float(text.replace(",", "."))


def decimal_mark(gradebook: Gradebook) -> str:
    marks = [
        match[1]
        for row in gradebook.rows
        for cell in row
        if (match := re.fullmatch(r"\d+([.,])\d\d?", cell.strip()))
    ]
    if marks:
        return max(".,", key=marks.count)
    return "," if gradebook.dialect.separator == ";" else "."


def fill(
    gradebook: Gradebook,
    scores: Mapping[Student, float],
    *,
    out_of: float,
    title: str,
    column: str | None = None,
) -> Filled:
    rows = [list(row) for row in gradebook.rows]
    roster = people(gradebook)
    mark = decimal_mark(gradebook)
    notes = []

    def put(row: int, index: int, text: str) -> None:
        rows[row] += [""] * (index + 1 - len(rows[row]))
        rows[row][index] = text

    def written(number: float) -> str:
        return f"{number:g}".replace(".", mark)

    target = score_column(gradebook, column, title)
    if target is None:
        target = len(rows[gradebook.header])
        for row in range(gradebook.header, len(rows)):
            if rows[row]:
                put(row, target, "")
        put(gradebook.header, target, title)
        if (possible := points_possible_row(gradebook)) is not None:
            put(possible, target, written(out_of))
        notes.append(f"Added the column {title!r}. To fill an existing one, give --column.")

    system = {"Canvas gradebook": "canvas", "Moodle grading worksheet": "moodle"}
    matched, unmatched = match_students(list(scores), roster, system.get(gradebook.layout))
    scale = maximum(gradebook, roster, target) or out_of
    for student, person in matched.items():
        put(person.row, target, written(round(scores[student] * scale / out_of, 2)))

    heading = rows[gradebook.header][target].strip()
    notes.append(f"Filled in {len(matched)} of {len(roster)} under {heading!r}, out of {scale:g}.")
    if replaced := sum(gradebook.cell(p.row, target) not in ("", "-") for p in matched.values()):
        notes.append(f"{replaced} of these had a grade already, which the copy replaces.")
    absent = [person.name for person in roster if person not in matched.values()]
    return Filled(to_bytes(rows, gradebook.dialect), notes, unmatched, absent)
