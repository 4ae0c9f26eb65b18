"""The answer key: all that grading needs, as plain data.

It is a stored format. Later releases grade from this file alone, never from the seed, so add
fields only with defaults, and raise `FORMAT` for any other change.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

from pydantic import NonNegativeFloat, TypeAdapter, ValidationError

from .errors import HomeworkError
from .lms.matching import Person
from .partial_credit import with_item_per_fault

FORMAT = 2
KEY_FILE = "key.json"
METADATA = "autograd_clinic"  # the entry of a notebook's metadata that holds its edition


@dataclass(frozen=True)
class _Item:
    description: str
    points: NonNegativeFloat
    variable: str  # the name under which the notebook holds the answer


@dataclass(frozen=True)
class Label(_Item):
    """A rubric item that is earned by giving a label."""

    accepted: list[str]
    at_most: int = 1  # how many labels the variable may hold
    replies: dict[str, str] = field(default_factory=dict)  # feedback for particular wrong labels
    explanation: str = ""


@dataclass(frozen=True)
class Behaviour(_Item):
    """A rubric item that is earned by a function that behaves like the question's solution."""

    trial: str
    # Flawed programs that also earn the item. They are compared with the version check off.
    tolerated: list[str] = field(default_factory=list)
    mistakes: dict[str, str] = field(default_factory=dict)
    explanation: str = ""


@dataclass(frozen=True)
class Essay(_Item):
    """A rubric item that a person marks."""

    marked_by: Literal["a person"]
    explanation: str = ""


Item = Label | Behaviour | Essay


@dataclass(frozen=True)
class Question:
    name: str  # "q1"
    title: str
    starter: str  # the code that the student is given to edit
    solution: str
    checks: list[str]  # the visible test cells, which grading skips
    rubric: list[Item]

    @property
    def points(self) -> float:
        return sum(item.points for item in self.rubric)

    @property
    def behaviours(self) -> list[Behaviour]:
        """The items of a function to mend, which share a variable and a trial."""
        return [item for item in self.rubric if isinstance(item, Behaviour)]


@dataclass(frozen=True, kw_only=True)
class Key:
    title: str
    edition: str  # also in the student's notebook; says nothing of the seed
    setup: str  # run before the student's cells, in case they deleted or moved it
    trial_seed: int  # so that grading the same work again gives the same score
    questions: list[Question]
    variants: list[Key] = field(default_factory=list)  # one for each student on the roster
    owner: Person | None = None  # whose variant this is

    @property
    def points(self) -> float:
        return sum(question.points for question in self.questions)

    @property
    def items(self) -> list[Item]:
        return [item for question in self.questions for item in question.rubric]

    @property
    def variables(self) -> set[str]:
        return {item.variable for item in self.items}

    @property
    def repairs(self) -> dict[str, Question]:
        """The questions that ask for a function, by its name."""
        return {item.variable: q for q in self.questions for item in q.behaviours}

    @property
    def editions(self) -> dict[str, Key]:
        return {key.edition: key for key in [self, *self.variants]}

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1) + "\n"


def key_file(path: Path) -> Path:
    """Find the key, given its file or the folder that `build` wrote."""
    candidates = [path, path / KEY_FILE, path / "instructor" / KEY_FILE]
    file = next((candidate for candidate in candidates if candidate.is_file()), None)
    if file is None:
        raise HomeworkError(
            f"{path} holds no {KEY_FILE}. Give the folder that `homework build` wrote, and then "
            "the submissions."
        )
    return file


def read_key(path: Path) -> Key:
    file = key_file(path)
    try:
        stored = json.loads(file.read_bytes())
    except ValueError as error:
        raise HomeworkError(f"{file} is not an answer key: it is not JSON ({error}).") from error
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
        raise HomeworkError(f"{file} is not an answer key: it has no format number.")
    if stored["format"] > FORMAT:
        raise HomeworkError(
            f"{file} has format {stored['format']}, and this release reads up to {FORMAT}. "
            "Upgrade autograd-clinic."
        )
    try:
        key = TypeAdapter(Key).validate_python(stored)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise HomeworkError(f"{file} is damaged at {place}: {first['msg']}.") from error
    if not key.points or not all(question.rubric for question in key.questions):
        raise HomeworkError(f"{file} has no questions, or one with no rubric.")
    if stored["format"] == 1:
        return replace(key, questions=[from_format_1(question) for question in key.questions])
    return key


def from_format_1(question: Question) -> Question:
    """Give an audit an item for each fault. Format 1 had one item for both that raise."""
    match question.rubric:
        case [Behaviour(tolerated=[half_mended], points=points), Behaviour()]:
            return with_item_per_fault(question, half_mended, raising_points=points)
    return question
