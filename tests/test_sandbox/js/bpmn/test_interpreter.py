"""Each element of BPMN, run on the test kit. One engine has all the diagrams."""

from datetime import timedelta

import pytest

from stele.errors import Failed, Rejected
from stele.testing import Engine, Err, Run
from tests.support.bpmn import (
    boundary,
    call,
    catch,
    element,
    end,
    event_subprocess,
    extensions,
    gateway,
    loop,
    on,
    path,
    process,
    script,
    start,
    subprocess,
    tasks,
    throw,
    timer,
)

MANIFEST = """
[[activity_js]]
ffqn = "t:app/api.add"
content = "export default (a, b) => a + b;"
params = [{ name = "first-term", type = "s64" }, { name = "b", type = "s64" }]
return_type = "result<s64, string>"
"""
FORK = gateway("parallel", "fork")
BIG = 2**63 + 1
GIVEN = {"n": 7, "text": "7", "list": [10, 20], "map": {"k": {"j": 1}}, "big": BIG, "none": []}
EXPRESSIONS = {
    "${n > 5}": True, "${n} > 5": True, "n gt 5 and not (n eq 6)": True, "n % 4 * -2": -6,
    "text == n": True, "text < 10": True, "'a' + n": "a7", "list[0]": 10, "map.k['j']": 1,
    "missing.member": None, "missing < 1 || missing >= 1": False, "empty none && empty ''": True,
    "0 ? 'yes' : 'no'": "no", "!text": False, "big + 1": BIG + 1, "big * 2 / 2 == big": True,
    "map.constructor": None, "7 / 2": 3.5, "9007199254740991 + 2": 2**53 + 1,
    "=text = n": False, "=list[1]": 10, "=list[-1]": 20, "=0.1 + 0.2": 0.3, "=1 / 0": None,
    '=if n then "yes" else "no"': "no", "={a: [n, null]}": {"a": [7, None]}, "=count(list)": 2,
    '=contains("abc", "b")': True, '=string(n) + "!"': "7!", "=is defined(missing)": False,
    "=not(n != 7) or false": True, "=list = [10, 20]": True,
}  # fmt: skip


def mapping(inner):
    return extensions(f"<zeebe:ioMapping>{inner}</zeebe:ioMapping>")


def link(name):
    return f'<linkEventDefinition name="{name}"/>'


def when_done(condition):
    return f"<completionCondition>{condition}</completionCondition>"


