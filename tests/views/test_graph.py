import base64
import gc
import html
import json
import os
import re
import sys
from dataclasses import replace
from itertools import pairwise
from xml.etree import ElementTree

import pytest

from autograd_clinic import draw_graph
from autograd_clinic.views.stills import layout
from tests.programs import execute
from tests.views import samples
from tests.views.samples import recorded


def words(picture):
    """All the text that the picture shows in a notebook."""
    data = re.search(r'base64,([^"]+)"', picture._repr_html_())[1]
    texts = ElementTree.fromstring(base64.b64decode(data)).iter("{http://www.w3.org/2000/svg}text")
    return " | ".join("".join(text.itertext()).replace("\xa0", " ") for text in texts)


def laid_out(picture, tmp_path):
    picture.save(tmp_path / "graph.dot")
    return json.loads(layout.render((tmp_path / "graph.dot").read_text("utf-8"), "json0"))


def numbers(text):
    return [float(number) for number in text.split(",")]


def box_count(picture, tmp_path):
    objects = laid_out(picture, tmp_path)["objects"]
    return sum(bool(re.fullmatch(r"n\d+", item["name"])) for item in objects)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            samples.STEP_BETWEEN,
            [
                "1. saves layer.weight [8, 1]",
                "✗ STALE: saved v1, now v2",
                "2. overwritten by optimizer.step() | line 7",
                "3. needed: backward stops | line 6",
            ],
        ),
        (samples.FREED, ["1. saves y [3]", "✗ FREED", "2. freed by an earlier backward | line 3"]),
        (samples.LEAF, ["w -= 0.1 * w.grad | line 3", "✗ REFUSED: a leaf"]),
        (samples.VIEW, ["first += 1 | line 3", "✗ REFUSED: a protected view"]),
        (samples.VIEW_USED, ["refuses to use a protected view", "first * 2 | line 4"]),
        (samples.VIEW_SAVED, ["since base was overwritten", "loss.backward() | line 5"]),
        (samples.SILENT, ["✗ CHANGED: saved v0, now v0", "3. needed: wrong gradient"]),
        (samples.SHIFT, ["✗ STALE: saved v32, now v64", "32 writes, line 6"]),
        (samples.FORWARD_ONLY, ["backward has not run", "ExpBackward0", "saved v0, now v0"]),
        (samples.NO_GRAPH, ["No autograd graph"]),
        (samples.NOTHING, ["No autograd graph"]),
        (samples.late_fault(40), ["39 more training steps", "training step 40", "2. overwrites y"]),
        (samples.TRANSFORMER, ["5 more layers", "6 more layers", "| model.layers.5 |"]),
    ],
    ids=[
        "stale",
        "freed",
        "leaf",
        "view",
        "view-used",
        "view-saved",
        "silent",
        "shift",
        "forward",
        "no-graph",
        "nothing",
        "late",
        "transformer",
    ],
)
def test_the_picture_tells_the_story(source, expected):
    shown = words(draw_graph(recorded(source)))
    assert [phrase for phrase in expected if phrase not in shown] == []


def test_a_long_chain_is_folded_round_the_link_without_recursion(tmp_path):
    length = sys.getrecursionlimit()
    picture = draw_graph(recorded(samples.rnn(length)))
    shown = words(picture)
    assert "state reaches into step 1" in shown and "✗ STALE: saved v1, now v3" in shown
    assert f"{length - 2:,} more time steps" in shown
    assert f"Of {len(recorded(samples.rnn(length)).trace.nodes):,} nodes" in shown
    assert box_count(picture, tmp_path) <= 60


def test_steps_stand_in_order_and_one_edge_links_them(tmp_path):
    graph = laid_out(draw_graph(recorded(samples.rnn(5))), tmp_path)
    left = {o["name"]: numbers(o["bb"])[0] for o in graph["objects"] if "bb" in o}
    assert left["cluster_step1"] < left["cluster_step2"]
    assert [edge.get("style") for edge in graph["edges"]].count("dashed") == 1


def points_along(edge):
    """Sample the Bézier curves of an edge that Graphviz has laid out."""
    knots = [complex(*numbers(point)) for point in edge["pos"].split()[1:]]
    for start in range(0, len(knots) - 1, 3):
        a, b, c, d = knots[start : start + 4]
        for t in (n / 50 for n in range(51)):
            yield (1 - t) ** 3 * a + 3 * t * (1 - t) * ((1 - t) * b + t * c) + t**3 * d


@pytest.mark.parametrize("program", [layout.dot_program(), None], ids=["path", "pygraphviz"])
@pytest.mark.parametrize(
    "source", [samples.SHORT_SECOND_STEP, samples.rnn(5)], ids=["short-step", "climbing"]
)
def test_a_link_goes_straight_and_crosses_no_label_or_box(source, program, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "dot_program", lambda: program)
    graph = laid_out(draw_graph(recorded(source)), tmp_path)
    (link,) = (edge for edge in graph["edges"] if edge.get("style") == "dashed")
    points = list(points_along(link))
    assert sum(abs(b - a) for a, b in pairwise(points)) < 1.2 * abs(points[-1] - points[0])
    for item in graph["objects"]:
        if item["_gvid"] not in (link["tail"], link["head"]):
            keys = ("lp", "lwidth", "lheight") if "lp" in item else ("pos", "width", "height")
            (x, y), (width,), (height,) = (numbers(item[key]) for key in keys)
            inside = (
                abs(p.real - x) < 36 * width and abs(p.imag - y) < 36 * height for p in points
            )
            assert not any(inside), item["name"]


