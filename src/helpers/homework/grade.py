"""`homework grade`: from an LMS download to scores, feedback and a filled-in gradebook."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from tqdm import tqdm

from .errors import HomeworkError
from .grading.batch import Result, claim_folder, grade_or_recall, write_whole
from .grading.limits import Limits
from .grading.marking import GRADED, check_key
from .grading.reports import write_reports
from .key import Key, read_key
from .lms.gradebook import Filled, fill, read_gradebook
from .lms.spreadsheet import Dialect, to_bytes
from .lms.submissions import Submission, open_download, sort_by_student

FILLED_FILE, UNMATCHED_FILE = "gradebook-filled.csv", "unmatched.csv"


def grade(
    assignment: Path,
    download: Path,
    out: Path,
    *,
    limits: Limits,
    export: Path | None = None,
    column: str | None = None,
) -> str:
    """Grade every submission, write the results under `out`, and return a summary."""
    key = read_key(assignment)
    gradebook = read_gradebook(export) if export else None
    if gradebook:
        if gradebook.path.resolve() == (out / FILLED_FILE).resolve():
            raise HomeworkError(f"{export} would be replaced. Give the original export instead.")
        # A trial run, so that a wrong column is refused before the long wait.
        fill(gradebook, {}, out_of=key.points, title=key.title, column=column)

    with open_download(download, ignoring=out) as uploads:
        submissions, strays = sort_by_student(uploads)
        if not submissions:
            raise HomeworkError(f"{download} holds no notebooks.")
        check_key(key)
        claim_folder(out, key)
        graded, recalled = [], 0
        for submission in tqdm(submissions, desc="Grading", unit="student", mininterval=0):
            result, was_kept = grade_or_recall(submission, key, limits, out)
            graded.append((submission, result))
            recalled += was_kept

    write_reports(graded, key, out)
    lines = summary(graded, key, recalled)
    lines += listing("Passed over, as they are nobody's notebook", strays)
    lines.append(f"Scores: {out / 'grades.csv'}\nFeedback: {out / 'feedback'}")
    if gradebook:
        scores = {submission.student: result.total for submission, result in graded}
        filled = fill(gradebook, scores, out_of=key.points, title=key.title, column=column)
        lines += write_gradebook(filled, out)
    elif (out / FILLED_FILE).exists():
        lines.append(f"{out / FILLED_FILE} is from an earlier run. Give --gradebook to renew it.")
    return "\n".join(lines)


def summary(graded: list[tuple[Submission, Result]], key: Key, recalled: int) -> list[str]:
    statuses = Counter(result.status for _, result in graded)
    counts = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
    mean = sum(result.total for _, result in graded) / len(graded)
    lines = [f"{key.title}: {counts}. The mean is {mean:.1f} of {key.points:g}."]
    if recalled:
        lines.append(f"Kept from an earlier run: {recalled}.")
    noted = [(s.student, r) for s, r in graded if r.notes]
    failed = [f"{who}: {r.status}. {' '.join(r.notes)}" for who, r in noted if r.status != GRADED]
    others = [f"{who}: {' '.join(r.notes)}" for who, r in noted if r.status == GRADED]
    return (
        lines + listing("Scored 0, as they could not be graded", failed) + listing("Notes", others)
    )


def write_gradebook(filled: Filled, out: Path) -> list[str]:
    unmatched = [[str(student), reason] for student, reason in filled.unmatched.items()]
    absent = [[name, "in the gradebook, with no matching submission"] for name in filled.absent]
    write_whole(out / FILLED_FILE, filled.data)
    table = [["student", "problem"], *unmatched, *absent]
    write_whole(out / UNMATCHED_FILE, to_bytes(table, Dialect()))
    return [
        f"Gradebook: {out / FILLED_FILE}",
        *(f"  {note}" for note in filled.notes),
        *listing("Submissions that could not be matched", [": ".join(row) for row in unmatched]),
        *listing("In the gradebook with no matching submission, left unchanged", filled.absent),
    ]


def listing(heading: str, items: list[str]) -> list[str]:
    return [f"{heading} ({len(items)}):", *(f"  {item}" for item in items)] if items else []
