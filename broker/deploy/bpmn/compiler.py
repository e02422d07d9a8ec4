"""Compiles the processes of a BPMN document into graphs."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import partial

from broker.deploy.bpmn.activities import ActivityReader, is_task
from broker.deploy.bpmn.document import Element
from broker.deploy.bpmn.events import EventReader
from broker.deploy.bpmn.expressions import parse_expression
from broker.deploy.bpmn.graph import Flow, Node, NodeKind, Process
from broker.deploy.bpmn.report import Report
from broker.deploy.bpmn.unsupported import REFUSED_ELEMENTS, check_supported
from broker.deploy.bpmn.wiring import Wiring
from stele_core.text import quote, suggest

MAX_PROCESSES = 50  # in one file
MAX_NODES = 2_000
MAX_FLOWS = 4_000
MAX_ID_LENGTH = 190

NODE_KINDS: dict[str, NodeKind] = {
    "startEvent": "start",
    "endEvent": "end",
    "intermediateCatchEvent": "catch",
    "intermediateThrowEvent": "throw",
    "boundaryEvent": "boundary",
    "task": "task",
    "manualTask": "task",
    "serviceTask": "service",
    "sendTask": "service",
    "userTask": "service",
    "businessRuleTask": "service",
    "receiveTask": "receive",
    "scriptTask": "script",
    "callActivity": "call",
    "subProcess": "subprocess",
    "exclusiveGateway": "exclusive",
    "parallelGateway": "parallel",
    "inclusiveGateway": "inclusive",
    "eventBasedGateway": "event_gateway",
}
_CONTAINERS = "subProcess", "transaction", "adHocSubProcess"
# What else a process or subprocess may hold. None of it is run.
_PASSIVE = {
    *("documentation", "extensionElements", "laneSet", "incoming", "outgoing", "property"),
    *("dataObject", "dataObjectReference", "dataStoreReference", "textAnnotation", "group"),
    *("association", "dataInputAssociation", "dataOutputAssociation", "ioSpecification"),
    *("multiInstanceLoopCharacteristics", "standardLoopCharacteristics", "completionCondition"),
    *("auditing", "monitoring", "categoryValueRef", "supportedInterfaceRef", "ioBinding"),
    *("performer", "humanPerformer", "potentialOwner", "resourceRole", "supports"),
    *("correlationSubscription", "message", "signal", "error", "escalation"),
}
_CONDITION_LANGUAGE = re.compile(r"|juel|rhai|.*feel.*|.*xpath.*")


def index_ids(root: Element, report: Report) -> dict[str, Element]:
    """Returns the elements of a document's model by id."""
    by_id: dict[str, Element] = {}
    for part in root.children:
        if part.name == "BPMNDiagram" or not part.is_standard:
            continue
        for element in part.walk():
            first = by_id.setdefault(element.id, element) if element.id else element
            if first is not element and not element.name.endswith("EventDefinition"):
                report.refuse(element, f"Line {first.line} has the same id. Change one.")
    return by_id


def compile_processes(root: Element, by_id: Mapping[str, Element], report: Report) -> list[Process]:
    """Returns the executable processes. They can be run only if the report has no problems."""
    executable = [element for element in root.all("process") if element.flag("isExecutable", True)]
    if len(executable) > MAX_PROCESSES:
        report.refuse(root, f"It has more than {MAX_PROCESSES} processes. Split the file.")
        return []
    return [_ProcessCompiler(element, by_id, report).compile() for element in executable]


