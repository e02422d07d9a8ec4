import asyncio
from unittest.mock import AsyncMock

import pytest

from broker.catalog.pausing import pause_functions
from broker.executions.bulk import changeable
from broker.executions.rejected_entries import resend_rejected
from broker.executions.rejection import Rejection
from journal.model.transitions import PurgeExpired
from journal.read.listing import Filter
from tests.support.apps import ADD, API, ASK, HANG, activity, realm, workflow
from tests.support.engine import KEYS, until

BROKEN = activity("pay", "(n) => { if (n % 2) throw `no ${n}`; return n }", "n: u32", max_retries=0)
MENDED = activity("pay", "(n) => n * 10", "n: u32", max_retries=0)


async def mend(engine, *entries):
    await engine.deploy(MENDED, *entries)
    assert await engine.retry_service.retry("run") == "run"
    return (await engine.send(action="await", id="run"))["outcome"]


async def attempts(engine, id):
    return len(await engine.events(id, "finished"))


async def test_an_activity_runs_again_under_its_id_and_publishes_a_new_result(engine):
    await engine.start(BROKEN)
    assert await engine.call("pay", 1, id="run") == {"err": "no 1"}
    before = await engine.events()
    assert await mend(engine) == {"ok": 10}
    after = await engine.events()
    assert after[:2] == before
    assert [event["event"] for event in after[2:]] == ["retried", "finished"]
    results = [fields["outcome"] for _, fields in await engine.redis.xrange(KEYS.results)]
    assert results == ['{"err":"no 1"}', '{"ok":10}']
    assert await engine.journal.listing.count(Filter(outcomes=("err",))) == 0
    assert await engine.journal.listing.count(Filter(outcomes=("ok",))) == 1


async def test_finished_steps_are_kept_and_the_failed_one_runs_again_down_the_tree(engine):
    flows = (
        workflow("inner", "() => [api.pay(2), api.pay(3), api.pay(4)]"),
        workflow("outer", "() => [Math.random() < 2, api.pay(6), api.inner()]"),
    )
    await engine.start(BROKEN, *flows)
    assert await engine.call("outer", id="run") == {"err": "no 3"}
    assert await mend(engine, *flows) == {"ok": [True, 6, [2, 30, 40]]}
    ids = "run.o:1-pay_1", "run.o:2-inner_1.o:1-pay_1", "run.o:2-inner_1.o:2-pay_1"
    assert [await attempts(engine, id) for id in ids] == [1, 1, 2]


async def test_it_can_be_retried_again_and_replays_cold_afterwards(engine):
    flow = workflow("flow", "() => [api.pay(1), api.ask()]")
    await engine.start(BROKEN, ASK, flow)
    await engine.call("flow", id="run")
    await engine.retry_service.retry("run")
    assert await engine.outcome() == {"err": "no 1"}
    await engine.deploy(MENDED, ASK, flow)
    await engine.retry_service.retry("run")
    await engine.reach("run.o:2-ask_1", state="waiting")
    await engine.evicted()
    await engine.answer("run.o:2-ask_1", {"err": "declined"})
    assert await engine.outcome() == {"err": "declined"}
    await engine.retry_service.retry("run")
    await engine.reach("run.o:2-ask_1", state="waiting")
    await engine.answer("run.o:2-ask_1", {"ok": "yes"})
    assert await engine.outcome() == {"ok": [10, "yes"]}
    assert await attempts(engine, "run.o:1-pay_1") == 3


async def test_siblings_that_its_failure_cancelled_run_again_too(engine):
    code = """() => {
      const set = obelisk.createJoinSet(), got = [];
      try {
        for (let n = 0; n < 300; n++) ext.paySubmit(set, n);
        ext.askSubmit(set); set.submitDelay({ days: 1 });
        for (let n = 0; n < 302; n++) got.push(set.joinNext());
      } finally { console.log(Date.now()); set.close() }
      return got.length }"""
    await engine.start(BROKEN, ASK, flow := workflow("flow", code))
    assert "err" in await engine.call("flow", id="run")
    await engine.deploy(MENDED, ASK, flow)
    await engine.retry_service.retry("run")
    await engine.reach("run.g:1_301", state="waiting")
    await engine.answer("run.g:1_301", {"ok": 1})
    await until(lambda: engine.redis.zcard(KEYS.timers))
    await engine.skip_time()
    assert await engine.outcome() == {"ok": 302}
    assert await attempts(engine, "run.g:1_1") == 1


