"""Workers that die, stall or leave, and a Redis that goes away."""

import asyncio

import pytest
from aiohttp import web

from journal.journal import open_journal
from journal.model.transitions import PollLease
from tests.support.apps import ADD, API, ASK, HANG, activity, workflow
from tests.support.engine import KEYS, PATIENCE, Engine, until
from tests.support.python_apps import serve
from tests.support.redis_server import Proxy, RedisServer
from workers.capacity.isolation import CROWD
from workers.runs.recent_failures import recent_failures

SECOND_TIME = activity(
    "second-time",
    "() => process.env.STELE_ATTEMPT > 1 || new Promise((done) => setTimeout(done, 1e6))",
)


def webhook_request(server, **keys):
    code = f"async (path) => (await fetch('{server.url}/' + path)).text()"
    return activity("visit", code, "path: string", allowed_host=server.allowed, **keys)


async def kill(engine, process):
    await process.crash()
    await engine.lapse_leases()


async def test_a_workflow_resumes_elsewhere_and_no_finished_step_runs_again(engine, server):
    code = "() => [api.visit('one'), api.secondTime(), api.visit('two')]"
    first = await engine.start(webhook_request(server), SECOND_TIME, workflow("flow", code))
    await engine.submit("flow")
    await engine.reach("run.o:2-second-time_1", state="running")
    await kill(engine, first)
    await engine.worker()
    assert await engine.outcome() == {"ok": ["ok", True, "ok"]}
    assert [seen.path for seen in server.seen] == ["/one", "/two"]
    assert (await engine.status("run.o:2-second-time_1"))["attempts"] == 2


async def test_an_activity_starts_only_once_its_cause_is_stored(engine, server):
    """Invariant 3."""

    async def witness(request):
        events = await engine.events()
        return web.Response(text=" ".join(event["event"] for event in events))

    server.routes["/witness"] = witness
    await engine.start(
        ADD,
        webhook_request(server),
        workflow("flow", "() => (api.add(1, 1), api.visit('witness'))"),
    )
    assert await engine.call("flow", id="run") == {"ok": "created submitted response submitted"}


async def test_an_activity_that_keeps_killing_its_worker_is_given_up(engine):
    await engine.deploy(HANG.replace("ffqn", "max_retries = 2\nffqn"))
    for attempt in 1, 2, 3:
        worker = await engine.worker()
        await engine.submit("hang")
        await engine.reach(state="running", attempts=attempt)
        await kill(engine, worker)
    await engine.worker()
    failure = (await engine.outcome())["execution_failed"]
    assert failure["kind"] == "timed_out" and "deaths in all: 3" in failure["reason"]


async def test_only_deaths_as_the_sole_suspect_fail_a_workflow(engine):
    """A workflow must not be blamed for a crash that another on its worker caused."""
    await engine.deploy(
        ASK, workflow("killer", "() => { for (;;); }"), workflow("bystander", "() => api.ask()")
    )
    worker = await engine.worker()
    await engine.submit("bystander", id="bystander")
    await engine.reach("bystander", state="waiting")
    await engine.submit("killer")
    for deaths in range(7):

        async def at_work(deaths=deaths):
            alone = len(await engine.events(kind="isolated"))
            return "run" in engine.processes[-1].worker.runs and alone == max(0, deaths - 1)

        await until(at_work)
        await kill(engine, worker)
        worker = await engine.worker()
    assert "died 5 times" in (await engine.outcome())["execution_failed"]["reason"]
    await engine.answer("bystander", {"ok": "fine"}, "ask")
    assert await engine.outcome("bystander") == {"ok": "fine"}


async def test_a_suspect_that_runs_until_it_waits_is_cleared(engine):
    """Its workers then die while it only waits, which says nothing about its code."""
    worker = await engine.start(ASK, workflow("flow", "() => [api.ask(), api.ask()]"))
    await engine.submit("flow")
    await engine.reach(state="waiting")
    for _ in range(2):
        await until(lambda: "run" in engine.processes[-1].worker.runs)
        await kill(engine, worker)
        worker = await engine.worker()
    await until(lambda: engine.events(kind="cleared"))
    assert recent_failures((await engine.journal.read.history("run")).events) == []
    for answer in "one", "two":
        await engine.answer("run", {"ok": answer}, "ask")
    assert await engine.outcome() == {"ok": ["one", "two"]}
    assert len(await engine.events(kind="isolated")) == 1


