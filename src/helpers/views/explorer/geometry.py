"""Where Graphviz puts a scene's boxes, for the browser to draw."""

from __future__ import annotations

import json
import unicodedata
from dataclasses import dataclass

from ..model.boxes import Row
from ..model.scene import Box, Cluster, Scene
from ..stills import dot, layout

# Pixels, as explorer.css and graph.js set them.
ROW_HEIGHTS = {"title": 19, "detail": 14, "tensor": 17, "event": 18}
_FONT_SIZES = {"title": 13, "detail": 10.5, "tensor": 11.5, "event": 11.5}
_NARROW = frozenset(" .,:;'|![]()fijlrtI")


@dataclass(frozen=True)
class Placement:
    """In pixels from the top left. A rectangle is x, y, width and height."""

    size: list[float]
    boxes: list[list[float]]
    frames: dict[str, list[float]]  # by cluster key
    curves: dict[tuple[int, int], list[list[float]]]  # by tail and head; the last is the tip


def place(scene: Scene) -> Placement:
    graph = dot.skeleton(scene, _blank_box, _blank_label)
    laid_out = json.loads(layout.render(graph.source, "json0"))
    *_, width, height = _numbers(laid_out["bb"])
    objects = {item["name"]: item for item in laid_out.get("objects", ())}

    def point(text: str) -> list[float]:
        x, y = _numbers(text)
        return [round(x, 1), round(height - y, 1)]  # Graphviz's y axis points up

    boxes = []
    for index, box in enumerate(scene.boxes):
        (x, y), (w, h) = point(objects[f"n{index}"]["pos"]), _size(box)
        boxes.append([round(x - w / 2, 1), round(y - h / 2, 1), w, h])
    frames = {}
    for name, item in objects.items():
        if name.startswith("cluster_") and "bb" in item:
            left, bottom, right, top = _numbers(item["bb"])
            frames[name.removeprefix("cluster_")] = [left, height - top, right - left, top - bottom]
    name_of = {item["_gvid"]: name for name, item in objects.items()}
    curves = {}
    for edge in laid_out.get("edges", ()):
        if "pos" in edge and edge.get("style") != "invis":
            tip, *points = edge["pos"][2:].split()  # after "e,", or "s," if it is at the start
            ends = int(name_of[edge["tail"]][1:]), int(name_of[edge["head"]][1:])
            if edge.get("dir") == "back":
                ends, points = (ends[1], ends[0]), points[::-1]
            curves[ends] = [*map(point, points), point(tip)]
    return Placement([width, height], boxes, frames, curves)


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def _size(box: Box) -> tuple[int, int]:
    """Leave room for the longest text that the box will ever show, so that nothing moves."""
    width = max(map(_row_width, box.rows)) + 16
    return round(max(width, 110)), sum(ROW_HEIGHTS[row.style] for row in box.rows) + 4


def _row_width(row: Row) -> float:
    size = _FONT_SIZES[row.style]
    right = max(_text_width(look.right, min(size, 11.5)) for look in row.looks)
    bold = row.style in ("title", "event") or any(look.tone == "stale" for look in row.looks)
    return (_text_width(row.left, size) + right) * (1.07 if bold else 1) + (12 if right else 0)


def _text_width(text: str, size: float) -> float:
    """Estimate Arial's width; the browser's fonts cannot be measured from here."""

    def ems(letter: str) -> float:
        if unicodedata.east_asian_width(letter) in "WF" or letter in "→✗✓…mwMW":
            return 0.95
        return 0.31 if letter in _NARROW else 0.7 if letter.isupper() else 0.56

    return size * sum(map(ems, text))


def _blank_box(box: Box) -> dict[str, str]:
    width, height = (f"{pixels / 72:.4f}" for pixels in _size(box))
    return {"shape": "box", "label": "", "fixedsize": "true", "width": width, "height": height}


def _blank_label(cluster: Cluster) -> str:
    cell = f'<td width="{round(_text_width(cluster.label, 12))}" height="6"></td>'
    return f'<<table border="0" cellspacing="0" cellpadding="0"><tr>{cell}</tr></table>>'