async def test_a_holder_that_dies_while_reopening_children_reopens_none_twice(engine):
    code = """() => { const set = obelisk.createJoinSet(); let failed;
      for (let n = 0; n < 600; n++) ext.paySubmit(set, 1);
      for (let n = 0; n < 600; n++) try { set.joinNext() } catch (error) { failed = error }
      if (failed) throw failed }"""
    first = await engine.start(BROKEN, flow := workflow("flow", code), concurrency=64)
    await engine.call("flow", id="run")
    await engine.deploy(activity("pay", "(n) => n", "n: u32"), flow)  # which may outlive a worker
    send, appends = first.journal.first.send, 0

    def dying(step, **options):
        nonlocal appends
        appends += getattr(step, "id", None) == "run" and bool(getattr(step, "events", None))
        return asyncio.Future() if appends > 1 else send(step, **options)

    first.journal.first.send = dying
    await engine.retry_service.retry("run")
    assert len(await until(lambda: engine.events("run", "reopened"))) < 600
    await first.crash()
    await engine.lapse_leases()
    await engine.worker(64)
    assert await engine.outcome() == {"ok": None}
    assert len(await engine.events("run", "reopened")) == 600


async def test_a_fault_of_the_workflows_own_is_mended_by_new_code(engine):
    await engine.start(ADD, workflow("flow", "() => api.add(1, 2).no.such"))
    assert "err" in await engine.call("flow", id="run")
    assert await mend(engine, ADD, workflow("flow", "() => api.add(1, 2) + 1")) == {"ok": 4}
    assert await attempts(engine, "run.o:1-add_1") == 1


async def test_an_error_that_was_tolerated_earlier_stays_as_it_was(engine):
    flow = workflow("flow", "() => { try { api.pay(1) } catch {} return api.pay(3) }")
    await engine.start(BROKEN, flow)
    await engine.call("flow", id="run")
    assert await mend(engine, flow) == {"ok": 30}
    assert await attempts(engine, "run.o:1-pay_1") == 1


async def test_a_cancelled_workflow_goes_on_from_where_it_was(engine):
    await engine.start(ASK, workflow("flow-cancellable", "() => api.ask()"))
    await engine.submit("flow-cancellable")
    await engine.reach("run.o:1-ask_1", state="waiting")
    await engine.cancel()
    await engine.outcome()
    await engine.retry_service.retry("run")
    await engine.reach("run.o:1-ask_1", state="waiting")
    await engine.answer("run.o:1-ask_1", {"ok": 1})
    assert await engine.outcome() == {"ok": 1}


@pytest.mark.parametrize("undo", ["api.pay(2)", "try { api.pay(3) } catch {}"])
@pytest.mark.parametrize("name", ["saga", "parent"])
async def test_one_that_compensated_is_refused_and_runs_only_as_one_fresh_copy(engine, undo, name):
    flows = (
        workflow("saga", f"(n) => {{ try {{ return api.pay(n) }} catch (e) {{ {undo}; throw e }} }}", "n: u32"),
        workflow("parent", "(n) => api.saga(n)", "n: u32"),
    )  # fmt: skip
    await engine.start(BROKEN, *flows)
    await engine.call(name, 1, id="run")
    await engine.deploy(MENDED, *flows)
    with pytest.raises(Rejection, match=r"took further steps.*--from-start"):
        await engine.retry_service.retry("run")
    copy = await engine.retry_service.retry("run", from_start=True, dry_run=True)
    assert await engine.status(copy) == {}
    assert await engine.retry_service.retry("run", from_start=True) == copy
    assert await engine.outcome(copy) == {"ok": 10}
    assert await engine.outcome() == {"err": "no 1"}
    with pytest.raises(Rejection, match="already been run from the start"):
        await engine.retry_service.retry("run", from_start=True)


RACE = """() => { const set = obelisk.createJoinSet(), timer = set.submitDelay(WHEN);
  STEP; const value = set.joinNext(); if (set.lastId == timer) throw 'timeout'; return value }"""


def race(when, step="ext.paySubmit(set, 1)"):
    return workflow("flow", RACE.replace("WHEN", when).replace("STEP", step))


async def test_a_timer_that_raced_the_failed_step_gets_back_the_time_that_it_had_left(engine):
    worker = await engine.start(BROKEN, flow := race("{ hours: 1 }"))
    assert await engine.call("flow", id="run") == {"err": "no 1"}
    await worker.stop()
    await engine.deploy(MENDED, flow)
    await engine.retry_service.retry("run")
    await pause_functions(engine.journal, engine.registry, "*.flow", True)
    worker = await engine.worker(dispatcher=False)
    worker.journal.first.stopped_at = later = await engine.read.time() + 2 * 3_600_000
    worker.journal.now = lambda: later
    await pause_functions(engine.journal, engine.registry, "*.flow", False)
    worker.journal.first.request_batch()
    assert await engine.outcome() == {"ok": 10}
    [due] = [
        event.due
        for event in (await engine.read.history("run")).events
        if getattr(event, "due", 0) > later
    ]
    assert 3_500_000 < due - later <= 3_600_000


