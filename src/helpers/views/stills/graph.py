"""The autograd graph of a run, as a still picture."""

from __future__ import annotations

from ...collector import collector_paused
from ...trace import Trace
from ..model import captions, wording
from ..model.scene import Scene, main_scene, opened
from ..model.story import Recorded, Story, trace_of
from . import dot, layout
from .picture import Picture

_FEWEST_NODES, _MOST_NODES = 10, 200


@collector_paused()
def draw_graph(
    run: Recorded | Trace,
    *,
    finding: int = 0,
    max_nodes: int | None = None,
    unfold: int | None = None,
) -> Picture:
    """Draw a run's autograd graph as it stood at the failure, folded to what explains it.

    `finding` is an index into `run.findings`. `max_nodes` (10 to 200) replaces the default,
    which is as many boxes as read at a glance. `unfold=2` draws what "fold 2" holds.
    The picture can be saved as .svg, .png or .dot.
    """
    if max_nodes is not None and not (
        isinstance(max_nodes, int) and _FEWEST_NODES <= max_nodes <= _MOST_NODES
    ):
        raise ValueError(
            f"max_nodes must be a whole number from {_FEWEST_NODES} to {_MOST_NODES}, "
            f"not {max_nodes!r}"
        )
    scene = main_scene(Story(trace_of(run), finding), max_nodes)
    if unfold is None:
        return picture_of(scene)
    folds = {box.number: box for box in scene.boxes if box.number}
    if unfold not in folds:
        has = wording.count(len(folds), "fold")
        raise ValueError(f"there is no fold {unfold!r} to open: this picture has {has}")
    title = f"Inside fold {unfold}: {folds[unfold].rows[0].left}"
    return picture_of(opened(scene, folds[unfold], max_nodes), title)


def picture_of(scene: Scene, title: str | None = None) -> Picture:
    """Draw a scene at its key moment."""
    title = wording.clip(title or headline(scene), 240)
    source = dot.still(scene, title, _footnotes(scene))

    def render(file_format: str) -> bytes:
        if file_format == "png":
            return layout.render(source.replace("{", "{ dpi=144", 1), file_format)
        return source.encode() if file_format == "dot" else layout.render(source, file_format)

    return Picture(alt_text(scene, title), render, ("svg", "png", "dot"))


def headline(scene: Scene) -> str:
    """Say in one sentence what the picture shows."""
    story = scene.timeline.story
    if story.incident:
        return wording.sentence(captions.failure(story.incident)).replace("`", "")
    if not scene.boxes:
        return "No autograd graph was built: nothing in this run required a gradient."
    if not story.trace.backwards:
        return "The graph that forward built; backward has not run."
    if any(backward.error for backward in story.trace.backwards):
        return "Backward failed, but not because a saved tensor was overwritten or freed."
    return "Backward found every tensor that it needed as it was saved."


def alt_text(scene: Scene, title: str) -> str:
    events = [f"{name} on {wording.line(site)}." for name, _, site in scene.timeline.milestones()]
    links = [
        f"{row.left}." for box in scene.boxes for row in box.rows if row.looks[0].tone == "link"
    ]
    return " ".join(["Autograd graph.", title, *events, *dict.fromkeys(links), scene.left_out])


def _footnotes(scene: Scene) -> list[str]:
    if not scene.boxes:
        return []
    story = scene.timeline.story
    key = "Arrows follow forward; each box lists what it saved, with versions (v)."
    if any(edge.kind == "path" for edge in scene.edges) and not story.refused:
        key += " Backward climbs the bold ones."
    others = len(story.findings) - 1
    more = f" The run has {wording.count(others, 'other finding')}." if others > 0 else ""
    return [key, scene.left_out + more]
