"""Who is in the class, whose work each submission is, and which corrections are about them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..errors import HomeworkError
from ..key import Key
from ..lms.matching import (
    Person,
    Student,
    System,
    has_login,
    has_name,
    match_students,
    named,
    named_in_file,
    plain_id,
    squash,
)
from ..lms.submissions import Submission
from .corrections import BELONGS_TO, EVERYONE, PAIR, SCORE, Correction


@dataclass(eq=False)
class Member:
    """A student, known from a submission, from the gradebook or from both."""

    student: Student
    submission: Submission | None = None
    person: Person | None = None
    unmatched: str = ""  # why the submission fits no row of the gradebook
    corrections: dict[str, Correction] = field(default_factory=dict)  # by what they correct
    team: list[Member] = field(default_factory=list, repr=False)  # all who share the work

    def __post_init__(self) -> None:
        self.team = [self]

    @property
    def card(self) -> Person:
        """All that the member is known by."""
        person = self.person or Person(0, self.student.name, "", ())
        return Person(0, person.name, "", (*person.logins, self.student.id))

    def join(self, other: Member) -> None:
        team = list(dict.fromkeys([*self.team, *other.team]))
        for member in team:
            member.team = team


def list_members(
    submissions: Sequence[Submission],
    roster: Sequence[Person],
    system: System | None,
    corrections: Sequence[Correction],
) -> tuple[list[Member], list[str]]:
    """Return the class, and the corrections that name nobody in it.

    With a roster such a name is a slip, and an error. Without, its work may not be in yet.
    """
    matches = match_students([each.student for each in submissions], roster, system)
    members = []
    for submission in submissions:
        student, people = submission.student, matches[submission.student]
        if isinstance(people, str):
            members.append(Member(student, submission, unmatched=people if roster else ""))
            continue
        is_group = any(p.group and squash(p.group) == squash(student.name) for p in people)
        group = [Member(as_student(p) if is_group else student, submission, p) for p in people]
        for member in group:
            member.join(group[0])
        members += group
    placed = {member.person for member in members}
    members += [Member(as_student(p), None, p) for p in roster if p not in placed]

    passed_over = []
    # Teams are formed first, as a correction to the work holds for all who share it.
    for correction in sorted(corrections, key=lambda c: (c.what != BELONGS_TO, c.what != PAIR)):
        if correction.student == EVERYONE:
            continue
        found = find(members, correction.student, correction, required=bool(roster))
        if not found:
            passed_over.append(f"{correction.place}: {correction.student}")
        elif correction.what in (PAIR, BELONGS_TO):
            link(members, found[0], correction, has_roster=bool(roster))
        else:
            for member in found if correction.what == SCORE else found[0].team:
                attach(member.corrections, correction)
    for_all: dict[str, Correction] = {}
    for correction in corrections:
        if correction.student == EVERYONE:
            attach(for_all, correction)
    for member in members:
        member.corrections = for_all | member.corrections
    return members, passed_over


def as_student(person: Person) -> Student:
    return Student(person.name, plain_id(person.id) or "")


def attach(corrections: dict[str, Correction], new: Correction) -> None:
    old = corrections.setdefault(new.what, new)
    if (old.number, old.per_day) != (new.number, new.per_day):
        raise HomeworkError(f"{new.place} gives another {new.what!r} than {old.place}. Keep one.")


def link(members: list[Member], member: Member, correction: Correction, has_roster: bool) -> None:
    is_pair = correction.what == PAIR
    among = [each for each in members if is_pair or each.person or not has_roster]
    found = find(among, correction.value, correction, required=has_roster)
    if not found:
        found = [Member(Student(correction.value))]
        members += found
    other = found[0]
    if is_pair:
        member.join(other)
    elif member.submission is None:
        raise HomeworkError(f"{correction.place}: {correction.student!r} is not a submission.")
    elif other is not member:
        # Whoever it was taken for has handed in nothing, and its owner may now have two.
        if member.person:
            members.append(Member(as_student(member.person), None, member.person))
        member.person, member.unmatched = other.person, ""
        member.join(other)


def find(members: list[Member], name: str, correction: Correction, required: bool) -> list[Member]:
    """Return the student whom a correction names, or the members of the group that it names."""

    def titles(member: Member) -> set[str]:
        students = [member.student, *([member.submission.student] if member.submission else [])]
        return {squash(title) for each in students for title in (str(each), each.name)}

    cards = named([member.card for member in members], name)
    found = [m for m in members if squash(name) in titles(m) or m.card in cards]
    # The exact form in the review list settles it between namesakes.
    found = [member for member in found if str(member.student) == name] or found
    if any(member not in found[0].team for member in found):
        choices = " or ".join(str(member.student) for member in found)
        raise HomeworkError(f"{correction.place}: {name!r} could be {choices}. Write it so.")
    if required and not found:
        raise HomeworkError(
            f"{correction.place}: {name!r} is neither in the gradebook nor a submission's name."
        )
    return found


def variants_of(member: Member, key: Key) -> list[Key]:
    """Return the variant that was made for a member, or several if only their name is known."""
    owners = {variant.owner: variant for variant in key.variants if variant.owner}
    person, student = member.person, member.student
    # One system may know a student by an email address, and another by its first part.
    logins = [*person.logins, *(each.split("@")[0] for each in person.logins)] if person else []
    found = [
        owner
        for owner in owners
        if any(has_login(owner, login) for login in logins)
        or (student.system == "canvas" and owner.id and plain_id(owner.id) == plain_id(student.id))
    ]
    found = found or [o for o in owners if person and has_name(o, person.name, squash)]
    return [owners[owner] for owner in found or named_in_file(list(owners), student)]
