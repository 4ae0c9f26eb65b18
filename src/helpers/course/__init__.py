"""What the lessons use beside the recorder: set-up, exercises, and aids for proving a fix."""

from .anomaly import short_anomaly_warning
from .catalogue import ask, check
from .catching import catch_error
from .decoder import decode, decoder_box
from .diff import show_diff
from .errors import expect_error
from .gradient_table import compare_gradients
from .judging import Verdict
from .memory import memory_in_use
from .notebook import setup
from .play import playground
from .references import finite_differences, gradients
from .tables import table
from .widgets import controls

__all__ = [
    "Verdict",
    "ask",
    "catch_error",
    "check",
    "compare_gradients",
    "controls",
    "decode",
    "decoder_box",
    "expect_error",
    "finite_differences",
    "gradients",
    "memory_in_use",
    "playground",
    "setup",
    "short_anomaly_warning",
    "show_diff",
    "table",
]
