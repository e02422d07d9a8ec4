"""What was acknowledged counts, once, and in the order in which Redis stored it."""

import json
from datetime import UTC, datetime

import pytest

from broker.executions.rejected_entries import resend_rejected
from broker.executions.rejection import Rejection
from journal.model.transitions import FireTimers, PurgeExpired, Requester
from tests.support.apps import ADD, API, ASK, activity, stub, workflow
from tests.support.engine import KEYS, until

RACE = workflow(
    "race",
    """() => {
        const set = obelisk.createJoinSet({ name: "approval" });
        const deadline = set.submitDelay({ days: 1 });
        ext.askSubmit(set);
        const answer = set.joinNext();
        return set.lastId === deadline ? "timed out" : answer }""",
)
PAYOUTS = workflow(
    "payouts",
    """() => {
        const set = obelisk.createJoinSet({ name: "approval" });
        return [1, 2].map(() => (ext.askSubmit(set), set.joinNext())) }""",
)
GATE = stub("gate")


async def add(engine, **fields):
    """Store an entry, and return when that was."""
    return int((await engine.redis.xadd(KEYS.invocations, fields)).partition("-")[0])


async def add_answer(engine, id="run", value="yes"):
    outcome = json.dumps({"ok": value})
    return await add(engine, action="stub", id=id, join_set="approval", outcome=outcome)


async def add_submits(engine, count):
    pipeline = engine.redis.pipeline(transaction=False)
    for _ in range(count):
        pipeline.xadd(KEYS.invocations, {"function": f"{API}.add", "params": "[1, 2]"})
    await pipeline.execute()


async def move_timers(engine, due):
    """Make every timer due at this time, and wait for that to pass."""
    for key in KEYS.timers, *await engine.redis.keys(KEYS.delays + "*"):
        for name in await engine.redis.zrange(key, 0, -1):
            await engine.redis.zadd(key, {name: due})
    await pass_time(engine, due)


async def pass_time(engine, time):
    async def has_passed():
        return await engine.read.time() > time

    await until(has_passed)


async def begin_and_stop(engine, *entries, name="race", ids=("run",)):
    process = await engine.start(ADD, ASK, *entries)
    for id in ids:
        await engine.submit(name, id=id)
        await engine.reach(id, state="waiting")
    await process.stop()
    await engine.redis.client_kill_filter(_type="normal", skipme=True)  # its blocked read
    engine.cleanups.enter_context(engine.journal.first.server.retrying(forever=True))


async def test_an_answer_stored_in_time_wins_though_no_worker_ran_until_after_the_deadline(engine):
    ids = [f"run{n}" for n in range(20)]
    await begin_and_stop(engine, RACE, ids=ids)
    stored = [await add_answer(engine, id) for id in ids]
    await move_timers(engine, stored[-1] + 1)
    await engine.worker()
    assert [await engine.outcome(id) for id in ids] == [{"ok": "yes"}] * 20


@pytest.mark.parametrize("route", ["stream", "direct"])
async def test_an_answer_stored_after_the_deadline_loses_though_no_timer_had_fired(engine, route):
    await begin_and_stop(engine, RACE)
    await move_timers(engine, await engine.read.time())
    if route == "direct":
        await engine.answer("run", {"ok": "yes"}, "approval")
    else:
        await add_answer(engine)
    await engine.worker()
    assert await engine.outcome() == {"ok": "timed out"}


async def test_a_backlog_of_submits_holds_up_neither_an_answer_nor_a_timer(engine, monkeypatch):
    await begin_and_stop(engine, RACE, ids=["run", "unanswered"])
    await add_submits(engine, 5000)
    await move_timers(engine, await add_answer(engine) + 1)

    async def no_room(self):
        return True

    monkeypatch.setattr(
        "journal.redis.memory.MemoryGuard.is_full", no_room
    )  # so that no submit is read
    await engine.worker()
    assert await engine.outcome() == {"ok": "yes"}
    assert await engine.outcome("unanswered") == {"ok": "timed out"}
    assert await engine.redis.xlen(KEYS.invocations) == 5000


async def test_an_answer_waits_for_a_submit_that_is_still_in_the_backlog(engine):
    await engine.deploy(ADD, ASK, RACE)
    await add(engine, function=f"{API}.race", id="run")
    await pass_time(engine, await add_answer(engine) + 500)
    await engine.journal.first.send(FireTimers())  # which finds the answer, and no run for it
    assert await engine.redis.exists(KEYS.request_index, KEYS.expedited) == 1
    await engine.worker()
    assert await engine.outcome() == {"ok": "yes"}
    assert not await engine.redis.exists(KEYS.request_index)


