"""How far PyTorch's own version check can be relied on in this run."""

from __future__ import annotations

from torch import Tensor

from .clock import Clock


class Trust:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.deep = False  # nothing is trusted, so contents are compared
        self.hooks_were_used = False  # saved-tensor hooks turn the check off
        self.checkpoints_were_used = False
        self.statistics_were_saved = False  # whether a norm layer has run in eval mode
        # Nodes made since the last write that could escape the check need no inspection. This is
        # a tick because sequence numbers count per thread, and on a GPU hooks run on another.
        self.trusted_from = 0
        self.suspects: list[Tensor] = []  # written while a backward pass is running

    def doubt(self, written: Tensor | None = None) -> None:
        """Stop trusting the nodes made so far."""
        self.trusted_from = self._clock.last_forward_tick + 1
        if written is not None and self._clock.backward_depth:
            self.suspects.append(written)
