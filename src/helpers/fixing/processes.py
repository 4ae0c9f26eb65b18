"""Gives each trial a process of its own, and leaves nothing of it behind."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from ..trace import Crash, Trace
from .measurements import Result, Trial

_POLL_SECONDS = 0.01


def can_fork() -> bool:
    """Tell whether a trial can be a fork, which saves importing torch: on Linux, before CUDA."""
    torch = sys.modules.get("torch")
    return sys.platform == "linux" and not (torch and torch.cuda.is_initialized())


def run_trial(trial: Trial, patience: float, while_waiting: Callable[[], None]) -> Result:
    """Run a trial for at most `patience` seconds."""
    with TemporaryDirectory(prefix="autograd-clinic-", ignore_cleanup_errors=True) as folder:
        outbox = Path(folder, "result")
        child = _Fork(trial, outbox) if can_fork() else _spawn(trial, outbox)
        try:
            deadline = time.monotonic() + patience
            while (status := child.poll()) is None and time.monotonic() < deadline:
                while_waiting()
                time.sleep(_POLL_SECONDS)
        finally:
            _end(child)
        if status == 0 and outbox.exists():
            result: Result = pickle.loads(outbox.read_bytes())
            _import_ahead(result.torch_modules)
            return result
    problem = "it took too long" if status is None else f"it ended abruptly, with status {status}"
    return Result(Trace(crash=Crash(problem)))


class _Fork:
    """A forked trial, with as much of `Popen` as is needed here."""

    def __init__(self, trial: Trial, outbox: Path) -> None:
        from .trial import run_and_exit

        self.returncode: int | None = None
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of threads
            self.pid = os.fork()
        if self.pid == 0:
            try:
                os.setsid()
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                run_and_exit(trial, outbox)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)

    def poll(self) -> int | None:
        return self.wait(os.WNOHANG)

    def wait(self, options: int = 0) -> int | None:
        if self.returncode is None:
            ended, status = os.waitpid(self.pid, options)
            self.returncode = os.waitstatus_to_exitcode(status) if ended else None
        return self.returncode

    def kill(self) -> None:
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)


def _spawn(trial: Trial, outbox: Path) -> subprocess.Popen[bytes]:
    orders = outbox.with_name("trial")
    orders.write_bytes(pickle.dumps((trial, outbox)))
    environment = {"PYTHONHASHSEED": "0", **os.environ}  # or sets would differ between trials
    command = [sys.executable, "-P", "-m", f"{__package__}.trial", str(orders)]
    return subprocess.Popen(command, env=environment, start_new_session=True)


def _end(child: _Fork | subprocess.Popen[bytes]) -> None:
    """End a trial and whatever it started, such as data-loader workers."""
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
    child.kill()
    child.wait()


def _import_ahead(modules: Iterable[str]) -> None:
    """Import once what each fork would import again. The first optimizer alone takes a second."""
    for name in modules if can_fork() else ():
        with suppress(ImportError), warnings.catch_warnings(action="ignore"):
            import_module(name)
