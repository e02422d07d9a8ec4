"""A retry repeats no step that had its effect, was given up on, or was cancelled by someone."""

import asyncio
import random

import pytest

from broker.executions import rewinds
from broker.executions.bulk import asks_for_cancelled, changeable
from broker.executions.rejection import Rejection
from journal.model import events as ev
from journal.model.history import History
from journal.model.transitions import Lease, PurgeExpired
from journal.read.listing import Filter
from tests.support.apps import ADD, ASK, HANG, activity, realm, workflow
from tests.support.engine import KEYS, until
from workers.runs.rewind import _outstanding

BROKEN = (
    activity("charge", "() => new Promise((done) => setTimeout(done, 1e6))"),
    activity("undo", "() => { throw 'down' }", max_retries=0),
)
MENDED = (activity("charge", "() => 'charged'"), activity("undo", "() => 'undone'"))
RACE = "const set = obelisk.createJoinSet(); ext.chargeSubmit(set);"
LOSE = RACE + "set.submitDelay({ milliseconds: 1 }); set.joinNext();"


async def fail_then_retry(engine, body, *others):
    flows = (workflow("flow", f"() => {{ {body} }}"), ADD, ASK, *others)
    await engine.start(*BROKEN, *flows)
    assert await engine.call("flow", id="run") == {"err": "down"}
    await engine.deploy(*MENDED, *flows)
    await engine.retry_service.retry("run")


async def reopened(engine):
    return [event["id"] for event in await engine.events(kind="reopened")]


@pytest.mark.parametrize(
    "body",
    [
        LOSE + "return api.undo()",
        LOSE + "try { return api.undo() } finally { set.close() }",
        LOSE + "ext.undoSubmit(set); return set.joinNext()",
        LOSE + "ext.undoSubmit(set); set.submitDelay({ days: 1 }); return set.joinNext()",
        LOSE + "const undone = api.undo(); try { set.joinNext() } catch { return undone }",
        RACE + "ext.addSubmit(set, 1, 2); set.joinNext(); return api.undo()",
        RACE + "obelisk.sleep({ milliseconds: 1 }); set.joinNextTry(); return api.undo()",
        RACE + "return api.undo()",
    ],
)
async def test_a_step_that_the_workflow_went_on_without_does_not_run_again(engine, body):
    await fail_then_retry(engine, body)
    assert await engine.outcome() == {"ok": "undone"}
    assert await engine.events("run.g:1_1", "retried") == []


@pytest.mark.parametrize(
    "body",
    [
        RACE + "api.undo(); return set.joinNext()",
        RACE + "ext.addSubmit(set, 1, 2); set.joinNext(); api.undo(); return set.joinNext()",
        RACE + "api.undo(); for (;;) { const got = set.joinNextTry(); if (got) return got }",
        LOSE + "api.undo(); set.submitDelay({ days: 1 }); return set.joinNext()",
    ],
)
async def test_a_step_that_the_workflow_waits_for_again_does_run_again(engine, body):
    await fail_then_retry(engine, body)
    assert await engine.outcome() == {"ok": "charged"}
    assert await reopened(engine) == ["run.o:1-undo_1", "run.g:1_1"]


async def test_a_timer_that_the_workflow_waits_past_makes_no_step_a_loser(engine):
    code = """() => { const set = obelisk.createJoinSet(); ext.chargeSubmit(set); ext.askSubmit(set);
        set.submitDelay({ milliseconds: 0 }); set.joinNext(); set.joinNext(); return set.joinNext() }"""
    await engine.start(*BROKEN, ASK, flow := workflow("flow", code))
    await engine.submit("flow")
    await engine.reach(state="waiting")
    await engine.answer("run.g:1_2", {"err": "down"})
    assert await engine.outcome() == {"err": "down"}
    await engine.deploy(*MENDED, ASK, flow)
    await engine.retry_service.retry("run")
    await until(lambda: engine.events("run.g:1_1", "retried"))
    assert await engine.outcome("run.g:1_1") == {"ok": "charged"}


async def test_a_deferred_step_is_reopened_once_across_evictions(engine):
    body = f"{RACE} api.undo(); api.ask(); const got = set.joinNext(); api.ask(); return got"
    await fail_then_retry(engine, body)
    for stub in "run.o:2-ask_1", "run.o:3-ask_1":
        await engine.reach(stub, state="waiting")
        await engine.evicted()
        await engine.answer(stub, {"ok": None})
    assert await engine.outcome() == {"ok": "charged"}
    assert await reopened(engine) == ["run.o:1-undo_1", "run.g:1_1"]


