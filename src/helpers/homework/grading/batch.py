"""Grade a class, keeping each result as it comes so that an interrupted batch resumes."""

from __future__ import annotations

import hashlib
import json
import os
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

from pydantic import TypeAdapter

from ..errors import HomeworkError
from ..key import Key
from ..lms.submissions import Submission
from .limits import Limits
from .marking import GRADED, grade_uploads
from .work import MAX_FILES, MAX_MEGABYTES

PROGRESS = ".progress"


@dataclass(frozen=True)
class Result:
    """What is kept of one student's grading. It is a cache: one that cannot be read is redone."""

    status: str
    notes: list[str]
    scores: dict[str, float]  # by question
    details: str
    seconds: float
    limits: Limits

    @property
    def total(self) -> float:
        return sum(self.scores.values())


def claim_folder(folder: Path, key: Key) -> None:
    """Make the results folder, unless it holds something other than this assignment's results."""
    marker = folder / PROGRESS / f"edition-{key.edition}"
    if folder.exists() and not marker.exists() and (folder.is_file() or any(folder.iterdir())):
        raise HomeworkError(
            f"{folder} holds files that are not this assignment's results. Choose another --out."
        )
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.touch()


def fingerprint(submission: Submission, key: Key) -> str:
    """A result stands for as long as the files, the key and the grader are the same."""
    digest = hashlib.sha256(f"{version('autograd-clinic')}{key.to_json()}".encode())
    for upload in submission.uploads[:MAX_FILES]:
        digest.update(upload.name.encode())
        # A file that cannot be read is reported when it is graded.
        with suppress(Exception), upload.open() as stream:
            digest.update(stream.read(MAX_MEGABYTES * 2**20))
    return digest.hexdigest()


def grade_or_recall(
    submission: Submission, key: Key, limits: Limits, folder: Path
) -> tuple[Result, bool]:
    """Return the result, and whether it was kept from an earlier run."""
    file = folder / PROGRESS / f"{fingerprint(submission, key)}.json"
    with suppress(OSError, ValueError):
        result = TypeAdapter(Result).validate_json(file.read_bytes())
        # Other limits give a submission that was stopped another chance.
        if result.status == GRADED or result.limits == limits:
            return result, True
    started = time.monotonic()
    marked = grade_uploads(submission.uploads, key, limits)
    scores = {name: marked.results.get_score(name) for name in marked.results.test_files}
    seconds = time.monotonic() - started
    notes, details = list(map(printable, marked.notes)), printable(marked.results.summary())
    result = Result(marked.status, notes, scores, details, seconds, limits)
    write_whole(file, json.dumps(asdict(result)).encode())
    return result, False


def printable(text: str) -> str:
    """Text from a student's process may hold terminal escapes or lone surrogates."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def write_whole(path: Path, data: bytes) -> None:
    """Write a file so that an interruption leaves the old one, never half of the new."""
    partial = path.with_name(f".{path.name}.part")
    partial.write_bytes(data)
    os.replace(partial, path)
