"""Find PyTorch's messages in a paste, in the wording of any release.

`recording/messages.py` reads the exact text of a live error, and must not match more. A paste may
be old, edited or cut short, so these patterns are kept apart and forgive all that they can.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Literal

from .paste import Paste

MessageKind = Literal["stale", "freed", "leaf", "view", "nan", "no-graph"]


@dataclass(frozen=True)
class Message:
    """The facts in one error. Whatever its wording leaves out is None."""

    kind: MessageKind
    tensor_type: str | None = None
    shape: tuple[int, ...] | None = None
    node: str | None = None
    current_version: int | None = None
    saved_version: int | None = None
    variant: str | None = None  # which of the "leaf" or "view" refusals this is
    start: int = field(default=0, compare=False)  # in `Paste.squeezed`


def _pattern(words: str) -> re.Pattern[str]:
    return re.compile(words.replace(" ", ""), re.IGNORECASE)


_NAME = r"[\w:.<>]{1,120}?"
# Each part is optional, since 1.0 has only the sentence, and titles of bug reports are cut short.
_SENTENCE = r"modified by an in-?place operation"
_TENSOR = r"\[(?P<type>[a-z][\w.]{0,40})\[(?P<shape>[\w,.]{0,200})\]\]"
_NODE = rf",? which is output \d+ of (?P<node>{_NAME})(?=,|is at version|$)"
_VERSIONS = (
    r",? is at version (?P<current>\d{1,18})"
    r"(?:[;,]? (?:not)? expected version (?P<saved>\d{1,18}))?"
)
_OPENING = (
    rf"{_SENTENCE}|\[[a-z][\w.]{{0,40}}\[[\w,.]{{0,200}}\]\],? (?:which is output|is at version)"
    r"|is at version \d{1,18}; expected"
)
_STALE = _pattern(
    rf"(?={_OPENING}) (?:{_SENTENCE}:?)? (?:{_TENSOR})? (?:{_NODE})? (?:{_VERSIONS})?"
)
_VIEW_NODE = rf"(?:output \d+ of (?P<node>{_NAME}))?"
_OTHERS: tuple[tuple[MessageKind, str | None, re.Pattern[str]], ...] = (
    ("freed", None, _pattern("trying to backward through the graph a second time")),
    (
        "leaf",
        "leaf",
        _pattern(
            "(?P<view>a view of)? a leaf variable that requires grad (?:is being|has been) used"
        ),
    ),
    ("leaf", "interior", _pattern("leaf variable has been moved into the graph interior")),
    (
        "view",
        None,
        _pattern(
            rf"{_VIEW_NODE} is a view (?:and|of a view which was created in [\w]{{1,30}}? and)"
            " (?:is being|its base or another view of its base has been) modified inplace"
        ),
    ),
    ("view", "mode", _pattern("a view was created in (?:no_?grad|inference) mode and")),
    ("view", "inference", _pattern("inplace update to inference tensor outside")),
    ("nan", None, _pattern(rf"function '(?P<node>{_NAME})' returned nan values")),
    ("no-graph", None, _pattern("does not require grad and does not have a grad_?fn")),
)


def find_messages(paste: Paste) -> list[Message]:
    """Return the errors in the order they stand, repeats included."""
    messages = [_stale(match) for match in _STALE.finditer(paste.squeezed)]
    for kind, variant, pattern in _OTHERS:
        messages += [_other(kind, variant, match) for match in pattern.finditer(paste.squeezed)]
    return sorted(messages, key=lambda message: message.start)


def _stale(match: re.Match[str]) -> Message:
    return Message(
        "stale",
        tensor_type=match["type"],
        shape=_shape(match["shape"]),
        node=match["node"],
        current_version=int(match["current"]) if match["current"] else None,
        saved_version=int(match["saved"]) if match["saved"] else None,
        start=match.start(),
    )


def _shape(text: str | None) -> tuple[int, ...] | None:
    """Return None for a shape that its author edited, such as [B, 768]."""
    if text is None or not re.fullmatch(r"(\d{1,18}(,\d{1,18})*)?", text):
        return None
    return tuple(int(size) for size in text.split(",") if size)


def _other(kind: MessageKind, variant: str | None, match: re.Match[str]) -> Message:
    groups = match.groupdict()
    if groups.get("view"):
        variant = "view"
    elif kind == "view" and variant is None:
        variant = _view_variant(match.string[match.start() : match.end() + 120].lower())
    return Message(kind, node=groups.get("node"), variant=variant, start=match.start())


def _view_variant(squeezed: str) -> str | None:
    if "viewofaview" in squeezed:
        return "mode"
    if "customfunction" in squeezed or "hookfunction" in squeezed:
        return "function"
    return "multiple" if "multipleviews" in squeezed else None
