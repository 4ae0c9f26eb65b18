"""Find the student's notebook among their files, and take from it the code to run."""

from __future__ import annotations

import io
import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..errors import UnreadableSubmission
from ..key import METADATA, Key
from ..lms.spreadsheet import decode
from ..lms.submissions import Upload, files_in_zip
from .handout import defines, without_handout

MAX_MEGABYTES = 50
MAX_FILES = 200
MAX_ZIP_DEPTH = 2
SCRIPT_CELL = re.compile(r"^# (?:%%|In\[).*$", re.MULTILINE)
NEVER_WORK = re.compile(r"\.(pdf|html?|png|jpe?g|docx|pt|pth|npy|csv)$", re.IGNORECASE)


@dataclass(frozen=True)
class Work:
    """The code of one notebook."""

    file: str
    cells: dict[int, str]  # by position in the notebook, from 1
    edition: str | None = None
    notes: tuple[str, ...] = ()


def find_work(uploads: Sequence[Upload], key: Key) -> Work:
    """Return the file that answers most questions, whatever it is called. Ties go to the later."""
    found: list[Work] = []
    problems: list[str] = []
    for count, item in enumerate(read_all(uploads)):
        if count == MAX_FILES:
            raise UnreadableSubmission(f"It holds more than {MAX_FILES} files.")
        if isinstance(item, Work):
            found.append(replace(item, cells=without_handout(item.cells, key)))
        else:
            problems.append(item)
    if not found:
        names = ", ".join(upload.name for upload in uploads[:5]) or "nothing"
        raise UnreadableSubmission(" ".join(problems[:3]) or f"There is no notebook, only {names}.")

    best = max(found, key=lambda work: (len(answered(work, key)), upload_order(work.file)))
    notes = problems[:3]
    if len(found) > 1:
        notes.append(f"Of {len(found)} files of code, {best.file} was graded.")
    if best.edition not in (None, key.edition):
        notes.append("This notebook was made for another assignment or seed.")
    return replace(best, notes=tuple(notes))


def upload_order(name: str) -> tuple[bool, list[int], str]:
    """Notebooks outrank scripts, and higher numbers are later: Canvas numbers each upload."""
    return not name.endswith(".py"), [int(n) for n in re.findall(r"\d{1,18}", name)], name


def read_all(uploads: Sequence[Upload], depth: int = 0) -> Iterator[Work | str]:
    """Yield each file's code, or a sentence on why it could not be read."""
    for upload in uploads:
        if NEVER_WORK.search(upload.name):
            continue
        try:
            with upload.open() as stream:
                data = stream.read(MAX_MEGABYTES * 2**20 + 1)
            if len(data) > MAX_MEGABYTES * 2**20:
                yield f"{upload.name} is larger than {MAX_MEGABYTES} MB."
            elif not data.startswith(b"PK"):
                yield read_code(upload.name, data)
            elif depth == MAX_ZIP_DEPTH:
                yield f"{upload.name} is zipped too many times over."
            else:
                inner = files_in_zip(zipfile.ZipFile(io.BytesIO(data)))
                inner = [replace(file, parts=upload.parts + file.parts) for file in inner]
                yield from read_all(inner, depth + 1)
        except Exception as error:  # Each compression method has error classes of its own.
            yield f"{upload.name} could not be read ({error})."


def read_code(name: str, data: bytes) -> Work | str:
    text = re.sub(r"\r\n?", "\n", decode(data)[0])
    if not text.strip():
        return f"{name} is empty."
    if name.lower().endswith(".py") and not text.lstrip().startswith("{"):
        return Work(name, dict(enumerate(SCRIPT_CELL.split(text), start=1)))
    try:
        notebook = json.loads(text)
        cells = {
            number: re.sub(r"\r\n?", "\n", "".join(cell.get("source") or ""))
            for number, cell in enumerate(notebook["cells"], start=1)
            if cell.get("cell_type") == "code"
        }
        edition = (notebook.get("metadata") or {}).get(METADATA, {}).get("edition")
    except json.JSONDecodeError as error:
        return f"{name} is damaged or is not a notebook: its JSON breaks at line {error.lineno}."
    except (AttributeError, KeyError, TypeError):
        return f"{name} is not a notebook: it has no list of cells."
    return Work(name, cells, edition)


def answered(work: Work, key: Key) -> set[str]:
    return {name for name in key.variables if any(defines(c, name) for c in work.cells.values())}
