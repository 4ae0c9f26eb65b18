import sys

import pytest
import torch
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

SAVE = "h = torch.ones(3, requires_grad=True).exp()"


@pytest.fixture
def cell(tmp_path, monkeypatch):
    """Run a cell in a new shell; return its result and the reports that it displayed."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # the shell replaces it
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))

    def cell(source):
        with capture_output(display=True) as captured:
            result = shell.run_cell(source, store_history=True)
        shown = [output.data for output in captured.outputs if "text/html" in output.data]
        return result, "\n".join(data["text/plain"] for data in shown)

    cell("%load_ext autograd_clinic\nimport torch")
    yield cell
    cell("%diagnose off")
    InteractiveShell.clear_instance()
    assert torch.overrides._get_current_function_mode_stack() == []


def test_the_report_counts_lines_as_the_editor_does_and_the_error_propagates(cell):
    result, report = cell(f"%%diagnose\n\n{SAVE}\nh += 1\nh.sum().backward()")
    assert "modified by an inplace operation" in str(result.error_in_exec)
    assert "--> Cell In[2]:4" in report and "4 | h += 1" in report


def test_a_story_over_several_cells(cell):
    cell("def bump(tensor):\n    tensor.add_(1)")
    assert "No findings" in cell(f"%%diagnose\n{SAVE}")[1]
    cell("%%diagnose\nbump(h)")
    report = cell("%%diagnose\nh.sum().backward()")[1]
    assert "--> Cell In[2]:2" in report and "Cell In[3]" in report and SAVE in report
    assert "No findings" in cell("%%diagnose\n1")[1]


def test_a_write_in_an_unwatched_cell_is_not_guessed_at(cell):
    cell(f"%%diagnose\n{SAVE}")
    cell("h += 1")
    assert "the write was not seen" in cell("%%diagnose\nh.sum().backward()")[1]


def test_on_watches_every_cell_and_is_quiet_until_there_is_a_finding(cell):
    for source in ("%diagnose on", SAVE, "%%diagnose\n1;", "h += 1"):
        report = cell(source)[1]
    assert report == ""
    assert "1 | h += 1" in cell("h.sum().backward()")[1]
    cell("%diagnose off")
    assert cell("h.sum().backward()")[1] == ""


def test_off_still_works_after_the_extension_is_reloaded(cell):
    for source in ("%diagnose on", "%reload_ext autograd_clinic", "%diagnose off"):
        assert cell(source)[0].success
    assert cell(f"{SAVE}\nh += 1\nh.sum().backward()")[1] == ""


def test_deep(cell):
    body = f"{SAVE}\nh.detach().numpy()[0] = 0\nh.sum().backward()"
    assert "No findings" in cell(f"%%diagnose\n{body}")[1]
    assert "changed outside PyTorch" in cell(f"%%diagnose --deep\n{body}")[1]


def test_the_cell_behaves_as_a_cell(cell):
    cell("%%diagnose\n%time x = 20\nasync def unused(): pass\nx += 1")
    with capture_output(display=False):
        assert InteractiveShell.instance().run_cell("%%diagnose\nx * 2").result == 42


@pytest.mark.parametrize("source", ["%%diagnose --fast\n1", "%diagnose", "%%diagnose on\n1"])
def test_a_wrong_use_says_how_to_use_it(cell, source):
    error = cell(source)[0].error_in_exec
    assert isinstance(error, UsageError) and "%%diagnose [--deep]" in str(error)