async def test_a_crowd_of_suspects_takes_turns_in_groups(engine):
    """The killer shares its first turn, which is not held against it. After that it is alone."""
    await engine.deploy(
        ASK, workflow("killer", "() => { for (;;); }"), workflow("bystander", "() => api.ask()")
    )
    bystanders = [f"bystander-{number}" for number in range(CROWD)]
    worker = await engine.worker()
    for id in bystanders:
        await engine.submit("bystander", id=id)
        await engine.reach(id, state="waiting")
    await engine.submit("killer")

    async def until_all_are_running():
        await until(lambda: {"run", *bystanders} <= engine.processes[-1].worker.runs.keys())

    async def until_turns(count):
        async def has_had_them():
            return len(await engine.events(kind="isolated")) == count

        await until(has_had_them)

    await until_all_are_running()
    await kill(engine, worker)
    worker = await engine.worker()
    await until_all_are_running()
    await worker.crash()
    isolation = (await engine.worker()).worker._context.isolation
    await isolation.enter(must_be_alone=True)  # so that all of them queue up
    await engine.lapse_leases()
    await until(lambda: isolation.waiting == CROWD + 1)
    isolation.leave()
    for turns in range(1, 7):
        await until_turns(turns)
        await kill(engine, engine.processes[-1])
        await engine.worker()

    assert "died 5 times" in (await engine.outcome())["execution_failed"]["reason"]
    turns = await engine.events(kind="isolated")
    assert [turn.get("in_group", False) for turn in turns] == [True] + [False] * 5
    for id in bystanders:
        await engine.answer(id, {"ok": "fine"}, "ask")
        assert await engine.outcome(id) == {"ok": "fine"}


async def test_a_slow_suspect_of_a_python_app_does_not_hold_up_the_others(engine):
    code = """
        @app.activity
        async def nap() -> None:
            await asyncio.sleep(3600)
    """
    worker = await serve(engine, code)
    await engine.client.submit("shop.nap", id="run")
    await engine.reach(state="running")
    await engine.tamper("run", deaths=2)
    worker.worker.runs["run"].hand_back()
    await until(lambda: "run" in worker.worker.runs and worker.worker.runs["run"].isolated)
    async with asyncio.timeout(PATIENCE):
        assert await worker.worker._context.isolation.enter(must_be_alone=True)
    assert (await engine.status())["state"] == "running"


async def test_leases_are_renewed_while_guests_hog_every_core(engine):
    await engine.start(activity("spin", "() => { for (;;); }"))
    await engine.client.submit_many(f"{API}.spin", [()] * 4, ids=["run", "a", "b", "c"])
    first = await until(lambda: engine.redis.zscore(KEYS.leases, "run"))

    async def renewed():
        return await engine.redis.zscore(KEYS.leases, "run") > first

    await until(renewed)
    assert (await engine.status())["attempts"] == 1


async def test_a_worker_that_lost_its_lease_stops_and_cannot_write(engine):
    slow = await engine.start(SECOND_TIME, dispatcher=True)
    await engine.submit("second-time")
    stale = await until(lambda: slow.worker.runs.get("run"))
    slow.worker.decline(f"{API}.second-time")
    await engine.lapse_leases()
    await engine.worker()
    assert await engine.outcome() == {"ok": True}
    await until(lambda: stale.over)
    assert (
        await engine.journal.first.send(PollLease(id="run", token=stale.lease.token))
        == "lease_lost"
    )


async def test_a_parent_that_ran_ahead_on_a_refused_result_is_replayed(engine, server):
    """The parent used a local child's result, which Redis refused as the child was cancelled."""

    async def cancel_unseen(request):
        await engine.tamper("run.o:1-visit_1", cancel="stop")
        return web.Response(text="too late")

    server.routes["/race"] = cancel_unseen
    code = (
        "() => { try { return api.visit(api.visit('race')) } catch (e) { return e.failureKind } }"
    )
    await engine.start(webhook_request(server), workflow("flow", code))
    assert await engine.call("flow", id="run") == {"ok": "cancelled"}
    assert [seen.path for seen in server.seen] == ["/race"]


