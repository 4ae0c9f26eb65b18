import subprocess
import sys

import pytest

from autograd_clinic import explore
from autograd_clinic.views.explorer.page import explorer_page
from tests.views import samples
from tests.views.samples import recorded


@pytest.fixture
def displayed(monkeypatch):
    pytest.importorskip("anywidget")
    shown = []
    monkeypatch.setattr("IPython.display.display", lambda thing, **_: shown.append(thing))
    return shown


def test_the_widget_comes_with_a_key_frame(displayed):
    explore(recorded(samples.ODD_TEXT))
    widget, key_frame = displayed
    still = key_frame._repr_html_()
    assert len(repr(widget)) < 80
    assert f"agc-key-{widget.replay['id']}" in still
    assert "<b>Overwritten</b> on line 3" in still
    assert still.count("<img") == 1 and "<i>$x" not in still


def test_outside_a_notebook_words_are_printed_and_no_markup(capsys, monkeypatch):
    pytest.importorskip("anywidget")
    monkeypatch.setattr("IPython.InteractiveShell.initialized", lambda: False)
    explore(recorded(samples.FREED))
    printed = capsys.readouterr().out
    assert "Jupyter" in printed and "<img" not in printed and len(printed) < 2000


def test_the_key_frame_can_be_left_out(displayed):
    explore(recorded(samples.FREED).trace, key_frame=False)
    assert len(displayed) == 1


def test_a_lone_run_gets_a_tab_for_each_finding(displayed):
    explore(recorded(samples.TWO_FINDINGS))
    assert [run["name"] for run in displayed[0].replay["runs"]] == ["1. second", "2. first"]


@pytest.mark.parametrize("count", [0, 7])
def test_too_few_or_too_many_runs_are_refused(count):
    with pytest.raises(ValueError, match="1 to 6 runs"):
        explore({str(number): recorded(samples.FREED) for number in range(count)})


def test_the_page_holds_neither_far_lines_nor_folders(tmp_path):
    folder = tmp_path / "private-folder"
    folder.mkdir()
    program = (
        "import torch\ny = torch.ones(3, requires_grad=True).exp()\ny += 1\ny.sum().backward()"
    )
    (folder / "train.py").write_text("FAR_AWAY = 1\n" + "\n" * 20 + program)
    # In a process of its own, which also shows that the plain install is enough.
    command = (
        "import sys; sys.modules.update(dict.fromkeys(['IPython', 'anywidget', 'matplotlib']));"
        "from autograd_clinic.cli import main; sys.exit(main())"
    )
    arguments = ["diagnose", "--html", "a.html", "--graph", "a.png", "train.py"]
    done = subprocess.run(
        [sys.executable, "-c", command, *arguments], cwd=folder, capture_output=True
    )
    assert done.returncode == 1, done.stderr
    page = (folder / "a.html").read_text("utf-8")
    assert "y += 1" in page and "FAR_AWAY" not in page and "private-folder" not in page
    assert (folder / "a.png").read_bytes().startswith(b"\x89PNG")


def test_source_text_cannot_end_the_page_s_script():
    page = explorer_page(recorded(samples.ODD_TEXT).trace)
    assert page.count("</script>") == 2 and "<img src=x" not in page
