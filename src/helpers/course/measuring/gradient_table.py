"""How far several gradients lie from a reference, in words and bars."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..display import markup

Gradients = Mapping[str, Tensor | None] | Tensor
# Float32 rounding stays well below this, and the faults in the lessons well above it.
_ROUNDING = 1e-4
_BAR_PIXELS = 80


@dataclass(frozen=True, repr=False)
class GradientTable(markup.Shown):
    """`errors[label]` is the size of that gradient's difference, over the reference's size.

    `words[label]` says the same as a phrase that can follow "the gradient is".
    """

    errors: dict[str, float]
    words: dict[str, str]


class Distance(NamedTuple):
    """The norms of a gradient, of its reference, and of the difference between them."""

    found: float
    expected: float
    gap: float

    @property
    def error(self) -> float:
        """The gap over the reference's norm; infinite if the gradient has a NaN."""
        if self.gap == 0:
            return 0.0
        return self.gap / self.expected if self.expected and not math.isnan(self.gap) else math.inf

    @property
    def words(self) -> str:
        """A phrase to follow "is": "right", "35% off" or "about 30,000 times too large"."""
        if self.error < _ROUNDING:
            return "right"
        if not math.isfinite(self.found):
            return "NaN or infinite"
        if not self.expected:
            return "not zero, though it should be"
        if not self.found:
            return "zero"
        scale = self.found / self.expected
        # The margin keeps a gradient that is doubled, up to rounding, on one side.
        if (times := max(scale, 1 / scale)) > 1.99:
            return f"about {_roughly(times)} times too {'large' if scale > 1 else 'small'}"
        return f"{self.error:.0%} off" if self.error >= 0.0995 else f"{100 * self.error:.2g}% off"


def compare_gradients(
    reference: Gradients, candidates: Mapping[str, Gradients], *, per_tensor: bool = False
) -> GradientTable:
    """Measure each labelled gradient against the reference. The result displays itself.

    A gradient of None counts as zeros. Entries that are NaN in the reference are left out.
    """
    expected = _named(reference)
    totals, rows = {}, []
    for label, candidate in candidates.items():
        parts = {name: _part(label, name, _named(candidate), expected) for name in expected}
        totals[label] = Distance(*map(math.hypot, *parts.values()))
        rows.append([markup.inline(label), _verdict(totals[label])])
        if per_tensor:  # in rows, since a model has more tensors than a page has room for columns
            for name, part in parts.items():
                rows.append(["&emsp;" + markup.inline(f"`{name}`"), _verdict(part)])
    return GradientTable(
        markup.grid(["Gradient", "Against the reference"], rows),
        "\n".join(f"{label}: {total.words}" for label, total in totals.items()),
        errors={label: total.error for label, total in totals.items()},
        words={label: total.words for label, total in totals.items()},
    )


def distance(found: Tensor, expected: Tensor) -> Distance:
    """Measure one tensor against its reference."""
    return Distance(*(float(each.norm()) for each in (found, expected, found - expected)))


def _roughly(number: float) -> str:
    if number >= 1e12:
        return f"{number:.0e}"
    rounded = float(f"{number:.1g}" if number >= 1000 else f"{number:.2g}")
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:g}"


def _named(gradients: Gradients) -> Mapping[str, Tensor | None]:
    if isinstance(gradients, Tensor):
        return {"gradient": gradients}
    if not isinstance(gradients, Mapping) or not gradients:
        raise TypeError(
            f"Expected a tensor or the result of `gradients(model)`, not {gradients!r:.60}."
        )
    return gradients


def _part(
    label: str, name: str, found: Mapping[str, Tensor | None], expected: Mapping[str, Tensor | None]
) -> Distance:
    if name not in found:
        raise ValueError(f"{label!r} has no gradient called {name!r}; it has {list(found)}.")
    given = [g if g is None else g.detach().to_dense().cpu() for g in (found[name], expected[name])]
    shapes = [tuple(g.shape) for g in given if g is not None]
    if len(set(shapes)) > 1:
        raise ValueError(f"{name!r} has shape {shapes[0]} in {label!r}, not {shapes[1]}.")
    ours, theirs = (torch.zeros(()) if g is None else g for g in given)
    unmeasured = theirs.isnan()
    if unmeasured.numel() and unmeasured.all():
        raise ValueError(f"The reference for {name!r} is all NaN.")
    return distance(ours.masked_fill(unmeasured, 0), theirs.masked_fill(unmeasured, 0))


def _verdict(sizes: Distance) -> str:
    if sizes.error < _ROUNDING:
        return "✓ matches"
    width = max(2, round(_BAR_PIXELS * min(sizes.error, 1)))
    return (
        f'<b>✗ {sizes.words}</b> <span style="display:inline-block;width:{width}px;height:8px;'
        f'background-color:{markup.RED}"></span>'
    )