async def test_a_stub_can_be_answered_before_the_retried_workflow_waits_for_it(engine):
    body = """const set = obelisk.createJoinSet(), id = ext.askSubmit(set);
        api.undo(); obelisk.stub(id, { ok: "called back" }); return set.joinNext()"""
    await fail_then_retry(engine, body)
    assert await engine.outcome() == {"ok": "called back"}


async def test_the_late_error_of_a_step_that_lost_to_a_timer_is_not_retried(engine):
    code = """() => { const set = obelisk.createJoinSet(); ext.lateSubmit(set);
        set.submitDelay({ milliseconds: 1 }); set.joinNext(); api.add(1, 1); set.joinNext() }"""
    await engine.start(ADD, ASK, workflow("late", "() => api.ask()"), workflow("flow", code))
    await engine.submit("flow")
    await engine.outcome("run.o:1-add_1")
    await engine.answer("run.g:1_1", {"err": "late"}, "ask")
    assert await engine.outcome() == {"err": "late"}
    with pytest.raises(Rejection, match="lost to a timer"):
        await engine.retry_service.retry("run")


async def test_a_call_that_was_refused_is_made_again(engine):
    flow = workflow("flow", "() => [api.add(1, 1), obelisk.call('t:app/api.undo', [])]")
    await engine.start(ADD, flow)
    assert "err" in await engine.call("flow", id="run")
    await engine.deploy(ADD, flow, *MENDED)
    await engine.retry_service.retry("run")
    assert await engine.outcome() == {"ok": [2, "undone"]}


async def test_a_handler_that_has_made_a_call_is_not_retried(engine):
    code = """export const pay = () => ({});
        export const go = async (_, ctx) => { await ctx.call("ns.pay", {}); throw "no" }"""
    await engine.start(files=realm(code, go={"calls": ["ns.pay"]}, pay={}))
    await engine.handle("ns.go", id="run")
    assert await engine.outcome("run.o:1-pay_1") == {"ok": {}}
    with pytest.raises(Rejection, match="would call them again"):
        await engine.retry_service.retry("run")


async def test_a_retry_that_was_half_rewound_under_format_2_is_finished(engine):
    code = f"() => {{ {RACE} ext.chargeSubmit(set); api.undo() }}"
    await engine.start(*BROKEN, workflow("flow", code))
    await engine.call("flow", id="run")
    failed = await engine.read.history("run")
    # That release reopened every unjoined child at once, in order.
    events = [*failed.events, ev.Retried(), ev.Reopened("g:1_1")]
    lease = Lease(failed.created, "run", "token", "workflow", "version", 1)
    rest = [event for event, _ in _outstanding(History(events, failed.responses, 0), lease, 0)]
    assert rest == [ev.Reopened("o:1-undo_1"), ev.Rewound(5, ["g:1_2"])]
    standing = rewinds.effective_history(History([*events, *rest], failed.responses, 0))
    assert [response.member for response in standing.responses] == ["g:1_2"]


# In bulk.


async def bulk_retry(engine, **options):
    return await engine.retry_service.retry("run", revive_cancelled=False, **options)


def test_only_the_outcome_cancelled_asks_for_what_was_cancelled():
    assert changeable(Filter(outcomes=("err",)), "retry") == changeable(Filter(), "retry")
    assert not asks_for_cancelled(Filter(outcomes=("err",)))
    assert asks_for_cancelled(changeable(Filter(outcomes=("cancelled",)), "retry"))


