"""One mistake ends in a refusal or a wait, and takes nothing else down."""

import asyncio
import contextlib
import json

import pytest

from broker.catalog.pausing import pause_functions
from broker.executions.rejected_entries import drop_all_rejected, drop_rejected, resend_rejected
from broker.executions.rejection import Rejection
from journal.model.transitions import (
    Create,
    EndAttempt,
    FireTimers,
    FollowUp,
    PurgeExpired,
    Requester,
)
from tests.support.apps import ADD, API, ASK, activity, realm, workflow
from tests.support.engine import KEYS, PATIENCE, until
from tests.support.transitions import OK, FakeWorker, new_execution

BOMB = workflow(
    "bomb",
    """(padding) => {
        const set = obelisk.createJoinSet();
        ext.bombSubmit(set, padding);
        ext.bombSubmit(set, padding);
        return [set.joinNext(), set.joinNext()] }""",
    "padding: string",
)


async def used_memory(engine):
    return (await engine.redis.info("memory"))["used_memory"]


@contextlib.asynccontextmanager
async def capped(engine, spare):
    limit = await used_memory(engine) + spare
    await engine.redis.config_set("maxmemory", limit)
    try:
        yield limit
    finally:
        await engine.redis.config_set("maxmemory", 0)


async def stored(engine):
    return len(await engine.redis.keys(KEYS.execution + "*"))


async def commands_in(engine, action):
    await engine.redis.config_resetstat()
    await action
    stats = await engine.redis.info("commandstats")
    return sum(each["calls"] for each in stats.values())


async def test_a_tree_past_its_limit_is_ended_and_says_why(engine):
    await engine.start(ADD, BOMB)
    await engine.configure("tree_limit", "200")
    failed = (await engine.call("bomb", ""))["execution_failed"]
    assert failed["kind"] == "uncategorized"
    assert "more than 200 unfinished executions" in failed["reason"]
    assert "stele config set tree_limit" in failed["reason"]
    assert await stored(engine) <= 201
    assert await engine.call("add", 1, 2) == {"ok": 3}


async def test_the_limit_on_a_tree_leaves_out_what_has_finished(engine):
    code = "() => Array.from({ length: 30 }, (_, n) => api.add(n, 0)).length"
    await engine.start(ADD, workflow("flow", code))
    await engine.configure("tree_limit", "10")
    assert await engine.call("flow") == {"ok": 30}


async def test_a_tree_may_be_as_deep_as_its_limit_and_no_deeper(engine):
    await engine.start(workflow("down", "(n) => n && api.down(n - 1)", "n: u32"))
    await engine.configure("depth_limit", "5")
    assert await engine.call("down", 5) == {"ok": 0}
    assert "more than 5 levels" in (await engine.call("down", 6))["execution_failed"]["reason"]


async def test_a_forced_cancel_stops_the_whole_tree_from_growing_at_once(engine):
    await engine.start(BOMB)
    await engine.submit("bomb", "")

    async def is_large():
        return await engine.redis.zcard(KEYS.workflows) > 300

    await until(is_large)
    await engine.cancel(force=True)
    at_the_cancel = await stored(engine)
    assert (await engine.outcome())["execution_failed"]["kind"] == "cancelled"
    assert await stored(engine) == at_the_cancel


async def test_a_runaway_tree_waits_below_maxmemory_while_other_work_goes_on(engine):
    await engine.deploy(ADD, BOMB, workflow("flow", "() => api.add(1, 2)"))
    async with capped(engine, 24 << 20) as limit:
        await engine.worker()
        await engine.submit("bomb", "x" * 20_000)

        async def is_at_rest():
            counts = await engine.read.counts()
            return counts["awaiting_memory"] and not await engine.read.backlogs()

        await until(is_at_rest)
        assert await engine.call("flow") == {"ok": 3}
        await engine.cancel(force=True)
        assert (await engine.outcome())["execution_failed"]["kind"] == "cancelled"
        assert await used_memory(engine) < 0.9 * limit
        assert (await engine.read.counts())["awaiting_memory"] == 0


async def test_a_workflow_that_schedules_itself_waits_and_goes_on_when_there_is_room(engine):
    code = f"(n) => n && obelisk.schedule(`run${{n - 1}}`, '{API}.again', [n - 1])"
    await engine.deploy(workflow("again", code, "n: u32"))
    async with capped(engine, 100 << 20) as limit:
        await engine.redis.setrange(
            "{stele}:ballast", int(limit * 0.84) - (limit - (100 << 20)), "x"
        )
        await engine.redis.config_set("maxmemory", int(await used_memory(engine) / 0.84))
        await engine.worker()
        await engine.submit("again", 1)
        await engine.reach(waits_on="room in Redis")
        await engine.redis.delete("{stele}:ballast")
        assert await engine.outcome("run0") == {"ok": 0}


