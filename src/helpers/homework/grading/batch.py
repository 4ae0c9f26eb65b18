"""Grade a class on every core, keeping each result as it comes so that a stopped run resumes."""

from __future__ import annotations

import hashlib
import json
import os
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from queue import LifoQueue

import psutil
from pydantic import TypeAdapter
from tqdm import tqdm

from ..errors import HomeworkError
from ..key import Key
from ..lms.matching import Student
from ..lms.submissions import Submission, Upload
from ..marks import GRADED, Result
from ..running.limits import Limits
from ..running.worker import Worker
from .submission import grade_uploads
from .work import MAX_FILES, MAX_MEGABYTES

PROGRESS = ".progress"
# Raise this when marking changes. A result that was kept under another number is made again.
PROGRESS_FORMAT = 3
MAX_WORKERS = 8
KEPT = TypeAdapter(tuple[Result, Limits])


def claim_folder(folder: Path, key: Key) -> None:
    """Make the results folder, unless it holds something other than this assignment's results."""
    marker = folder / PROGRESS / f"edition-{key.edition}"
    if folder.exists() and not marker.exists() and (folder.is_file() or any(folder.iterdir())):
        raise HomeworkError(
            f"{folder} holds files that are not this assignment's results. Choose another --out."
        )
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.touch()


def grade_all(
    submissions: Sequence[Submission],
    key: Key,
    variants: Mapping[Student, Key],
    limits: Limits,
    folder: Path,
) -> tuple[dict[Student, Result], int]:
    """Return the results, and how many of them were kept from an earlier run."""
    grader = hashlib.sha256(
        f"{PROGRESS_FORMAT}{version('autograd-clinic')}{key.to_json()}".encode()
    )
    files = {}
    for submission in submissions:
        # A result stands for as long as the files, the key and the grader are the same.
        uploads = submission.uploads[:MAX_FILES]
        digests = [digest(upload) for upload in uploads]
        submission.contents = "".join(sorted(set(digests)))
        edition = variants.get(submission.student, key).edition
        state = json.dumps([grader.hexdigest(), edition, digests, [u.name for u in uploads]])
        name = hashlib.sha256(state.encode()).hexdigest()
        files[submission.student] = folder / PROGRESS / f"{name}.json"
    results = {who: kept for who, file in files.items() if (kept := recall(file, limits))}
    recalled = len(results)
    workers = [Worker(limits) for _ in range(worker_count(limits))]
    idle: LifoQueue[Worker] = LifoQueue()
    for worker in workers:
        idle.put(worker)

    def grade(submission: Submission) -> None:
        worker, started, student = idle.get(), time.monotonic(), submission.student
        try:
            own = variants.get(student, key)
            result = grade_uploads(submission.uploads, key, own, worker)
        finally:
            idle.put(worker)
        results[student] = replace(result, seconds=time.monotonic() - started)
        kept = [asdict(results[student]), asdict(limits)]
        write_whole(files[student], json.dumps(kept).encode(errors="replace"))

    pool = ThreadPoolExecutor(len(workers))
    try:
        with tqdm(desc="Grading", unit="student", total=len(files), initial=recalled) as progress:
            waiting = [each for each in submissions if each.student not in results]
            for future in as_completed([pool.submit(grade, each) for each in waiting]):
                future.result()
                progress.update()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.close()
        pool.shutdown()
    return results, recalled


def worker_count(limits: Limits) -> int:
    """One for each core, as long as each could use all the memory that it is allowed."""
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
    room: int = psutil.virtual_memory().available // (limits.megabytes * 2**20)
    return max(1, min(cores or 1, room, MAX_WORKERS))


def digest(upload: Upload) -> str:
    # A file that cannot be read is reported when it is graded.
    with suppress(Exception), upload.open() as stream:
        return hashlib.sha256(stream.read(MAX_MEGABYTES * 2**20)).hexdigest()
    return "unreadable"


def recall(file: Path, limits: Limits) -> Result | None:
    with suppress(OSError, ValueError):
        result, used = KEPT.validate_python(json.loads(file.read_bytes()))
        # Other limits give a submission that was stopped another chance.
        if result.status == GRADED or used == limits:
            return result
    return None


def write_whole(path: Path, data: bytes) -> None:
    """Write a file so that an interruption leaves the old one, never half of the new."""
    partial = path.with_name(f".{path.name}.part")
    partial.write_bytes(data)
    os.replace(partial, path)