def test_a_fixed_run_has_no_link_and_nothing_stale():
    # Its last state is saved, overwritten and never freed, but no backward pass needs it.
    shown = words(draw_graph(recorded(samples.rnn(3, detach=True)), max_nodes=60))
    assert "v1 → v5, never used" in shown
    assert "STALE" not in shown and "reaches into" not in shown


def test_every_save_that_a_silent_write_changed_is_marked():
    assert words(draw_graph(recorded(samples.SILENT), max_nodes=60)).count("✗ CHANGED") == 2


def test_each_finding_can_be_drawn_and_the_other_is_still_marked():
    run = recorded(samples.TWO_FINDINGS)
    for index, finding in enumerate(run.findings):
        shown = words(draw_graph(run, finding=index))
        assert f"1. saves {finding.tensor} " in shown and "1 other finding" in shown
        assert shown.count("✗ STALE") == 2


@pytest.mark.parametrize("limit", [10, 25, 60])
def test_max_nodes_is_kept_and_used(limit, tmp_path):
    picture = draw_graph(recorded(samples.rnn(40)), max_nodes=limit)
    assert limit - 2 <= box_count(picture, tmp_path) <= limit
    assert "3. needed" in words(picture)


def test_a_fold_can_be_opened():
    shown = words(draw_graph(recorded(samples.rnn(40)), unfold=1))
    assert "Inside fold 1: 38 more time steps" in shown and "TanhBackward0" in shown


def test_a_history_that_lost_its_start_is_still_drawn():
    trace = recorded(samples.rnn(5)).trace
    cut = trace.operations[6].tick
    trace = replace(
        trace,
        operations=trace.operations[6:],
        nodes={key: node for key, node in trace.nodes.items() if node.tick >= cut},
        saves=tuple(save for save in trace.saves if save.tick >= cut),
        dropped_events=6,
    )
    shown = words(draw_graph(trace))
    assert "dropped 6 events" in shown and "✗ STALE" in shown


def test_names_and_code_stay_text():
    picture = draw_graph(recorded(samples.ODD_TEXT), max_nodes=60)
    shown = words(picture)
    assert samples.ODD_NAME in shown and "<i>$x^$" in shown and "1. saves выход" in shown


def test_it_shows_as_an_image_with_alt_text():
    picture = draw_graph(recorded(samples.STEP_BETWEEN))
    assert picture._repr_html_().startswith('<img src="data:image/svg+xml;base64,')
    assert f'alt="{html.escape(picture.alt)}"' in picture._repr_html_()
    assert "layer.weight" in picture.alt and "Overwritten on line 7" in picture.alt


@pytest.mark.parametrize(
    ("name", "start"), [("a.svg", b"<?xml"), ("b.PNG", b"\x89PNG"), ("c d.dot", b"digraph")]
)
def test_it_is_saved_in_the_format_of_the_suffix_and_quietly(name, start, tmp_path, capfd):
    draw_graph(recorded(samples.FREED)).save(str(tmp_path / name))
    assert (tmp_path / name).read_bytes().startswith(start)
    assert capfd.readouterr().err == ""


def test_an_unknown_suffix_leaves_the_file_alone(tmp_path):
    script = tmp_path / "train.py"
    script.write_text("precious")
    with pytest.raises(ValueError, match=r"\.svg, \.png, \.dot"):
        draw_graph(recorded(samples.FREED)).save(script)
    assert script.read_text() == "precious"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"max_nodes": 5000}, "from 10 to 200"),
        ({"max_nodes": 12.0}, "whole number"),
        ({"unfold": 3}, "no fold 3"),
        ({"finding": 1}, "1 finding$"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        draw_graph(recorded(samples.FREED), **arguments)
    assert gc.isenabled()


def test_what_is_no_full_recording_is_refused():
    with pytest.raises(ValueError, match="history=False"):
        draw_graph(execute(samples.FREED, "light").run)
    with pytest.raises(TypeError, match="record.*not list"):
        draw_graph([])


@pytest.mark.skipif(os.name == "nt", reason="the stand-in for dot is a shell script")
@pytest.mark.parametrize(
    ("script", "marker"), [("echo from-dot", b"from-dot"), ("exit 1", b"<svg")]
)
def test_dot_is_preferred_unless_it_is_broken(script, marker, tmp_path, monkeypatch):
    (tmp_path / "dot").write_text(f"#!/bin/sh\nread line\n{script}\n")
    (tmp_path / "dot").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert marker in layout.render("digraph { a -> b }\n", "svg")


def test_without_any_graphviz_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(RuntimeError, match="pip install 'pygraphviz"):
        layout.render("digraph {}", "svg")