async def test_one_whose_set_deadline_has_passed_is_refused(engine, monkeypatch):
    await engine.start(BROKEN, race("new Date('2200-01-01')"))
    await engine.call("flow", id="run")
    assert await engine.retry_service.retry("run", dry_run=True) == "run"
    monkeypatch.setattr(engine.read, "time", AsyncMock(return_value=2**45))
    with pytest.raises(Rejection, match="timer whose time has come"):
        await engine.retry_service.retry("run")


async def test_one_that_gave_up_on_a_step_is_refused(engine):
    await engine.start(HANG, race("{ seconds: 0 }", "ext.hangSubmit(set)"))
    assert await engine.call("flow", id="run") == {"err": "timeout"}
    with pytest.raises(Rejection, match="chose to end while steps were open"):
        await engine.retry_service.retry("run")


async def test_cancelling_a_retry_that_has_not_begun_runs_nothing_and_it_can_be_retried(engine):
    await engine.start(BROKEN, flow := workflow("flow", "() => api.pay(1)"))
    await engine.call("flow", id="run")
    await pause_functions(engine.journal, engine.registry, "*.flow", True)
    await engine.retry_service.retry("run")
    await engine.cancel(force=True)
    assert (await engine.status())["outcome_kind"] == "cancelled"
    assert await engine.journal.listing.count(changeable(Filter(), "retry")) == 0
    await pause_functions(engine.journal, engine.registry, "*.flow", False)
    assert await mend(engine, flow) == {"ok": 10}
    assert await attempts(engine, "run.o:1-pay_1") == 2


async def test_only_a_failed_top_level_execution_is_retried(engine):
    await engine.start(BROKEN, ASK, workflow("flow", "() => { try { api.pay(1) } catch {} api.ask() }"))  # fmt: skip
    await engine.call("pay", 2, id="fine")
    await engine.submit("flow")
    await engine.reach("run.o:2-ask_1")
    reasons = {"fine": "ended well", "run": "not finished", "run.o:1-pay_1": "top", "?": "no exec"}
    for id, reason in reasons.items():
        with pytest.raises(Rejection, match=reason):
            await engine.retry_service.retry(id)


async def test_two_retries_at_once_reopen_it_once_and_retention_then_spares_it(engine):
    worker = await engine.start(BROKEN)
    await engine.call("pay", 1, id="run")
    await worker.stop()
    both = engine.retry_service.retry("run"), engine.retry_service.retry("run")
    results = await asyncio.gather(*both, return_exceptions=True)
    assert sorted(isinstance(result, Rejection) for result in results) == [False, True]
    await engine.journal.first.send(PurgeExpired(0))
    assert (await engine.status())["state"] == "queued"


async def test_a_retried_tree_is_deleted_whole(engine):
    await engine.start(BROKEN, flow := workflow("flow", "() => api.pay(1)"))
    await engine.call("flow", id="run")
    await mend(engine, flow)
    await engine.journal.first.send(PurgeExpired(0))
    assert [key for key in await engine.redis.keys() if "run" in key or "shel" in key] == []


async def test_a_handler_is_retried_only_under_the_approval_that_it_had(engine):
    await engine.start(files=realm("export const go = () => { throw 'no' }", go={}))
    failed = await engine.handle("ns.go", id="run")
    await engine.retry_service.retry("run")
    assert await engine.outcome() == failed
    await engine.deploy(files=realm("export const go = () => ({})", go={}), approve=["all"])
    with pytest.raises(Rejection, match="earlier revision"):
        await engine.retry_service.retry("run")
    assert await engine.outcome(await engine.retry_service.retry("run", from_start=True)) == {
        "ok": {}
    }


async def test_a_rejected_entry_is_sent_again_once(engine):
    await engine.start(ADD)
    await engine.send(function=f"{API}.pay", params="[2]", id="run")
    [rejected] = await engine.journal.rejections(10)
    assert dict(rejected.fields)[b"params"] == b"[2]"
    assert b"unknown_function" in rejected.outcome
    await engine.deploy(MENDED)
    await resend_rejected(engine.journal, rejected.shard, rejected.entry)
    assert (await engine.reply("me"))["outcome"] == {"ok": 20}
    assert await engine.journal.rejections(10) == []
    with pytest.raises(Rejection, match="already been sent"):
        await resend_rejected(engine.journal, rejected.shard, rejected.entry)
