"""The playground's buttons."""

from __future__ import annotations

from functools import partial

import torch

from ...display import markup
from ...start.device import chosen_device
from ..capturing import failed_run
from ..live import button_row, html_area, live_box
from .experiment import ALIASES, OPERATIONS, TENSORS, WRITES, Experiment, Result, observe
from .explanation import RESULTS, explain

_CHOICES = {
    "operation": ("Operation", OPERATIONS),
    "tensor": ("Write to", TENSORS),
    "alias": ("Write through", ALIASES),
    "write": ("The write", WRITES),
}
# What a page with no kernel offers instead.
_SAMPLES = (
    Experiment("x.exp()", "y", ".detach()", "t += 1"),
    Experiment("x.sin()", "y", "itself", "t += 1"),
    Experiment("x.sin()", "x", ".data", "t += 1"),
)


class Playground:
    """Rows of choices, the program that they make, and a button for each prediction."""

    def __init__(self, device: torch.device) -> None:
        import ipywidgets

        self.device = device
        self.first_guesses: dict[Experiment, bool] = {}
        self.choices = {name: button_row(*choice) for name, choice in _CHOICES.items()}
        self.guesses = {
            result: ipywidgets.Button(
                description=label, button_style="primary", layout={"width": "auto"}
            )
            for result, label in RESULTS.items()
        }
        self.program, self.answer = html_area(), html_area()
        predictions = ipywidgets.HBox(
            [ipywidgets.Label("I predict:"), *self.guesses.values()],
            layout={"flex_flow": "row wrap"},
        )
        parts = [*self.choices.values(), self.program, predictions, self.answer]
        self.widget = live_box(parts, "The full playground", _samples(device))
        for buttons in self.choices.values():
            buttons.observe(self.choose, names="value")
        for result, button in self.guesses.items():
            button.on_click(partial(self.reveal, result))
        self.choose()

    @property
    def experiment(self) -> Experiment:
        return Experiment(**{name: buttons.value for name, buttons in self.choices.items()})

    def choose(self, _change: object = None) -> None:
        """Show the chosen program, and take away the answer to the last one."""
        self.program.value = markup.listing(self.experiment.source)
        self.answer.value = ""

    def reveal(self, guess: Result, _button: object = None) -> None:
        """Run the program, and show what happened beside the prediction."""
        experiment = self.experiment
        try:
            seen = observe(experiment, self.device)
        except Exception as error:
            self.answer.value = failed_run(error).html
            return
        self.first_guesses.setdefault(experiment, guess == seen.result)
        tries = self.first_guesses.values()
        score = f"Right at the first try: {sum(tries)} of {len(tries)}."
        self.answer.value = explain(experiment, seen, guess).html + markup.prose(score)


def playground() -> None:
    """Show the playground, on the chosen device."""
    markup.show(Playground(chosen_device()).widget)


def _samples(device: torch.device) -> markup.Shown:
    """Run a few programs now, and fold what each showed under every prediction."""
    html = ""
    for number, experiment in enumerate(_SAMPLES, start=1):
        seen = observe(experiment, device)
        question = markup.listing(experiment.source) + "".join(
            markup.choice(label, explain(experiment, seen, guess).html)
            for guess, label in RESULTS.items()
        )
        html += markup.folded(f"Program {number} of {len(_SAMPLES)}", question, closed=number > 1)
    panel = markup.panel(markup.BLUE, "Predict: what does backward give?", html)
    return markup.Shown(panel + markup.asset("choices.css"), _SAMPLES[0].source)
