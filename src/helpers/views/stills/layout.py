"""Run Graphviz: the `dot` program if there is one, else the copy inside pygraphviz."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

import graphviz


def dot_program() -> str | None:
    """Return the path of `dot`, or None when pygraphviz will do the work."""
    return shutil.which("dot")


def render(dot: str, file_format: str) -> bytes:
    """Lay out DOT text, and return it in a Graphviz format such as "svg", "png" or "json0"."""
    failure = "no `dot` program is on the PATH"
    if program := dot_program():
        try:
            return bytes(graphviz.pipe("dot", file_format, dot.encode(), quiet=True))
        except (subprocess.CalledProcessError, graphviz.ExecutableNotFound, OSError) as error:
            # A `dot` whose plugins were never registered is common, and pygraphviz needs none.
            failure = f"{program} failed ({error})"
    try:
        import pygraphviz
    except ImportError as error:
        raise RuntimeError(
            f"cannot draw a graph: {failure}, and pygraphviz cannot be imported; "
            "run `pip install 'pygraphviz>=2'` or install Graphviz"
        ) from error
    with _quiet_stderr():
        return bytes(pygraphviz.AGraph(string=dot).draw(format=file_format, prog="dot"))


@contextmanager
def _quiet_stderr() -> Iterator[None]:
    """The wheel's fontconfig warns about newer system settings, from C, which a cell shows red."""
    try:
        original = os.dup(2)
    except OSError:  # a windowed program has no stderr
        yield
        return
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)
