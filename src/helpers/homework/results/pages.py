"""A student's feedback, and the page of class results. Every page stands alone, with no script."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean, median
from typing import Literal

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from ...views import palette
from ..key import Key
from .standings import Standing, settled_totals

BINS = 10


def printable(text: str) -> str:
    """Blank out terminal escapes and lone surrogates, which a student's text may hold."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def with_code(text: str) -> Markup:
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(text))))


def lesson_title(notebook: str) -> str:
    return f"Lesson {int(notebook[:2])} ({notebook}.ipynb)"


TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=lambda name: str(name).endswith(".html"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters.update(code=with_code, lesson=lesson_title, n=lambda n: f"{round(n, 2):g}")
TEMPLATES.globals.update(palette=palette)


def render(template: str, **values: object) -> str:
    return printable(TEMPLATES.get_template(template).render(values)) + "\n"


def feedback(standing: Standing, key: Key, kind: Literal["txt", "html"]) -> str:
    questions = key.editions[standing.result.edition].questions
    return render(f"feedback.{kind}", key=key, standing=standing, questions=questions)


def class_page(standings: Sequence[Standing], key: Key) -> str:
    """Sum up the settled marks. It names nobody, so it can be shown to the class."""
    totals = settled_totals(standings)
    bins = Counter(min(BINS - 1, int(BINS * total / key.points + 1e-9)) for total in totals)
    return render(
        "class.html",
        key=key,
        settled=len(totals),
        waiting=len(standings) - len(totals),
        figures={"mean": mean(totals), "median": median(totals)} if totals else {},
        bins=[bins[index] for index in range(BINS)],
        outcomes=outcomes(standings, key),
    )


def outcomes(standings: Sequence[Standing], key: Key) -> Iterator[dict[str, object]]:
    """Sum up each question that has a settled mark."""
    for index, question in enumerate(key.questions):
        name = question.name
        judged = [s for s in standings if name in s.scores and not {name, "score"} & {*s.queries}]
        if not judged:
            continue
        beliefs = Counter(
            belief
            for each in judged
            for belief in dict.fromkeys(m.misconception for m in each.result.marks[name])
            if belief
        )
        scores = [each.scores[name] for each in judged]
        # An instructor's own title may differ from one variant to the next.
        titles = {each.questions[index].title for each in key.editions.values()}
        yield {
            "name": name,
            "title": question.title if len(titles) == 1 else "",
            "points": question.points,
            "mean": mean(scores),
            "full": round(100 * scores.count(question.points) / len(scores)),
            "commonest": beliefs.most_common(1),
        }