@pytest.mark.parametrize("from_start", [False, True])
@pytest.mark.parametrize(
    ("body", "target"),
    [
        ("api.hang()", "run.o:1-hang_1"),
        ("api.inner()", "run.o:1-inner_1.o:1-hang_1"),
        ("api.polite()", "run.o:1-polite_1"),
        ("obelisk.sleep({ days: 1 })", "Delay_run.o:1-sleep_1"),
        ("const set = obelisk.createJoinSet(); ext.hangSubmit(set); set.joinNext()", "run.g:1_1"),
        ("try { api.hang() } catch { throw 'stopped' }", "run"),
    ],
)
async def test_a_bulk_retry_runs_nothing_that_was_cancelled(engine, body, target, from_start):
    polite = "() => { try { api.hang() } catch { throw 'stopped' } }"
    await engine.start(
        HANG,
        workflow("inner", "() => api.hang()"),
        workflow("polite", polite, on_cancel="throw"),
        workflow("flow", f"() => {{ {body} }}", on_cancel="throw"),
    )
    await engine.submit("flow")
    await engine.reach(state="waiting")
    if not target.startswith("Delay_"):
        await engine.reach(
            target, state="running" if "g:" in target or "hang" in target else "waiting"
        )
    await engine.cancel(target)
    await engine.outcome()
    assert (await engine.status())["outcome_kind"] != "cancelled"
    with pytest.raises(Rejection, match=r"was cancelled.*by its id"):
        await bulk_retry(engine, from_start=from_start)
    assert await engine.retry_service.retry("run", from_start=from_start, dry_run=True)


async def test_a_bulk_retry_tells_a_cancelled_sibling_from_one_that_the_failure_stopped(engine):
    code = """() => { const set = obelisk.createJoinSet(); ext.hangSubmit(set);
        set.submitDelay({ days: 1 }); api.ask(); set.joinNext() }"""
    await engine.start(HANG, ASK, workflow("flow", code))
    await engine.submit("flow")
    for _ in range(2):  # and the second time, the sibling is still as the first failure left it
        await engine.reach("run.o:1-ask_1", state="waiting")
        await engine.answer("run.o:1-ask_1", {"err": "no"})
        await engine.outcome()
        await bulk_retry(engine)

    await engine.submit("flow", id="other")
    await engine.reach("other.g:1_1", state="running")
    await engine.cancel("other.g:1_1")
    await engine.outcome("other.g:1_1")
    await engine.answer("other.o:1-ask_1", {"err": "no"})
    await engine.outcome("other")
    with pytest.raises(Rejection, match=r'"other.g:1_1", that was cancelled'):
        await engine.retry_service.retry("other", revive_cancelled=False)


async def test_a_bulk_retry_sees_a_cancel_that_was_still_under_way_at_the_failure(engine):
    code = """() => { const set = obelisk.createJoinSet(); ext.slowCancellableSubmit(set);
        api.ask(); set.joinNext() }"""
    await engine.start(
        ASK,
        workflow("sturdy", "() => api.ask()"),
        workflow("slow-cancellable", "() => api.sturdy()"),
        workflow("flow", code),
    )
    await engine.submit("flow")
    await engine.reach("run.g:1_1.o:1-sturdy_1", state="waiting")
    await engine.cancel("run.g:1_1")
    await engine.answer("run.o:1-ask_1", {"err": "no"})
    await until(lambda: engine.events(kind="closing"))
    await engine.answer("run.g:1_1.o:1-sturdy_1", {"ok": None}, "ask")
    await engine.outcome()
    with pytest.raises(Rejection, match=r'"run.g:1_1", that was cancelled'):
        await bulk_retry(engine)


async def test_a_failure_newer_than_the_one_that_was_seen_is_not_retried(engine):
    await engine.start(*BROKEN)
    await engine.call("undo", id="run")
    ended = (await engine.read.execution("run")).ended
    with pytest.raises(Rejection, match="failed again"):
        await engine.retry_service.retry("run", ended_by=ended - 1)
    assert await engine.retry_service.retry("run", ended_by=ended) == "run"


# Deletion.


@pytest.mark.parametrize("from_start", [False, True])
@pytest.mark.parametrize("reads", [0, 1])
async def test_a_retry_that_meets_the_deletion_of_its_tree_is_refused(
    engine, monkeypatch, reads, from_start
):
    flows = workflow("inner", "() => api.undo()"), workflow("flow", "() => api.inner()")
    await engine.start(*BROKEN, *flows)
    await engine.call("flow", id="run")
    read_history, left = engine.read.history, iter(range(reads))

    async def purge_then_read(id):
        if next(left, None) is None:
            await engine.journal.first.send(PurgeExpired(0))
        return await read_history(id)

    monkeypatch.setattr(engine.read, "history", purge_then_read)
    with pytest.raises(Rejection, match="being deleted") as refused:
        await bulk_retry(engine, from_start=from_start)
    assert refused.value.code == "unknown_execution"


