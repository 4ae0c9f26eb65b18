"""Writes a change to a file as a diff, for reading and for `git apply`."""

from __future__ import annotations

import base64
import difflib
import hashlib
import io
import os
import string
import zlib
from pathlib import Path

from .files import SourceFile

_BYTES_PER_LINE = 52  # of git's binary patches, where a letter gives each line's length


def text_diff(name: str, old: str, new: str, context: int = 3) -> str:
    # `str.splitlines` would also split at a form feed, where git does not.
    before, after = (list(io.StringIO(text, newline="\n")) for text in (old, new))
    end = "\t" * (" " in name)
    lines = difflib.unified_diff(before, after, f"a/{name}{end}", f"b/{name}{end}", n=context)
    return "".join(x if x.endswith("\n") else f"{x}\n\\ No newline at end of file\n" for x in lines)


def git_diff(file: SourceFile, text: str) -> str:
    """Return a diff that `git apply` takes in the current folder, when it is sent as UTF-8."""
    name, new = Path(os.path.relpath(os.path.realpath(file.path))).as_posix(), file.encode(text)
    before, after = (data.decode("utf-8", "surrogateescape") for data in (file.data, new))
    diff = text_diff(name, before, after)
    if any("\udc80" <= character <= "\udcff" for character in diff):
        return _binary_diff(name, file.data, new)  # no UTF-8 text can match those lines
    return diff


def _binary_diff(name: str, old: bytes, new: bytes) -> str:
    # In this form, git reads a name from the top of the repository.
    here = Path.cwd()
    top = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)
    name = (here.relative_to(top) / name).as_posix()
    ids = [hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest() for data in (old, new)]
    lines = [f"diff --git a/{name} b/{name}", f"index {ids[0]}..{ids[1]}", "GIT binary patch"]
    lines.append(f"literal {len(new)}")
    packed, letters = zlib.compress(new), string.ascii_uppercase + string.ascii_lowercase
    for start in range(0, len(packed), _BYTES_PER_LINE):
        piece = packed[start : start + _BYTES_PER_LINE]
        lines.append(letters[len(piece) - 1] + base64.b85encode(piece, pad=True).decode())
    return "\n".join(lines) + "\n\n"
