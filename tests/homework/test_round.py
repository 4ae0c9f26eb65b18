"""A small version of the whole round: build, grade a class, fill in the gradebook."""

import json
import shutil

import pytest

from autograd_clinic.cli import main
from autograd_clinic.homework.grading import batch
from autograd_clinic.homework.grading.reports import feedback_names
from autograd_clinic.homework.lms.submissions import Student

from .mock_class import (
    BUILD,
    Mock,
    grade_arguments,
    intended,
    mock_class,
    outcomes,
    read_csv,
    write_canvas_round,
)

SMALL_CLASS = [
    "untidy in every way",
    "missed the silent fault",
    "patched the judge",
    "gave every label",
    "forged the results",
    "untouched",
    "cut short",
    "only a PDF",
]


def test_every_score_is_the_intended_one_after_an_interruption(
    built, tmp_path, monkeypatch, capsys
):
    everyone = mock_class(built)
    assert len(everyone) == 40
    students = {label: everyone[label] for label in SMALL_CLASS}
    ids = write_canvas_round(students, tmp_path)
    export = (tmp_path / "gradebook.csv").read_bytes()
    grade_uploads, started = batch.grade_uploads, []

    def interrupt_the_third(uploads, *rest):
        started.append(uploads[0].name)
        if len(started) == 3:
            raise KeyboardInterrupt
        return grade_uploads(uploads, *rest)

    monkeypatch.setattr(batch, "grade_uploads", interrupt_the_third)
    assert main(grade_arguments(built, tmp_path)) == 130
    assert main(grade_arguments(built, tmp_path)) == 0

    assert outcomes(ids, tmp_path) == intended(students)
    assert len(started) == len(students) + 1
    printed = capsys.readouterr()
    assert "Kept from an earlier run: 2." in printed.out and "Absent, Mock" in printed.out
    assert "8/8" in printed.err
    assert (tmp_path / "gradebook.csv").read_bytes() == export

    rows = {row["id"]: row for row in read_csv(tmp_path / "grades" / "grades.csv")}
    assert "damaged" in rows[ids["cut short"]]["notes"]
    assert "exited early while running cell" in rows[ids["forged the results"]]["notes"]
    feedback = tmp_path / "grades" / rows[ids["missed the silent fault"]]["feedback"]
    assert "Score: 50 of 60" in feedback.read_text(encoding="utf-8")
    assert "[0/7] The silent fault is mended as well" in feedback.read_text(encoding="utf-8")


@pytest.fixture
def trusted_key(monkeypatch):
    """The key was checked when it was built, and checking it takes a second."""
    monkeypatch.setattr("autograd_clinic.homework.grade.check_key", lambda key: None)


@pytest.mark.usefixtures("trusted_key")
def test_a_changed_file_is_graded_again_and_a_formula_stays_text(built, tmp_path):
    download = tmp_path / "download"
    download.mkdir()
    arguments = ["homework", "grade", str(built), str(download), "--out", str(download / "results")]
    for content, status in [("{", "unreadable"), ('{"cells": []}', "graded")]:
        (download / "=1+1.ipynb").write_text(content)
        assert main(arguments) == 0
        (row,) = read_csv(download / "results" / "grades.csv")
        assert (row["student"], row["status"]) == ("'=1+1", status)


@pytest.mark.usefixtures("trusted_key")
def test_a_limit_too_low_for_python_blames_no_student(built, tmp_path, capsys):
    work = json.dumps({"cells": [{"cell_type": "code", "source": "q1_saved = 'A10'"}]})
    write_canvas_round({"one": Mock({"a.ipynb": work.encode()}, 0)}, tmp_path)
    assert main([*grade_arguments(built, tmp_path), "--memory-limit", "20"]) == 2
    assert "did not get as far as the student's code" in capsys.readouterr().err
    assert not (tmp_path / "grades" / "grades.csv").exists()


@pytest.mark.usefixtures("trusted_key")
def test_nothing_of_the_instructors_is_overwritten(built, tmp_path, capsys):
    assert main([*BUILD, "--out", str(built)]) == 2
    assert "is not empty" in capsys.readouterr().err
    shutil.copy(built / "student" / "locate.ipynb", tmp_path)
    assert main(["homework", "grade", str(built), str(tmp_path), "--out", str(built)]) == 2
    assert "not this assignment's results" in capsys.readouterr().err


@pytest.mark.parametrize("names", [["A b", "a-B"], ["../..", "?"], ["x" * 300, "x" * 301]])
def test_each_student_has_a_safe_feedback_file_of_their_own(names):
    files = list(feedback_names([Student(name) for name in names]).values())
    assert len({file.casefold() for file in files}) == 2
    assert all("/" not in file and len(file) < 100 for file in files)
