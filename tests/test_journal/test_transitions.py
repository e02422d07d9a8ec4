"""The journal by itself, with a test playing the worker."""

import asyncio

import pytest

from journal.commit import MAX_WEIGHT
from journal.errors import NewerFormat, TransitionFailed
from journal.journal import open_journal
from journal.model.events import Outcome
from journal.model.keys import FORMAT, GROUP
from journal.model.transitions import (
    Append,
    ChangedLeases,
    Create,
    EndAttempt,
    FireTimers,
    LockTasks,
    PublishCatalog,
    ReclaimLeases,
    ReleaseLease,
    RenewLeases,
    Requester,
    StartChild,
    StartTimer,
    TrimExpired,
)
from stele_core.errors import SteleError
from tests.support.engine import KEYS
from tests.support.redis_server import RedisServer
from tests.support.transitions import EVENT, OK, FakeWorker, new_execution


@pytest.fixture
def fake_worker(engine):
    return FakeWorker(engine)


async def test_a_slow_worker_cannot_overwrite_its_successor(engine, fake_worker):
    slow = await fake_worker.lease("run")
    await engine.lapse_leases()
    [successor] = await fake_worker.claim(activity=1)
    assert (successor.attempt, successor.deaths) == (2, 1)

    send = engine.journal.first.send
    assert await send(RenewLeases([("run", slow["token"], 0)])) == ChangedLeases(["run"])
    assert await send(EndAttempt(**slow, result=Outcome("ok", '{"ok":"stale"}'))) == "lease_lost"
    assert await send(EndAttempt(id="run", token=successor.token, result=OK)) == "finished"
    assert await engine.outcome() == {"ok": 1}


async def test_a_write_at_the_wrong_position_stops_those_queued_behind_it(engine, fake_worker):
    held = await fake_worker.lease("run", "workflow")
    steps = [Append(**held, position=at, known=0, events=[EVENT]) for at in (1, 5, 2)]
    verdicts = await asyncio.gather(*map(engine.journal.first.send, steps))
    assert verdicts == ["appended", "lease_lost", "lease_lost"]
    assert (len(await engine.events()), (await engine.status())["state"]) == (2, "queued")


async def test_a_write_that_relies_on_a_response_that_is_not_stored_is_refused(engine, fake_worker):
    held = await fake_worker.lease("run", "workflow")
    assert (
        await engine.journal.first.send(Append(**held, position=1, known=1, events=[EVENT]))
        == "lease_lost"
    )


async def test_a_response_that_comes_as_its_workflow_goes_to_sleep_wakes_it_once(
    engine, fake_worker
):
    held, send = await fake_worker.lease("run", "workflow"), engine.journal.first.send
    children = [StartChild(new_execution(f"run.g:1_{n}")) for n in (1, 2, 3)]
    first, *others = await fake_worker.claim(
        Append(**held, position=1, known=0, effects=children), activity=3
    )
    await send(EndAttempt(id=first.id, token=first.token, result=OK))
    await send(ReleaseLease(**held, position=1, known=0, waits_on="g:1"))
    assert (await engine.status())["state"] == "queued"
    for child in others:
        await send(EndAttempt(id=child.id, token=child.token, result=OK))
    assert [lease.id for lease in await fake_worker.claim(workflow=9)] == ["run"]


async def test_a_transition_that_raises_harms_only_its_own_execution(engine, fake_worker):
    broken, sound = await fake_worker.lease("broken"), await fake_worker.lease("sound")
    await engine.redis.set(KEYS.history + "broken", "tampered")
    steps = [EndAttempt(**held, result=OK) for held in (broken, broken, sound)]
    error, *verdicts = await asyncio.gather(
        *map(engine.journal.first.send, steps), return_exceptions=True
    )
    assert isinstance(error, TransitionFailed) and "WRONGTYPE" in error.message
    assert verdicts == ["lease_lost", "finished"]

    await engine.lapse_leases()
    await engine.journal.first.send(Create(new_execution("later"), Requester(), 0))
    assert [lease.id for lease in await fake_worker.claim(activity=9)] == ["later"]
    await engine.redis.flushall()  # the invariants cannot hold for it


async def test_an_error_in_the_script_names_its_file_and_line(engine):
    with pytest.raises(TransitionFailed, match=r"transitions/renew_leases\.lua:4"):
        await engine.journal.first.send(RenewLeases([1]))


async def test_thousands_of_timers_fire_in_bounded_batches(engine, fake_worker):
    """An unbounded script would overflow Lua's `unpack` and keep Redis busy."""
    held = await fake_worker.lease("run", "workflow")
    for start in range(0, 9000, 500):
        timers = [StartTimer(f"g:1_d{n}", 2**42) for n in range(start, start + 500)]
        await engine.journal.first.send(Append(**held, position=1, known=0, effects=timers))
    await engine.redis.zunionstore(KEYS.timers, {KEYS.timers: 0})
    rounds = 1
    while await engine.journal.first.send(FireTimers()) != "none":
        rounds += 1
    assert (rounds, await engine.redis.llen(KEYS.responses + "run")) == (36, 9000)


async def test_nothing_is_reclaimed_just_after_a_gap_in_service(engine, fake_worker):
    """An outage expires every lease, so healthy workers need time to renew theirs."""
    held = await fake_worker.lease("run")
    await engine.redis.zadd(KEYS.leases, {"run": 0})
    await engine.redis.hset(KEYS.meta, "pulse", engine.journal.now() - 30_000)
    for _ in range(2):
        await engine.journal.first.send(ReclaimLeases())
    assert await engine.journal.first.send(RenewLeases([("run", held["token"], 0)])) == "renewed"


