"""Connects the nodes of a process, and checks that tokens can move between them."""

from collections import defaultdict

from broker.deploy.bpmn import timers
from broker.deploy.bpmn.document import Element
from broker.deploy.bpmn.graph import Flow, Node, Process
from broker.deploy.bpmn.report import Report
from stele_core.text import quote

_ACTIVITIES = "task", "service", "receive", "script", "call", "subprocess"
_WAITS = "message", "signal", "timer"
_CAUGHT = *_WAITS, "error", "escalation"
# The triggers that each kind of event may have. None stands for a plain event.
_TRIGGERS: dict[str, tuple[str | None, ...]] = {
    "start event of a process": (None, *_WAITS),
    "start event of a subprocess": (None,),
    "start event of an event subprocess": _CAUGHT,
    "boundary event": _CAUGHT,
    "catch event": (*_WAITS, "link"),
    "throw event": (None, "message", "signal", "escalation", "link"),
    "end event": (None, "message", "signal", "error", "escalation", "terminate"),
}


class Wiring:
    """Fills in the references between the nodes of a process, and reports the broken ones."""

    def __init__(self, process: Process, element: Element, report: Report) -> None:
        self._process = process
        self._nodes = process.nodes
        self._process_element = element
        self._report = report
        self._elements: dict[str, Element] = {}
        self._scopes = defaultdict[str | None, list[Node]](list)

    def add_node(self, node: Node, element: Element) -> None:
        if node.id not in self._nodes:  # a repeated id has been reported
            self._nodes[node.id] = node
            self._elements[node.id] = element
            self._scopes[node.parent].append(node)

    def add_flow(self, flow: Flow, element: Element, scope: str | None) -> None:
        """Adds a flow, once all the nodes of its scope have been added."""
        ends = {"sourceRef": flow.source, "targetRef": flow.target}
        broken = [
            f"Its {name} {quote(id)} is no node of the same process or subprocess. Reconnect it."
            for name, id in ends.items()
            if id not in self._nodes or self._nodes[id].parent != scope
        ]
        for message in broken:
            self._report.refuse(element, message)
        if broken:
            return
        source = self._nodes[flow.source]
        target = self._nodes[flow.target]
        if source.kind in ("end", "event_subprocess") or _is_link(source, "throw"):
            self._report.refuse(element, f"No flow may leave {quote(source.id)}. Remove it.")
        if target.kind in ("start", "boundary", "event_subprocess"):
            self._report.refuse(element, f"No flow may enter {quote(target.id)}. Remove it.")
        if source.kind == "event_gateway" and not _is_wait(target):
            message = "After an event-based gateway, lead it to a message, signal or timer."
            self._report.refuse(element, message)
        is_default = source.default == flow.id
        if flow.condition and (is_default or source.kind in ("parallel", "event_gateway")):
            reason = "it is a default flow" if is_default else "its gateway tests none"
            self._report.warn(element, f"Its condition is ignored, as {reason}.")
            flow.condition = None
        self._process.flows[flow.id] = flow
        source.outgoing.append(flow.id)
        target.incoming.append(flow.id)

    def finish(self) -> None:
        self._connect_scope(self._process, self._process_element, self._scopes[None])
        for node in self._nodes.values():
            if node.kind in ("subprocess", "event_subprocess"):
                self._connect_scope(node, self._elements[node.id], self._scopes[node.id])
            if node.kind == "boundary":
                self._attach(node)
            if node.element.endswith("Event"):
                self._check_trigger(node)
            self._check_flows(node)

    def _connect_scope(self, scope: Process | Node, element: Element, nodes: list[Node]) -> None:
        starts = [node for node in nodes if node.kind == "start"]
        starts.sort(key=lambda node: node.event is not None)
        scope.starts = [node.id for node in starts]
        scope.event_subprocesses = [node.id for node in nodes if node.kind == "event_subprocess"]
        if not starts:
            self._report.refuse(element, "It has no start event. Add one.")
        plain = [node for node in starts if not self._has_trigger(node)]
        for extra in plain[1:]:
            self._refuse(extra, f"{quote(plain[0].id)} is already the plain start. Remove one.")
        seen = set()
        for node in starts:
            if node.event and node.event.name:
                if (node.event.kind, node.event.name) in seen:
                    self._refuse(node, f"Another start has the same {node.event.kind}. Remove one.")
                seen.add((node.event.kind, node.event.name))
        self._connect_links(nodes)

    def _connect_links(self, nodes: list[Node]) -> None:
        catches: dict[str | None, str] = {}
        for node in nodes:
            if node.event and _is_link(node, "catch"):
                if node.event.name in catches:
                    self._refuse(node, f"Two links catch {quote(node.event.name)}. Rename one.")
                catches[node.event.name] = node.id
        for node in nodes:
            if node.event and _is_link(node, "throw"):
                node.link_target = catches.get(node.event.name)
                if node.link_target is None:
                    self._refuse(
                        node, f"No link in its scope catches {quote(node.event.name)}. Add one."
                    )

    def _attach(self, node: Node) -> None:
        host = self._nodes.get(node.attached_to or "")
        if host and host.kind in _ACTIVITIES and host.parent == node.parent:
            host.boundaries.append(node.id)
        else:
            self._refuse(node, "It is attached to no activity of its own scope. Attach it to one.")

    def _check_trigger(self, node: Node) -> None:
        event = node.event
        if event is None and self._has_trigger(node):
            return  # it is a task, or its trigger has been refused
        role = f"{node.kind} event"
        if node.kind == "start" and node.parent is None:
            role += " of a process"
        elif node.kind == "start" and node.parent:
            is_triggered = self._nodes[node.parent].kind == "event_subprocess"
            role += " of an event subprocess" if is_triggered else " of a subprocess"
        if (event.kind if event else None) not in _TRIGGERS[role]:
            allowed = ", ".join(kind or "plain" for kind in _TRIGGERS[role])
            self._refuse(node, f"Its type does not suit a {role}. Choose one of: {allowed}.")
        if event is None:
            return
        if event.kind == "error" and not node.interrupting:
            self._refuse(node, "Catching an error always interrupts. Make it interrupting.")
        if event.time and node.kind == "start" and node.parent is None:
            tree = event.time.tree
            is_cycle = event.timer == "cycle" and tree.op == "literal"
            if not (is_cycle and timers.is_cron(str(tree.value))):
                self._refuse(
                    node, 'A timer that starts a process must be a cron cycle, like "0 0 9 * * *".'
                )

    def _check_flows(self, node: Node) -> None:
        if node.default and node.default not in node.outgoing:
            self._refuse(node, f"Its default {quote(node.default)} does not leave it. Correct it.")
        if node.kind == "event_gateway" and not node.outgoing:
            self._refuse(node, "No event follows it. Add one.")
        if node.loop and node.kind not in _ACTIVITIES:
            self._refuse(node, "Only a task, call or subprocess can repeat. Remove its loop.")
        is_entry = node.kind in ("start", "boundary", "event_subprocess") or _is_link(node, "catch")
        if not (node.incoming or is_entry):
            self._report.warn(self._elements[node.id], "No flow leads to it, so it never runs.")

    def _has_trigger(self, node: Node) -> bool:
        element = self._elements[node.id]
        return bool(element.event_definitions or element.first("eventDefinitionRef"))

    def _refuse(self, node: Node, message: str) -> None:
        self._report.refuse(self._elements[node.id], message)


def _is_link(node: Node, kind: str) -> bool:
    return node.kind == kind and node.event is not None and node.event.kind == "link"


def _is_wait(node: Node) -> bool:
    return node.kind in ("catch", "receive") and not _is_link(node, "catch") and not node.loop
