"""The tool that stores a notebook's outputs."""

import json
import subprocess
import sys

import nbformat

from .editions import ROOT, read


def refresh(path, *sources):
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path)
    before = path.read_bytes()
    command = [sys.executable, "-m", "tools.refresh_notebooks", path]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True), before


def test_it_keeps_what_a_widget_showed_and_drops_paths(tmp_path):
    result, _ = refresh(
        tmp_path / "good.ipynb",
        "import ipywidgets as w\nout = w.Output()\n"
        "display(w.VBox([w.ToggleButtons(options=['SGD', 'Adam']), out]))\n"
        "with out: print('inside')",
        "print(w.__file__)",
    )
    assert result.returncode == 0, result.stderr
    assert "s of CPU" in result.stdout and "MB at peak" in result.stdout
    notebook = read(tmp_path / "good.ipynb")
    shown, path = ("".join(output.text for output in cell.outputs) for cell in notebook.cells)
    assert "[x] SGD [ ] Adam" in shown and shown.endswith("inside\n")
    assert path.startswith("site-packages")
    assert "vnd.jupyter.widget" not in json.dumps(notebook)


def test_a_notebook_that_fails_is_left_as_it_was(tmp_path):
    result, before = refresh(tmp_path / "bad.ipynb", "1 / 0")
    assert result.returncode == 1 and "ZeroDivisionError" in result.stderr
    assert (tmp_path / "bad.ipynb").read_bytes() == before