async def test_a_cancel_stored_in_time_keeps_a_scheduled_run_from_starting(engine):
    process = await engine.start(ADD)
    await engine.submit("add", 1, 2, at=datetime(2100, 1, 1, tzinfo=UTC))
    await process.stop()
    await move_timers(engine, await add(engine, action="cancel", id="run") + 1)
    assert await engine.journal.first.send(FireTimers()) != "none"
    assert (await engine.status())["state"] == "scheduled"
    await engine.worker()
    assert (await engine.outcome())["execution_failed"]["kind"] == "cancelled"


@pytest.mark.parametrize(
    ("name", "keys"), [("nap-cancellable", {}), ("nap", {"on_cancel": "throw"}), ("top", {})]
)
async def test_no_sleep_in_a_tree_ends_past_an_older_cancel(engine, name, keys):
    code = "() => { obelisk.sleep({ days: 1 }); console.log('woke'); return api.add(1, 2) }"
    top = workflow("top-cancellable", "() => api.napCancellable()")
    entries = [workflow("nap-cancellable", code), top] if name == "top" else []
    name = "top-cancellable" if entries else name
    process = await engine.start(ADD, *entries or [workflow(name, code, **keys)])
    await engine.submit(name)
    await until(lambda: engine.redis.zcard(KEYS.timers))
    await process.stop()
    await engine.cancel()
    await engine.skip_time()
    await engine.worker()
    assert (await engine.outcome())["execution_failed"]["kind"] == "cancelled"
    assert not await engine.redis.keys(KEYS.logs + "*")
    assert not await engine.redis.keys(KEYS.execution + "*add*")


@pytest.mark.parametrize(("offset", "expected"), [(1, "yes"), (-1, "timed out")])
async def test_an_early_answer_races_a_past_deadline_by_when_it_was_stored(
    engine, offset, expected
):
    code = """() => {
        const at = new Date(api.gate());
        const set = obelisk.createJoinSet({ name: "approval" });
        const deadline = set.submitDelay(at);
        ext.askSubmit(set);
        const answer = set.joinNext();
        return set.lastId === deadline ? "timed out" : answer }"""
    await engine.start(ASK, GATE, workflow("flow", code))
    await engine.submit("flow")
    deadline = await add_answer(engine) + offset
    await pass_time(engine, deadline)
    await engine.client.stub("run", {"ok": deadline}, join_set="gate")
    assert await engine.outcome() == {"ok": expected}


async def test_answers_that_several_dispatchers_read_are_used_in_the_order_stored(engine):
    code = """() => {
        const set = obelisk.createJoinSet({ name: "approval" });
        return Array.from({ length: 60 }, () => (ext.askSubmit(set), set.joinNext())) }"""
    await engine.start(ASK, workflow("flow", code))
    await engine.worker(0)
    await engine.worker(0)
    await engine.submit("flow")
    for n in range(60):
        await add_answer(engine, value=n)
    assert await engine.outcome() == {"ok": list(range(60))}


async def answer(engine, value, **fields):
    outcome = json.dumps({"ok": value})
    reply = await engine.send(
        action="stub", id="run", join_set="approval", outcome=outcome, **fields
    )
    return reply["outcome"].get("rejected", {}).get("message", "acknowledged")


@pytest.mark.parametrize("early", [False, True])
async def test_an_answer_that_is_delivered_twice_counts_once(engine, early):
    await engine.deploy(ASK, PAYOUTS)
    await engine.worker(0 if early else 8)
    await engine.submit("payouts")
    await engine.reach(state="queued" if early else "waiting")
    assert await answer(engine, {"by": "ann", "sum": 1}) == "acknowledged"
    assert "taken for a repeat" in await answer(engine, {"sum": 1, "by": "ann"})
    assert await answer(engine, "bob") == "acknowledged"
    await engine.worker()
    assert await engine.outcome() == {"ok": [{"by": "ann", "sum": 1}, "bob"]}


async def test_equal_answers_count_if_each_has_its_own_key(engine):
    await engine.start(ASK, PAYOUTS)
    await engine.submit("payouts")
    assert [await answer(engine, True, key="a") for _ in range(3)] == ["acknowledged"] * 3
    assert "different answer with this key" in await answer(engine, False, key="a")
    assert "taken for a repeat" in await answer(engine, True)
    assert "with no spaces" in await answer(engine, True, key="a b")
    assert (await engine.status())["state"] != "finished"
    assert await answer(engine, True, key="b") == "acknowledged"
    assert await engine.outcome() == {"ok": [True, True]}
    assert await answer(engine, True, key="b") == "acknowledged"


