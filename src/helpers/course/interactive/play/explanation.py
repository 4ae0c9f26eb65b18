"""Put what an experiment measured into words."""

from __future__ import annotations

from html import escape

from ...display import markup
from ...display.tables import table
from .experiment import Experiment, Observation, Result

RESULTS: dict[Result, str] = {
    "error": "An error",
    "right": "The right gradient",
    "wrong": "A wrong gradient, no error",
}


def explain(experiment: Experiment, seen: Observation, guess: Result) -> markup.Shown:
    """Say whether the guess was right, and answer the three questions that decide the result."""
    happened = RESULTS[seen.result].lower()
    title = f"✓ Yes: {happened}" if guess == seen.result else f"✗ Not this time: {happened}"
    name, (old, new), (before, after) = experiment.tensor, seen.numbers, seen.versions
    saves = " and ".join(f"`{each}`" for each in seen.saved) or "neither `x` nor `y`"
    answers = [
        (f"Was `{name}` saved?", name in seen.saved, f"`{experiment.operation}` saves {saves}"),
        ("Did its numbers change?", old != new, f"{_numbers(old)} → {_numbers(new)}"),
        ("Did its version rise?", before != after, f"{before} → {after}"),
    ]
    questions = table(
        {"Question": question, "Answer": f"**{'Yes' if yes else 'No'}:** {measured}"}
        for question, yes, measured in answers
    )
    ending = seen.message or (
        f"w.grad          {_numbers(seen.gradient)}\ntrue gradient   {_numbers(seen.true_gradient)}"
    )
    why = _why(experiment, seen)
    html = markup.prose(why) + questions.html + markup.preformatted(escape(ending))
    colour = markup.GREEN if guess == seen.result else markup.AMBER
    text = "\n".join([title, why, questions.text, ending])
    return markup.Shown(markup.reply(colour, title, html), text)


def _why(experiment: Experiment, seen: Observation) -> str:
    name, changed = f"`{experiment.tensor}`", seen.numbers[0] != seen.numbers[1]
    if seen.result == "error":
        reason = f"Backward needs {name}, and finds it stale."
        return reason if changed else f"{reason} The check counts writes; it never reads numbers."
    if seen.result == "wrong":
        return f"The numbers in {name} changed but its version did not, so backward trusted them."
    if experiment.tensor not in seen.saved:
        return f"Backward never reads {name}, so nothing that happens to it matters."
    if changed:
        return (
            f"Only by luck: backward did read the changed {name}, but these numbers happen to "
            "give the same slopes. Try another write."
        )
    return f"Backward needs {name}, and finds the numbers and the version that were saved."


def _numbers(values: list[float]) -> str:
    # Adding zero turns -0.0 into 0.0.
    return f"[{', '.join(f'{round(value, 2) + 0.0:g}' for value in values)}]"
