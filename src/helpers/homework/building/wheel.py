"""Pack the installed package into a wheel, for a grading machine that has nowhere to fetch it.

A build tool would need the project's source tree and the network, and an instructor who installed
a wheel has neither.
"""

from __future__ import annotations

import base64
import hashlib
from importlib.metadata import distribution
from pathlib import Path

from ..lms.returns import zipped

PACKAGE = Path(__file__).parents[2]
LEFT_OUT = {"__pycache__", "shipped_notebooks", "shipped_docs"}
WHEEL = "Wheel-Version: 1.0\nGenerator: autograd-clinic\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def wheel() -> tuple[str, bytes]:
    """Return the name of the file, and its contents."""
    installed = distribution("autograd-clinic")
    stem = f"autograd_clinic-{installed.version}"
    info = f"{stem}.dist-info"
    files = {
        f"autograd_clinic/{path.relative_to(PACKAGE).as_posix()}": path.read_bytes()
        for path in sorted(PACKAGE.rglob("*"))
        if path.is_file() and LEFT_OUT.isdisjoint(path.relative_to(PACKAGE).parts)
    }
    metadata = installed.read_text("METADATA") or installed.read_text("PKG-INFO") or ""
    files[f"{info}/METADATA"] = metadata.encode()
    files[f"{info}/WHEEL"] = WHEEL.encode()
    licences = [f"licenses/{name}" for name in installed.metadata.get_all("License-File") or []]
    for name in ["entry_points.txt", *licences]:
        if text := installed.read_text(name):
            files[f"{info}/{name}"] = text.encode()
    record = [f"{name},sha256={checksum(data)},{len(data)}" for name, data in files.items()]
    files[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,\n"]).encode()
    return f"{stem}-py3-none-any.whl", zipped(files)


def checksum(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