async def test_one_delivery_may_be_sent_again_but_a_second_is_a_repeat(engine):
    await engine.start(ASK, PAYOUTS)
    await engine.submit("payouts")
    assert [await answer(engine, 1, delivery="d1") for _ in range(2)] == ["acknowledged"] * 2
    assert "taken for a repeat" in await answer(engine, 1, delivery="d2")
    await answer(engine, 2)
    assert await engine.outcome() == {"ok": [1, 2]}


async def test_the_key_of_an_ill_typed_early_answer_can_be_used_for_its_correction(engine):
    typed = stub("ask", "", "result<u32, string>")
    await engine.deploy(typed, PAYOUTS)
    await engine.worker(0)
    await engine.submit("payouts")
    await answer(engine, "one", key="a")
    await engine.worker()
    await until(lambda: engine.redis.xlen(KEYS.rejected))
    assert [await answer(engine, 1, key=key) for key in "ab"] == ["acknowledged"] * 2
    assert await engine.outcome() == {"ok": [1, 1]}


def prepare(code):
    return activity("prepare", code, max_retries=0)


@pytest.mark.parametrize(
    "code",
    [
        "api.prepare(); ext.askSubmit(set); return set.joinNext()",
        "try { api.prepare(); ext.askSubmit(set); return set.joinNext() } finally { set.close() }",
    ],
)
async def test_an_early_answer_outlasts_a_failure_and_a_retry(engine, code):
    flow = workflow(
        "flow", f"() => {{ const set = obelisk.createJoinSet({{ name: 'approval' }}); {code} }}"
    )
    await engine.deploy(ASK, flow, prepare("() => { throw 'down' }"))
    await engine.worker(0)
    await engine.submit("flow")
    await answer(engine, "yes")
    await engine.worker()
    assert await engine.outcome() == {"err": "down"}
    assert "kept for a retry (1)" in (await engine.logs())[-1]

    await engine.deploy(ASK, flow, prepare("() => 1"))
    await engine.retry_service.retry("run")
    assert await engine.outcome() == {"ok": "yes"}
    assert await engine.redis.xlen(KEYS.rejected) == 0


async def unread(engine):
    entries = [fields for _, fields in await engine.redis.xrange(KEYS.rejected)]
    assert all("without reading it" in entry["rejection"] for entry in entries)
    return sorted(json.loads(entry["outcome"])["ok"] for entry in entries)


@pytest.mark.parametrize(
    "rest", ["return 1", "obelisk.createJoinSet({ name: 'approval' }).close(); api.gate()"]
)
async def test_answers_that_nothing_will_read_are_logged_and_kept_as_rejected(engine, rest):
    await engine.start(GATE, workflow("flow", f"() => {{ api.gate(); {rest} }}"))
    await engine.submit("flow")
    values = [f"{n:03}" + "x" * 10_000 for n in range(150)]  # more than one page
    for value in values:
        await engine.answer("run", {"ok": value}, "approval")
    await engine.answer("run", {"ok": 1}, "gate")

    async def are_all_kept():
        return await unread(engine) == values

    await until(are_all_kept)
    assert "will never be read" in (await engine.logs())[0]


async def test_the_unread_answers_of_a_failed_run_are_kept_as_rejected_when_it_is_deleted(engine):
    await engine.start(GATE, workflow("flow", "() => api.gate()"))
    await engine.submit("flow")
    await answer(engine, "yes", key="k")
    await engine.answer("run", {"err": "no"}, "gate")
    assert await engine.outcome() == {"err": "no"}
    while await engine.journal.first.send(PurgeExpired(0)) == "more":
        pass
    assert await unread(engine) == ["yes"]
    assert await engine.redis.keys("*:run*") == []

    await engine.deploy(ASK, RACE)
    await engine.submit("race")
    await resend_rejected(engine.journal, 0, (await engine.redis.xrange(KEYS.rejected))[0][0])
    assert await engine.outcome() == {"ok": "yes"}


async def test_an_early_answer_by_its_stubs_id_gets_through_a_full_redis(engine, monkeypatch):
    await begin_and_stop(engine, PAYOUTS, name="payouts")

    async def no_room(self):
        return True

    monkeypatch.setattr("journal.redis.memory.MemoryGuard.is_full", no_room)
    await engine.worker()
    for n in 2, 1:
        await add(engine, action="stub", id=f"run.n:approval_{n}", outcome=f'{{"ok": {n}}}')
    assert await engine.outcome() == {"ok": [1, 2]}


