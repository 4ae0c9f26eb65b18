"""One recorder that is started and stopped many times, as in a notebook."""

import contextlib
import itertools

import pytest
import torch

from autograd_clinic.recording.recorder import Recorder


@contextlib.contextmanager
def cell(recorder, history, deep=False, forget=False):
    recorder.configure(deep=deep, history=history, forget=forget)
    recorder.start()
    try:
        with contextlib.suppress(RuntimeError):
            yield
    finally:
        recorder.stop(None, None)


@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize("forgets", [False, True])
@pytest.mark.parametrize("at_save, at_write", list(itertools.product([False, True], repeat=2)))
def test_a_history_tells_of_cells_that_kept_none(at_save, at_write, forgets, deep):
    recorder, w = Recorder(deep=deep, history=False), torch.ones(3, requires_grad=True)
    with cell(recorder, at_save, deep):
        h = (w * w).exp()
        loss = h.sum()
    with cell(recorder, at_write, deep):
        h.detach().add_(1)
    assert recorder.trace().has_history == at_write
    with cell(recorder, True, deep, forgets):
        loss.backward()
    trace = recorder.trace()
    (incident,) = trace.incidents
    assert [operation.name for operation in trace.operations] == ["mul", "exp", "sum"]
    assert incident.saved_by.site.text.strip() == "h = (w * w).exp()"
    assert incident.save in trace.saves and trace.writes == incident.writes
    assert len(trace.nodes) == 4 and trace.backwards[0].failed_node == incident.save.node


def test_a_forgotten_history_is_gone():
    recorder, w = Recorder(deep=False, history=True), torch.ones(3, requires_grad=True)
    with cell(recorder, True):
        w.exp().sum().backward()
    with cell(recorder, True, forget=True):
        w.sin()
    trace = recorder.trace()
    assert [operation.name for operation in trace.operations] == ["sin"] and not trace.backwards


def test_the_owner_hears_of_each_pass_and_refusal_and_may_end_the_program():
    heard = []

    def on_pass(frame):
        heard.append((frame.f_code.co_name, len(recorder.incidents)))
        if recorder.incidents:
            raise SystemExit

    recorder = Recorder(deep=False, history=False, on_pass=on_pass)

    def train(w):
        w.sum().backward()
        w += 1

    with pytest.raises(SystemExit), cell(recorder, False):
        train(torch.ones(3, requires_grad=True))
    assert heard == [("train", 0), ("train", 1)] and recorder.backward_count == 1
