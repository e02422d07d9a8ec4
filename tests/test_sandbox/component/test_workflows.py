"""Component workflows: the host packages, the generated ones, and replay."""

import textwrap
import time

import pytest

from tests.support.apps import workflow, write_app
from tests.support.engine import until
from tests.test_sandbox.component.apps import FILES, FLOW, MAY_BUILD, both, result_of, value_of

pytestmark = MAY_BUILD

LONG_STORY = """
    result = [api.add(1, 2), support.random_string(20, 21), random.random(), hash("text")]
    result += [str(uuid.uuid4()), os.urandom(8).hex(), time.time(), time.monotonic()]
    print("before")
    with join_set("pair") as pair:
        api_ext.add_submit(pair, 10, 20)
        result.append(api_ext.add_await_next(pair).value)
    dropped = join_set()
    api_ext.hang_submit(dropped)
    del dropped
    steps.run(f"print({json.dumps(result)!r})")
    result.append(api.ask())
"""


async def begin(engine, code):
    await engine.submit(f"{FLOW}.run", textwrap.dedent(code))


async def ends_as_it_began(engine):
    await engine.answer("run.o:3-ask_1", {"ok": "yes"})
    *before, last = value_of(await engine.outcome())
    [noted] = await engine.logs("run.o:2-run_1")
    assert (value_of({"ok": noted}), last) == (before, '"yes"')
    assert await engine.logs() == ["before"]
    assert len(await engine.events(kind="submitted")) == 5


async def test_it_survives_eviction(engine):
    await engine.start(*both(), files=FILES)
    await begin(engine, LONG_STORY)
    await engine.reach(waits_on="o:3-ask")
    assert engine.processes[0].worker.runs["run"].size > 100_000
    await engine.evicted()
    await ends_as_it_began(engine)


async def test_it_survives_kill_9(engine, shell):
    worker = shell.worker("--deploy", write_app(shell.folder / "app", *both(), files=FILES))
    await begin(engine, LONG_STORY)
    await engine.reach(waits_on="o:3-ask")
    worker.kill()
    worker.wait()
    await engine.lapse_leases()
    await engine.worker()
    await ends_as_it_began(engine)
    assert await engine.events(kind="abandoned")


async def test_javascript_and_components_call_each_other(engine):
    outer = workflow(
        "outer",
        'import { run } from "t:py/flow"; export default (code) => run(code);',
        "code: string",
    )
    await engine.start(*both(outer), files=FILES)
    code = """result = [
        api.add(2, 3), steps.run("result = 1"), flow.run("result = 2"),
        api.wrap('[1, {"a": null}]'), call("t:app/api.wrap", {"b": 2}),
    ]"""
    wrapped = ['{"value":[1,{"a":null}]}', {"value": {"b": 2}}]
    assert value_of(await engine.call("outer", code)) == [5, "1", "2", *wrapped]
    failed = await engine.call(f"{FLOW}.run", "api.wrap('not JSON')")
    assert "must be JSON" in failed["execution_failed"]["reason"]


