"""The picture of a process, with every position decided. It is stored beside the graph."""

from typing import NamedTuple

from msgspec import Struct

Point = tuple[float, float]


class Box(NamedTuple):
    """A rectangle, by its top left corner and its size."""

    left: float
    top: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.left + self.width

    @property
    def bottom(self) -> float:
        return self.top + self.height

    @property
    def centre(self) -> Point:
        return self.left + self.width / 2, self.top + self.height / 2

    def moved(self, right: float, down: float) -> "Box":
        return Box(self.left + right, self.top + down, self.width, self.height)


class Shape(Struct, omit_defaults=True):
    """A node, pool, lane, data object, group or note."""

    id: str
    element: str  # its XML name
    box: Box
    label: str = ""
    label_box: Box | None = None  # for a label outside the shape
    trigger: str | None = None  # an event's, such as "timer"
    markers: list[str] = []  # "parallel", "sequential" or "loop", along an activity's bottom
    dashed: bool = False  # a non-interrupting event, or an event subprocess
    expanded: bool = False  # a subprocess or pool whose contents are drawn inside it
    vertical: bool = False  # a pool or lane whose name is along its top


class Edge(Struct, omit_defaults=True):
    """A sequence flow, message flow or association."""

    id: str
    element: str
    points: list[Point]
    label: str = ""
    label_box: Box | None = None
    marker: str | None = None  # "default" or "conditional", at its start


class Sheet(Struct, omit_defaults=True):
    """One drawing: of the process, or of the inside of a collapsed subprocess."""

    title: str = ""
    shapes: list[Shape] = []
    edges: list[Edge] = []

    def include(self, other: "Sheet", right: float, down: float) -> None:
        """Takes over the contents of another sheet, moving them by an offset."""
        for shape in other.shapes:
            shape.box = shape.box.moved(right, down)
            shape.label_box = shape.label_box and shape.label_box.moved(right, down)
        for edge in other.edges:
            edge.points = [(left + right, top + down) for left, top in edge.points]
            edge.label_box = edge.label_box and edge.label_box.moved(right, down)
        self.shapes += other.shapes
        self.edges += other.edges


class Diagram(Struct):
    """All that a run's page needs to know of a process."""

    sheets: list[Sheet]
    user_tasks: dict[str, str]  # id -> name
    error_boundaries: dict[str, str]  # id -> that of its activity
