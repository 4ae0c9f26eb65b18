"""Short phrases shared by the pictures."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import PureWindowsPath

from ...trace import Counter, Operation, Site, Write


def count(number: int, noun: str) -> str:
    """Return "1 write" or "3,584 writes"."""
    plural = "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def shape(sizes: Sequence[int] | None) -> str:
    return "" if sizes is None else str(list(sizes))


def printable(text: str) -> str:
    """Replace what SVG, DOT or UTF-8 cannot hold, one letter for one."""
    if text.isprintable():
        return text
    unfit = ("Cc", "Cs", "Cn")
    return "".join(
        "\ufffd" if letter != "\t" and unicodedata.category(letter) in unfit else letter
        for letter in text
    )


def clip(text: str, limit: int, *, keep_end: bool = False) -> str:
    """Fit text on one short line."""
    text = printable(" ".join(text.split()))
    if len(text) <= limit:
        return text
    return f"…{text[1 - limit :]}" if keep_end else f"{text[: limit - 1]}…"


def short_name(name: str, limit: int) -> str:
    """Fit a dotted name by dropping whole parts from its start, since its end tells more."""
    parts = name.split(".")
    for dropped in range(len(parts)):
        if len(shorter := "…" * bool(dropped) + ".".join(parts[dropped:])) <= limit:
            return clip(shorter, limit)
    return clip(name, limit, keep_end=True)


def variables(names: Iterable[str]) -> list[str]:
    """Drop repeats, and call `hidden[0]` and `hidden[1]` together `hidden`."""
    parts: dict[str, dict[str, None]] = {}
    for name in names:
        parts.setdefault(re.sub(r"\[\d+\]$", "", name), {})[name] = None
    return [whole if len(same) > 1 else next(iter(same)) for whole, same in parts.items()]


def file_label(file: str) -> str:
    """Drop the folders, which are noise in a picture and private in a shared one."""
    return PureWindowsPath(file).name or file  # it splits on both kinds of slash


def line(site: Site | None) -> str:
    return f"line {site.line}" if site else "an unseen line"


def lines(sites: Iterable[Site | None]) -> str:
    """Return "line 4", "lines 4, 9" or "lines 4–20"."""
    numbers = sorted({site.line for site in sites if site})
    if len(numbers) > 3:
        return f"lines {numbers[0]}–{numbers[-1]}"
    listed = ", ".join(map(str, numbers))
    return f"line{'s' * (len(numbers) > 1)} {listed}" if numbers else ""


def steps(first: int, last: int) -> str:
    if last == 0:
        return "before the first step"
    return f"training step {last:,}" if first == last else f"training steps {first:,}–{last:,}"


def code(site: Site | None, fallback: str) -> str:
    """Return the expression at a site, as the user wrote it."""
    if site is None:
        return fallback
    return (site.text[slice(*site.span)] if site.span else site.text).strip() or fallback


def tensor(counter: Counter) -> str:
    """Name a tensor inside a sentence."""
    return f"`{counter.name}`" if counter.name else f"a {shape(counter.shape)} tensor"


def listing(items: Sequence[str], noun: str, limit: int = 2) -> str:
    """Return "a", "a and b" or "a, b and 3 more tensors"."""
    items = list(dict.fromkeys(items))
    if len(items) > limit + 1:
        items[limit:] = [count(len(items) - limit, f"more {noun}")]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def tally(writes: Sequence[Write]) -> str:
    """Return "3,584 writes", or "many writes" where the recorder stopped counting."""
    if any(write.count is None for write in writes):
        return "many writes"
    return count(sum(write.count or 0 for write in writes), "write")


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


def common_start(paths: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """Return the parts with which all these module paths begin."""
    first, last = min(paths, default=()), max(paths, default=())
    differ = (i for i, (a, b) in enumerate(zip(first, last, strict=False)) if a != b)
    return first[: next(differ, len(first))]


def operation(call: Operation) -> str:
    """Name an operation without Python's underscores: "rsub" for `__rsub__`."""
    plain = {"__getitem__": "index", "__setitem__": "assign"}.get(call.name, call.name)
    return plain[2:-2] if plain.startswith("__") and plain.endswith("__") else plain


def slot(name: str) -> str:
    """Put PyTorch's name for a saved tensor's place in plain words."""
    return {"self": "input", "mat1": "input", "other": "operand", "mat2": "operand"}.get(name, name)