DIAGRAMS = {
    "flows": [
        element("task", "plain", default="plain-other"), tasks("one two other"), throw("nothing"),
        path("start nothing plain other"), path("plain one", "n > 0"), path("plain two", "n > 1"),
    ],
    "exclusive": [
        gateway("exclusive", "choice"), tasks("one two"), path("start choice"),
        path("choice one", "n > 1"), path("choice two", "n > 0"),
    ],
    "parallel": [
        FORK, gateway("parallel", "join"), gateway("exclusive", "merge"), tasks("p q r after"),
        path("start fork p merge join after"), path("fork q merge"), path("fork r join"),
    ],
    "inclusive": [
        FORK, gateway("inclusive", "join"), gateway("exclusive", "choice", default="choice-away"),
        tasks("p q after"), end("away"), path("start fork p join after"),
        path("fork q choice away"), path("choice join", "joins"),
    ],
    "race": [
        gateway("eventBased", "first"), catch("heard", on("message", "a")),
        catch("waited", timer("PT1H")), tasks("p q"), path("start first heard p"),
        path("first waited q"),
    ],
    "function": [
        element("serviceTask", "add", camunda_type="external", camunda_topic="t:app/api.add"),
        element("userTask", "review"), path("start add review"),
    ],
    "script": [
        script("first", "list.push(3); n = 0; leak = 1; Math.max = null; var k = 2; list.length * k"),
        script("second", "[typeof leak, typeof k, Math.max(1, 2), big + 1n]", "seen"),
        script("third", "[Math.random(), Date.now()]", "drawn"), tasks("p"),
        path("start first second third p"),
    ],
    "web-script": [
        script("web", "[(1234.5).toLocaleString('en-US'), new URL('a:/b?c').search, btoa('a')]"),
        path("start web"),
    ],
    "cut-short": [
        FORK, tasks("p"), element("task", "first"), end("stop", on("terminate")),
        path("start fork p"), path("fork first stop"),
    ],
    "bad-script": [script("bad", "missing.member"), path("start bad")],
    "expressions": [
        *(
            script(f"s{n}", text, f"r{n}", "feel" if text[0] == "=" else "juel")
            for n, text in enumerate(EXPRESSIONS)
        ),
        path(" ".join(["start", *(f"s{n}" for n in range(len(EXPRESSIONS)))])),
    ],
    "child": [tasks("inner"), path("start inner")],
    "caller": [
        call("child", "child"), boundary("caught", "child", on("error", "E1")), tasks("p"),
        path("start child"), path("caught p"),
    ],
    "caller7": [
        element(
            "callActivity", "child",
            extensions(
                '<camunda:in source="n" target="m"/><camunda:out source="m" target="back"/>'
            ),
            calledElement="child",
        ),
        path("start child"),
    ],
    "caller8": [
        element("callActivity", "child", extensions(
            '<zeebe:calledElement processId="child" propagateAllParentVariables="false" '
            'propagateAllChildVariables="false"/><zeebe:ioMapping>'
            '<zeebe:input source="=n" target="given.n"/>'
            '<zeebe:output source="=got" target="back"/></zeebe:ioMapping>'
        )),
        path("start child"),
    ],
    "meddles": [
        script("first", "Date.now = () => 1; Date = URL = parseInt = Error.prototype.name = 1;"
                        "Object.defineProperty(globalThis, 'k', {value: 1, configurable: true}); 0"),
        script("second", "[Date.now() > 1, typeof URL, parseInt('7'), new Error().name, typeof k]"),
        path("start first second"),
    ],
    "fixes": [script("fix", "Object.defineProperty(globalThis, 'k', {}); 0"), path("start fix")],
    "relays": [call("middle", "escalates"), path("start middle")],
    "outermost": [
        call("child", "relays"), boundary("heard", "child", on("escalation", "late")),
        tasks("q"), path("start child"), path("heard q"),
    ],
    "boundaries": [
        tasks("slow p q"), boundary("stop", "slow", on("message", "a")),
        boundary("remind", "slow", timer("R3/PT1H", "Cycle"), False),
        path("start slow"), path("stop p"), path("remind q"),
    ],
    "listeners": [
        tasks("slow"), path("start slow"),
        event_subprocess("stop", on("message", "a"), tasks("p"), path("stop0 p")),
        event_subprocess("more", on("message", "b"), tasks("q"), path("more0 q"), interrupts=False),
    ],
    "each": [
        tasks("p", loop(extensions(
            '<zeebe:loopCharacteristics inputCollection="=list" inputElement="item" '
            'outputCollection="all" outputElement="=[item, loopCounter, got]"/>'
        ))),
        tasks("after"), path("start p after"),
    ],
    "in-turn": [
        tasks("p", loop("<loopCardinality>n</loopCardinality>", 'isSequential="true"')),
        path("start p"),
    ],
    "quorum": [
        tasks("p", loop(when_done("nrOfCompletedInstances == 2"), 'camunda:collection="list"')),
        tasks("after"), path("start p after"),
    ],
    "link": [throw("jump", link("L")), catch("land", link("L")), tasks("p"),
             path("start jump"), path("land p")],
    "terminate": [
        FORK, tasks("outer after"), path("start fork outer"), path("fork sub after"),
        subprocess("sub", tasks("p q"), end("stop", on("terminate")), path("sub0 p stop"),
                   path("sub0 q")),
    ],
    "timers": [
        catch("past", timer("2001-01-01T00:00:00+02:00", "Date")), catch("given", timer("=wait")),
        catch("cron", timer("0 0 1 1 *", "Cycle")), tasks("p q"),
        path("start past p given q cron"),
    ],
    "errors": [
        subprocess(
            "sub", tasks("p"), end("thrown", on("error", "E2")), path("sub0 p thrown"),
            event_subprocess("inside", on("error", "E1"), tasks("handler"), path("inside0 handler")),
        ),
        boundary("any", "sub", on("error")), boundary("exact", "sub", on("error", "E2")),
        tasks("general special after"), path("start sub after"), path("any general"),
        path("exact special"),
    ],
    "escalates": [throw("up", on("escalation", "late")), tasks("p"), path("start up p")],
    **{
        name: [
            call("child", "escalates"), boundary("heard", "child", on("escalation"), interrupts),
            tasks("q"), path("start child"), path("heard q"),
        ]
        for name, interrupts in (("told", False), ("interrupted", True))
    },
    "keyed": [element("receiveTask", "wait", messageRef="paid"), path("start wait")],
    "hears": [catch("wait", on("signal", "alarm")), path("start wait")],
    "rings": [
        FORK, catch("wait", on("signal", "alarm")), tasks("p"), throw("ring", on("signal", "alarm")),
        path("start fork wait"), path("fork p ring"),
    ],
    "pings": [throw("ping1", on("message", "ping")), catch("reply", on("message", "pong")),
              path("start ping1 reply")],
    "mappings": [
        tasks("p", mapping(
            '<zeebe:input source="=n + 1" target="local"/>'
            '<zeebe:output source="=local + got" target="sum.total"/>'
        )),
        subprocess("sub", mapping('<zeebe:input source="=0" target="n"/>'), tasks("q"), path("sub0 q")),
        path("start p sub"),
    ],
    "spins": [element("task", "p"), element("task", "q"), path("start p q p")],
}  # fmt: skip
STARTED = {
    "pongs": process(
        "pongs",
        end("reply", on("message", "pong")),
        path("start reply"),
        first=start(event=on("message", "ping")),
    ),
    "wakes": process("wakes", first=start(event=on("signal", "alarm"))),
}


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diagrams")
    (folder / "deployment.toml").write_text(MANIFEST)
    files = {name: process(name, *parts) for name, parts in DIAGRAMS.items()} | STARTED
    for name, text in files.items():
        (folder / f"{name}.bpmn").write_text(text)
    with Engine(folder) as engine:
        yield engine


