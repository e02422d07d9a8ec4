"""Makes the diagram of a process from its file's coordinates, or lays it out if it has none."""

from collections.abc import Mapping

from broker.deploy.bpmn.diagram import Box, Diagram, Point, Shape, Sheet
from broker.deploy.bpmn.document import Element
from broker.deploy.bpmn.graph import Process
from broker.deploy.bpmn.layout import lay_out_process, lay_out_scope
from broker.deploy.bpmn.symbols import Symbols, straight_line

MAX_COORDINATE = 1_000_000


def draw(process: Process, root: Element, by_id: Mapping[str, Element]) -> Diagram:
    """Draws a process that has compiled without problems."""
    symbols = Symbols(by_id)
    planes = [plane for diagram in root.all("BPMNDiagram") for plane in diagram.all("BPMNPlane")]
    drawn = [_read_plane(plane, symbols) for plane in planes]
    scopes: dict[str | None, set[str]] = {}
    for node in process.nodes.values():
        scopes.setdefault(node.parent, set()).add(node.id)

    sheets: list[Sheet] = []
    shown: set[str] = set()
    for scope, members in scopes.items():  # outer scopes come first
        if members <= shown:
            continue
        sheet = next((sheet for sheet in drawn if members <= _ids(sheet)), None)
        if sheet is None and scope is None:
            sheet = lay_out_process(by_id[process.id], root, symbols)
        elif sheet is None:
            sheet = lay_out_scope(by_id[scope or ""], symbols)
        sheet.title = (process.nodes[scope].name or scope) if scope else ""
        _add_missing_flows(sheet, process, symbols)
        sheets.append(sheet)
        shown |= _ids(sheet)
    nodes = process.nodes.values()
    user_tasks = {node.id: node.name for node in nodes if node.element == "userTask"}
    error_boundaries = {
        node.id: node.attached_to
        for node in nodes
        if node.attached_to and node.event and node.event.kind == "error"
    }
    return Diagram(sheets, user_tasks, error_boundaries)


def _ids(sheet: Sheet) -> set[str]:
    return {shape.id for shape in sheet.shapes}


def _read_plane(plane: Element, symbols: Symbols) -> Sheet:
    sheet = Sheet()
    for drawn in plane.children:
        element = symbols.by_id.get(drawn.reference("bpmnElement"))
        if element is None:
            continue
        label = drawn.first("BPMNLabel")
        label_box = _read_box(label) if label else None
        points = [point for point in map(_read_point, drawn.all("waypoint")) if point]
        if box := _read_box(drawn):
            shape = symbols.shape(element, box)
            shape.label_box = label_box
            shape.vertical = not drawn.flag("isHorizontal", box.width >= box.height)
            sheet.shapes.append(shape)
        elif len(points) > 1:
            edge = symbols.edge(element, points)
            edge.label_box = label_box
            sheet.edges.append(edge)
    _mark_expanded(sheet, plane, symbols)
    return sheet


def _mark_expanded(sheet: Sheet, plane: Element, symbols: Symbols) -> None:
    """Marks the shapes whose contents are drawn, and drops those of collapsed subprocesses."""
    collapsed = {
        drawn.reference("bpmnElement")
        for drawn in plane.children
        if not drawn.flag("isExpanded", True)
    }
    drawn_ids = _ids(sheet)
    hidden: set[str] = set()
    for shape in sheet.shapes:
        element = symbols.by_id[shape.id]
        if shape.id in collapsed:
            hidden.update(inner.id for inner in element.walk() if inner is not element)
        else:
            shape.expanded = _has_contents(shape, element, drawn_ids)
    sheet.shapes = [shape for shape in sheet.shapes if shape.id not in hidden]
    sheet.edges = [edge for edge in sheet.edges if edge.id not in hidden]


def _has_contents(shape: Shape, element: Element, drawn_ids: set[str]) -> bool:
    if shape.element == "participant":
        return bool(element.get("processRef"))
    return any(child.id in drawn_ids for child in element.children)


def _read_point(element: Element, names: tuple[str, str] = ("x", "y")) -> Point | None:
    try:
        first, second = (float(element.get(name)) for name in names)
    except ValueError:
        return None
    is_sane = abs(first) <= MAX_COORDINATE and abs(second) <= MAX_COORDINATE  # and not NaN
    return (round(first, 1), round(second, 1)) if is_sane else None


def _read_box(holder: Element) -> Box | None:
    if (bounds := holder.first("Bounds")) is None:
        return None
    corner = _read_point(bounds)
    size = _read_point(bounds, ("width", "height"))
    return Box(*corner, *size) if corner and size and min(size) > 0 else None


def _add_missing_flows(sheet: Sheet, process: Process, symbols: Symbols) -> None:
    boxes = {shape.id: shape.box for shape in sheet.shapes}
    drawn = {edge.id for edge in sheet.edges}
    for flow in process.flows.values():
        if flow.id not in drawn and flow.source in boxes and flow.target in boxes:
            points = straight_line(boxes[flow.source], boxes[flow.target])
            sheet.edges.append(symbols.edge(symbols.by_id[flow.id], points))
