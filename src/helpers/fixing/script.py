"""A script as the subject of trial runs."""

from __future__ import annotations

import builtins
import os
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from .files import SourceFile
from .measurements import Result

_NOT_THE_USERS = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]))


class Script:
    def __init__(self, name: str, arguments: Sequence[str]) -> None:
        self.name, self.arguments, self._path = name, arguments, os.path.abspath(name)
        self.originals = {self._path: SourceFile.read(self._path)}

    def run(self, texts: Mapping[str, str]) -> None:
        """Run it as `python` would. Writes are contained, so only this process sees the edits."""
        for name, text in texts.items():
            Path(name).write_bytes(SourceFile.read(name).encode(text))
            os.utime(name, (0, 0))  # so that no compiled file can pass for it
        folder = Path(self.name).resolve().parent
        for name in os.listdir(folder):  # its `profile.py` is not the one that we have imported
            sys.modules.pop(name.removesuffix(".py") if name.endswith(".py") else "", None)
        sys.argv = [self.name, *self.arguments]
        sys.path[: 0 if sys.flags.safe_path else 1] = [str(folder)]
        main = sys.modules["__main__"] = ModuleType("__main__")
        loader = SourceFileLoader("__main__", self._path)
        vars(main).update(__file__=self._path, __loader__=loader, __builtins__=builtins)
        exec(loader.source_to_code(loader.get_data(self._path), self._path), vars(main))

    def files(self) -> list[str]:
        modules = [one for one in list(sys.modules.values()) if type(one) is ModuleType]
        files = [vars(module).get("__file__") for module in modules]
        return [file for file in files if isinstance(file, str) and _is_the_users(file)]

    def editable(self, first: Result) -> dict[str, str]:
        for name in first.files:
            with suppress(OSError):  # the program may have made it, in its scratch folder
                self.originals.setdefault(name, SourceFile.read(name))
        return {name: self.originals[name].text for name in first.files if name in self.originals}


def _is_the_users(file: str) -> bool:
    if not file.endswith(".py") or file.startswith(_NOT_THE_USERS) or not os.path.isabs(file):
        return False
    if _is_installed(file) or _is_installed(os.path.realpath(file)):  # resolving is slow
        return False
    # `pip install --target` puts packages in a folder of any name.
    homes = [Path(entry) for entry in sys.path[1:] if entry and Path(file).is_relative_to(entry)]
    return os.path.isfile(file) and not any(any(home.glob("*.dist-info")) for home in homes)


def _is_installed(file: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))
