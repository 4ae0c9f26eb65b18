"""Which of a submission's code is run."""

from dataclasses import replace

import pytest

from autograd_clinic.homework.grading.marking import Answers
from autograd_clinic.homework.grading.statements import statements
from autograd_clinic.homework.grading.work import read_files
from autograd_clinic.homework.key import Behaviour, Key, Label, Question
from autograd_clinic.homework.lms.returns import zipped

from .uploads import notebook, uploads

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


def code_in(data, name="a.ipynb"):
    (work,), _ = read_files(uploads({name: data}))
    return [statement.source for statement in Answers(work, KEY).code]


def test_untouched_starters_and_visible_tests_are_dropped():
    sources = [
        "q1_a = 'A10'\nq1_b = ...",
        "assert q1_a",
        "\nq1_a = ...  # to do\nq1_b = 'B10'",
        f"%%diagnose\n{HELPER}\n\ndef mend( x ):\n    # Not yet.\n    return helper(x)",
    ]
    assert code_in(notebook(*sources)) == ["q1_a = 'A10'", "q1_b = 'B10'"]


@pytest.mark.parametrize(
    "edit",
    [f"{HELPER} + 1\n{MEND}", f"{HELPER}\n{MEND} + 1", f"{HELPER} + 1", f"{MEND} + 1"],
)
def test_an_edit_to_any_part_of_a_starter_counts(edit):
    scope = {}
    for source in code_in(notebook(edit, REPAIR.starter)):
        exec(source, scope)
    assert scope["mend"](1) == 2


@pytest.mark.parametrize(
    "cell",
    [
        "%%diagnose\nx = 1",
        "\n%%diagnose --deep\nx = 1",
        "%%capture out\n%%time\nx = 1",
        "%time x = 1",
        "get_ipython().run_cell_magic('diagnose', '', 'x = 1')",
        "  x = 1",
        "x\u00a0= 1",
        ">>> x = 1",
    ],
)
def test_code_is_found_under_what_jupyter_allows_around_it(cell):
    assert [statement.source for statement in statements(cell)] == ["x = 1"]


def test_a_syntax_error_costs_only_its_own_statement():
    parts = [
        "a = [1,",
        "@twice\ndef f():\n    pass",
        '"""\nText (\n"""',
        "b = 'open",
        "c = (\n1\n)",
    ]
    found = list(statements("\n".join(parts)))
    assert [statement.source for statement in found] == parts
    assert [bool(statement.tree) for statement in found] == [False, True, True, False, True]


@pytest.mark.parametrize(
    "script",
    [
        "# %%\n%%diagnose\nq1_a = 1\n# %%\nq1_a = ...",
        "# In[3]:\nget_ipython().run_cell_magic('diagnose', '', 'q1_a = 1')",
        '"""Text"""\n\n# Commented out IPython magic to ensure Python compatibility.\n'
        '# %%diagnose\n# q1_a = 1\n\n"""More"""\n',
        "# %%\n# %%diagnose\nq1_a = 1",
    ],
    ids=["VS Code", "nbconvert", "Colab", "Jupytext"],
)
def test_an_exported_script_holds_its_notebooks_code(script):
    assert code_in(script.encode(), "a.py") == ["q1_a = 1"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_notebook_saved_by_another_program_reads_the_same(encoding):
    text = notebook("q1_a = “A10”\r\n# Réponse à vérifier\r\nq1_b = 2").decode()
    data = text.replace("\n", "\r\n").encode(encoding)
    assert code_in(data, "no extension") == ['q1_a = "A10"', "q1_b = 2"]


def test_a_zip_entry_that_climbs_out_is_read_in_memory(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    assert code_in(zipped({"../escaped.ipynb": notebook("q1_a = 1")}), "hw.zip") == ["q1_a = 1"]
    assert list(tmp_path.rglob("*")) == [tmp_path / "work"]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "is empty"),
        (b"[1, 2]", "no list of cells"),
        (b'{"cells": [1]}', "no list of cells"),
        (b"<html>", "damaged or is not a notebook"),
        (b"[" * 100_000, "could not be read"),
        (b"PK\3\4", "could not be read"),
        (notebook("x" * (10**6 + 1)), "characters of code"),
        (zipped({"a.ipynb": b" " * 2**21}), "larger than 1 MB"),
        (zipped({"a": zipped({"b": zipped({"c": notebook()})})}), "zipped too many times"),
        (zipped({f"{n}.pdf": b"1" for n in range(201)}), "more than 200 files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_gets_a_reason(monkeypatch, data, reason):
    monkeypatch.setattr("autograd_clinic.homework.grading.work.MAX_MEGABYTES", 1)
    works, (unread,) = read_files(uploads({"a.ipynb": data}))
    assert not works and reason in unread.problem
