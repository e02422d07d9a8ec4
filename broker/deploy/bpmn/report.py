"""Collects what is wrong with a BPMN file, so that one run reports all of it."""

from collections.abc import Callable

from broker.deploy.bpmn.document import Element
from broker.deploy.bpmn.graph import Expression, Term
from stele_core.text import quote


class Report:
    """The problems that refuse a file, and the warnings that do not."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.problems: list[str] = []
        self.warnings: list[str] = []

    def place(self, element: Element) -> str:
        place = f"{self.file}:{element.line}: {element.name}"
        if element.id:
            place += f" {quote(element.id, 200)}"
        if label := " ".join(element.get("name").split()):
            place += f" ({quote(label, 60)})"
        return place

    def refuse(self, element: Element, message: str) -> None:
        self.problems.append(f"{self.place(element)}: {message}")

    def warn(self, element: Element, message: str) -> None:
        self.warnings.append(f"{self.place(element)}: {message}")

    def parsed(self, element: Element, parse: Callable[[str], Expression], text: str) -> Expression:
        """Parses an expression. If it is refused, a stand-in lets the checks go on."""
        try:
            return parse(text)
        except ValueError as error:
            self.refuse(element, str(error))
            return Expression(text=text, tree=Term("name", value=text))
