"""The program that runs one student's code: `python -m THIS_MODULE FOLDER`.

It is never told an answer or a solution. It reports what the student's labels are and what their
functions computed, and the grader's own process marks that. So nothing that the notebook prints,
redefines or patches can earn a point.
"""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.text import SList
from traitlets.config import Config

from ...course.judging import observe
from ..trials import CPU, define_trial
from .evidence import EVIDENCE_FILE, JOB_FILE, MAX_TEXT, POSITION_FILE

# An endless loop in one function then costs only its question.
SECONDS_PER_TRIAL = 5
MAX_FILE_BYTES = 256 * 2**20
SKIPPED_LINE_MAGICS = {"pip", "conda", "mamba", "micromamba", "uv", "matplotlib"}
SKIPPED_CELL_MAGICS = {"bash", "sh", "script"}


class Shell(InteractiveShell):
    """IPython without a screen, which passes over `%pip` and `!commands`.

    A student's `!pip install` is meant for their machine, and would change the grader's.
    """

    def system(self, cmd: str) -> None:
        pass

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> SList | str:
        return SList() if split else ""

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> Any:
        if magic_name in SKIPPED_CELL_MAGICS:
            return None
        return super().run_cell_magic(magic_name, line, cell)

    def run_line_magic(self, magic_name: str, line: str, _stack_depth: int = 1) -> Any:
        if magic_name in SKIPPED_LINE_MAGICS:
            return None
        return super().run_line_magic(magic_name, line, _stack_depth + 1)

    def showtraceback(self, *args: Any, **kwargs: Any) -> None:
        pass


def run_cells(
    shell: Shell, cells: dict[str, str], variables: list[str], position: Path
) -> dict[str, str]:
    """Run the cells as Run All would, but past errors. Return the error of each cell."""

    def run(number: str) -> BaseException | None:
        position.write_text(f"cell {number}")
        result = shell.run_cell(cells[number], store_history=True)
        error: BaseException | None = result.error_before_exec or result.error_in_exec
        return error

    errors = {number: error for number in cells if (error := run(number)) is not None}
    # A cell that was moved above one that it needs gets a second chance, which may add answers
    # but not replace them.
    answers = {name: shell.user_ns[name] for name in variables if name in shell.user_ns}
    if len(answers) < len(variables):
        for number in [n for n, error in errors.items() if isinstance(error, NameError)]:
            if run(number) is None:
                del errors[number]
        shell.user_ns.update(answers)
    return {number: f"{type(e).__name__}: {text_of(e)}" for number, e in errors.items()}


def text_of(value: object) -> str:
    try:
        return str(value)[:MAX_TEXT]
    except Exception:
        return ""


def limit_self(seconds: float) -> None:
    """Stop a disk from filling, and a loop from outliving a grader that was killed."""
    if sys.platform != "win32":
        import resource

        limits = {
            resource.RLIMIT_CPU: int(seconds) + 10,
            resource.RLIMIT_FSIZE: MAX_FILE_BYTES,
            resource.RLIMIT_CORE: 0,
        }
        for kind, limit in limits.items():
            with suppress(ValueError):  # A tighter limit is in force already.
                resource.setrlimit(kind, (limit, limit))


def main(folder: Path) -> None:
    job = json.loads((folder / JOB_FILE).read_bytes())
    (folder / JOB_FILE).unlink()
    limit_self(job["seconds"])
    position = folder / POSITION_FILE
    trials = {name: define_trial(source) for name, source in job["trials"].items()}
    shell = Shell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_cell(job["setup"]).raise_error()

    position.write_text("the notebook")
    errors = run_cells(shell, job["cells"], job["variables"], position)
    answers = {name: shell.user_ns.get(name, ...) for name in job["variables"]}
    # The trials' random inputs must be the ones that the reference will get.
    torch.set_default_dtype(torch.float32)
    texts, attempts = {}, {}
    for name, answer in answers.items():
        position.write_text(f"`{name}`")
        if name in trials and callable(answer):
            seen = observe(
                answer, trials[name], seed=job["seed"], device=CPU, seconds=SECONDS_PER_TRIAL
            )
            attempts[name] = [vars(attempt) for attempt in seen]
        elif answer is not ...:
            texts[name] = text_of(answer)
    torch.save({"texts": texts, "attempts": attempts, "errors": errors}, folder / EVIDENCE_FILE)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    os._exit(0)  # Without waiting for threads that the notebook left running.
