"""Closing, cancelling and pausing."""

import pytest

from broker.executions.rejection import Rejection
from tests.support.apps import ADD, ASK, HANG, activity, workflow
from tests.support.engine import KEYS, until

CANCELLED = {
    "err": "execution-failed",
    "execution_failed": {"kind": "cancelled", "reason": "It was cancelled."},
}
STURDY = workflow("sturdy", "() => api.ask()")
BRITTLE = workflow("wait-cancellable", "() => { try { api.hang() } finally { api.add(0, 0) } }")
CATCH = "catch (e) { return [e.message, e.cancelled, e.failureKind, e.childId, e.value] }"


async def ended(engine, id="run"):
    return [event["id"].rpartition(".")[2] for event in await engine.events(id, "response")]


@pytest.mark.parametrize("ending", ["return 1", "throw 'no'", "const f = () => f() + 1; f()"])
async def test_no_child_outlives_its_parent_however_that_ends(engine, ending):
    code = f"""() => {{
        const older = obelisk.createJoinSet(), newer = obelisk.createJoinSet();
        ext.hangSubmit(older);
        ext.waitCancellableSubmit(newer); ext.sturdySubmit(newer);
        ext.askSubmit(newer); newer.submitDelay({{ days: 1 }}); ext.addSubmit(newer, 1, 2);
        ext.askInvoke("go");
        {ending} }}"""
    await engine.start(ADD, ASK, HANG, STURDY, BRITTLE, workflow("flow", code))
    await engine.submit("flow")
    await engine.reach("run.g:2_1.o:1-hang_1", state="running")
    await engine.outcome("run.g:2_4")
    await engine.answer("run", {"ok": None}, "go")

    # The newest set is closed first, and a workflow that cannot be cancelled is awaited.
    assert await engine.outcome("run.g:2_1") == CANCELLED
    await engine.evicted()
    assert (await engine.status())["waits_on"] == "g:2"
    assert (await engine.status("run.g:1_1"))["state"] == "running"
    await engine.answer("run.g:2_2", {"ok": "done"}, "ask")

    [closing] = await engine.events(kind="closing")
    assert await engine.outcome() == closing["outcome"]
    assert (await ended(engine))[2:] == ["g:2_1", "g:2_3", "g:2_1", "g:2_2", "g:1_1"]
    assert [await engine.outcome(f"run.g:2_{n}") for n in (2, 3, 4)] == [
        *({"ok": "done"}, CANCELLED, {"ok": 3})
    ]
    assert len(await engine.events("run.g:2_1", "submitted")) == 1  # its `finally` never ran


async def test_an_activity_that_is_submitted_and_never_awaited_need_not_run(engine):
    code = "() => { ext.addSubmit(obelisk.createJoinSet(), 1, 2) }"
    await engine.start(ADD, workflow("flow", code), only=["*.flow"])
    assert await engine.call("flow", id="run") == {"ok": None}
    assert (await engine.status("run.g:1_1"))["attempts"] == 0


async def test_closing_many_children_goes_on_from_another_worker(engine):
    code = (
        "() => { const set = obelisk.createJoinSet(); for (let n = 3000; n--;) ext.askSubmit(set) }"
    )
    first = await engine.start(ASK, workflow("flow", code))
    await engine.submit("flow")
    await until(lambda: engine.redis.llen(KEYS.responses + "run"))
    await first.crash()
    await engine.lapse_leases()
    await engine.worker()
    assert await engine.outcome() == {"ok": None}
    assert await engine.redis.llen(KEYS.responses + "run") == 3000


@pytest.mark.parametrize(
    "code", ["() => { for (;;); }", "() => new Promise((r) => setTimeout(r, 1e6))"]
)
async def test_a_running_activity_is_stopped_and_not_retried(engine, code):
    worker = await engine.start(ADD, activity("busy", code), concurrency=1)
    await engine.submit("busy")
    await engine.reach(state="running")
    assert (await engine.send(action="cancel", id="run"))["outcome"] == {"ok": None}
    assert await engine.outcome() == CANCELLED
    await until(lambda: not worker.context.sandbox.cores._heavy)
    assert await engine.call("add", 1, 2) == {"ok": 3}
    assert (await engine.send(action="cancel", id="run"))["outcome"] == {"ok": None}
    assert (await engine.status())["attempts"] == 1


async def test_an_activity_is_cancelled_in_a_line_in_backoff_or_on_a_dead_worker(engine):
    flaky = activity("flaky", "() => { throw 'no' }", retry_exp_backoff={"hours": 1})
    worker = await engine.start(HANG, flaky, concurrency=1)
    await engine.submit("flaky", id="backoff")
    await engine.reach("backoff", state="scheduled")
    await engine.submit("hang", id="orphan")
    await engine.submit("hang", id="queued")
    await worker.crash()
    for id in "backoff", "queued", "orphan":
        await engine.cancel(id)
    assert (await engine.status("orphan"))["state"] == "cancelling"
    await engine.lapse_leases()
    assert [await engine.outcome(id) for id in ("backoff", "queued", "orphan")] == [CANCELLED] * 3