async def test_a_worker_that_remembers_more_than_redis_is_refused_and_replays(engine):
    """A failover can lose the end of a history, so each append names the position it expects."""
    code = "() => { const set = obelisk.createJoinSet(); ext.askSubmit(set); return [set.joinNext(), api.add(1, 2)] }"
    await engine.start(ADD, ASK, workflow("flow", code))
    await engine.submit("flow")
    await engine.reach(state="waiting")
    assert "waiting" in await engine.redis.rpop(KEYS.history + "run")
    await engine.answer("run.g:1_1", {"ok": 0})
    assert await engine.outcome() == {"ok": [0, 3]}
    kinds = [event["event"] for event in await engine.events() if "position" in event]
    assert kinds == ["created", "opened", "submitted", "joined", "submitted", "finished"]


async def test_a_lost_signal_only_delays_a_wake(engine):
    worker = await engine.start(ASK, workflow("flow", "() => api.ask()"))
    await engine.submit("flow")
    await engine.reach(state="waiting")
    worker.journal.first.notifications.listeners.clear()
    await engine.answer("run", {"ok": 1}, "ask")
    assert await engine.outcome() == {"ok": 1}


async def test_draining_lets_short_work_end_and_hands_back_the_rest_unused(engine):
    short = activity("short", "() => new Promise((done) => setTimeout(done, 100, 'done'))")
    worker = await engine.start(HANG, short, workflow("flow", "() => api.hang()"))
    await engine.submit("flow")
    await engine.reach("run.o:1-hang_1", state="running")
    await engine.submit("short", id="short")
    hurry = asyncio.Event()
    draining = asyncio.create_task(worker.worker.drain(25, hurry))
    assert await engine.outcome("short") == {"ok": "done"}
    hurry.set()
    await draining
    await engine.reach("run.o:1-hang_1", state="queued", attempts=0)
    assert await engine.redis.zcard(KEYS.leases) == 0
    assert await engine.read.workers() == []


@pytest.mark.parametrize("marker", [b"step\xa6create", b"step\xa6append", b"step\xabend_attempt"])
async def test_a_batch_whose_reply_is_lost_does_nothing_twice(engine, server, marker):
    await engine.deploy(
        webhook_request(server), workflow("flow", "() => [api.visit('a'), api.visit('b')]")
    )
    async with Proxy(engine.url) as proxy:
        await engine.worker(url=proxy.url)
        proxy.lose_reply_to(marker)
        assert await engine.call("flow", id="run") == {"ok": ["ok", "ok"]}
        assert proxy.lost == 1
    assert [seen.path for seen in server.seen] == ["/a", "/b"]
    assert await engine.events(kind="abandoned") == []
    assert await engine.redis.xlen(KEYS.results) == 1


@pytest.mark.parametrize("fault", ["restart", "readonly", "script flush"])
async def test_work_goes_on_after_a_fault_in_redis(tmp_path, log, fault):
    """Workers reconnect and reload their scripts without a restart."""
    with (
        RedisServer(tmp_path / "redis", "--appendfsync", "always") as redis,
        RedisServer(tmp_path / "other") as other,
    ):
        async with open_journal(redis.url, retry_forever=True) as journal:
            engine = Engine(redis.url, tmp_path, journal)
            await engine.start(ADD, ASK, workflow("flow", "() => api.add(api.ask(), 1)"))
            execution = await engine.submit("flow")
            await engine.reach(state="waiting")
            if fault == "restart":
                redis.kill()
                await until(lambda: [e for e in log if "away" in e["event"]])
                redis.start()
            elif fault == "readonly":
                await engine.redis.config_set("masterauth", "wrong, so that it never syncs")
                await engine.redis.replicaof("127.0.0.1", other.port)
                await until(lambda: [e for e in log if "away" in e["event"]])
                await engine.redis.replicaof("NO", "ONE")
            else:
                await engine.redis.script_flush()
            await engine.answer("run", {"ok": 1}, "ask")
            assert await execution.result(30) == 2
            await engine.close()
            await engine.redis.aclose()
