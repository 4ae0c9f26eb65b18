"""The explorer as an ipywidgets widget. It only carries data to the browser."""

from __future__ import annotations

import anywidget
import traitlets

from . import bundle


class ExplorerWidget(anywidget.AnyWidget):
    _esm = bundle.script("widget.js")
    _css = bundle.styles("explorer.css")

    replay = traitlets.Dict().tag(sync=True)

    def __repr__(self) -> str:
        # This is the output's plain text, and the default would spell out the whole replay.
        return "<explorer: run this cell in Jupyter to see it>"
