"""Turn the widgets of a notebook that has been run into outputs that need no kernel."""

from __future__ import annotations

import json
from typing import Any

import nbformat

from ..running import WIDGET_VIEW

NEEDS_PYTHON = (
    '<p class="needs-python">In JupyterLab, controls here run this cell again with other '
    "choices. This page shows the first.</p>"
)

Models = dict[str, Any]


def freeze_widgets(notebook: nbformat.NotebookNode, models: Models) -> None:
    """Replace each widget in the notebook's outputs by what it shows."""
    for cell in notebook.cells:
        if cell.cell_type == "code":
            outputs = _frozen(cell.outputs, models)
            note = _html(NEEDS_PYTHON)
            cell.outputs = [note] * (note in outputs) + [each for each in outputs if each != note]


def _frozen(outputs: list[Any], models: Models) -> list[nbformat.NotebookNode]:
    frozen: list[nbformat.NotebookNode] = []
    for output in outputs:
        view = output.get("data", {}).get(WIDGET_VIEW)
        frozen += _shown_by(view["model_id"], models) if view else [nbformat.from_dict(output)]
    return frozen


def _shown_by(model_id: str, models: Models) -> list[nbformat.NotebookNode]:
    state = models[model_id.removeprefix("IPY_MODEL_")]["state"]
    if "_esm" in state:
        # static/widgets.js mounts it. With "<" escaped, no text in it can close the element.
        data = json.dumps(state).replace("<", "\\u003c")
        script = f'<script type="application/json">{data}</script>'
        return [_html(f'<div class="site-widget">{script}</div>')]
    if "children" in state:
        return [output for child in state["children"] for output in _shown_by(child, models)]
    if "outputs" in state:
        return _frozen(state["outputs"], models)
    if state["_model_name"] == "HTMLModel":
        return [_html(state["value"])]
    return [_html(NEEDS_PYTHON)]


def _html(markup: str) -> nbformat.NotebookNode:
    output: nbformat.NotebookNode = nbformat.v4.new_output("display_data", {"text/html": markup})
    return output
