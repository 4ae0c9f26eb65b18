"""Join the explorer's scripts into the single module that a widget or a page needs."""

from __future__ import annotations

import re
from importlib.resources import files

# In dependency order. They share one scope once joined, so their top-level names must differ.
_MODULES = (
    "dom.js",
    "source.js",
    "camera.js",
    "graph.js",
    "lanes.js",
    "details.js",
    "player.js",
    "explorer.js",
)
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./\w+\.js";\n', re.MULTILINE)


def script(entry: str) -> str:
    return "\n".join(_IMPORT.sub("", _read(name)) for name in (*_MODULES, entry))


def styles(*names: str) -> str:
    return "\n".join(map(_read, names))


def _read(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")
