"""Runs a notebook that has widgets, with no browser."""

from __future__ import annotations

from typing import Any

import zmq
from nbclient import NotebookClient
from nbformat import NotebookNode

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_WIDGET_STATE = "application/vnd.jupyter.widget-state+json"


class Client(NotebookClient):
    def process_message(
        self, msg: dict[str, Any], cell: NotebookNode, cell_index: int
    ) -> NotebookNode | None:
        output = super().process_message(msg, cell, cell_index)
        # nbclient answers an Output widget on the shell socket, behind asyncio's back. That can
        # swallow the one signal that the cell's reply has come, so have pyzmq look again.
        assert self.kc is not None and self.kc.shell_channel.socket is not None
        self.kc.shell_channel.socket.get(zmq.EVENTS)
        return output


def run_notebook(notebook: NotebookNode, folder: str) -> dict[str, Any]:
    """Fill in the notebook's outputs, working in `folder`. Return its widgets' models by id."""
    client = Client(
        notebook,
        kernel_name="python3",
        extra_arguments=["--log-level=ERROR"],
        timeout=600,
        startup_timeout=300,
        record_timing=False,
        coalesce_streams=True,
    )
    client.execute(cwd=folder)
    return dict(notebook.metadata.pop("widgets", {}).get(_WIDGET_STATE, {}).get("state", {}))
