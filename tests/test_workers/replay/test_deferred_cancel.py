"""Under on_cancel = "throw", a cancel does not stop a workflow that may be compensating."""

import pytest

from tests.support.apps import ADD, ASK, HANG, activity, workflow
from tests.support.engine import until

# The refund can be cancelled, and lasts until its stub is answered.
STEPS = (
    ADD,
    ASK,
    HANG,
    activity("charge", "() => { throw 'declined' }", max_retries=0),
    workflow("refund-cancellable", "() => api.ask()"),
)
SUBMIT = "const set = obelisk.createJoinSet(); ext.refundCancellableSubmit(set);"


async def start(engine, compensation, failing="api.charge()"):
    code = f"() => {{ try {{ {failing} }} catch {{ {compensation} }} }}"
    await engine.start(*STEPS, workflow("flow", code, on_cancel="throw"))
    await engine.submit("flow")


async def cancel_during(engine, step):
    """Cancel the workflow, and wait until it has decided to let the step finish."""
    await engine.reach(step, state="waiting")
    await engine.cancel()

    async def note():
        return (await engine.status()).get("note")

    assert "--force" in await until(note)


@pytest.mark.parametrize(
    ("compensation", "refund"),
    [
        ("api.refundCancellable()", "run.o:2-refund-cancellable_1"),
        (SUBMIT + "set.joinNext()", "run.g:1_1"),
        (SUBMIT + "set.submitDelay({ days: 1 }); set.joinNext()", "run.g:1_1"),
    ],
)
async def test_a_compensation_and_the_steps_after_it_run_to_their_end(engine, compensation, refund):
    await start(engine, f"{compensation}; return api.add(1, 2)")
    await cancel_during(engine, refund)
    await engine.answer(refund, {"ok": "refunded"}, "ask")
    assert await engine.outcome() == {"ok": 3}
    assert await engine.outcome(refund) == {"ok": "refunded"}
    assert "note" not in await engine.status()
    assert "It was cancelled, but" in (await engine.logs())[-1]


@pytest.mark.parametrize(
    "wait",
    [
        "obelisk.sleep({ days: 1 })",
        "api.ask()",
        "const set = obelisk.createJoinSet(); ext.askSubmit(set); set.joinNext()",
    ],
)
async def test_the_cancel_is_thrown_at_the_next_wait_for_a_timer_or_a_stub(engine, wait):
    await start(engine, f"api.refundCancellable(); {wait}")
    await cancel_during(engine, "run.o:2-refund-cancellable_1")
    await engine.answer("run.o:2-refund-cancellable_1", {"ok": None}, "ask")
    assert (await engine.outcome())["execution_failed"]["kind"] == "cancelled"
    assert len(await engine.events(kind="interrupted")) == 1


@pytest.mark.parametrize("ending", ["", "set.close()"])
async def test_the_closing_that_the_cancel_causes_awaits_a_step_that_is_open(engine, ending):
    await start(engine, f"{SUBMIT} try {{ obelisk.sleep({{ days: 1 }}) }} finally {{ {ending} }}")
    await cancel_during(engine, "run.g:1_1")
    await engine.reach(waits_on="g:1")
    assert await engine.events(kind="interrupted")
    await engine.processes[0].crash()  # the next holder must spare it too
    await engine.lapse_leases()
    worker = await engine.worker()
    await until(lambda: "run" in worker.worker.runs and worker.worker.runs["run"].is_waiting)
    await engine.answer("run.g:1_1", {"ok": "refunded"}, "ask")
    assert (await engine.outcome())["execution_failed"]["kind"] == "cancelled"
    assert await engine.outcome("run.g:1_1") == {"ok": "refunded"}


@pytest.mark.parametrize("wait", ["set.joinNext()", "obelisk.sleep({ days: 1 })"])
async def test_force_still_ends_it(engine, wait):
    await start(engine, SUBMIT + wait)
    await cancel_during(engine, "run.g:1_1")
    await engine.cancel(force=True)
    for id in "run", "run.g:1_1":
        assert (await engine.outcome(id))["execution_failed"]["kind"] == "cancelled"
    assert "note" not in await engine.status()


async def test_a_call_that_was_refused_counts_as_an_error(engine):
    await start(engine, "return api.refundCancellable()", failing="api.add('x')")
    await cancel_during(engine, "run.o:1-refund-cancellable_1")
    await engine.answer("run.o:1-refund-cancellable_1", {"ok": "refunded"}, "ask")
    assert await engine.outcome() == {"ok": "refunded"}


async def test_a_compensating_child_is_not_cut_short_by_its_parents_cancel(engine):
    saga = "() => { try { api.charge() } catch { return api.refundCancellable() } }"
    await engine.start(
        *STEPS,
        workflow("saga", saga, on_cancel="throw"),
        workflow("flow-cancellable", "() => api.saga()"),
    )
    await engine.submit("flow-cancellable")
    refund = "run.o:1-saga_1.o:2-refund-cancellable_1"
    await engine.reach(refund, state="waiting")
    await engine.cancel()
    await engine.reach("run.o:1-saga_1", state="cancelling")
    await engine.answer(refund, {"ok": "refunded"}, "ask")
    assert await engine.outcome("run.o:1-saga_1") == {"ok": "refunded"}
    assert (await engine.outcome())["execution_failed"]["kind"] == "cancelled"
