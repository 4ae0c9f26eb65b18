"""Which file, and which of its code, is graded."""

import io
import json
from dataclasses import replace

import pytest

from autograd_clinic.homework.errors import UnreadableSubmission
from autograd_clinic.homework.grading.evidence import gather_evidence
from autograd_clinic.homework.grading.limits import Limits
from autograd_clinic.homework.grading.work import find_work
from autograd_clinic.homework.key import Behaviour, Key, Label, Question
from autograd_clinic.homework.lms.submissions import Upload

from .mock_class import code, zipped

QUESTION = Question(
    name="q1",
    title="",
    starter="q1_a = ...\nq1_b = ...",
    solution="",
    checks=["assert q1_a"],
    rubric=[Label(description="", points=1, variable=v, accepted=[]) for v in ["q1_a", "q1_b"]],
)
HELPER, MEND = "def helper(x):\n    return x", "def mend(x):\n    return helper(x)"
REPAIR = replace(
    QUESTION,
    starter=f"{HELPER}\n{MEND}",
    rubric=[Behaviour(description="", points=1, variable="mend", trial="")],
)
KEY = Key(title="", edition="this", setup="", trial_seed=0, questions=[QUESTION, REPAIR])


def notebook(*sources, **metadata):
    content = {"cells": [code(source) for source in sources], "metadata": metadata}
    return json.dumps(content, ensure_ascii=False, indent=1).encode()


def find(files):
    uploads = [Upload((name,), lambda data=data: io.BytesIO(data)) for name, data in files.items()]
    return find_work(uploads, KEY)


def test_untouched_starters_and_visible_tests_are_dropped():
    sources = [
        "q1_a = 'A10'\nq1_b = ...",
        "assert q1_a",
        "\n%matplotlib inline\nq1_a = ...  # to do\nq1_b = 'B10'",
        f"{HELPER}\n\ndef mend( x ):\n    # Not yet.\n    return helper(x)",
    ]
    assert find({"a.ipynb": notebook(*sources)}).cells == {
        1: "q1_a = 'A10'\n",
        3: "\n%matplotlib inline\n\nq1_b = 'B10'",
    }


@pytest.mark.parametrize("magic", ["%%diagnose", "\n%%diagnose --deep", "%%time"])
def test_a_starter_copied_under_a_cell_magic_is_still_untouched(magic):
    answer, copy = f"{HELPER}\n{MEND} + 1", f"{magic}\n{REPAIR.starter}\nmend(1)"
    cells = find({"a.ipynb": notebook(f"{magic}\n{answer}", copy)}).cells
    assert (cells[1], cells[2]) == (f"{magic}\n{answer}", f"{magic}\n\n\n\n\nmend(1)")


@pytest.mark.parametrize(
    "edit",
    [f"{HELPER} + 1\n{MEND}", f"{HELPER}\n{MEND} + 1", f"{HELPER} + 1", f"{MEND} + 1"],
)
def test_an_edit_to_any_part_of_a_starter_counts(edit):
    scope = {}
    for source in find({"a.ipynb": notebook(edit, REPAIR.starter)}).cells.values():
        exec(source, scope)
    assert scope["mend"](1) == 2


def test_shell_commands_are_passed_over_in_every_spelling(tmp_path):
    spellings = ["!{}", "!!{}", "_ = !{}", "%sx {}", "%%capture\n!{}", "%%bash\n{}", "%%sh\n{}"]
    spellings += ["%%script bash\n{}", "%%!\n{}"]
    sources = [each.format(f"echo > {tmp_path / str(n)}") for n, each in enumerate(spellings)]
    cells = dict(enumerate([*sources, "_ = !echo\nq1_a = 'A10'"], start=1))
    evidence = gather_evidence(cells, replace(KEY, questions=[QUESTION]), Limits())
    assert (evidence.texts, evidence.errors) == ({"q1_a": "A10"}, {})
    assert [spellings[int(made.name)] for made in tmp_path.iterdir()] == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_notebook_saved_by_another_program_reads_the_same(encoding):
    text = notebook("q1_a = 'é'\r\nq1_b = 2").decode().replace("\n", "\r\n")
    assert find({"no extension": text.encode(encoding)}).cells == {1: "q1_a = 'é'\nq1_b = 2"}


def test_the_fullest_file_is_graded_and_then_the_latest():
    one, both = notebook("q1_a = 1"), notebook("q1_a = 1\nq1_b = 2")
    work = find({"s_1_99_a.ipynb": both, "s_1_100_a.ipynb": both, "s_1_101_a.ipynb": one})
    assert work.notes == ("Of 3 files of code, s_1_100_a.ipynb was graded.",)


def test_a_zip_entry_that_climbs_out_is_read_in_memory(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    work = find({"hw.zip": zipped({"../escaped.ipynb": notebook("q1_a = 1")})})
    assert (work.file, work.cells) == ("hw.zip/escaped.ipynb", {1: "q1_a = 1"})
    assert list(tmp_path.rglob("*")) == [tmp_path / "work"]


def test_a_notebook_of_another_edition_is_pointed_out():
    work = find({"a.ipynb": notebook("q1_a = 1", autograd_clinic={"edition": "other"})})
    assert work.notes == ("This notebook was made for another assignment or seed.",)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "is empty"),
        (b"[1, 2]", "no list of cells"),
        (b'{"cells": [1]}', "no list of cells"),
        (b"<html>", "damaged or is not a notebook"),
        (b"[" * 100_000, "could not be read"),
        (b"PK\3\4", "could not be read"),
        (zipped({"a.ipynb": b" " * 2**21}), "larger than 1 MB"),
        (zipped({"a": zipped({"b": zipped({"c": notebook()})})}), "zipped too many times"),
        (zipped({f"{n}.py": b"1" for n in range(201)}), "more than 200 files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_gets_a_reason(monkeypatch, data, reason):
    monkeypatch.setattr("autograd_clinic.homework.grading.work.MAX_MEGABYTES", 1)
    with pytest.raises(UnreadableSubmission, match=reason):
        find({"a.ipynb": data})