async def test_a_handlers_id_stays_taken_until_a_child_that_outlives_it_has_ended(engine):
    await engine.deploy(ASK, workflow("slow", "() => api.ask()"))
    code = f"""export async function start(input, ctx) {{
        ctx.call("{API}.slow", []).catch(() => {{}});
        await ctx.call("{API}.ask", []) }}"""
    files = realm(code, start={"calls": [f"{API}.slow", f"{API}.ask"]})
    await engine.deploy(files=files, app="depot", approve=["all"])
    await engine.worker()
    await engine.client.submit("ns.start", {}, id="run")
    await until(lambda: engine.read.execution("run.o:1-slow_1.o:1-ask_1"))
    await engine.cancel()
    await engine.outcome()

    async def is_purged():
        await engine.journal.first.send(PurgeExpired(0))
        return not await engine.read.execution("run")

    assert not await is_purged()
    await engine.answer("run.o:1-slow_1", {"ok": 1}, "ask")
    await until(is_purged)
    assert await stored(engine) == 0


async def test_a_child_never_starts_over_an_execution_that_has_its_id(engine):
    await engine.start(
        ASK, workflow("flow", "() => api.inner()"), workflow("inner", "() => api.ask()")
    )
    await engine.submit("flow")
    await engine.reach("run.o:1-inner_1", state="waiting")
    await engine.tamper("run", state="finished", outcome="ok", ended=1, tree_open=0)
    await engine.processes[0].crash()
    await engine.redis.delete(*(prefix + "run" for prefix in (KEYS.execution, KEYS.history)))
    await engine.lapse_leases()

    await engine.worker()
    await engine.submit("flow")
    assert await engine.outcome() == {"err": "execution-failed"}
    [response] = (await engine.read.history("run")).responses
    assert b"still has this child's id" in bytes(response.outcome)
    await engine.answer("run.o:1-inner_1", {"ok": "old"}, "ask")
    assert await engine.outcome("run.o:1-inner_1") == {"ok": "old"}
    assert len((await engine.read.history("run")).responses) == 1
    await engine.redis.flushall()  # the invariants cannot hold after the tampering


async def test_rejected_entries_keep_to_a_budget_and_huge_ones_push_out_no_others(engine):
    await engine.start(ADD)
    async with capped(engine, 100 << 20) as limit:
        await engine.send(function="missing", params="[1]")
        for _ in range(18):
            reply = await engine.send(function=f"{API}.add", params="x" * (5 << 20))
            assert reply["outcome"]["rejected"]["code"] == "too_large"
        assert await engine.call("add", 1, 2) == {"ok": 3}
        entries = await engine.redis.xrange(KEYS.rejected)
        assert len(entries) == 19 and entries[0][1]["params"] == "[1]"
        with pytest.raises(Rejection, match="too large to keep whole"):
            await resend_rejected(engine.journal, 0, entries[-1][0])

        for _ in range(30):
            await engine.send(function="missing", params="x" * (1 << 20))
        assert 8 << 20 < await engine.redis.memory_usage(KEYS.rejected, samples=0) < limit / 7


async def test_rejected_entries_can_be_dropped(engine):
    await engine.start(ADD)
    for _ in range(4):
        await engine.send(function="missing")
    ids = [id for id, _ in await engine.redis.xrange(KEYS.rejected)]
    await drop_rejected(engine.journal, 0, ids[1])
    with pytest.raises(Rejection, match="already been"):
        await drop_rejected(engine.journal, 0, ids[1])
    assert await drop_all_rejected(engine.journal, ids[2]) == 2
    assert await drop_all_rejected(engine.journal) == 1
    assert not await engine.redis.hexists(KEYS.meta, "rejected_bytes")


async def test_a_reader_that_awaits_again_and_again_has_one_waiter(engine):
    await engine.start(ASK, workflow("flow", "() => api.ask()"))
    await engine.submit("flow")
    fields = {"action": "await", "id": "run", "reply_to": "poller"}
    entries = [await engine.redis.xadd(KEYS.invocations, fields) for _ in range(200)]
    await engine.send(action="stub", id="run", join_set="other", outcome='{"ok": 0}')
    assert await engine.redis.llen(KEYS.waiters + "run") == 1
    await engine.answer("run", {"ok": 1}, "ask")
    assert (await engine.reply("poller"))["invocation"] in entries
    assert not await engine.redis.exists(KEYS.reply + "poller", KEYS.readers + "run")


