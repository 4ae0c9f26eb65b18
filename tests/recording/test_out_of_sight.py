"""What the recorder cannot see it does not break, and says so."""

import pytest
import torch

from tests.programs import MODES, assert_diagnosed, execute

COMPILED = """
    torch.compiler.reset()
    net = nn.Sequential(nn.Linear(3, 3), nn.ReLU(True), nn.Linear(3, 1))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    def forward(x):
        h = checkpoint(net[0], x, use_reentrant=False)
        if {graph_break}:
            torch._dynamo.graph_break()
        return net[1:](h).sum()
    forward = torch.compile(forward, backend="aot_eager", fullgraph=not {graph_break})
    for _ in range(2):
        forward(torch.randn(2, 3)).backward()
        optimizer.step()
"""


@pytest.mark.parametrize("graph_break, mode", [(False, "light"), (True, "history")])
def test_compiled_code_runs_unchanged(graph_break, mode):
    source = COMPILED.format(graph_break=graph_break)
    watched = execute(source, mode)
    assert watched.error is None and watched.run.findings == []
    assert watched.observable() == execute(source).observable()
    assert "torch.compile" in str(watched.run.report())


def test_a_write_after_compiled_code_is_placed():
    source = """
        torch.compiler.reset()
        h = torch.compile(lambda x: x.exp(), backend="aot_eager")(torch.ones(3, requires_grad=True))
        h += 1  # writes
        h.sum().backward()  # needs
    """
    assert_diagnosed(source, "stale", "light")


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*jit")
def test_scripted_code_runs_unchanged():
    source = """
        layer = torch.jit.script(nn.TransformerEncoderLayer(4, 2, 8))
        layer(torch.randn(3, 2, 4)).sum().backward()
    """
    assert assert_diagnosed(source, None, "history") is None


@pytest.mark.parametrize("mode", MODES)
def test_a_write_by_a_thread_with_no_line_of_the_users_is_not_guessed_at(mode):
    source = """
        import threading
        h = torch.randn(3, requires_grad=True).exp()  # saves
        worker = threading.Thread(target=h.add_, args=(1,))
        worker.start(); worker.join()
        h.sum().backward()
    """
    assert_diagnosed(source, "stale", mode)
    report = str(execute(source, mode).run.report())
    assert "overwritten by a line that was not seen" in report


@pytest.mark.parametrize(
    "write, is_noted", [("x.data.mul_(3)", True), ("torch.ones(3).div_(255)", False)]
)
def test_a_hidden_write_by_another_thread_during_backward_is_noted(write, is_noted):
    source = f"""
        import threading
        x = torch.randn(3)
        y = torch.randn(3, requires_grad=True) * x * 2
        def hook(gradient):
            worker = threading.Thread(target=lambda: {write})
            worker.start(); worker.join()
        y.register_hook(hook)
        y.sum().backward()
    """
    assert ("Another thread overwrote" in str(execute(source, "light").run.report())) == is_noted


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader")
def test_dataloader_workers_run_unchanged():
    source = """
        data = torch.utils.data.TensorDataset(torch.randn(8, 3))
        layer = nn.Linear(3, 1)
        for (x,) in torch.utils.data.DataLoader(data, 4, shuffle=True, num_workers=1):
            loss = layer(x).sum()  # saves
            x.mul_(2)  # writes
            loss.backward()
    """
    assert_diagnosed(source, "stale", "deep")
    assert "other processes" in str(execute(source, "light").run.report())
