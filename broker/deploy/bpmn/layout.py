"""Lays out a process that has no coordinates, from left to right."""

from collections import defaultdict
from itertools import groupby

from broker.deploy.bpmn.compiler import NODE_KINDS
from broker.deploy.bpmn.diagram import Box, Edge, Point, Shape, Sheet
from broker.deploy.bpmn.document import Element
from broker.deploy.bpmn.grid import Arrow, Grid, Row
from broker.deploy.bpmn.symbols import Symbols, straight_line

COLUMN_GAP = 48
ROW_MARGIN = 28  # above and below each row, for labels
PADDING = 24
BAND = 30  # the strip that holds the name of a pool, lane or subprocess
EVENT_SIZE = 36
BOUNDARY_SPACING = 64
LABEL_WIDTH = 90
MAX_ARTIFACTS = 200  # in one scope

_ARTIFACT_SIZES = {
    "textAnnotation": (120, 56),
    "dataObjectReference": (36, 50),
    "dataStoreReference": (50, 50),
}


def lay_out_scope(scope: Element, symbols: Symbols) -> Sheet:
    return _ScopeLayout(scope, symbols).sheet


def lay_out_process(process: Element, root: Element, symbols: Symbols) -> Sheet:
    """Lays out a process in its pool, with the other pools closed beneath it."""
    layout = _ScopeLayout(process, symbols)
    for collaboration in root.all("collaboration"):
        pools = collaboration.all("participant")
        own = next((pool for pool in pools if pool.reference("processRef") == process.id), None)
        if own:
            break
    else:
        return layout.sheet
    sheet = Sheet()
    box = Box(0, 0, layout.width + BAND, layout.height)
    sheet.shapes.append(symbols.shape(own, box))
    sheet.shapes[0].expanded = True
    sheet.include(layout.sheet, BAND, 0)
    inside = {shape.id: shape.box for shape in sheet.shapes}
    closed: dict[str, Box] = {}  # by the id of a pool, or of anything in it
    for pool in pools:
        if pool is not own:
            box = Box(0, box.bottom + 40, box.width, 56)
            sheet.shapes.append(symbols.shape(pool, box))
            contents = symbols.by_id.get(pool.reference("processRef"), pool)
            closed |= {element.id: box for element in (pool, *contents.walk())}
    for flow in collaboration.all("messageFlow"):
        source = flow.reference("sourceRef")
        target = flow.reference("targetRef")
        near, far = (source, target) if source in inside else (target, source)
        if near in inside and far in closed:
            points = _route_down(inside[near], closed[far].top, layout.sheet)
            left = points[-1][0]
            edge = symbols.edge(flow, points if near == source else points[::-1])
            edge.label_box = Box(left + 4, closed[far].top - 30, LABEL_WIDTH, 14)
            sheet.edges.append(edge)
    return sheet


def _route_down(box: Box, bottom: float, sheet: Sheet) -> list[Point]:
    """Returns a line down from a box, which steps aside if there are shapes in its way."""
    centre = box.centre[0]
    in_the_way = [
        shape.box.right
        for shape in sheet.shapes
        if shape.element != "lane"
        and shape.box.top > box.bottom
        and shape.box.left < centre < shape.box.right
    ]
    if not in_the_way:
        return [(centre, box.bottom), (centre, bottom)]
    aside = max(in_the_way) + COLUMN_GAP / 2
    below = box.bottom + ROW_MARGIN + 8
    return [(centre, box.bottom), (centre, below), (aside, below), (aside, bottom)]


