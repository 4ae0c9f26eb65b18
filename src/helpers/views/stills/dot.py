"""A scene as DOT text."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Callable, Iterator, Sequence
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
                if step:  # the top of its column; see `_add_edges`
                    inner.node(cluster.key, shape="point", width="0", style="invis")
                add(inner, list(same), depth + 1)  # three levels at most

    add(graph, list(range(len(scene.boxes))), 0)
    _add_edges(graph, scene)
    return graph


def _add_edges(graph: graphviz.Digraph, scene: Scene) -> None:
    """Add the arrows, and invisible edges that stand the steps side by side, as columns."""
    struts = list(_struts(scene))
    downward = [(edge.tail, edge.head) for edge in scene.edges if edge.kind != "link"]
    row = [0] * len(scene.boxes)
    for upper, lower in sorted(downward) + struts:  # boxes come in time order
        row[lower] = max(row[lower], row[upper] + 1)
    for edge in scene.edges:
        upper, lower, style = edge.tail, edge.head, _EDGES[edge.kind]
        if edge.kind == "link":
            # A link must not push its step down. `constraint=false` would see to that, but then
            # Graphviz ignores what it crosses. So it follows the rows, backwards if it climbs.
            style = style | {"minlen": "0", "weight": "0"}
            if row[lower] < row[upper]:
                upper, lower, style = lower, upper, style | {"dir": "back"}
        graph.edge(f"n{upper}", f"n{lower}", **style)
    first_box: dict[str, int] = {}
    for index, box in enumerate(scene.boxes):
        if column := _column(box):
            first_box.setdefault(column, index)
    for earlier, later in pairwise(first_box):
        graph.edge(earlier, later, style="invis", minlen="0")
    for column, index in first_box.items():
        graph.edge(column, f"n{index}", style="invis")
    for upper, lower in struts:
        graph.edge(f"n{upper}", f"n{lower}", style="invis")


def _struts(scene: Scene) -> Iterator[tuple[int, int]]:
    """Hold what the failure does not depend on at the foot of its column, not beside it."""
    foot = {_column(box): i for i, box in enumerate(scene.boxes) if not box.group.aside}
    joined = {edge.tail for edge in scene.edges}
    joined |= {edge.head for edge in scene.edges if scene.boxes[edge.tail].group.aside}
    for index, box in enumerate(scene.boxes):
        if box.group.aside and index not in joined and _column(box) in foot:
            yield foot[_column(box)], index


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