@pytest.fixture
def begin(kit):
    runs = []

    def begin(name, **variables):
        runs.append(kit.run(f"process:{name}", variables))
        return runs[-1]

    yield begin
    for run in runs:
        if run.state != "finished":
            run.cancel()
            assert run.outcome()["execution_failed"]["kind"] == "cancelled"


def active(run):
    return run.published_state["active"]


def do(run, *ids, **result):
    for id in ids:
        run.stub(id, result)


def started(run):
    """The events that started a run's tasks."""
    return [event for event in run.events if event["event"] == "submitted"]


@pytest.mark.parametrize(("n", "expected"), [(0, "other"), (1, "one"), (2, "one two")])
def test_a_token_leaves_by_every_true_flow_or_else_the_default(begin, n, expected):
    assert list(active(begin("flows", n=n))) == expected.split()


def test_an_exclusive_gateway_takes_the_first_true_flow_or_fails(begin):
    assert active(begin("exclusive", n=2)) == {"one": 1}
    stuck = begin("exclusive", n=0)
    assert "exclusiveGateway choice failed. No condition" in stuck.outcome()["err"]
    assert stuck.published_state["failed"]["element"] == "choice"


def test_a_parallel_join_counts_flows_and_not_arrivals(begin):
    run = begin("parallel")
    do(run, "p", "q")
    assert active(run) == {"r": 1, "join": 2}
    do(run, "r")
    assert active(run) == {"join": 1, "after": 1}
    do(run, "after")
    assert "join failed. It waits for a token" in run.outcome()["err"]


@pytest.mark.parametrize("joins", [True, False])
def test_an_inclusive_join_waits_only_for_tokens_that_can_still_come(begin, joins):
    run = begin("inclusive", joins=joins)
    do(run, "p")
    assert active(run) == {"q": 1, "join": 1}
    do(run, "q")
    assert active(run) == {"after": 1}


def test_the_first_event_after_a_gateway_cancels_the_others(kit, begin):
    heard, waited = begin("race"), begin("race")
    heard.send("a", {"by": "ann"})
    kit.advance(hours=1)
    assert (active(heard), active(waited)) == ({"p": 1}, {"q": 1})
    assert heard.published_state["variables"] == {"by": "ann"}
    with pytest.raises(Rejected, match="no open wait"):
        waited.send("a")


