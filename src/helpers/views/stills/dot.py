"""A scene as DOT text."""

from __future__ import annotations

import html
import textwrap
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby, pairwise

import graphviz

from ..model.boxes import Row
from ..model.scene import Box, Cluster, Scene
from . import palette

_SANS = "Arial"  # or a font of the same widths, nearly everywhere
_TONES = {  # ink, paper
    "plain": (palette.INK, None),
    "quiet": (palette.QUIET, None),
    "stale": (palette.STALE, palette.STALE_PAPER),
    "write": (palette.WRITE, palette.WRITE_PAPER),
    "alarm": ("white", palette.STALE),
    "link": ("white", palette.LINK),
    "start": (palette.BACKWARD, palette.BACKWARD_PAPER),
}
_EDGES = {
    "plain": {"color": palette.LINE},
    "path": {"color": palette.BACKWARD, "penwidth": "2.4"},
    "link": {"color": palette.LINK, "penwidth": "2.8", "style": "dashed"},
}

Attributes = dict[str, str]


def skeleton(
    scene: Scene, box_style: Callable[[Box], Attributes], label: Callable[[Cluster], str]
) -> graphviz.Digraph:
    """Return the scene's boxes, edges and clusters. User text never becomes an identifier."""
    graph = graphviz.Digraph(
        "autograd",
        graph_attr={"ranksep": "0.25", "nodesep": "0.22", "labeljust": "l", "fontname": _SANS},
        node_attr={"fontname": _SANS, "fontsize": "12"},
        edge_attr={"arrowsize": "0.6"},
    )

    beside = _steps_side_by_side(scene)

    def add(parent: graphviz.Digraph, members: list[int], depth: int) -> None:
        def frame(index: int) -> Cluster | None:
            clusters = scene.boxes[index].clusters
            return clusters[depth] if depth < len(clusters) else None

        order = list(dict.fromkeys(map(frame, members)))
        for cluster, same in groupby(sorted(members, key=lambda i: order.index(frame(i))), frame):
            if cluster is None:
                for index in same:
                    parent.node(f"n{index}", **box_style(scene.boxes[index]))
                continue
            with parent.subgraph(name=f"cluster_{cluster.key}") as inner:
                step = cluster.kind == "step"
                inner.attr(
                    label=label(cluster),
                    labelloc="t",
                    labeljust="l",
                    margin="8",
                    style="rounded,filled" if step else "rounded,dashed",
                    color=palette.FRAME if step else palette.LINE,
                    fillcolor=palette.PANEL,
                )
                if cluster.key in beside:
                    inner.node(cluster.key, shape="point", width="0", style="invis")
                add(inner, list(same), depth + 1)  # three levels at most

    add(graph, list(range(len(scene.boxes))), 0)
    _add_edges(graph, scene, beside)
    return graph


def _steps_side_by_side(scene: Scene) -> list[str]:
    """Return the steps that get a column. A short one hangs below the box that it reaches into."""
    sizes = Counter(filter(None, map(_column, scene.boxes)))
    linked = {_column(scene.boxes[edge.head]) for edge in scene.edges if edge.kind == "link"}
    return [step for step, size in sizes.items() if size > 2 or step not in linked]


def _add_edges(graph: graphviz.Digraph, scene: Scene, beside: list[str]) -> None:
    for edge in scene.edges:
        # Steps stand side by side, which halves the height, if links do not set the ranks.
        free = edge.kind == "link" and _column(scene.boxes[edge.head]) in beside
        ends = f"n{edge.tail}", f"n{edge.head}"
        graph.edge(*ends, constraint=str(not free).lower(), **_EDGES[edge.kind])
    # Left to itself, Graphviz may put step 2 before step 1.
    for earlier, later in pairwise(beside):
        graph.edge(earlier, later, style="invis", minlen="0")
    for step in beside:
        first = next(i for i, box in enumerate(scene.boxes) if _column(box) == step)
        graph.edge(step, f"n{first}", style="invis")
    # What the failure does not depend on goes to the foot of its column, not into another one.
    foot = {_column(b): i for i, b in enumerate(scene.boxes) if not b.group.aside}
    feeds = {edge.tail for edge in scene.edges}
    fed = {edge.head for edge in scene.edges if scene.boxes[edge.tail].group.aside}
    for index, box in enumerate(scene.boxes):
        if box.group.aside and index not in feeds | fed and _column(box) in foot:
            graph.edge(f"n{foot[_column(box)]}", f"n{index}", style="invis")


def _column(box: Box) -> str | None:
    return next((cluster.key for cluster in box.clusters if cluster.kind == "step"), None)


def still(scene: Scene, headline: str, footnotes: Sequence[str]) -> str:
    """Return DOT for the scene at its key moment."""
    moment = scene.timeline.key
    graph = skeleton(
        scene,
        lambda box: _still_box(box, moment),
        lambda cluster: f"<{_text(cluster.label, palette.QUIET, 11, bold=cluster.kind == 'step')}>",
    )
    lines = [_text(line, palette.INK, 14, bold=True) for line in textwrap.wrap(headline, 84)]
    for note in footnotes:
        lines += [_text(line, palette.QUIET, 11) for line in textwrap.wrap(note, 118)]
    cells = "".join(f'<tr><td align="left">{line}</td></tr>' for line in lines)
    title = f'<<table border="0" cellspacing="0" cellpadding="1">{cells}</table>>'
    graph.graph_attr.update(label=title, labelloc="t", bgcolor="white", pad="0.12")
    return str(graph.source)


def _still_box(box: Box, moment: int) -> Attributes:
    looks = [(row, row.at(moment).tone) for row in box.rows]
    alarm = any(tone == "alarm" for _, tone in looks)
    cells = "".join(_still_row(row, moment) for row, tone in looks if tone != "hidden")
    paper = palette.LEAF_PAPER if box.kind == "leaf" else "white"
    frame = f'border="{2 if alarm else 1}" color="{palette.STALE if alarm else palette.LINE}"'
    style = ' style="dashed"' if box.kind == "fold" else ""
    table = (
        f'<table {frame} cellborder="0" cellspacing="0" cellpadding="2" bgcolor="{paper}"{style}>'
    )
    return {"shape": "plain", "label": f"<{table}{cells}</table>>"}


def _still_row(row: Row, moment: int) -> str:
    look = row.at(moment)
    ink, paper = _TONES[look.tone]
    fill = f' bgcolor="{paper}"' if paper else ""
    ink = palette.QUIET if row.style == "detail" else ink
    size = {"title": 12, "detail": 10}.get(row.style, 11)
    bold = row.style == "title" or look.tone in ("stale", "alarm", "link")
    left = _text(row.left, ink, size, bold=bold)
    right_ink = palette.QUIET if row.style == "title" else ink
    right = _text(look.right, right_ink, min(size, 11), bold=bold and row.style != "title")
    if not row.left or not look.right:
        return f'<tr><td align="left"{fill}>{left if row.left else right}  </td></tr>'
    # A table for each row, so that a long name does not widen the other rows' left column.
    pair = f'<td align="left">{left}</td><td width="8"></td><td align="right">{right}</td>'
    inner = f'<table border="0" cellspacing="0" cellpadding="0"><tr>{pair}</tr></table>'
    return f"<tr><td{fill}>{inner}</td></tr>"


def _text(text: str, colour: str, size: int, *, bold: bool = False) -> str:
    # Graphviz expands backslash escapes such as \N even in HTML labels.
    safe = html.escape(text.replace("\\", "\\\\")) or " "
    return f'<font color="{colour}" point-size="{size}">{f"<b>{safe}</b>" if bold else safe}</font>'
