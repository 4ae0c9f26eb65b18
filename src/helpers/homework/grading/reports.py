"""Write a class's scores, and each student's feedback."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from ..key import Key
from ..lms.spreadsheet import Dialect, to_bytes
from ..lms.submissions import Student, Submission
from .batch import Result, write_whole


def feedback_names(students: Sequence[Student]) -> dict[Student, str]:
    """Name a file for each student that is safe, and distinct, on every file system."""
    names: dict[Student, str] = {}
    taken: set[str] = set()
    for student in students:
        stem = re.sub(r"\W+", "-", f"{student.name[:50]} {student.id[:20]}").strip("-") or "student"
        name, copy = f"{stem}-feedback.txt", 1
        while name.casefold() in taken:
            copy += 1
            name = f"{stem}-{copy}-feedback.txt"
        taken.add(name.casefold())
        names[student] = name
    return names


def write_reports(graded: Sequence[tuple[Submission, Result]], key: Key, folder: Path) -> None:
    """Write `grades.csv` and a feedback file for each student."""
    (folder / "feedback").mkdir(exist_ok=True)
    files = feedback_names([submission.student for submission, _ in graded])
    questions = [question.name for question in key.questions]
    rows = [
        ["student", "id", "score", "out_of", *questions]
        + ["status", "notes", "late", "seconds", "feedback"]
    ]
    for submission, result in graded:
        student, file = submission.student, f"feedback/{files[submission.student]}"
        heading = f"{key.title}: {student}\nScore: {result.total:g} of {key.points:g}"
        text = "\n\n".join([heading, *result.notes, result.details])
        write_whole(folder / file, f"{text}\n".encode())
        numbers = [result.total, key.points, *(result.scores[name] for name in questions)]
        rows.append(
            [student.name, student.id, *(f"{number:g}" for number in numbers), result.status]
            + [" ".join(result.notes), "late" * submission.late, f"{result.seconds:.1f}", file]
        )
    write_whole(folder / "grades.csv", to_bytes(rows, Dialect()))
