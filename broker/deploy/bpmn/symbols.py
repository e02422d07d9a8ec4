"""Decides how each element looks, wherever it is placed."""

import math
from collections.abc import Mapping

from broker.deploy.bpmn.diagram import Box, Edge, Point, Shape
from broker.deploy.bpmn.document import Element

MAX_LABEL_LENGTH = 500


class Symbols:
    """Makes the shapes and edges of one document's elements."""

    def __init__(self, by_id: Mapping[str, Element]) -> None:
        self.by_id = by_id

    def shape(self, element: Element, box: Box) -> Shape:
        shape = Shape(element.id, element.name, box, self.label(element))
        shared = self.by_id.get(element.text_of("eventDefinitionRef").rpartition(":")[2])
        if definitions := element.event_definitions or ([shared] if shared else []):
            shape.trigger = definitions[0].name.removesuffix("EventDefinition")
        if loop := element.first("multiInstanceLoopCharacteristics"):
            shape.markers = ["sequential" if loop.flag("isSequential") else "parallel"]
        elif element.first("standardLoopCharacteristics"):
            shape.markers = ["loop"]
        interrupts = element.flag("cancelActivity", True) and element.flag("isInterrupting", True)
        shape.dashed = element.flag("triggeredByEvent") or not interrupts
        return shape

    def edge(self, element: Element, points: list[Point]) -> Edge:
        edge = Edge(element.id, element.name, points, self.label(element))
        if source := self.by_id.get(element.reference("sourceRef")):
            if source.reference("default") == element.id:
                edge.marker = "default"
            elif element.text_of("conditionExpression") and not source.name.endswith("Gateway"):
                edge.marker = "conditional"
        return edge

    def label(self, element: Element) -> str:
        text = element.get("name")
        if element.name == "textAnnotation":
            text = element.text_of("text")
        elif category := self.by_id.get(element.reference("categoryValueRef")):
            text = category.get("value")
        elif not text and element.name.endswith(("task", "Task", "Activity")):
            text = element.id
        return text[:MAX_LABEL_LENGTH]


def straight_line(source: Box, target: Box) -> list[Point]:
    """Returns the part of the line between two centres that lies outside both boxes."""
    return [_exit_point(source, target.centre), _exit_point(target, source.centre)]


def _exit_point(box: Box, toward: Point) -> Point:
    left, top = box.centre
    across = toward[0] - left
    down = toward[1] - top
    share = min(
        box.width / 2 / abs(across) if across else math.inf,
        box.height / 2 / abs(down) if down else math.inf,
        1,
    )
    return round(left + across * share, 1), round(top + down * share, 1)