def test_a_topic_calls_a_function_or_defaults_to_the_tasks_id(begin):
    run = begin("function", firstTerm=1, b=2, big=BIG, __proto__={"k": 1})
    run.stub("topic:review", {"b": 0})
    assert run.result() == {"firstTerm": 1, "b": 0, "result": 3, "big": BIG, "__proto__": {"k": 1}}
    assert "first_term is missing" in begin("function").outcome()["err"]


def test_a_topics_result_must_be_an_object(begin):
    run = begin("child")
    run.stub("inner", "text")
    assert 'inner failed. Its result is "text"' in run.outcome()["err"]


def test_a_script_changes_only_its_result_and_replays_alike(kit, begin):
    run = begin("script", list=[1, 2], n=5, big=BIG)
    before = run.published_state["variables"]
    kit.advance(hours=1)
    do(run, "p")
    seen = ["undefined", "undefined", 2, BIG + 1]
    assert run.result() == before
    assert before == {"list": [1, 2], "n": 5, "big": BIG, "out": 6, "seen": seen} | {
        "drawn": before["drawn"]
    }
    assert begin("web-script").result() == {"out": ["1,234.5", "?c", "YQ=="]}
    assert "bad failed. Its script failed: ReferenceError" in begin("bad-script").outcome()["err"]


def test_a_script_leaves_the_globals_as_they_were(begin):
    assert begin("meddles").result() == {"out": [True, "function", 7, "Error", "undefined"]}
    assert "changed k for good" in begin("fixes").outcome()["err"]


def test_both_kinds_of_expression(begin):
    result = begin("expressions", **GIVEN).result()
    assert {text: result[f"r{n}"] for n, text in enumerate(EXPRESSIONS)} == EXPRESSIONS


def test_a_call_activity_passes_variables_and_errors(begin):
    everything, mapped, failing = begin("caller", n=1), begin("caller7", n=1), begin("caller")
    do(everything, "inner", got=2)
    do(mapped, "inner", got=2)
    failing.stub("inner", Err("E1"))
    assert everything.result() == {"n": 1, "got": 2}
    assert mapped.result() == {"n": 1, "back": 1}
    assert active(failing) == {"p": 1}


def test_a_calls_mappings_apply_when_nothing_else_is_propagated(begin):
    run = begin("caller8", n=1)
    [child] = started(run)
    assert child["params"] == [{"given": {"n": 1}}]
    do(run, "inner", got=2, other=3)
    assert run.result() == {"n": 1, "back": 2}


def test_a_boundary_event_interrupts_or_adds_a_token_each_time(kit, begin):
    run = begin("boundaries")
    kit.advance(hours=9)
    assert active(run) == {"slow": 1, "q": 3}
    run.send("a")
    do(run, "p", "q", "q", "q")
    assert run.result() == {}


def test_an_event_subprocess_runs_alongside_or_interrupts_its_scope(begin):
    run = begin("listeners")
    run.send("b")
    run.send("b")
    assert active(run) == {"slow": 1, "more": 2, "q": 2}
    run.send("a")
    assert active(run) == {"stop": 1, "p": 1}
    with pytest.raises(Rejected, match="no open wait"):
        run.send("b")
    do(run, "p")
    assert run.result() == {}


def test_instances_run_at_once_and_list_their_outputs_in_item_order(begin):
    run = begin("each", list=["a", "b"])
    first, second = started(run)
    run.stub(second["id"], {"got": 2})
    run.stub(first["id"], {"got": 1})
    assert active(run) == {"after": 1}
    assert run.published_state["variables"]["all"] == [["a", 1, 1], ["b", 2, 2]]
    assert "item" not in run.published_state["variables"]
    assert active(begin("each", list=[])) == {"after": 1}
    assert "Give it a list" in begin("each").outcome()["err"]