async def test_the_generated_functions(engine):
    await engine.start(*both(), files=FILES)
    code = """
        s = join_set("s")
        child = api_ext.add_submit(s, 1, 2)
        result = {"ids": [s.id(), child.id, s.last_id()], "early": case(api_ext.add_get, child)}
        result["sum"] = [api_ext.add_await_next(s).value, api_ext.add_get(child).value]
        result["last"] = s.last_id().value.id
        result["spent"] = case(api_ext.add_await_next, s)
        result["other"] = case(api_ext.hang_get, child)

        result["mismatches"] = []
        for start in lambda: api_ext.add_submit(s, 0, 0), lambda: support.submit_delay(s, when()):
            started = start()
            try:
                api_ext.hang_await_next(s)
            except Err as error:
                it = error.value.value
                assert it.actual_id.value.id == started.id
                actual = it.actual_function and it.actual_function.function_name
                result["mismatches"].append([it.specified_function.function_name, actual])

        steps_ext.run_submit(s, "os.abort()")
        result["trap"] = error_of(steps_ext.run_await_next, s)
        result["kind"] = support.get_execution_failure_kind(s.last_id().value).name

        result["invoked"] = [api_ext.add_invoke("my-label", 4, 5).value, support.last_direct_call_id().id]
        result["label"] = case(api_ext.add_invoke, "no spaces", 4, 5)

        question = api_ext.ask_submit(s)
        api_stub.ask_stub(question, Ok("42"))
        result["stub"] = [
            api_ext.ask_await_next(s).value,
            case(api_stub.ask_stub, question, Err("no")),
            case(api_stub.ask_stub, child, Ok("1")),
        ]
        result["scheduled"] = api_schedule.add_schedule(when(timedelta(milliseconds=5)), 7, 8).id
    """
    result = await result_of(engine, FLOW, code, "run")
    assert await engine.outcome(result.pop("scheduled")) == {"ok": 15}
    assert result == {
        "ids": ["n:s", "run.n:s_1", None],
        "early": "NotFoundInProcessedResponses",
        "sum": [3, 3],
        "last": "run.n:s_1",
        "spent": "AllProcessed",
        "other": "FunctionMismatch",
        "mismatches": [["hang", "add"], ["hang", None]],
        "trap": "execution-failed",
        "kind": "UNCATEGORIZED",
        "invoked": [9, "run.o:1-my-label_1"],
        "label": "InvalidName",
        "stub": ["42", "Conflict", "ExecutionNotFound"],
    }


async def test_workflow_support_answers_alike_on_replay(engine):
    await engine.start(*both(), files=FILES)
    code = """
        add, s, Id = function("t:app/api.add"), join_set("s"), execution.ExecutionId
        result = {"id": support.execution_id_current().id, "none": support.last_oneoff_id()}
        result["draws"] = [support.random_u64(5, 6), support.random_u64_inclusive(2**64 - 1, 2**64 - 1)]
        result["names"] = [case(join_set, "s"), case(join_set, "no spaces")]
        result["refusals"] = [
            case(support.submit_json, s, function("t:app/api.nope"), "[]"),
            case(support.submit_json, s, function("bad name.f"), "[]"),
            case(support.submit_json, s, add, '["1", 2]'),
            case(support.call_json, add, "[1,"),
            case(support.get_result_json, Id("nonsense")),
            case(support.get_result_json, Id("run.n:s_9")),
            case(support.stub_json, Id("nonsense"), '{"ok": 1}'),
            case(support.join_next, s),
        ]
        child = support.submit_json(s, add, "[1, 2]")
        result["json"] = [
            support.join_next(s).value, support.get_result_json(child).value,
            support.call_json(add, "[3, 4]").value, support.get_execution_failure_kind(child),
        ]
        question = support.submit_json(s, function("t:app/api.ask"), "[]")
        result["pending"] = [case(support.join_next_try, s), case(support.stub_json, question, "7")]
        support.stub_json(question, '{"err": "no"}')
        result["answer"] = error_of(support.join_next, s) == '"no"'
        support.submit_delay(s, when())
        result["timer"] = support.join_next(s) == Ok(None)
        result["due"] = sleep(datetime(2001, 2, 3, 4, 5, 6, 7000, UTC), name="past").isoformat()
        result["slept"] = support.last_oneoff_id().value.id
        result["root"] = (root := support.execution_id_generate()).id
        support.schedule_json(root, when(), add, "[5, 6]")
        result["now"] = now().timestamp()
        log.warn("once")
        api.ask()
    """
    await begin(engine, code)
    await engine.reach(waits_on="o:4-ask")
    await engine.evicted()
    await engine.answer("run.o:4-ask_1", {"ok": None})
    result = value_of(await engine.outcome())
    assert await engine.outcome(result.pop("root")) == {"ok": 11}
    assert abs(result.pop("now") - time.time()) < 60
    assert result == {
        "id": "run",
        "none": None,
        "draws": [5, 2**64 - 1],
        "names": ["Conflict", "InvalidName"],
        "refusals": [
            *("FunctionNotFound", "FfqnParsingError", "TypeCheckError", "TypeCheckError"),
            *("ExecutionIdParsingError", "NotFoundInProcessedResponses"),
            *("ExecutionIdParsingError", "AllProcessed"),
        ],
        "json": ["3", "3", "7", None],
        "pending": ["Pending", "TypeCheckError"],
        "answer": True,
        "timer": True,
        "due": "2001-02-03T04:05:06.007000+00:00",
        "slept": "Delay_run.o:2-past_1",
    }
    assert await engine.logs() == ["once"]


