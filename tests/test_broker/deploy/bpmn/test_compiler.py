"""From a file in any dialect to a graph, or to a list of what is refused."""

import re

import pytest

from broker.deploy.bpmn.document import MAX_FILE_SIZE
from tests.test_broker.deploy.bpmn.diagrams import (
    SAMPLES,
    around,
    compiled,
    document,
    extended,
    flows,
)

LEAVE = SAMPLES["leave"]
LOOP = (
    '<task id="work"><multiInstanceLoopCharacteristics %s</multiInstanceLoopCharacteristics></task>'
)


def work(node, **options):
    [process], report = compiled(around(node, **options))
    assert report.problems == []
    return process.nodes["work"]


def event(definition, tag="intermediateCatchEvent", attributes=""):
    return f'<{tag} id="work" {attributes}>{definition}</{tag}>'


def timer(kind, text):
    return f"<timerEventDefinition><{kind}>{text}</{kind}></timerEventDefinition>"


@pytest.mark.parametrize(
    "saved",
    [
        LEAVE.encode("utf-8-sig"),
        LEAVE.replace("\n", "\r\n"),
        "\n" + LEAVE,
        LEAVE.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
        LEAVE.replace("UTF-8", "UTF-16").encode("utf-16"),
        LEAVE.encode("utf-16"),
        LEAVE.replace("bpmn:", "semantic:").replace("xmlns:bpmn=", "xmlns:semantic="),
        LEAVE.replace("bpmn:", "").replace("xmlns:bpmn=", "xmlns="),
        LEAVE.replace(" camunda:", " orrery:"),
        LEAVE.replace(
            "<bpmn:endEvent", '<v:task xmlns:v="urn:v" id="start"/><bpmn:endEvent v:id="1"'
        ),
    ],
    ids=range(10),
)
def test_a_file_compiles_alike_however_it_is_saved(saved):
    processes, report = compiled(saved)
    assert report.problems + report.warnings == []
    assert processes == compiled(LEAVE)[0]
    assert processes[0].nodes["start"].name == "Congé demandé"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<!DOCTYPE d [<!ENTITY a "b">]><definitions/>', "has a DOCTYPE"),
        ("<a>" * 65, "more than 64 elements deep"),
        ("<a>" + "<b/>" * 100_000, "more than 100,000"),
        (" " * (MAX_FILE_SIZE + 1), "limit of 4 MiB"),
        ("<definitions>\n<a></b>", "mismatched tag: line 2"),
        ('<?xml version="1.0" encoding="runes"?><a/>', "Save it as UTF-8"),
    ],
    ids=range(6),
)
def test_some_files_are_not_read_at_all(text, cause):
    with pytest.raises(ValueError, match=cause):
        compiled(text)


def test_nodes_are_connected_without_incoming_and_outgoing():
    [process], report = compiled(SAMPLES["fulfilment"])
    nodes = process.nodes
    assert report.problems + report.warnings == []
    assert (nodes["large"].outgoing, nodes["large"].default) == (["big", "small"], "small")
    assert (nodes["charge"].incoming, nodes["charge"].boundaries) == (["f1", "f6"], ["refused"])
    assert (nodes["prepare"].starts, nodes["pick"].parent) == (["begin"], "prepare")
    assert process.event_subprocesses == ["withdrawal"]
    assert nodes["refused"].event.name == "DECLINED"
    assert nodes["confirm"].event.key.text == "= order.id"
    assert not nodes["daily"].interrupting


@pytest.mark.parametrize(
    ("node", "topic"),
    [
        ('<serviceTask id="work" camunda:type="external" camunda:topic="ship"/>', "ship"),
        ('<sendTask id="work" orrery:topic="ship"/>', "ship"),
        (extended("scriptTask", '<zeebe:taskDefinition type="ship"/>'), "ship"),
        (event('<messageEventDefinition camunda:topic="ship"/>', "intermediateThrowEvent"), "ship"),
        ('<serviceTask id="work" camunda:class="com.shop.Ship"/>', "work"),
        ('<userTask id="work"/>', "work"),
    ],
)
def test_each_dialect_names_a_topic(node, topic):
    assert work(node).topic == topic


def test_each_dialect_describes_a_loop():
    zeebe = '<zeebe:loopCharacteristics inputCollection="=items" inputElement="item"/>'
    loops = [
        work(LOOP % settings).loop
        for settings in (
            'camunda:collection="${items}" camunda:elementVariable="item">',
            f"><extensionElements>{zeebe}</extensionElements>",
            '><loopDataInputRef>items</loopDataInputRef><inputDataItem name="item"/>',
        )
    ]
    assert {(loop.collection.tree.value, loop.item_variable) for loop in loops} == {
        ("items", "item")
    }
    assert [loop.first_counter for loop in loops] == [0, 1, 0]


