"""Short ways to write BPMN files for the compiler's tests."""

from itertools import pairwise
from pathlib import Path

from broker.deploy.bpmn.compiler import compile_processes, index_ids
from broker.deploy.bpmn.document import parse_document
from broker.deploy.bpmn.drawing import draw
from broker.deploy.bpmn.report import Report

SAMPLES = {
    path.stem: path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("samples/*"))
}

NAMESPACES = (
    'xmlns="http://www.omg.org/spec/BPMN/20100524/MODEL" '
    'xmlns:camunda="http://camunda.org/schema/1.0/bpmn" '
    'xmlns:zeebe="http://camunda.org/schema/zeebe/1.0"'
)


def flows(*ids):
    return "".join(
        f'<sequenceFlow id="{source}-{target}" sourceRef="{source}" targetRef="{target}"/>'
        for source, target in pairwise(ids)
    )


def document(body, id="order", declarations=""):
    return (
        f'<definitions {NAMESPACES}>{declarations}<process id="{id}">{body}</process></definitions>'
    )


def around(node, id="order", declarations="", start='<startEvent id="start"/>'):
    """A process that goes from a start through the node with the id `work` to an end."""
    body = f'{start}{node}<endEvent id="end"/>{flows("start", "work", "end")}'
    return document(body, id, declarations)


def extended(tag, extensions, attributes=""):
    return (
        f'<{tag} id="work" {attributes}><extensionElements>{extensions}</extensionElements></{tag}>'
    )


def compiled(text):
    """Returns a file's processes and its report."""
    root = parse_document(text if isinstance(text, bytes) else text.encode())
    report = Report("order.bpmn")
    return compile_processes(root, index_ids(root, report), report), report


def drawn(text):
    """Returns the diagram of a file's first process."""
    root = parse_document(text if isinstance(text, bytes) else text.encode())
    processes, report = compiled(text)
    assert report.problems == []
    return draw(processes[0], root, index_ids(root, report))