class _ScopeLayout:
    """The layout of one process or subprocess, with its top left corner at the origin."""

    def __init__(self, scope: Element, symbols: Symbols) -> None:
        self.sheet = Sheet()
        self._scope = scope
        self._symbols = symbols
        nodes = [
            child for child in scope.children if child.is_standard and child.name in NODE_KINDS
        ]
        nodes.sort(key=lambda node: node.name != "startEvent")
        self._boundaries = defaultdict[str, list[Element]](list)  # by their activity
        self._hosts: dict[str, str] = {}
        self._inner: dict[str, _ScopeLayout] = {}
        for node in nodes:
            if node.name == "boundaryEvent":
                self._hosts[node.id] = node.reference("attachedToRef")
                self._boundaries[self._hosts[node.id]].append(node)
            elif node.name == "subProcess":
                self._inner[node.id] = _ScopeLayout(node, symbols)
        handlers = [
            node for node in nodes if node.id in self._inner and node.flag("triggeredByEvent")
        ]
        self._placed = {
            node.id: node for node in nodes if node.id not in self._hosts and node not in handlers
        }
        self._lanes = [
            lane for lanes in scope.all("laneSet") for lane in lanes.walk() if _is_leaf_lane(lane)
        ]
        flows = [flow for flow in scope.all("sequenceFlow") if flow.is_standard]
        self._grid = Grid(self._assign_lanes(), [self._arrow(flow) for flow in flows])
        associations = self._place_artifacts(nodes)

        self._shapes: dict[str, Shape] = {}
        self._column_spans: dict[int, tuple[float, float]] = {}
        self._row_middles: dict[Row, float] = {}
        self._lane_tops: list[float] = []
        self.width = self._measure_columns()
        self.height = self._measure_rows()
        self._column_rows = defaultdict[int, list[Row]](list)
        for id, node in self._placed.items():
            self._add_in_cell(node)
            self._column_rows[self._grid.columns[id]].append(self._grid.rows[id])
        self._add_event_subprocesses(handlers)
        self._add_lanes()
        self.sheet.edges += map(self._route, flows)
        for element, source, target in associations:
            if source in self._shapes and target in self._shapes:
                points = straight_line(self._shapes[source].box, self._shapes[target].box)
                self.sheet.edges.append(symbols.edge(element, points))

    def _assign_lanes(self) -> dict[str, int]:
        numbers = {
            reference.text: number
            for number, lane in enumerate(self._lanes)
            for reference in lane.all("flowNodeRef")
        }
        return {id: numbers.get(id, 0) for id in self._placed}

    def _arrow(self, flow: Element) -> Arrow:
        source = flow.reference("sourceRef")
        host = self._hosts.get(source, source)
        return Arrow(flow.id, host, flow.reference("targetRef"), is_branch=host != source)

    def _place_artifacts(self, nodes: list[Element]) -> list[tuple[Element, str, str]]:
        """Gives notes and data their cells. Returns each association with its two ends."""
        associations = [
            (element, element.reference("sourceRef"), element.reference("targetRef"))
            for element in self._scope.all("association")
        ]
        for node in nodes:
            for element in node.all("dataInputAssociation"):
                associations.append((element, element.text_of("sourceRef"), node.id))
            for element in node.all("dataOutputAssociation"):
                associations.append((element, node.id, element.text_of("targetRef")))
        neighbours: dict[str, str] = {}
        for _, source, target in reversed(associations):
            neighbours |= {source: target, target: source}
        artifacts = [child for child in self._scope.children if child.name in _ARTIFACT_SIZES]
        for element in artifacts[:MAX_ARTIFACTS]:
            if element.is_standard and element.id:
                neighbour = neighbours.get(element.id, "")
                self._grid.place_above(element.id, self._hosts.get(neighbour, neighbour))
                self._placed[element.id] = element
        return associations

    def _size(self, element: Element) -> tuple[float, float]:
        least_width = BOUNDARY_SPACING * len(self._boundaries[element.id])
        if inner := self._inner.get(element.id):
            return max(inner.width, least_width), inner.height + BAND / 2
        if element.name.endswith("Event"):
            return EVENT_SIZE, EVENT_SIZE
        if element.name.endswith("Gateway"):
            return 50, 50
        return _ARTIFACT_SIZES.get(element.name, (max(110, least_width), 80))

    def _measure_columns(self) -> float:
        widths = defaultdict[int, float](float)
        for id, element in self._placed.items():
            column = self._grid.columns[id]
            widths[column] = max(widths[column], self._size(element)[0], 50)
        left: float = PADDING + (BAND if self._lanes else 0)
        for column in sorted(widths):
            self._column_spans[column] = left, left + widths[column]
            left += widths[column] + COLUMN_GAP
        return left - COLUMN_GAP + PADDING

    def _measure_rows(self) -> float:
        heights: dict[Row, float] = dict.fromkeys(self._grid.tracks.values(), -ROW_MARGIN)
        for id, element in self._placed.items():
            row = self._grid.rows[id]
            extra = 2 * PADDING if self._boundaries[id] else 0
            heights[row] = max(heights.get(row, 0), self._size(element)[1] + extra, 50)
        rows = {lane: list(group) for lane, group in groupby(sorted(heights), lambda row: row[0])}
        top = 0.0
        for lane in range(len(self._lanes) or 1):
            self._lane_tops.append(top)
            for row in rows.get(lane, ()):
                self._row_middles[row] = top + ROW_MARGIN + heights[row] / 2
                top += heights[row] + 2 * ROW_MARGIN
            top = max(top, self._lane_tops[-1] + 100)
        return top

    def _add_in_cell(self, element: Element) -> None:
        width, height = self._size(element)
        left, right = self._column_spans[self._grid.columns[element.id]]
        middle = self._row_middles[self._grid.rows[element.id]]
        box = Box((left + right - width) / 2, middle - height / 2, width, height)
        shape = self._add(element, box)
        if element.name.endswith("Gateway") or element.name.startswith("data"):
            shape.label_box = Box(box.centre[0] - LABEL_WIDTH / 2, box.top - 32, LABEL_WIDTH, 28)
        # The first boundary event is the rightmost, so that the flows from them do not cross.
        for number, boundary in enumerate(self._boundaries[element.id]):
            left = box.right - 14 - EVENT_SIZE - number * BOUNDARY_SPACING
            shape = self._add(boundary, Box(left, box.bottom - 18, EVENT_SIZE, EVENT_SIZE))
            shape.label_box = Box(left + 21, box.bottom + 18, BOUNDARY_SPACING - 6, 28)

    def _add(self, element: Element, box: Box) -> Shape:
        shape = self._symbols.shape(element, box)
        self._shapes[element.id] = shape
        self.sheet.shapes.append(shape)
        if inner := self._inner.get(element.id):
            shape.expanded = True
            self.sheet.include(inner.sheet, box.left, box.top + BAND / 2)
        return shape

    def _add_event_subprocesses(self, handlers: list[Element]) -> None:
        left: float = PADDING + (BAND if self._lanes else 0)
        top = self.height
        for element in handlers:
            box = self._add(element, Box(left, top, *self._size(element))).box
            left = box.right + PADDING
            self.width = max(self.width, left)
            self.height = max(self.height, box.bottom + PADDING)

    def _add_lanes(self) -> None:
        bottoms = [*self._lane_tops[1:], self.height]
        for lane, top, bottom in zip(self._lanes, self._lane_tops, bottoms, strict=False):
            self.sheet.shapes.append(
                self._symbols.shape(lane, Box(0, top, self.width, bottom - top))
            )

    def _route(self, flow: Element) -> Edge:
        """Leads a flow from its source to its track, along that, and on to its target."""
        arrow = self._arrow(flow)
        track = self._grid.tracks[flow.id]
        is_backward = self._grid.columns[arrow.target] <= self._grid.columns[arrow.source]
        source = self._shapes[flow.reference("sourceRef")]
        start = self._reach_track(source, arrow.source, track, 1, is_backward)
        end = self._reach_track(self._shapes[arrow.target], arrow.target, track, -1, is_backward)
        points = [point for point, _ in groupby([*start, *reversed(end)])]
        edge = self._symbols.edge(flow, points)
        left, top = start[-1]
        room = abs(end[-1][0] - left)
        width = min(LABEL_WIDTH, max(room - 8, COLUMN_GAP - 8))
        edge.label_box = Box(left - width - 4 if is_backward else left + 4, top - 18, width, 14)
        return edge

    def _reach_track(
        self, shape: Shape, cell: str, track: Row, side: int, is_backward: bool
    ) -> list[Point]:
        """Returns the points from a shape to a track. `side` is 1 for right, and -1 for left."""
        box = shape.box
        centre, middle = box.centre
        column = self._grid.columns[cell]
        row = self._grid.rows[cell]
        level = self._row_middles[track]
        left, right = self._column_spans[column]
        # Flows that leave one column keep apart from those that enter the next.
        gap = right + COLUMN_GAP / 3 if side > 0 else left - COLUMN_GAP / 2
        is_clear = not any(
            other != row and min(row, track) <= other <= max(row, track)
            for other in self._column_rows[column]
        )
        below = box.bottom + PADDING
        detour = [(centre, box.bottom), (centre, below), (gap, below), (gap, level)]
        if shape.element == "boundaryEvent":
            return [(centre, box.bottom), (centre, level)] if is_clear and track > row else detour
        beside = box.right if side > 0 else box.left, middle
        if track == row:
            return [beside]
        turns = shape.element.endswith("Gateway") or (is_backward and not self._boundaries[cell])
        if is_clear and turns:
            return [(centre, box.bottom if track > row else box.top), (centre, level)]
        if shape.element.endswith("Gateway") and side > 0 and track > row:
            return detour
        return [beside, (gap, middle), (gap, level)]


def _is_leaf_lane(element: Element) -> bool:
    return element.name == "lane" and sum(inner.name == "lane" for inner in element.walk()) == 1
