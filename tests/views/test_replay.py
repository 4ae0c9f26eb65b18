"""The data behind the explorer, held against the findings and the trace."""

import contextlib
import json
import random
import runpy
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from autograd_clinic import record
from autograd_clinic.views.explorer.notebook import scenes_of
from autograd_clinic.views.explorer.replay import replay
from autograd_clinic.views.model.timeline import MAX_MOMENTS
from tests.programs import execute
from tests.views import samples
from tests.views.samples import recorded

CASES = sorted((Path(__file__).parents[1] / "cases").glob("*/broken.py"))


def replayed(source):
    return replay(scenes_of(recorded(source)))["runs"][0]


def captions(source):
    return [moment["caption"] for moment in replayed(source)["moments"]]


def tones(data, moment):
    rows = (row["looks"] for box in data["graph"]["boxes"] for row in box["rows"])
    return {
        next((look for look in looks[::-1] if look["moment"] <= moment), looks[0])["tone"]
        for looks in rows
    }


def assert_faithful(run):
    scenes = scenes_of(run)
    scene = next(iter(scenes.values()))
    data = json.loads(json.dumps(replay(scenes)))["runs"][0]
    placed = [node for box in scene.boxes for node in box.group.nodes]
    inner = {key for key, node in run.trace.nodes.items() if node.name != "AccumulateGrad"}
    assert len(placed) == len(set(placed)) and inner <= set(placed)
    assert len(scene.boxes) <= 60 and len(data["moments"]) <= MAX_MOMENTS
    assert len(data["graph"]["edges"]) == len(scene.edges)
    for edge in data["graph"]["edges"]:
        for end, (x, y) in (("tail", edge["points"][0]), ("head", edge["points"][-1])):
            left, top, width, height = data["graph"]["boxes"][edge[end]]["rect"]
            assert -3 < x - left < width + 3 and -3 < y - top < height + 3
    order = TopologicalSorter()
    for edge in scene.edges:
        order.add(edge.head, edge.tail)
    order.prepare()  # raises if folding made a cycle
    times = [moment.time for moment in scene.timeline.moments]
    assert times == sorted(times)
    if not run.findings:
        assert not data["milestones"] and not tones(data, data["key"]) & {"stale", "alarm"}
        return
    finding = run.findings[0]
    assert "alarm" in tones(data, data["key"])
    story = scene.timeline.story
    assert len({(save.node, save.slot) for save in story.saves}) == len(story.saves)
    at = {milestone["name"]: milestone for milestone in data["milestones"]}
    assert [m["moment"] for m in at.values()] == sorted(m["moment"] for m in at.values())
    if finding.kind == "stale":
        assert at["Saved"]["site"]["line"] == finding.saved_at.line
        assert at["Overwritten"]["site"]["line"] in {site.line for site in finding.written_at}
        assert at["Needed"]["site"]["line"] == finding.needed_at.line
        for milestone in at.values():
            assert data["moments"][milestone["moment"]]["site"]["line"] == milestone["site"]["line"]
        assert "stale" in tones(data, at["Overwritten"]["moment"])
        versions = f"STALE: saved v{finding.saved_version}, now v{finding.current_version}"
        shown = [row.at(data["key"]).right for box in scene.boxes for row in box.rows]
        assert f"✗ {versions}" in shown


@pytest.mark.parametrize("broken", CASES, ids=lambda path: path.parent.name)
def test_every_labelled_case_and_its_fix_is_replayed_faithfully(broken):
    for script in (broken, broken.with_name("fixed.py")):
        with contextlib.suppress(RuntimeError), record() as run:
            runpy.run_path(str(script), run_name="__main__")
        assert_faithful(run)