async def test_a_tree_that_is_half_deleted_is_refused(engine):
    await engine.start(*BROKEN, workflow("flow", "() => api.undo()"))
    await engine.call("flow", id="run")
    await engine.redis.delete(KEYS.responses + "run")
    with pytest.raises(Rejection, match="being deleted"):
        await engine.retry_service.retry("run", dry_run=True)


# Generated workflows.

# A step fails until the given edition of the code is deployed. A loser hangs until it is cancelled.
STEP = """(role, worksFrom) => {
  if (role === "loser") return new Promise((done) => setTimeout(done, 1e6));
  if (EDITION < worksFrom) throw "down";
  return role;
}"""
INTERPRETER = """(blocks) => {
  const wanted = (from) => api.step("wanted", from);
  const loser = () => {
    const set = obelisk.createJoinSet();
    ext.stepSubmit(set, "loser", 0);
    return set;
  };
  const run = {
    call: (a) => wanted(a),
    nest: (a, b) => api.flow([["call", a, 0], ["timeout", b, 0]]),
    tolerate(a, b) { try { api.step("tolerated", a) } catch {} wanted(b) },
    fan(a, b) {
      const set = obelisk.createJoinSet();
      for (const from of [a, 0, b]) ext.stepSubmit(set, "wanted", from);
      for (const from of [0, b, 0]) { set.joinNext(); wanted(from) }
    },
    timeout(a, closes) {
      const set = loser();
      set.submitDelay({ milliseconds: 1 });
      set.joinNext();
      if (closes) set.close();
      wanted(a);
    },
    first(a, b) { const set = loser(); ext.stepSubmit(set, "wanted", 0); set.joinNext(); wanted(a) },
    poll(a) { const set = loser(); set.joinNextTry(); wanted(a) },
    saga(a, b) {
      try { api.step("compensated", a) } catch (error) { wanted(b); throw "rolled back" }
    },
  };
  for (const [name, a, b] of blocks) run[name](a, b);
}"""
BLOCKS = ["call", "nest", "tolerate", "fan", "timeout", "first", "poll", "saga"]
LAST_EDITION = 2


async def steps_under(engine, id):
    """Each step of a tree: its role, and the outcome of each time that it ran."""
    history = await engine.read.history(id)
    steps = []
    for event in history.events:
        if isinstance(event, ev.Submitted) and event.kind == "workflow":
            steps += await steps_under(engine, f"{id}.{event.member}")
        elif isinstance(event, ev.Submitted):
            child = await engine.read.history(f"{id}.{event.member}")
            ends = [event.outcome for event in child.events if isinstance(event, ev.Finished)]
            steps.append((bytes(event.params).split(b'"')[1].decode(), list(map(ev.is_ok, ends))))
    return steps


@pytest.mark.parametrize("seed", range(2))
async def test_no_retry_of_a_generated_workflow_repeats_a_side_effect(engine, seed):
    chance = random.Random(seed)
    editions = [0, 0, 1, LAST_EDITION]
    programs = {
        f"run-{n}": [(chance.choice(BLOCKS), *chance.choices(editions, k=2)) for _ in range(3)]
        for n in range(25)
    }
    flow = workflow("flow", INTERPRETER, "blocks: json")

    async def deploy(edition):
        code = STEP.replace("EDITION", str(edition))
        await engine.deploy(activity("step", code, "role: string; works: u32", max_retries=0), flow)

    async def retry(id):
        if "ok" not in await engine.outcome(id):
            try:
                await engine.retry_service.retry(id, revive_cancelled=False)
            except Rejection as rejection:
                assert "took further steps" in rejection.message, programs[id]
            await engine.outcome(id)

    await deploy(0)
    await engine.worker(256)
    await asyncio.gather(*(engine.call("flow", item, id=id) for id, item in programs.items()))
    for edition in range(1, LAST_EDITION + 1):
        await deploy(edition)
        await engine.processes[0].context.registry.refresh()
        await asyncio.gather(*map(retry, programs))

    for id, blocks in programs.items():
        outcome = await engine.outcome(id)
        assert outcome in ({"ok": None}, {"err": "rolled back"}), blocks
        for role, runs in await steps_under(engine, id):
            assert True not in runs[:-1], blocks
            assert runs[-1] if role == "wanted" else len(runs) == 1, (role, blocks)
