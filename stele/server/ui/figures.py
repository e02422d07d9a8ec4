"""Works out the geometry and the text that the template needs to draw a sheet as SVG."""

import math
from typing import NamedTuple

from broker.deploy.bpmn.diagram import Box, Edge, Point, Shape, Sheet
from stele.server.ui.labels import LINE_HEIGHT, text_width, wrap

MARGIN = 16
BAND = 30
CORNER_RADIUS = 8
LABEL_WIDTH = 90

_FAMILIES = {
    "participant": "pool",
    "lane": "pool",
    "group": "group",
    "textAnnotation": "annotation",
    "dataStoreReference": "store",
    **dict.fromkeys(("dataObjectReference", "dataObject", "dataInput", "dataOutput"), "data"),
}


class Text(NamedTuple):
    """A wrapped label. `left` is where its lines are anchored, and `top` is its first's middle."""

    lines: list[str]
    left: float
    top: float
    anchor: str = "middle"
    is_rotated: bool = False

    @property
    def corners(self) -> list[Point]:
        if self.is_rotated or not self.lines:
            return []
        width = max(map(text_width, self.lines))
        left = self.left - width / 2 if self.anchor == "middle" else self.left
        bottom = self.top + LINE_HEIGHT * len(self.lines)
        return [(left, self.top - LINE_HEIGHT), (left + width, bottom)]


class Figure(NamedTuple):
    """A shape, with the family of symbols that it is drawn from."""

    shape: Shape
    family: str
    text: Text


class Line(NamedTuple):
    """An edge, with its SVG path."""

    edge: Edge
    path: str
    text: Text


class Picture(NamedTuple):
    """A sheet, in the order of painting: containers, then lines, then the other shapes."""

    title: str
    view: Box
    containers: list[Figure]
    lines: list[Line]
    figures: list[Figure]


def picture(sheet: Sheet) -> Picture:
    figures = [_figure(shape) for shape in sheet.shapes]
    figures.sort(key=lambda figure: -figure.shape.box.width * figure.shape.box.height)
    lines = [Line(edge, _path(edge.points), _edge_text(edge)) for edge in sheet.edges]
    points = [point for line in lines for point in (*line.edge.points, *line.text.corners)]
    for figure in figures:
        box = figure.shape.box
        points += [(box.left, box.top), (box.right, box.bottom), *figure.text.corners]
    lefts, tops = zip(*points, strict=True)
    left = math.floor(min(lefts)) - MARGIN
    top = math.floor(min(tops)) - MARGIN
    view = Box(
        left, top, math.ceil(max(lefts)) + MARGIN - left, math.ceil(max(tops)) + MARGIN - top
    )
    containers = [figure for figure in figures if _is_container(figure)]
    others = [figure for figure in figures if not _is_container(figure)]
    return Picture(sheet.title, view, containers, lines, others)


def _is_container(figure: Figure) -> bool:
    return figure.family in ("pool", "group") or (
        figure.family == "activity" and figure.shape.expanded
    )


def _figure(shape: Shape) -> Figure:
    family = _FAMILIES.get(shape.element, "activity")
    if shape.element.endswith("Event"):
        family = "event"
    elif shape.element.endswith("Gateway"):
        family = "gateway"
    return Figure(shape, family, _shape_text(shape, family))


def _shape_text(shape: Shape, family: str) -> Text:
    box = shape.box
    centre, middle = box.centre
    fitting = max(1, int((box.height - 16) // LINE_HEIGHT))
    if family == "pool" and (shape.expanded or shape.element == "lane"):
        if shape.vertical:
            return _centred(wrap(shape.label, box.width - 8, 2), centre, box.top + BAND / 2)
        lines = wrap(shape.label, box.height - 8, 2)
        return _centred(lines, box.left + BAND / 2, middle)._replace(is_rotated=True)
    if family == "group" or (family == "activity" and shape.expanded):
        return Text(wrap(shape.label, box.width - 24, 1), box.left + 12, box.top + 16, "start")
    if family == "annotation":
        lines = wrap(shape.label, max(box.width, 60), fitting + 3)
        return _centred(lines, box.left + 7, middle)._replace(anchor="start")
    if family in ("activity", "pool"):
        lines = wrap(shape.label, box.width - 14, fitting)
        # A long label moves down, to clear the symbol in the corner.
        return _centred(lines, centre, middle + (7 if len(lines) > 2 else 0))
    if shape.label_box:
        return _in_box(shape.label, shape.label_box)
    lines = wrap(shape.label, LABEL_WIDTH, 3)
    if shape.element == "boundaryEvent":  # its flow usually leaves straight down
        return Text(lines, centre + 8, box.bottom + 10, "start")
    return Text(lines, centre, box.bottom + 13)


def _edge_text(edge: Edge) -> Text:
    if edge.label_box:
        return _in_box(edge.label, edge.label_box)
    half = len(edge.points) // 2
    (left, top), (right, bottom) = edge.points[half - 1 : half + 1]
    return _centred(wrap(edge.label, LABEL_WIDTH, 3), (left + right) / 2, (top + bottom) / 2 - 11)


def _in_box(label: str, box: Box) -> Text:
    """A modeller measured the box in a narrower font, so the text may be a little wider."""
    longest_word = max(map(text_width, label.split()), default=0)
    width = max(box.width * 1.2, min(longest_word, 1.5 * LABEL_WIDTH))
    return _centred(wrap(label, width, max(3, int(box.height // LINE_HEIGHT) + 1)), *box.centre)


def _centred(lines: list[str], left: float, middle: float) -> Text:
    return Text(lines, round(left, 1), round(middle - (len(lines) - 1) * LINE_HEIGHT / 2, 1))


def _path(points: list[Point]) -> str:
    """Return an SVG path through the points, with rounded corners."""
    parts = [f"M{_toward(points[0], points[0])}"]
    for before, corner, after in zip(points, points[1:], points[2:], strict=False):
        parts.append(
            f"L{_toward(corner, before)}Q{_toward(corner, corner)} {_toward(corner, after)}"
        )
    return "".join([*parts, f"L{_toward(points[-1], points[-1])}"])


def _toward(start: Point, end: Point) -> str:
    """Return the point at which a corner's curve ends, on the way from `start` to `end`."""
    length = math.dist(start, end)
    share = min(CORNER_RADIUS / length, 0.5) if length else 0
    return ",".join(
        f"{near + (far - near) * share:.1f}" for near, far in zip(start, end, strict=True)
    )
