"""The explorer: a run replayed in the notebook, with a still key frame beside it."""

from __future__ import annotations

import hashlib
import html
import json
from collections.abc import Mapping

from ...collector import collector_paused
from ...trace import Trace
from ..model import wording
from ..model.scene import Scene, main_scene
from ..model.story import Recorded, Story, trace_of
from ..shown import Shown
from ..stills import graph
from .replay import replay

_MOST_RUNS = 6


def explore(
    run: Recorded | Trace | Mapping[str, Recorded | Trace], *, key_frame: bool = True
) -> None:
    """Display a run's source, autograd graph and version counters on one time axis.

    Given `{"broken": run, "fixed": other}`, with up to six runs, it switches between them and
    compares them. The key frame is a still picture for places with no kernel; it hides itself
    where the explorer works.
    """
    scenes = scenes_of(run)
    try:
        from IPython.display import display

        from .widget import ExplorerWidget
    except ImportError as error:
        raise ImportError(
            "explore needs Jupyter and anywidget (`pip install anywidget`); outside a notebook, "
            "`autograd-clinic diagnose --html FILE SCRIPT` writes the explorer as a page"
        ) from error
    data = replay(scenes)
    data["id"] = hashlib.sha256(json.dumps(data).encode()).hexdigest()[:12]
    display(ExplorerWidget(replay=data))
    if key_frame:
        display(_key_frame(next(iter(scenes.values())), data["id"]))


@collector_paused()
def scenes_of(run: Recorded | Trace | Mapping[str, Recorded | Trace]) -> dict[str, Scene]:
    """Return a scene for each run, or for each finding of a lone run."""
    if not isinstance(run, Mapping):
        trace = trace_of(run)
        stories = [Story(trace)]
        stories += [Story(trace, i) for i in range(1, min(len(stories[0].findings), _MOST_RUNS))]
        return {
            f"{number}. {wording.clip(story.finding.tensor, 30) if story.finding else 'run'}": (
                main_scene(story)
            )
            for number, story in enumerate(stories, 1)
        }
    if not 1 <= len(run) <= _MOST_RUNS:
        raise ValueError(f"explore compares 1 to {_MOST_RUNS} runs, not {len(run)}")
    traces = {wording.printable(str(name)): trace_of(one) for name, one in run.items()}
    # A fixed run has no finding of its own, so it follows the tensors that went wrong elsewhere.
    watch = [i.counter.name for t in traces.values() for i in t.incidents[:3] if i.counter.name]
    return {name: main_scene(Story(trace, watch=watch)) for name, trace in traces.items()}


def _key_frame(scene: Scene, explorer_id: str) -> Shown:
    """Return the lines that tell the story, and the graph at the failure."""
    lines = "".join(
        f"<li><b>{name}</b> on {wording.line(site)}: "
        f"<code>{html.escape(wording.clip(site.text if site else '', 100))}</code></li>"
        for name, _, site in scene.timeline.milestones()
    )
    picture = graph.picture_of(scene)
    content = (
        f'<div class="agc-key-frame agc-key-{explorer_id}">'
        "<p><i>A still from the explorer. Run the notebook to step through it.</i></p>"
        f"<ol>{lines}</ol>{picture._repr_html_()}</div>"
    )
    return Shown(content, repr(picture))
