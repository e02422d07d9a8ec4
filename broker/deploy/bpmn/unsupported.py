"""The parts of BPMN and its dialects that Stele does not run, and what to do about each."""

from broker.deploy.bpmn.document import Element
from broker.deploy.bpmn.report import Report

_COMPENSATION = "Compensation is not supported. Undo the work after an error boundary event."
_DMN = "DMN decisions are not supported. Give the task a topic, and decide in a worker."
_LISTENERS = "Listeners are not supported. Move their work into tasks."

REFUSED_ELEMENTS = {
    "transaction": "Transactions are not supported. Use a subprocess with an error boundary event.",
    "adHocSubProcess": "Ad hoc subprocesses are not supported. Use an inclusive gateway.",
    "complexGateway": "Complex gateways are not supported. Use an inclusive gateway.",
}
_REFUSED_PARTS = {
    "standardLoopCharacteristics": "Standard loops are not supported. Loop back from a gateway.",
    "compensateEventDefinition": _COMPENSATION,
    "conditionalEventDefinition": "Conditional events are not supported. Use a message or signal.",
    "cancelEventDefinition": "Cancel events are not supported. Use an error event.",
    "complexBehaviorDefinition": "A loop cannot throw events. Throw them inside a subprocess.",
}
_REFUSED_EXTENSIONS = {
    "executionListener": _LISTENERS,
    "executionListeners": _LISTENERS,
    "taskListener": _LISTENERS,
    "taskListeners": _LISTENERS,
    "calledDecision": _DMN,
    "connector": "Connectors are not supported. Give the task a topic, and call from a worker.",
    "errorEventDefinition": "A task's error expressions are not supported. Fail the task with "
    "the error's code as its message.",
}
_REFUSED_ATTRIBUTES = {
    "decisionRef": _DMN,
    "caseRef": "CMMN cases are not supported. Call a process.",
    "resource": "A script in another file is not supported. Put its text in the diagram.",
    "variableMappingClass": "A class cannot map variables. List them as in and out.",
    "variableMappingDelegateExpression": "A bean cannot map variables. List them as in and out.",
}
_REFUSED_FLAGS = {
    "isForCompensation": _COMPENSATION,
    "instantiate": "Only a start event can start a process. Use a message start event.",
    "parallelMultiple": "Multiple events are not supported. Use one event for each trigger.",
}
_FLAGS = "isExecutable", "cancelActivity", "isInterrupting", "isSequential", "triggeredByEvent"
# These leave the path of the tokens as it is, so they only draw a warning.
_IGNORED_EXTENSIONS = (
    *("taskHeaders", "field", "formData", "formProperty", "formDefinition", "taskSchedule"),
    *("assignmentDefinition", "priorityDefinition", "failedJobRetryTimeCycle", "linkedResources"),
)
_IGNORED_ATTRIBUTES = (
    *("assignee", "candidateUsers", "candidateGroups", "dueDate", "followUpDate", "formKey"),
    *("formRef", "priority", "taskPriority", "jobPriority", "initiator", "calledElementTenantId"),
    *("candidateStarterUsers", "candidateStarterGroups"),
)
_IGNORED_PARTS = "potentialOwner", "humanPerformer"


def check_supported(element: Element, report: Report) -> None:
    """Reports whatever a process, node or flow asks for that Stele would not do."""
    if element.name in REFUSED_ELEMENTS:
        report.refuse(element, REFUSED_ELEMENTS[element.name])
    loops = element.all("multiInstanceLoopCharacteristics")
    ignored = []
    for holder in element, *element.event_definitions, *loops:
        parts = [child.name for child in holder.children if child.is_standard]
        extensions = [child.name for child in holder.extensions]
        messages = [
            *(_REFUSED_PARTS[name] for name in parts if name in _REFUSED_PARTS),
            *(_REFUSED_EXTENSIONS[name] for name in extensions if name in _REFUSED_EXTENSIONS),
            *(message for name, message in _REFUSED_ATTRIBUTES.items() if holder.get(name)),
            *(message for name, message in _REFUSED_FLAGS.items() if holder.flag(name)),
        ]
        messages += [
            f"Its {name} must be true or false."
            for name in _FLAGS
            if holder.get(name).lower() not in ("", "true", "false", "1", "0")
        ]
        for message in messages:
            report.refuse(element, message)
        ignored += [name for name in parts if name in _IGNORED_PARTS]
        ignored += [name for name in extensions if name in _IGNORED_EXTENSIONS]
        ignored += [name for name in _IGNORED_ATTRIBUTES if holder.get(name)]
    for name in "startQuantity", "completionQuantity":
        if element.get(name) not in ("", "1"):
            report.refuse(element, f"A {name} other than 1 is not supported. Use a gateway.")
    if element.get("eventGatewayType") == "Parallel":
        report.refuse(element, "A parallel event-based gateway is not supported. Use a plain one.")
    for association in element.all("dataInputAssociation") + element.all("dataOutputAssociation"):
        if association.first("assignment") or association.first("transformation"):
            ignored.append(association.name)
    if ignored:
        report.warn(element, f"Stele ignores its {', '.join(dict.fromkeys(ignored))}.")