def test_only_camunda_8_passes_all_variables_and_drops_a_mapped_result():
    passed = '<camunda:in source="a-b" target="c"/><camunda:out variables="all"/>'
    seven = work(extended("callActivity", passed, 'calledElement="child"'))
    assert (seven.call.all_in, seven.call.all_out, seven.drops_result) == (False, True, False)
    assert [(each.source.tree.value, each.target) for each in seven.call.inputs] == [("a-b", "c")]
    called = '<zeebe:calledElement processId="child" propagateAllChildVariables="false"/>'
    mapped = '<zeebe:ioMapping><zeebe:output source="=a" target="b.c"/></zeebe:ioMapping>'
    eight = work(extended("callActivity", called))
    assert (eight.call.all_in, eight.call.all_out, eight.drops_result) == (True, False, False)
    # Outputs read all of the child's variables, which are then dropped.
    eight = work(extended("callActivity", called + mapped))
    assert (eight.call.all_in, eight.call.all_out, eight.drops_result) == (True, True, True)


def test_a_link_jumps_to_the_catch_of_its_name():
    link = '<linkEventDefinition name="on"/>'
    nodes = f'<startEvent id="start"/>{event(link, "intermediateThrowEvent")}'
    catch = f'<intermediateCatchEvent id="landing">{link}</intermediateCatchEvent>'
    [process], _ = compiled(document(nodes + catch + flows("start", "work")))
    assert process.nodes["work"].link_target == "landing"


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ('<transaction id="work"/>', "Transactions"),
        ('<adHocSubProcess id="work"/>', "Ad hoc"),
        ('<complexGateway id="work"/>', "Complex gateways"),
        ('<servicetask id="work"/>', "Did you mean serviceTask"),
        ('<task id="work" isForCompensation="true"/>', "Compensation"),
        ('<task id="work"><standardLoopCharacteristics/></task>', "Standard loops"),
        ('<task id="work" camunda:topic="ship"/>', "Only a service task"),
        ('<task id="work" default="elsewhere"/>', "does not leave it"),
        ('<task id="work"/><task id="work"/>', "same id"),
        ('<businessRuleTask id="work" camunda:decisionRef="d"/>', "DMN"),
        ('<serviceTask id="work" camunda:topic="${name}"/>', "cannot be an expression"),
        ('<scriptTask id="work" scriptFormat="groovy"><script>1</script></scriptTask>', "groovy"),
        (
            '<scriptTask id="work" scriptFormat="rhai"><script>let a = 1; a</script></scriptTask>',
            "not supported",
        ),
        ('<subProcess id="work"/>', "no start event"),
        ('<callActivity id="work"/>', "names no process"),
        ('<receiveTask id="work" messageRef="lost"/>', '"lost" is not in the file'),
        (extended("userTask", "<camunda:taskListener/>"), "Listeners"),
        (LOOP % 'isSequential="yes">', "must be true or false"),
        (LOOP % ">", "either a collection"),
        (event(""), "does not suit a catch event"),
        (event("<conditionalEventDefinition/>"), "Conditional"),
        (event(timer("timeDuration", "PT1H") * 2), "Multiple"),
        (event(timer("timeDuration", "5 minutes")), "ISO 8601 duration"),
        (event(timer("timeDate", "2030-02-30T00:00:00Z")), "ISO 8601 date"),
        (event(timer("timeCycle", "R/PT0S")), "no length"),
        (event(timer("timeCycle", "0 0 9 ? * 2")), "weekday by number"),
        (event('<linkEventDefinition name="a"/>', "intermediateThrowEvent"), "No link"),
        (
            event(timer("timeDuration", "P1D"), "boundaryEvent", 'attachedToRef="end"'),
            "no activity",
        ),
        (event(timer("timeCycle", "R/P1D"), "startEvent"), "must be a cron cycle"),
    ],
)
def test_what_cannot_run_is_refused_by_its_id(node, cause):
    problems = compiled(around(node))[1].problems
    assert any(re.match(rf'order.bpmn:1: \w+ "work": .*{cause}', text) for text in problems), (
        problems
    )


def test_every_problem_is_reported_in_one_run():
    text = LEAVE.replace("gt 5", "gt").replace('targetRef="greet"', 'targetRef="end"')
    problems = compiled(text.replace("javascript", "python"))[1].problems
    assert [re.search(r'"(\w+)"', problem)[1] for problem in problems] == ["greet", "n1", "f4"]


def test_a_setting_that_is_ignored_draws_a_warning():
    _, report = compiled(
        around(extended("userTask", "<camunda:formData/>", 'camunda:assignee="ann"'))
    )
    assert report.warnings == [
        'order.bpmn:1: userTask "work": Stele ignores its formData, assignee.'
    ]