async def test_the_timer_of_a_workflow_whose_id_is_a_plain_ulid_can_be_cancelled(engine):
    id = "01ARZ3NDEKTSV4RRFFQ69G5FAV"
    await engine.start(workflow("nap", "() => obelisk.sleep({ days: 1 })"))
    await engine.submit("nap", id=id)
    await engine.reach(id, state="waiting")
    await engine.client.cancel(f"Delay_{id}.o:1-sleep_1")
    assert "err" in await engine.outcome(id)
    with pytest.raises(Rejection, match="not a running timer"):
        await engine.execution_service.cancel(f"Delay_{id}.o:1-sleep_1", Requester())


async def test_an_early_answer_beats_a_deadline_that_passes_before_its_stub_is_made(engine):
    code = """() => {
        const set = obelisk.createJoinSet({ name: "approval" });
        const deadline = set.submitDelay({ days: 1 });
        api.gate();
        ext.askSubmit(set);
        const answer = set.joinNext();
        return set.lastId === deadline ? "timed out" : answer }"""
    await engine.start(ASK, GATE, workflow("flow", code))
    await engine.submit("flow")
    await engine.reach(waits_on="o:1-gate")
    await engine.client.stub("run", {"ok": "yes"}, join_set="approval")
    await move_timers(engine, await engine.read.time() + 1)
    await engine.journal.first.send(FireTimers())
    await engine.answer("run", {"ok": 1}, "gate")
    assert await engine.outcome() == {"ok": "yes"}


async def test_a_retry_sends_the_first_sender_no_second_reply(engine):
    await engine.start(prepare("() => { throw 'down' }"))
    assert (await engine.send(function=f"{API}.prepare", id="run"))["outcome"] == {"err": "down"}
    await engine.deploy(prepare("() => 1"))
    await engine.retry_service.retry("run")
    assert await engine.outcome() == {"ok": 1}
    assert not await engine.redis.exists(KEYS.reply + "me")


async def test_a_direct_answer_comes_after_an_older_one_that_no_dispatcher_has_read(engine):
    await begin_and_stop(engine, PAYOUTS, name="payouts")
    await add_submits(engine, 2500)
    await add_answer(engine, value="first")
    await engine.answer("run", {"ok": "second"}, "approval")
    await engine.redis.delete(KEYS.invocations)
    await engine.worker()
    assert await engine.outcome() == {"ok": ["first", "second"]}


async def test_a_direct_answer_comes_after_an_older_cancel(engine):
    payout = workflow("payout-cancellable", "() => api.add(api.ask(), 1)")
    await begin_and_stop(engine, payout, name="payout-cancellable")
    await add(engine, action="cancel", id="run")
    await engine.answer("run", {"ok": 1}, "ask")
    assert (await engine.status())["state"] == "cancelling"


async def test_a_late_direct_answer_loses_behind_a_backlog_too(engine):
    await begin_and_stop(engine, RACE)
    await add_submits(engine, 2500)
    await move_timers(engine, await engine.read.time() + 1)
    await engine.answer("run", {"ok": "late"}, "approval")
    await engine.redis.delete(KEYS.invocations)
    await engine.worker()
    assert await engine.outcome() == {"ok": "timed out"}


async def test_early_answers_on_both_sides_of_a_deadline_keep_their_order(engine):
    code = """() => {
        const set = obelisk.createJoinSet({ name: "approval" });
        set.submitDelay({ days: 1 });
        api.gate();
        [1, 2, 3].forEach(() => ext.askSubmit(set));
        return [1, 2, 3, 4].map(() => set.joinNext() ?? "deadline") }"""
    await engine.start(ASK, GATE, workflow("flow", code))
    await engine.submit("flow")
    await engine.reach(waits_on="o:1-gate")
    await engine.answer("run", {"ok": "in time"}, "approval")
    await move_timers(engine, await engine.read.time() + 1)
    await engine.journal.first.send(FireTimers())
    assert await engine.read.next_timer() > 2**52  # it is parked, and not tried again and again
    for value in "late", "later":
        await pass_time(engine, await engine.read.time())
        await engine.answer("run", {"ok": value}, "approval")
    await engine.answer("run", {"ok": 1}, "gate")
    assert await engine.outcome() == {"ok": ["in time", "deadline", "late", "later"]}
