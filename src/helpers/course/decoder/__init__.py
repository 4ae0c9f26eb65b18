"""Explain a pasted PyTorch error: what it says, what that suggests, and what it cannot prove."""

from .box import decoder_box
from .reading import decode

__all__ = ["decode", "decoder_box"]