async def test_many_readers_of_a_large_outcome_are_answered_in_pages(engine):
    hand = FakeWorker(engine)
    held = await hand.lease("run")
    await asyncio.gather(
        *(engine.execution_service.watch("run", Requester(reply_to=f"r{n}")) for n in range(40))
    )
    large = type(OK)("ok", json.dumps({"ok": "x" * 200_000}))
    await engine.journal.first.send(EndAttempt(**held, result=large))
    assert len(await engine.redis.keys(KEYS.reply + "*")) == 5
    assert (await engine.journal.first.send(FireTimers())).follow_up
    while await engine.journal.first.send(FollowUp()) == "more":
        pass
    assert len(await engine.redis.keys(KEYS.reply + "*")) == 40
    assert await engine.journal.first.send(FireTimers()) == "none"


async def test_functions_take_turns_at_one_free_slot(engine):
    hand = FakeWorker(engine)
    for name, count in ("report", 100), ("payment", 5):
        for n in range(count):
            engine.journal.first.post(
                Create(new_execution(f"{name}{n}", name=name), Requester(), 0)
            )
        await hand.claim()
    taken = [(await hand.claim(activity=1))[0].id for _ in range(10)]
    assert taken == [f"{name}{n}" for n in range(5) for name in ("report", "payment")]


async def test_paused_functions_cost_another_functions_step_nothing(engine):
    hand = FakeWorker(engine)
    alone = await commands_in(engine, hand.lease("first"))
    for n in range(300):
        await engine.redis.hset(KEYS.limits, f"paused{n}", '{"paused":true}')
        engine.journal.first.post(Create(new_execution(f"e{n}", name=f"paused{n}"), Requester(), 0))
    await hand.claim()
    assert await hand.claim(activity=8) == []
    assert await commands_in(engine, hand.lease("second")) <= alone
    assert sum(each.waiting for each in await engine.read.backlogs()) == 300


async def test_held_values_cost_nothing_until_their_limit_changes(engine):
    def job(**limits):
        return activity("job", "() => 1", "tenant: u32", exec={"limit_key": "tenant", **limits})

    await engine.start(job(rate_limit={"count": 1, "per": {"hours": 1}}), concurrency=64)
    first = await engine.client.submit_many(f"{API}.job", [[n] for n in range(700)])
    await asyncio.gather(*(each.result(PATIENCE) for each in first))
    held = await engine.client.submit_many(f"{API}.job", [[n] for n in range(700)])
    [line] = await until(lambda: engine.redis.keys(KEYS.round_robin + "*"))
    in_half_an_hour = (await engine.read.time() + 1_800_000) * 1000

    async def are_all_put_off():
        return await engine.redis.zcount(line, in_half_an_hour, "inf") == 700

    await until(are_all_put_off)
    await until(lambda: engine.redis.zcount(KEYS.queue_index + "activity", "inf", "inf"))
    assert await engine.read.next_timer() > in_half_an_hour / 1000

    await pause_functions(engine.journal, engine.registry, "*", True)
    await engine.deploy(job(instance_limiter=1))
    await pause_functions(engine.journal, engine.registry, "*", False)
    assert await asyncio.gather(*(each.result(PATIENCE) for each in held)) == [1] * 700


async def test_a_run_that_cannot_be_leased_stays_in_sight_with_the_error(engine):
    await engine.deploy(ADD)
    await engine.worker(0)
    await engine.submit("add", 1, 2, debounce_key="a", debounce_ms=1)  # so its history has a key
    await engine.reach(state="queued")
    await engine.redis.rename(KEYS.history + "run", "{stele}:aside")
    await engine.redis.set(KEYS.history + "run", "tampered")
    await engine.worker()
    assert "WRONGTYPE" in (await engine.reach(state="paused"))["note"]
    assert list(await engine.read.faults(10)) == ["run"]
    assert await engine.call("add", 2, 2) == {"ok": 4}

    await engine.redis.rename("{stele}:aside", KEYS.history + "run")
    await engine.execution_service.pause("run", False)
    assert await engine.outcome() == {"ok": 3}
    assert await engine.read.faults(10) == {}


async def test_a_few_readers_are_answered_though_redis_is_nearly_full(engine):
    await engine.start(ASK, workflow("flow", "() => api.ask()"))
    await engine.submit("flow")
    for n in range(3):
        await engine.execution_service.watch("run", Requester(reply_to=f"r{n}"))
    await engine.redis.setrange("{stele}:ballast", 60 << 20, "x")
    async with capped(engine, await used_memory(engine) // 5):
        await engine.answer("run", {"ok": "x" * 600_000}, "ask")
        for n in range(3):
            assert len((await engine.reply(f"r{n}"))["outcome"]["ok"]) == 600_000
