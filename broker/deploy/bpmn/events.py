"""Reads what an event waits for or throws."""

from collections.abc import Mapping
from typing import cast

from broker.deploy.bpmn import timers
from broker.deploy.bpmn.document import Element
from broker.deploy.bpmn.expressions import parse_expression, parse_value
from broker.deploy.bpmn.graph import Event, EventKind, TimerKind
from broker.deploy.bpmn.report import Report
from stele_core.text import quote

MAX_NAME_LENGTH = 200

_KINDS = "message", "signal", "timer", "error", "escalation", "link", "terminate"
_REFUSED_KINDS = "compensate", "conditional", "cancel"  # which `check_supported` reports
_TIMERS: dict[str, TimerKind] = {
    "timeDuration": "duration",
    "timeDate": "date",
    "timeCycle": "cycle",
}


class EventReader:
    """Reads events, following their references to the file's messages, signals and errors."""

    def __init__(self, by_id: Mapping[str, Element], report: Report) -> None:
        self._by_id = by_id
        self._report = report

    def definitions(self, element: Element) -> list[Element]:
        """Returns an event's definitions: its own, and the shared ones that it refers to."""
        found = element.event_definitions
        for reference in element.all("eventDefinitionRef"):
            if shared := self._by_id.get(reference.text.rpartition(":")[2]):
                found.append(shared)
            else:
                self._refuse_reference(element, "eventDefinitionRef", reference.text)
        return found

    def read(self, element: Element, definition: Element) -> Event | None:
        kind = definition.name.removesuffix("EventDefinition")
        if kind not in _KINDS:
            if kind not in _REFUSED_KINDS or definition not in element.children:
                self._report.refuse(element, f"Its {definition.name} is not supported. Remove it.")
            return None
        if definition.extension("in"):
            self._report.refuse(element, "An event cannot send variables. Remove its in mappings.")
        if kind in ("message", "signal"):
            return self.named(element, definition, cast(EventKind, kind))
        if kind in ("error", "escalation"):
            return self._coded(element, definition, cast(EventKind, kind))
        if kind == "timer":
            return self._timer(element, definition)
        if kind == "link":
            return Event(kind="link", name=definition.get("name") or element.get("name"))
        return Event(kind="terminate")

    def named(self, element: Element, holder: Element, kind: EventKind) -> Event:
        """Reads the message or signal that `holder`, a definition or a task, refers to."""
        event = Event(kind=kind)
        if not holder.get(f"{kind}Ref"):
            self._report.refuse(element, f"It names no {kind}. Choose one.")
        if declared := self._referred(element, holder, kind):
            event.name = self._plain(element, f"{kind}'s name", declared.get("name") or declared.id)
            for owner in declared, holder, element:
                subscription = owner.extension("subscription") or owner
                if key := subscription.get("correlationKey"):
                    event.key = self._report.parsed(element, parse_expression, key)
        return event

    def _coded(self, element: Element, definition: Element, kind: EventKind) -> Event:
        event = Event(kind=kind)
        declared = self._referred(element, definition, kind)
        if declared and (code := declared.get(f"{kind}Code")):
            event.name = self._plain(element, f"{kind}Code", code)
        event.code_variable = definition.get(f"{kind}CodeVariable") or None
        event.message_variable = definition.get("errorMessageVariable") or None
        if declared and declared.get("errorMessage"):
            self._report.warn(element, "Stele ignores its error's errorMessage.")
        return event

    def _timer(self, element: Element, definition: Element) -> Event:
        given = [name for name in _TIMERS if definition.text_of(name)]
        if len(given) != 1:
            self._report.refuse(element, f"Give its timer exactly one of {', '.join(_TIMERS)}.")
            return Event(kind="timer")
        kind = _TIMERS[given[0]]
        time = self._report.parsed(element, parse_value, definition.text_of(given[0]))
        if time.tree.op == "literal":
            try:
                timers.check_time(kind, str(time.tree.value))
            except ValueError as error:
                self._report.refuse(element, str(error))
        return Event(kind="timer", timer=kind, time=time)

    def _referred(self, element: Element, holder: Element, kind: str) -> Element | None:
        id = holder.reference(f"{kind}Ref")
        declared = self._by_id.get(id)
        if declared and declared.name == kind:
            return declared
        if id:
            self._refuse_reference(element, f"{kind}Ref", id)
        return None

    def _refuse_reference(self, element: Element, attribute: str, id: str) -> None:
        self._report.refuse(element, f"Its {attribute} {quote(id)} is not in the file. Correct it.")

    def _plain(self, element: Element, what: str, text: str) -> str:
        tree = self._report.parsed(element, parse_value, text).tree
        if tree.op != "literal" or not isinstance(tree.value, str):
            self._report.refuse(element, f"Its {what} cannot be an expression. Write plain text.")
            return text
        if len(tree.value) > MAX_NAME_LENGTH:
            self._report.refuse(element, f"Shorten its {what} to {MAX_NAME_LENGTH} characters.")
        return tree.value
