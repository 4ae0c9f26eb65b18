"""The one setting that chooses the device of every lesson."""

from __future__ import annotations

import os
import re

import torch

SETTING = "AUTOGRAD_CLINIC_DEVICE"


def chosen_device() -> torch.device:
    """Return the device named by AUTOGRAD_CLINIC_DEVICE, or the CPU if it is not set.

    A device that is absent is an error: a quiet fall back would pass for a run on that device.
    """
    name = os.environ.get(SETTING, "").strip().lower() or "cpu"
    if not re.fullmatch(r"cpu|mps|cuda(:(0|[1-9][0-9]?))?", name):
        raise ValueError(
            f"{SETTING} is {os.environ[SETTING]!r}, but it must be cpu, cuda, cuda:N or mps."
        )
    device = torch.device(name)
    if reason := why_absent(device):
        raise RuntimeError(
            f"{SETTING} asks for {name}, but {reason}. "
            "Unset it or set it to cpu, then start Jupyter again."
        )
    return device


def why_absent(device: torch.device) -> str | None:
    """Say why the device cannot be used, or return None if it can."""
    if device.type in ("cuda", "mps") and not getattr(torch.backends, device.type).is_built():
        return f"this PyTorch ({torch.__version__}) was built without {device.type.upper()}"
    if device.type == "mps" and not torch.backends.mps.is_available():
        return "PyTorch finds no Apple GPU on this machine"
    if device.type == "cuda":
        if not torch.cuda.is_available():
            return "PyTorch finds no CUDA GPU or driver on this machine"
        if (device.index or 0) >= (count := torch.cuda.device_count()):
            return f"this machine's GPUs are numbered 0 to {count - 1}"
    return None
