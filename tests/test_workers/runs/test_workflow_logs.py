"""A workflow's log accounts for the lines that it dropped and the children that it never joined."""

import re

import pytest

from tests.support.apps import ADD, ASK, HANG, activity, workflow
from tests.support.engine import until
from workers.hosts.execution_log import ExecutionLog

FAIL = activity("fail", "() => { throw 'declined' }", max_retries=0)
FLOOD = "const flood = () => { for (let n = 0; n < 300; n++) console.log('x'.repeat(1000)) };"


async def accounted_for(engine):
    """How many lines of the flood are stored or counted."""
    lines = await engine.logs()
    counts = (re.match(r"(\d+) lines were dropped", line) for line in lines)
    return lines.count("x" * 1000) + sum(int(count[1]) for count in counts if count)


@pytest.mark.parametrize("leaving", ["staying", "evicted", "crashed", "paused"])
async def test_dropped_lines_are_counted_once_however_the_workflow_leaves_its_worker(
    engine, leaving
):
    code = (
        f"() => {{ {FLOOD} flood(); api.ask(); flood(); ext.askSubmit(obelisk.createJoinSet()) }}"
    )
    worker = await engine.start(ASK, workflow("flow", code))
    await engine.submit("flow")
    await engine.reach(state="waiting")
    if leaving == "evicted":
        await engine.evicted()
        assert await accounted_for(engine) == 300
    elif leaving == "crashed":
        await worker.crash()
        await engine.lapse_leases()
        await engine.worker()
    elif leaving == "paused":
        await engine.execution_service.pause("run", True)
        await engine.execution_service.pause("run", False)
    await engine.answer("run", {"ok": None}, "ask")
    await engine.outcome()
    assert await accounted_for(engine) == 600


async def test_a_retry_does_not_count_dropped_lines_again(engine):
    await engine.start(FAIL, workflow("flow", f"() => {{ {FLOOD} flood(); api.fail() }}"))
    await engine.call("flow", id="run")
    await engine.retry_service.retry("run")
    await engine.outcome()
    assert await accounted_for(engine) == 300


def test_a_line_that_is_too_long_keeps_its_start_and_leaves_room_for_later_ones():
    execution_log = ExecutionLog("info", 4000, redact=lambda text: text.replace("hunter2", "*"))
    execution_log.write("error", "x" * 997 + "hunter2" + "y" * 5000)
    execution_log.write("info", "later")
    long, later = execution_log.take(last=True)
    assert "x" * 997 + "*yy… (4,998 characters were dropped" in long
    assert "later" in later


@pytest.mark.parametrize("ending", ["", "set.close(); api.ask()"])
async def test_a_failed_child_that_is_never_joined_is_logged_once(engine, ending):
    code = (
        f"() => {{ const set = obelisk.createJoinSet(); ext.failSubmit(set); api.ask(); {ending} }}"
    )
    await engine.start(FAIL, ASK, workflow("flow", code))
    await engine.submit("flow")
    await engine.outcome("run.g:1_1")
    await engine.answer("run.o:1-ask_1", {"ok": None})
    if ending:
        await engine.reach("run.o:2-ask_1", state="waiting")
        await engine.evicted()
        await engine.answer("run.o:2-ask_1", {"ok": None})
    assert await engine.outcome() == {"ok": None}
    assert await engine.logs() == [
        'The workflow never joined 1 step that failed: run.g:1_1 {"err":"declined"}.'
    ]


async def test_steps_that_a_return_cancels_and_answers_that_nothing_read_are_logged(engine):
    code = """() => { const set = obelisk.createJoinSet();
        for (let n = 0; n < 5; n++) ext.hangSubmit(set);
        obelisk.stub(ext.askSubmit(set), { ok: "approved" }) }"""
    await engine.start(HANG, ASK, workflow("flow", code))
    assert await engine.call("flow", id="run") == {"ok": None}
    answered, cancelled = await engine.logs()
    assert '1 answered stub: run.g:1_6 {"ok":"approved"}' in answered
    assert "5 steps that its end then cancelled: run.g:1_1, " in cancelled
    assert "and 2 more" in cancelled


async def test_what_was_joined_is_not_logged_even_if_another_holder_closes(engine):
    code = """() => { const set = obelisk.createJoinSet(); ext.failSubmit(set);
        try { set.joinNext() } catch {} try { api.fail() } catch {}
        set.submitDelay({ days: 1 }); ext.askSubmit(set); ext.sturdySubmit(set) }"""
    await engine.start(
        ADD, ASK, FAIL, workflow("sturdy", "() => api.ask()"), workflow("flow", code)
    )
    await engine.submit("flow")
    await until(lambda: engine.events(kind="closing"))
    await engine.outcome("run.g:1_2")
    await engine.evicted()
    await engine.answer("run.g:1_3", {"ok": None}, "ask")
    assert await engine.outcome() == {"ok": None}
    assert await engine.logs() == []


async def test_a_compensation_that_a_throw_cancels_is_logged(engine):
    code = """() => { try { api.fail() } catch (error) {
        ext.hangSubmit(obelisk.createJoinSet()); throw error } }"""
    await engine.start(FAIL, HANG, workflow("flow", code))
    assert await engine.call("flow", id="run") == {"err": "declined"}
    [line] = await engine.logs()
    assert "1 step that its end then cancelled: run.g:1_1." in line
