"""Judge a program by how it behaves beside a reference, on fresh random inputs."""

from .attempt import Attempt
from .outcome import Growing, Outcome, Trial
from .referee import assess, judge, observe
from .verdict import Verdict

__all__ = [
    "Attempt",
    "Growing",
    "Outcome",
    "Trial",
    "Verdict",
    "assess",
    "judge",
    "observe",
]
