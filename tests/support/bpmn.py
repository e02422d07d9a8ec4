"""Short ways to write BPMN processes."""

from itertools import pairwise
from xml.sax.saxutils import escape, quoteattr

from tests.test_broker.deploy.bpmn.diagrams import NAMESPACES

DECLARATIONS = "".join(
    [
        *(f'<message id="{name}" name="{name}"/>' for name in ("a", "b", "opened", "ping", "pong")),
        *(f'<signal id="{name}" name="{name}"/>' for name in ("alarm", "bell", "dawn")),
        *(f'<error id="{code}" errorCode="{code}"/>' for code in ("E1", "E2")),
        '<escalation id="late" escalationCode="late"/>',
        '<message id="paid" name="Order paid"><extensionElements>'
        '<zeebe:subscription correlationKey="=order"/></extensionElements></message>',
    ]
)


def element(tag, id, inner="", **attributes):
    written = "".join(
        f" {name.replace('_', ':')}={quoteattr(str(value))}" for name, value in attributes.items()
    )
    return f'<{tag} id="{id}"{written}>{inner}</{tag}>'


def extensions(inner):
    return f"<extensionElements>{inner}</extensionElements>"


def path(ids, when=None):
    """Flows through these nodes. The first may have a condition."""
    written = ""
    for source, target in pairwise(ids.split()):
        inner = f"<conditionExpression>{escape(when)}</conditionExpression>" if when else ""
        written += element(
            "sequenceFlow", f"{source}-{target}", inner, sourceRef=source, targetRef=target
        )
        when = None
    return written


def tasks(ids, inner=""):
    """External tasks, which all have the topic `work`."""
    topic = {"camunda_type": "external", "camunda_topic": "work"}
    return "".join(element("serviceTask", id, inner, **topic) for id in ids.split())


def on(kind, reference=None):
    attribute = f' {kind}Ref="{reference}"' if reference else ""
    return f"<{kind}EventDefinition{attribute}/>"


def timer(text, kind="Duration"):
    return f"<timerEventDefinition><time{kind}>{text}</time{kind}></timerEventDefinition>"


def start(id="start", event="", **attributes):
    return element("startEvent", id, event, **attributes)


def end(id, event=""):
    return element("endEvent", id, event)


def catch(id, event):
    return element("intermediateCatchEvent", id, event)


def throw(id, event=""):
    return element("intermediateThrowEvent", id, event)


def boundary(id, activity, event, interrupts=True):
    cancels = str(interrupts).lower()
    return element("boundaryEvent", id, event, attachedToRef=activity, cancelActivity=cancels)


def gateway(kind, id, **attributes):
    return element(f"{kind}Gateway", id, **attributes)


def subprocess(id, *parts):
    """Its start event is `<id>0`."""
    return element("subProcess", id, start(f"{id}0") + "".join(parts))


def event_subprocess(id, event, *parts, interrupts=True):
    first = start(f"{id}0", event, isInterrupting=str(interrupts).lower())
    return element("subProcess", id, first + "".join(parts), triggeredByEvent="true")


def script(id, code, result="out", language="javascript"):
    inner = f"<script>{escape(code)}</script>"
    return element("scriptTask", id, inner, scriptFormat=language, camunda_resultVariable=result)


def call(id, process, attributes=""):
    called = f'<zeebe:calledElement processId="{process}" {attributes}/>'
    return element("callActivity", id, extensions(called))


def loop(inner="", attributes=""):
    tag = "multiInstanceLoopCharacteristics"
    return f"<{tag} {attributes}>{inner}</{tag}>"


def process(id, *parts, first=None):
    """A file with one process, whose start event is `start`."""
    body = element("process", id, (first or start()) + "".join(parts))
    return f"<definitions {NAMESPACES}>{DECLARATIONS}{body}</definitions>"