async def test_cancelling_a_child_or_a_timer_is_a_catchable_error(engine):
    code = f"""() => {{
        const set = obelisk.createJoinSet(), wait = (f) => {{ try {{ f() }} {CATCH} }};
        set.submitDelay({{ days: 1 }});
        return [api.ask, () => set.joinNext(), () => obelisk.sleep({{ days: 1 }})].map(wait) }}"""
    await engine.start(ASK, workflow("flow", code))
    id = (await engine.submit("flow", id=None)).id
    child, delay, sleep = f"{id}.o:1-ask_1", f"Delay_{id[2:]}.g:1_1", f"Delay_{id[2:]}.o:2-sleep_1"
    for waits_on, target in ("o:1-ask", child), ("g:1", delay), ("o:2-sleep", sleep):
        await engine.reach(id, waits_on=waits_on)
        await engine.client.cancel(target)
    assert (await engine.outcome(id))["ok"] == [
        [
            f"child execution {child} failed: cancelled",
            True,
            "cancelled",
            child,
            "execution-failed",
        ],
        [f"delay {delay} cancelled", True, "cancelled", None, None],
        ["Sleep was cancelled", True, "cancelled", None, None],
    ]
    with pytest.raises(Rejection, match="already finished"):
        await engine.cancel(id)


async def test_a_cancelled_workflow_is_held_by_a_sturdy_child_until_force(engine):
    await engine.start(ASK, STURDY, workflow("top-cancellable", "() => api.sturdy()"))
    await engine.submit("top-cancellable")
    await engine.reach("run.o:1-sturdy_1", state="waiting")
    with pytest.raises(Rejection, match="--force"):
        await engine.cancel("run.o:1-sturdy_1")
    await engine.cancel()
    await until(lambda: engine.events(kind="closing"))
    assert (await engine.status())["state"] == "cancelling"
    await engine.cancel(force=True)
    assert await engine.outcome() == CANCELLED
    assert await engine.outcome("run.o:1-sturdy_1.o:1-ask_1") == CANCELLED


@pytest.mark.parametrize(
    "wait",
    [
        "api.hang()",
        "obelisk.sleep({ days: 1 })",
        "const set = obelisk.createJoinSet(); ext.hangSubmit(set); set.joinNext()",
    ],
)
@pytest.mark.parametrize("rethrow", [True, False])
async def test_on_cancel_throw_gives_one_error_and_lets_the_workflow_compensate(
    engine, wait, rethrow
):
    code = f"""() => {{
        try {{ {wait} }} catch (e) {{
            const undone = ext.askInvoke("undo");
            if ({int(rethrow)}) throw e;
            return [e instanceof obelisk.ChildError, e.cancelled, undone] }} }}"""
    await engine.start(HANG, ASK, workflow("flow", code, on_cancel="throw"))
    await engine.submit("flow")
    await engine.reach(state="waiting")
    await engine.cancel()

    async def compensating():
        found = await engine.read.execution("run")
        return found.state == "running" and (found.waits_on or "").endswith("undo")

    await until(compensating)
    assert await engine.cancel() == "cancelling"
    engine.processes[0].worker.runs["run"].hand_back()  # so that the error is replayed too
    await engine.answer("run", {"ok": "undone"}, "undo")
    assert await engine.outcome() == (CANCELLED if rethrow else {"ok": [True, True, "undone"]})
    assert len(await engine.events(kind="interrupted")) == 1


async def test_a_step_that_finishes_despite_a_cancel_is_still_reported_for_compensation(engine):
    code = "() => { let paid; try { paid = api.sturdy(); api.add(1, 1) } catch { return paid } }"
    await engine.start(ADD, ASK, STURDY, workflow("flow", code, on_cancel="throw"))
    await engine.submit("flow")
    await engine.reach("run.o:1-sturdy_1", state="waiting")
    await engine.cancel()
    await engine.answer("run.o:1-sturdy_1", {"ok": "paid"}, "ask")
    assert await engine.outcome() == {"ok": "paid"}
    assert len(await engine.events(kind="submitted")) == 1


async def test_force_ends_a_workflow_that_is_busy_computing(engine):
    await engine.start(ADD, workflow("flow", "() => { api.add(1, 1); for (;;); }"))
    await engine.submit("flow")
    await engine.outcome("run.o:1-add_1")
    await engine.cancel(force=True)
    assert await engine.outcome() == CANCELLED


async def test_a_paused_workflow_takes_no_step_and_keeps_its_responses(engine):
    await engine.start(ADD, ASK, workflow("flow", "() => api.add(api.ask(), 1)"))
    await engine.submit("flow")
    await engine.reach(state="waiting")
    await engine.execution_service.pause("run", True)
    await engine.answer("run", {"ok": 1}, "ask")
    assert await engine.call("add", 1, 1) == {"ok": 2}
    assert (await engine.status())["state"] == "paused"
    assert len(await engine.events(kind="submitted")) == 1
    await engine.execution_service.pause("run", False)
    assert await engine.outcome() == {"ok": 2}


async def test_a_paused_activity_is_held_through_its_timer_and_can_be_cancelled(engine):
    await engine.deploy(
        ADD, activity("flaky", "() => { throw 'no' }", retry_exp_backoff={"hours": 1})
    )
    await engine.worker(0)
    await engine.submit("add", 1, 2, id="queued")
    await engine.execution_service.pause("queued", True)
    await engine.worker()
    await engine.submit("flaky")
    await engine.reach(state="scheduled")
    await engine.execution_service.pause("run", True)
    await engine.skip_time()
    assert await engine.call("add", 1, 1) == {"ok": 2}
    await engine.reach(state="paused", attempts=1)
    await engine.reach("queued", state="paused", attempts=0)
    await engine.execution_service.pause("queued", False)
    await engine.cancel()
    assert (await engine.outcome("queued"), await engine.outcome()) == ({"ok": 3}, CANCELLED)
