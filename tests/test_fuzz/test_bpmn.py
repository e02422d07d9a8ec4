"""A damaged diagram or expression is refused in words, or else can be stored and drawn."""

import re

import msgspec

from broker.deploy.bpmn.compiler import NODE_KINDS
from broker.deploy.bpmn.diagram import Diagram
from broker.deploy.bpmn.document import parse_document
from broker.deploy.bpmn.expressions import parse_expression, parse_value
from broker.deploy.bpmn.graph import Expression, Process
from stele.server.ui.figures import picture
from tests.test_broker.deploy.bpmn.diagrams import SAMPLES, compiled, drawn
from tests.test_fuzz.fuzzer import trying

EXPRESSIONS = [
    "${a.b[0] >= 1.5 && !empty c ? 'x\\u00e9' : -d % 2}",
    '= if is defined(a) and not(b = null) then {c: [1, "d"]} else count(e[1]) / 2',
    "PT${n}M and #{m}",
]
WORDS = [*"()[]{}?:.,'\"`=!<>+-*/%", "${", "and", "or", "not", "if", "empty", "\\ud800", "1e999"]


def test_an_expression_is_refused_or_can_be_stored(fuzz):
    accepted = 0
    for _ in fuzz.rounds(1500):
        text = fuzz.text(fuzz.choice(EXPRESSIONS), WORDS)
        try:
            with trying(text):
                expression = fuzz.choice([parse_expression, parse_value])(text)
        except ValueError as error:
            assert str(error).startswith("The expression "), text
            continue
        assert msgspec.json.decode(msgspec.json.encode(expression), type=Expression) == expression
        accepted += 1
    assert accepted


def damaged(fuzz, text):
    """Most changes keep the XML well-formed, so that they reach the compiler."""
    values = re.findall(r'="([^"]*)"', text)
    pattern, supply = fuzz.choice(
        [
            (
                r'(?<==")[^"]*(?="[ />])',
                [*values, "", "nan", "-1", "1e9", "true", "=", "__proto__"],
            ),
            (r"(?<=[<:])\w+(?= [^<>]*/>)", [*NODE_KINDS, "lane", "sequenceFlow", "transaction"]),
            (r"<[^<>]*/>", ["", *re.findall(r"<[^<>]*/>", text)]),
        ]
    )
    match = fuzz.choice(list(re.finditer(pattern, text)))
    return text[: match.start()] + fuzz.choice(supply) + text[match.end() :]


def test_a_diagram_is_refused_or_can_be_stored_and_drawn(fuzz):
    accepted = 0
    for _ in fuzz.rounds(300):
        text = fuzz.choice(list(SAMPLES.values()))
        for _ in range(fuzz.randint(1, 3)):
            text = damaged(fuzz, text)
        data = fuzz.raw(text.encode()) if fuzz.random() < 0.2 else text.encode()
        root = None
        with trying(data, ValueError):
            root = parse_document(data)
        if root is None:
            continue
        with trying(data):
            processes, report = compiled(data)
            if report.problems or not processes:
                continue
            process = msgspec.json.decode(msgspec.json.encode(processes[0]), type=Process)
            diagram = msgspec.json.decode(msgspec.json.encode(drawn(data)), type=Diagram)
            shapes = {shape.id for sheet in diagram.sheets for shape in sheet.shapes}
            assert shapes >= process.nodes.keys()
            assert all(picture(sheet).view.width > 0 for sheet in diagram.sheets)
            accepted += 1
    assert accepted
