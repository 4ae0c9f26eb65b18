"""Says what the trials are doing, once they have taken a while."""

from __future__ import annotations

import time
from typing import TextIO

_SECONDS_BETWEEN_LOG_LINES = 10
_WIDTH = 70


class Progress:
    """One line that keeps changing `in_place`, or else a line now and then, for a log."""

    def __init__(self, stream: TextIO, in_place: bool, after_seconds: float) -> None:
        self._stream, self._in_place = stream, in_place
        self._started = time.monotonic()
        self._due = self._started + after_seconds
        self.has_shown = False

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._in_place and self.has_shown:
            print(f"\r{'':{_WIDTH}}\r", end="", file=self._stream, flush=True)

    def show(self, doing: str) -> None:
        if (now := time.monotonic()) < self._due:
            return
        self._due = now + (0.5 if self._in_place else _SECONDS_BETWEEN_LOG_LINES)
        self.has_shown = True
        line = f"autograd-clinic: {doing} ({now - self._started:.0f} s)"
        text = f"\r{line:{_WIDTH}}" if self._in_place else f"{line}\n"
        print(text, end="", file=self._stream, flush=True)