async def test_a_claim_takes_no_more_than_its_room_and_shares_it_oldest_first(engine, fake_worker):
    for n in range(150):
        engine.journal.first.post(Create(new_execution(f"e{n}", name=f"f{n % 50}"), Requester(), 0))
    await fake_worker.claim()
    assert [lease.id for lease in await fake_worker.claim(activity=2)] == ["e0", "e1"]
    fresh = Create(new_execution("fresh"), Requester(), 0)
    assert [lease.id for lease in await fake_worker.claim(fresh, activity=1, skip=["f2"])] == ["e3"]
    assert len(await fake_worker.claim(activity=500)) == 148


async def test_batches_are_bounded_and_a_renewal_goes_first(engine):
    creates = [
        engine.journal.first.send(Create(new_execution(f"e{n}"), Requester(), 0))
        for n in range(5 * MAX_WEIGHT)
    ]
    await engine.journal.first.send(RenewLeases([]), first=True)
    assert sum(create.done() for create in creates) == MAX_WEIGHT
    await creates[-1]


async def test_time_is_redis_time(url, monkeypatch):
    """A host with a wrong clock must not expire leases or fire timers early."""
    monkeypatch.setattr("journal.commit.time", lambda: 0)
    async with open_journal(url) as journal:
        await journal.first.send(Create(new_execution("run"), Requester(), 0))
        assert 0 <= journal.now() - (await journal.read.execution("run")).created < 60_000


async def test_tidying_drops_old_results_but_no_consumer_that_holds_entries(engine):
    """Nobody could claim the pending entries of a deleted consumer."""
    for n in range(1, 301):
        await engine.redis.xadd(KEYS.results, {"id": n}, id=f"{n}-0")
    await engine.redis.xgroup_create(KEYS.invocations, GROUP, "0", mkstream=True)
    await engine.redis.xadd(KEYS.invocations, {"function": "f"})
    await engine.redis.xreadgroup(GROUP, "holder", {KEYS.invocations: ">"})
    await engine.redis.xgroup_createconsumer(KEYS.invocations, GROUP, "gone")
    assert await engine.journal.first.send(TrimExpired(-1, 60_000, 60_000)) == "more"
    assert await engine.redis.xlen(KEYS.results) == 0
    consumers = await engine.redis.xinfo_consumers(KEYS.invocations, GROUP)
    assert [consumer["name"] for consumer in consumers] == ["holder"]


async def test_a_newer_format_is_left_alone(engine):
    await engine.journal.first.send(FireTimers())
    assert await engine.redis.hget(KEYS.meta, "format") == str(FORMAT)
    with pytest.raises(NewerFormat, match=f"format {FORMAT + 1}"):
        async with open_journal(engine.url) as running:
            await engine.redis.hset(KEYS.meta, "format", FORMAT + 1)
            await running.first.send(Create(new_execution("run"), Requester(), 0))
    with pytest.raises(NewerFormat, match="Upgrade Stele"):
        async with open_journal(engine.url):
            pass
    assert await engine.status() == {}


@pytest.mark.parametrize(
    ("options", "promise", "refused"),
    [
        (("--appendfsync", "always"), "Nothing is lost", False),
        (("--appendfsync", "everysec"), "may lose its last writes (appendfsync everysec)", False),
        (("--rename-command", "CONFIG", ""), "appendfsync is hidden", False),
        (("--appendonly", "no"), "Set appendonly to yes", True),
        (("--maxmemory-policy", "allkeys-lru"), "Set maxmemory-policy to noeviction", True),
    ],
)
async def test_a_redis_that_can_lose_everything_is_refused(tmp_path, options, promise, refused):
    with RedisServer(tmp_path, *options) as server:
        async with open_journal(server.url) as journal:
            assert promise in journal.first.durability.promise()
            journal.first.durability.require(allow_volatile=refused)
            if refused:
                with pytest.raises(SteleError, match="--allow-volatile"):
                    journal.first.durability.require(allow_volatile=False)


async def test_a_pause_holds_back_the_next_poll_even_in_the_same_batch(engine):
    journal = engine.journal
    for id in "a", "b":
        await journal.first.send(Create(new_execution(id, "external"), Requester(), 0))
    poll = LockTasks("poller", {"f": {}}, 1, 60_000)

    before, _, after = await asyncio.gather(
        journal.first.send(poll),
        journal.first.send(PublishCatalog(0, put={"limits": {"f": '{"paused":true}'}})),
        journal.first.send(poll),
    )
    assert before != after == []


async def test_a_queue_is_known_by_what_is_stored_and_not_by_its_name(engine, fake_worker):
    for id, partition in ("a1", "a"), ("a2", "a"), ("b1", "b"):
        new = new_execution(id)
        new.queue = "other begun"
        new.partition = partition
        await engine.journal.first.send(Create(new, Requester(), 0))
    [backlog] = await engine.read.backlogs()
    assert (backlog.function, backlog.waiting, backlog.begun) == ("f", 3, 0)
    assert await fake_worker.claim(activity=3, skip=["f"]) == []
    assert [lease.id for lease in await fake_worker.claim(activity=3)] == ["a1", "b1", "a2"]
    assert not await engine.redis.exists(KEYS.queue_info)