def random_program(seed):
    choose = random.Random(seed)
    lines = [
        "inner = nn.Sequential(nn.Linear(2, 2), nn.ReLU())",
        "net = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), inner)",
        "optimizer = torch.optim.SGD(net.parameters(), lr=0.1)",
        "t0 = net(torch.ones(2))",
    ]
    for new in range(1, choose.choice([4, 12, 40])):
        a, b = (f"t{max(0, new - choose.choice([1, 1, 2, 9]))}" for _ in range(2))
        lines.append(f"t{new} = " + choose.choice([f"net({a})", f"{a} * {b}", f"{a} + {b}"]))
        if choose.random() < 0.2:
            backward = f"t{new}.sum().backward(retain_graph={choose.random() < 0.8})"
            lines.append(choose.choice([backward, backward, "optimizer.step()", f"{a}[0] += 1"]))
    return "\n".join([*lines, f"t{new}.sum().backward()"])


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_are_replayed_faithfully(seed):
    assert_faithful(execute(random_program(seed), "history").run)


def test_the_tensor_turns_stale_at_the_write_and_not_before():
    for source in (samples.STEP_BETWEEN, samples.SHIFT, samples.FREED):
        data = replayed(source)
        saved, written, _ = (milestone["moment"] for milestone in data["milestones"])
        assert "stale" not in tones(data, saved)
        assert "stale" in tones(data, written)
        assert data["lanes"][0]["harm"] == (written, data["key"])


@pytest.mark.parametrize("source", [samples.VIEW_USED, samples.VIEW_SAVED], ids=["used", "saved"])
def test_a_view_that_is_refused_later_points_at_the_write_and_at_the_use(source):
    assert_faithful(recorded(source))
    data, program = replayed(source), samples.outcome(source)
    lines = {milestone["name"]: {milestone["site"]["line"]} for milestone in data["milestones"]}
    assert lines["Overwritten"] == program.marked("writes")
    assert lines["Refused"] == program.marked("needs")
    assert data["lanes"][0]["marks"][-1]["text"] == "use refused"


def test_captions_name_the_save_the_write_the_link_and_the_failure():
    said = " ".join(captions(samples.rnn(3)))
    for phrase in (
        "`linear` in `to_state` saves `to_state.weight` at version 1",
        "`optimizer.step()` overwrites `to_state.weight` (version 1 → 3",
        "`cat` uses `state` from training step 1",
        "needs `to_state.weight` at version 1, finds version 3, and stops.",
    ):
        assert phrase in said


def test_writes_that_take_turns_are_merged_by_line():
    said = captions(samples.SHIFT)
    assert sum("`queue`" in caption and "32 writes" in caption for caption in said) == 2
    assert len(said) < 15


def test_a_long_run_is_skipped_through_and_keeps_its_versions():
    source = samples.late_fault(300)
    assert_faithful(recorded(source))
    assert any(caption.startswith("Skipping ahead") for caption in captions(source))
    lane = next(lane for lane in replayed(source)["lanes"] if lane["name"] == "layer.weight")
    assert (
        lane["marks"][-1]["version"] == samples.outcome(source).variables["layer"].weight._version
    )


def test_a_view_shares_its_base_s_lane():
    lane = replayed(
        "y = torch.ones(3, requires_grad=True).exp()\nz = y[1:]\nz += 1\ny.sum().backward()"
    )["lanes"][0]
    assert (lane["name"], lane["aliases"]) == ("y", ["z"])


def test_compared_runs_are_matched_moment_by_moment():
    runs = {"broken": recorded(samples.rnn(4)), "fixed": recorded(samples.rnn(4, detach=True))}
    data = replay(scenes_of(runs))
    broken, fixed = data["runs"]
    assert fixed["lanes"][0]["name"] == broken["lanes"][0]["name"]
    _, written, needed = (data["twins"][0][1][m["moment"]] for m in broken["milestones"])
    assert (fixed["moments"][written]["kind"], fixed["moments"][written]["step"]) == (
        "optimizer",
        1,
    )
    assert (fixed["moments"][needed]["kind"], fixed["moments"][needed]["step"]) == ("visit", 2)
