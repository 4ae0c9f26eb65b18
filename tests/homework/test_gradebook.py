import csv
import io

import pytest

from autograd_clinic.homework.errors import HomeworkError
from autograd_clinic.homework.lms.gradebook import fill, read_gradebook
from autograd_clinic.homework.lms.spreadsheet import as_text
from autograd_clinic.homework.lms.submissions import Student

CANVAS = [
    ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", "Quiz (11)", "Repair (12)"],
    ["", "", "", "", "", "", "Manual Posting"],
    ["    Points Possible", "", "", "", "", "5.00", "20.00"],
    ["Mock, Zoé", "1001", "0071", "zmock@example.edu", "A", "4.50", ""],
    ["Twin, Mock", "1002", "0072", "twin1", "A", "", ""],
    ["Twin, Mock", "1003", "0073", "twin2", "B", "", "3.00"],
]
WORKSHEET = [
    ["Identifier", "Full name", "Email address", "Status", "Grade", "Maximum Grade"],
    ["Participant 31", "Zoé Mock", "zmock@example.edu", "Submitted", "", "100.00"],
    ["Participant 32", "Other Mock", "omock@example.edu", "No submission", "", "100.00"],
]
MOODLE = [
    ["First name", "Last name", "ID number", "Email address", "Assignment: Repair (Real)"],
    ["Zoé", "de Mock", "", "zmock@example.edu", "-"],
    ["Other", "Mock", "", "omock@example.edu", "-"],
]
ZOE = Student("mockzoe", "1001", "canvas")


@pytest.fixture
def filled(tmp_path):
    def run(rows, scores, *, separator=",", encoding="utf-8", newline="\r\n", **options):
        path, text = tmp_path / "export.csv", io.StringIO()
        csv.writer(text, delimiter=separator, lineterminator=newline).writerows(rows)
        path.write_bytes(text.getvalue().encode(encoding))
        result = fill(read_gradebook(path), scores, **{"out_of": 20, "title": "Repair", **options})
        lines = io.StringIO(result.data.decode(encoding), newline="")
        return list(csv.reader(lines, delimiter=separator)), result

    return run


def edited(rows, row, column, value):
    rows = [list(cells) for cells in rows]
    rows[row][column] = value
    return rows


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("above", [[], [["Course 101; autumn, term 1"], []]])
def test_a_resaved_export_comes_back_with_only_the_score_changed(
    filled, separator, encoding, above
):
    rows, _ = filled(above + CANVAS, {ZOE: 15}, separator=separator, encoding=encoding)
    assert rows == above + edited(CANVAS, 3, 6, "15")


def test_the_byte_order_mark_and_line_ends_are_kept(filled):
    _, result = filled(CANVAS, {ZOE: 15}, encoding="utf-8-sig", newline="\n")
    assert result.data.startswith(b"\xef\xbb\xbfStudent,") and b"\r" not in result.data


def test_scores_are_scaled_and_follow_the_decimal_comma(filled):
    export = [[cell.replace(".", ",") for cell in row] for row in CANVAS]
    rows, result = filled(export, {ZOE: 15}, separator=";", column="quiz")
    assert rows[3][5] == "3,75"
    assert result.notes == [
        "Filled in 1 of 3 under 'Quiz (11)', out of 5.",
        "1 of these had a grade already, which the copy replaces.",
    ]


def test_a_moodle_worksheet_is_matched_by_participant(filled):
    rows, result = filled(WORKSHEET, {Student("Renamed Since", "31", "moodle"): 15})
    assert [row[4] for row in rows] == ["Grade", "75", ""]
    assert result.absent == ["Other Mock"]


@pytest.mark.parametrize("name", ["Zoe de Mock", "de Mock, Zoe\u0301", "demockzoe", "zmock_hw1"])
def test_a_moodle_gradebook_is_matched_by_name_or_login(filled, name):
    rows, _ = filled(MOODLE, {Student(name, "31", "moodle"): 15})
    assert [row[4] for row in rows[1:]] == ["15", "-"]


@pytest.mark.parametrize("resaved", ["1001.0", "1,001", " 1001 ", "1.00E+03"])
def test_an_id_that_a_spreadsheet_reformatted_still_matches(filled, resaved):
    assert filled(edited(CANVAS, 3, 1, resaved), {ZOE: 15})[0][3][6] == "15"


def test_a_total_row_is_no_student_and_one_maximum_holds_for_all(filled):
    export = [
        *edited(edited(WORKSHEET, 1, 5, ""), 2, 5, "1.00E+02"),
        ["Total", "", "", "", "", "200"],
    ]
    rows, result = filled(export, {Student("Zoé Mock"): 15})
    assert (rows[1][4], result.absent) == ("75", ["Other Mock"])


def test_doubtful_matches_are_listed_and_not_filled(filled):
    scores = {
        Student("Mock Twin"): 1,
        Student("mockzoe", "4444", "canvas"): 2,
        Student("twin1"): 3,
        Student("twinmock", "1002", "canvas"): 4,
    }
    rows, result = filled(CANVAS, scores)
    assert rows == CANVAS
    assert list(result.unmatched.values()) == [
        "could be row 5 or 6",
        "not in the gradebook",
        "another submission also fits row 5",
        "another submission also fits row 5",
    ]


def test_without_a_column_of_that_title_one_is_added(filled):
    rows, _ = filled([row[:6] for row in CANVAS], {ZOE: 15})
    assert [row[6] for row in rows] == ["Repair", "", "20", "15", "", ""]
    assert rows[3][5] == "4.50"


def test_an_added_columns_maximum_follows_the_decimal_comma(filled):
    export = [[cell.replace(".", ",") for cell in row[:6]] for row in CANVAS]
    rows, _ = filled(export, {ZOE: 2.5}, separator=";", out_of=7.5)
    assert [row[6] for row in rows[2:4]] == ["7,5", "2,5"]


@pytest.mark.parametrize("name", ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =A1", "\tx"])
def test_a_name_that_looks_like_a_formula_stays_text(filled, name):
    rows, _ = filled(edited(CANVAS, 3, 0, name), {ZOE: 15})
    assert (rows[3][0], rows[3][6]) == (f"'{name}", "15")


@pytest.mark.parametrize("cell", ["-", "-1.5", "-1,5", "", "O'Mock", "'=1"])
def test_numbers_and_empty_grades_are_not_escaped(cell):
    assert as_text(cell) == cell


@pytest.mark.parametrize(
    ("rows", "column", "message"),
    [
        (CANVAS, "Exam", r"no column called 'Exam'.*'Quiz \(11\)', 'Repair \(12\)'"),
        (edited(CANVAS, 0, 5, "Repair (11)"), None, "several columns called 'Repair'"),
        (edited(CANVAS, 2, 6, "1,000"), None, "row 3: the maximum grade '1,000'"),
        ([*CANVAS, ["Mock", "Unquoted", *CANVAS[5][1:]]], None, "row 7, has more cells"),
        ([["name", "mark"]], None, "no row of Canvas or Moodle headings"),
        ([["PK\3\4\0"]], None, "Save it as CSV"),
    ],
)
def test_what_cannot_be_read_safely_is_refused(filled, rows, column, message):
    with pytest.raises(HomeworkError, match=message):
        filled(rows, {ZOE: 15}, column=column)
