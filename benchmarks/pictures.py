"""Time from a finished recording to a laid-out graph, beside torchviz."""

import contextlib
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import torch
from torch import Tensor

from autograd_clinic import Run, draw_graph, record

from .workloads import CharacterRNN, encoder

_PATIENCE_SECONDS = 60
Program = tuple[torch.nn.Module, Callable[[], Tensor]]


def _program(name: str, size: int) -> Program:
    if name == "transformer layers":
        transformer, batch = encoder(size, 32), torch.randn(2, 8, 32)
        return transformer, lambda: transformer(batch).square().mean()
    rnn, text = CharacterRNN(), torch.randint(65, (size + 1,))
    state = [torch.zeros(1, 100)]

    def loss() -> Tensor:
        total, state[0] = rnn.loss(text, state[0])
        return total

    return rnn, loss


def _failing_run(name: str, size: int) -> Run:
    model, loss = _program(name, size)
    optimizer = torch.optim.AdamW(model.parameters())
    with contextlib.suppress(RuntimeError), record() as run:
        first = loss()
        first.backward(retain_graph=True)
        optimizer.step()
        (first if name == "transformer layers" else loss()).backward()
    assert run.findings
    return run


def _ours(name: str, size: int) -> str:
    run = _failing_run(name, size)
    start = time.perf_counter()
    trace = run.trace
    with tempfile.TemporaryDirectory() as folder:
        draw_graph(trace).save(Path(folder, "graph.svg"))
    return f"{len(trace.nodes):,} | {time.perf_counter() - start:.2f} s"


def _torchviz(name: str, size: int, answer: Connection) -> None:
    """Draw one sound forward pass, as torchviz cannot show what a stale graph saved."""
    import pygraphviz
    from torchviz import make_dot

    output = _program(name, size)[1]()
    start = time.perf_counter()
    try:
        pygraphviz.AGraph(string=make_dot(output).source).draw(format="svg", prog="dot")
    except RecursionError:
        answer.send("`RecursionError`")
    else:
        answer.send(f"{time.perf_counter() - start:.2f} s")


def _theirs(name: str, size: int) -> str:
    """Run torchviz in a process of its own, as Graphviz can crash or stall on its graphs."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    worker = multiprocessing.get_context("spawn").Process(
        target=_torchviz, args=(name, size, sender)
    )
    worker.start()
    worker.join(_PATIENCE_SECONDS)
    if worker.is_alive():
        worker.kill()
        return f"no picture in {_PATIENCE_SECONDS} s"
    return str(receiver.recv()) if receiver.poll() else f"crashed, with status {worker.exitcode}"


def report() -> None:
    _ours("RNN steps", 2)  # imports and font loading are paid once
    print("| Graph | Nodes | `draw_graph` | torchviz |\n|---|---|---|---|")
    for name, size in [
        ("RNN steps", 10),
        ("RNN steps", 100),
        ("RNN steps", 1000),
        ("transformer layers", 12),
    ]:
        print(f"| {size:,} {name} | {_ours(name, size)} | {_theirs(name, size)} |")
