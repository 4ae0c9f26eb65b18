"""The client with which the tools run a notebook."""

import asyncio
import select

import nbformat
import zmq

from tools.running import Client

CELL = "import ipywidgets, time\nwith ipywidgets.Output(): print('inside')\ntime.sleep(0.2)"


class Unlucky(Client):
    def output(self, *arguments):
        """Answer the widget only once the socket has signalled the cell's reply."""
        select.select([self.kc.shell_channel.socket.get(zmq.FD)], [], [], 5)
        return super().output(*arguments)


def test_a_reply_is_not_missed_while_an_output_widget_is_answered():
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)])
    client = Unlucky(notebook, kernel_name="python3", timeout=None)
    asyncio.run(asyncio.wait_for(client.async_execute(), 120))  # a missed reply never comes
    assert "inside" in str(notebook.metadata.widgets)