async def test_closing_a_join_set_or_dropping_it_cancels_its_members_before_the_next_step(engine):
    await engine.start(*both(), files=FILES)
    code = """
        closed, dropped, kept = join_set("closed"), join_set("dropped"), join_set("kept")
        for it in closed, dropped, kept:
            api_ext.hang_submit(it)
        support.join_set_close(closed)
        del dropped
        api.ask()
    """
    await begin(engine, code)
    await engine.reach(waits_on="o:1-ask")
    for name in "closed", "dropped":
        assert (await engine.status(f"run.n:{name}_1"))["outcome_kind"] == "cancelled"
    assert (await engine.status("run.n:kept_1"))["state"] != "finished"
    await engine.answer("run.o:1-ask_1", {"ok": None})
    assert await engine.outcome() == {"ok": "null"}
    assert (await engine.status("run.n:kept_1"))["outcome_kind"] == "cancelled"


async def test_a_cancelled_workflow_can_compensate(engine):
    await engine.start(*both(on_cancel="throw"), files=FILES)
    code = """
        try:
            sleep(days=30)
        except Exception:
            print("swallowed")
        except Cancelled:
            print("undone:", api.add(1, 1))
            raise
    """
    await begin(engine, code)
    await until(lambda: engine.events(kind="delayed"))
    await engine.cancel()
    assert (await engine.outcome())["execution_failed"]["kind"] == "cancelled"
    assert await engine.logs() == ["undone: 2"]


@pytest.mark.parametrize(
    "wait",
    [
        "api.ask()",
        "call('t:app/api.ask')",
        "api_ext.ask_invoke('label')",
        "api_ext.ask_submit(s := join_set()); api_ext.ask_await_next(s)",
        "api_ext.ask_submit(s := join_set()); support.join_next(s)",
    ],
)
async def test_no_kind_of_wait_lets_except_exception_swallow_the_cancel(engine, wait):
    await engine.start(*both(on_cancel="throw"), files=FILES)
    await begin(engine, f"try: {wait}\nexcept Exception: pass")
    await engine.reach(state="waiting")
    await engine.cancel()
    assert (await engine.outcome())["execution_failed"]["kind"] == "cancelled"


async def test_a_compensation_that_fails_is_not_hidden_by_the_cancel(engine):
    await engine.start(*both(on_cancel="throw"), files=FILES)
    await begin(engine, "try: api.ask()\nfinally: steps.run('raise Err(\"no refund\")')")
    await engine.reach(state="waiting")
    await engine.cancel()
    assert await engine.outcome() == {"err": "no refund"}


async def test_a_component_that_sees_the_cancel_as_an_error_has_its_own_error_logged(engine):
    await engine.start(*both(on_cancel="throw"), files=FILES)
    # Unwrapped, the import behaves as it does in other languages.
    await begin(engine, "try: api.ask.__wrapped__()\nexcept Err: pass\nraise Err('no refund')")
    await engine.reach(state="waiting")
    await engine.cancel()
    assert (await engine.outcome())["execution_failed"]["kind"] == "cancelled"
    assert await engine.logs() == ['It was cancelled, and gave the error "no refund"']


async def test_every_way_to_take_a_failed_childs_outcome_raises(engine):
    await engine.start(*both(), files=FILES)
    code = """
        failing, s = "raise Err('declined')", join_set()
        run, params = function("t:py/steps.run"), json.dumps([failing])
        child = steps_ext.run_submit(s, failing)
        result = [
            error_of(steps_ext.run_await_next, s), error_of(steps_ext.run_get, child),
            error_of(steps_ext.run_invoke, "label", failing), error_of(call, "t:py/steps.run", failing),
            error_of(support.get_result_json, child), error_of(support.call_json, run, params),
        ]
    """
    assert await result_of(engine, FLOW, code) == ["declined"] * 4 + ['"declined"'] * 2