def test_instances_run_in_sequence_or_until_their_condition(begin):
    run = begin("in-turn", n=2)
    assert active(run) == {"p": 1}
    do(run, "p", "p")
    assert [event["params"][0]["loopCounter"] for event in started(run)] == [0, 1]
    assert run.result() == {"n": 2}
    run = begin("quorum", list=[1, 2, 3])
    do(run, "p", "p", "after")
    assert run.state == "finished"


def test_a_link_jumps_and_a_terminate_end_stops_only_its_scope(begin):
    assert active(begin("link")) == {"p": 1}
    cut_short = begin("cut-short")
    assert (cut_short.result(), started(cut_short)) == ({}, [])
    run = begin("terminate")
    do(run, "p")
    assert active(run) == {"outer": 1, "after": 1}


def test_timers_take_dates_expressions_and_cron(kit, begin):
    run = begin("timers", wait="P1DT0.5S")
    do(run, "p")
    kit.advance(days=1)
    assert active(run) == {"given": 1}
    kit.advance(milliseconds=500)
    do(run, "q")
    new_year = kit.now.replace(kit.now.year + 1, 1, 1, 0, 0, 0, 0)
    kit.advance(to=new_year - timedelta(seconds=1))
    assert run.state == "waiting"
    kit.advance(seconds=1)
    assert run.state == "finished"
    bad = begin("timers", wait="soon")
    do(bad, "p")
    assert 'Its timer is "soon"' in bad.outcome()["err"]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [(Err("E1"), {"sub", "inside", "handler"}), (Err("other"), {"general"}), ({}, {"special"})],
)
def test_an_error_goes_outward_and_an_equal_code_wins(begin, answer, expected):
    run = begin("errors")
    run.stub("p", answer)
    assert set(active(run)) == expected


def test_an_uncaught_error_fails_the_run(begin):
    run = begin("child")
    run.stub("inner", Err("E1"))
    with pytest.raises(Failed, match="E1"):
        run.result()
    assert run.published_state["failed"] == {"element": "inner", "message": "E1"}


def test_an_escalation_crosses_a_call_or_is_ignored(begin):
    assert active(begin("escalates")) == {"p": 1}
    assert active(begin("told")) == {"child": 1, "q": 1}
    interrupted = begin("interrupted")
    do(interrupted, "q")
    assert interrupted.result() == {}


@pytest.mark.parametrize("caller", ["interrupted", "outermost"])
def test_a_child_that_an_escalation_interrupts_is_cancelled(kit, begin, caller):
    run = begin(caller)
    assert active(run) == {"q": 1}
    child = Run(kit, started(run)[0]["id"])
    assert child.outcome()["execution_failed"]["kind"] == "cancelled"


def test_a_message_finds_its_wait_by_key_as_text(kit, begin):
    seven, eight = begin("keyed", order=7), begin("keyed", order="8")
    with pytest.raises(Rejected, match="Several waits"):
        kit.send_message("Order paid")
    assert kit.send_message("Order paid", {"sum": BIG}, correlation_key="7").id == seven.id
    assert seven.result() == {"order": 7, "sum": BIG}
    with pytest.raises(Rejected, match="not kept"):
        kit.send_message("Order paid", correlation_key=7)
    assert kit.send_message("Order paid").id == eight.id
    assert "key =order is null" in begin("keyed").outcome()["err"]


def test_a_thrown_signal_reaches_every_wait_and_start_event(kit, begin):
    others = [begin("hears"), begin("hears")]
    run = begin("rings")
    do(run, "p")
    assert [each.result() for each in (run, *others, *kit.runs("process:wakes"))] == [{}] * 4


def test_a_thrown_message_starts_a_process_whose_reply_is_heard(begin):
    assert begin("pings").result() == {}


def test_inputs_are_local_and_outputs_replace_the_result(begin):
    run = begin("mappings", n=1)
    do(run, "p", got=5)
    do(run, "q", n=9, kept=True)
    assert [event["params"][0]["n"] for event in started(run)] == [1, 0]
    assert run.result() == {"n": 1, "sum": {"total": 7}, "kept": True}


def test_a_loop_with_no_wait_fails_alone(begin):
    other = begin("child")
    assert "moves with no wait" in begin("spins").outcome()["err"]
    do(other, "inner")
    assert other.result() == {}