class _ProcessCompiler:
    """Reads the nodes and flows of one process."""

    def __init__(self, element: Element, by_id: Mapping[str, Element], report: Report) -> None:
        self._element = element
        self._report = report
        self._events = EventReader(by_id, report)
        self._process = Process(id=element.id, name=_label(element), starts=[], nodes={}, flows={})
        self._wiring = Wiring(self._process, element, report)

    def compile(self) -> Process:
        element = self._element
        if not re.fullmatch(rf"[A-Za-z0-9_.-]{{1,{MAX_ID_LENGTH}}}", element.id):
            message = f"Give it an id of up to {MAX_ID_LENGTH} ASCII letters, digits, _, . and -."
            self._report.refuse(element, message)
        counts = Counter(inner.name for inner in element.walk())
        node_count = sum(counts[name] for name in NODE_KINDS)
        if node_count > MAX_NODES or counts["sequenceFlow"] > MAX_FLOWS:
            limits = f"{MAX_NODES:,} nodes or {MAX_FLOWS:,} flows"
            self._report.refuse(
                element, f"It has more than {limits}. Move some to a called process."
            )
            return self._process
        check_supported(element, self._report)
        self._read_scope(element, None)
        self._wiring.finish()
        return self._process

    def _read_scope(self, scope: Element, parent: str | None) -> None:
        flows = []
        for element in scope.children:
            if not element.is_standard or element.name in _PASSIVE:
                continue
            if element.name not in (*NODE_KINDS, *REFUSED_ELEMENTS, "sequenceFlow"):
                hint = suggest(element.name, NODE_KINDS) or " Remove it."
                self._report.refuse(element, f"A process cannot run this element.{hint}")
            elif not 0 < len(element.id) <= MAX_ID_LENGTH or element.id == "__proto__":
                self._report.refuse(element, f"Give it an id of up to {MAX_ID_LENGTH} characters.")
            elif element.name == "sequenceFlow":
                flows.append(element)
            else:
                self._wiring.add_node(self._read_node(element, parent), element)
                if element.name in _CONTAINERS:
                    self._read_scope(element, element.id)
        for element in flows:
            self._wiring.add_flow(self._read_flow(element), element, parent)

    def _read_node(self, element: Element, parent: str | None) -> Node:
        check_supported(element, self._report)
        kind = NODE_KINDS.get(element.name, "task")
        if kind == "subprocess" and element.flag("triggeredByEvent"):
            kind = "event_subprocess"
        if kind == "script" and element.extension("taskDefinition"):
            kind = "service"
        node = Node(id=element.id, kind=kind, element=element.name, name=_label(element))
        node.parent = parent
        node.default = element.reference("default") or None
        activity = ActivityReader(element, node, self._report)
        if kind == "service" or (kind in ("throw", "end") and is_task(element)):
            activity.read_topic()
        elif kind == "script":
            activity.read_script()
        elif kind == "call":
            activity.read_call()
        elif kind == "receive":
            node.event = self._events.named(element, element, "message")
        elif is_task(element):
            self._report.refuse(element, "Only a service task runs a topic. Change its type.")
        if element.name.endswith("Event"):
            self._read_event(element, node)
        activity.read_mappings()
        activity.read_loop()
        return node

    def _read_event(self, element: Element, node: Node) -> None:
        if node.kind == "boundary":
            node.attached_to = element.reference("attachedToRef")
            node.interrupting = element.flag("cancelActivity", True)
        elif node.kind == "start":
            node.interrupting = element.flag("isInterrupting", True)
        definitions = self._events.definitions(element)
        if len(definitions) > 1:
            message = "Multiple events are not supported. Use one event for each trigger."
            self._report.refuse(element, message)
        if definitions and not node.topic:
            node.event = self._events.read(element, definitions[0])
        elif definitions and definitions[0].name != "messageEventDefinition":
            self._report.refuse(element, "Only a message event can have a topic. Remove it.")

    def _read_flow(self, element: Element) -> Flow:
        check_supported(element, self._report)
        source = element.reference("sourceRef")
        flow = Flow(id=element.id, source=source, target=element.reference("targetRef"))
        condition = element.first("conditionExpression")
        if condition is None:
            return flow
        language = condition.get("language").lower()
        if condition.get("resource") or not _CONDITION_LANGUAGE.fullmatch(language):
            message = f"A condition in {quote(language)} is not supported. Write an expression."
            self._report.refuse(element, message)
        elif condition.text:
            parse = partial(parse_expression, feel="feel" in language)
            flow.condition = self._report.parsed(element, parse, condition.text)
        else:
            self._report.warn(element, "Its condition is empty, which counts as true.")
        return flow


def _label(element: Element) -> str:
    return " ".join(element.get("name").split())
