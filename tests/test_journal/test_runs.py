"""Continuing as new, with a test playing the worker."""

import asyncio

import pytest
from msgspec.structs import replace

from journal.model.transitions import (
    Append,
    ContinueAsNew,
    Create,
    EndAttempt,
    FollowUp,
    PublishCatalog,
    PurgeExpired,
    Requester,
    RunRequest,
    SendMessage,
    StartChild,
)
from stele_core import ids
from tests.support.engine import KEYS, until
from tests.support.transitions import EVENT, OK, FakeWorker, new_execution

FLOW = replace(new_execution("run", "workflow"), on_cancel="throw")


@pytest.fixture
def worker(engine):
    return FakeWorker(engine)


async def begin(worker, new=FLOW, revision=0):
    [lease] = await worker.claim(Create(new, Requester(), revision), workflow=1)
    return lease


def held(lease):
    return {"id": lease.id, "token": lease.token}


async def roll_over(worker, lease, new=FLOW):
    """Returns the next run's lease, if it is granted at once."""
    leases = await worker.claim(ContinueAsNew(**held(lease), new=new), workflow=1)
    return leases[0] if leases else None


async def purge(engine):
    while await engine.journal.first.send(PurgeExpired(0)) == "more":
        pass


async def test_a_late_write_for_the_previous_run_changes_nothing(engine, worker):
    first = await begin(worker)
    second = await roll_over(worker, first)
    assert (second.created.run, second.unstarted) == (2, True)
    late = [
        Append(**held(first), position=1, known=0, events=[EVENT]),
        ContinueAsNew(**held(first), new=FLOW),
        EndAttempt(**held(first), result=OK),
    ]
    assert await asyncio.gather(*map(engine.journal.first.send, late)) == ["lease_lost"] * 3
    assert len(await engine.events()) == 1
    assert (await engine.read.execution("run")).state == "running"


async def test_an_earlier_run_is_deleted_with_its_children_while_the_next_goes_on(engine, worker):
    lease = await begin(worker)
    labels = set()
    for _ in range(3):
        labels.add(lease.created.run_label)
        id = ids.child_id("run", ids.child_member("g:1", 1, lease.created.run_label))
        start = Append(**held(lease), effects=[StartChild(new_execution(id))])
        [child] = await worker.claim(start, activity=1)
        await engine.journal.first.send(EndAttempt(**held(child), result=OK))
        lease = await roll_over(worker, lease)
        assert await engine.read.execution(id)
        await purge(engine)
        assert sorted(await engine.redis.keys("*:run*")) == [
            KEYS.history + "run",
            KEYS.execution + "run",
        ]
    assert (len(labels), lease.created.run) == (3, 4)


async def test_an_id_is_freed_only_with_all_its_runs_and_repeats_no_label(engine, worker):
    labels = set()
    for _ in range(2):
        first = await begin(worker, replace(FLOW, retention_ms=3_600_000))
        second = await roll_over(worker, first)
        labels.add(second.created.run_label)
        await engine.journal.first.send(EndAttempt(**held(second), result=OK))
        await purge(engine)
        assert await engine.redis.keys("*:run*") == []
    assert len(labels) == 2


async def test_a_cancel_passes_to_the_next_run_only_once(engine, worker):
    first = await begin(worker)
    await engine.journal.first.send(Append(**held(first), events=[EVENT]))
    await engine.cancel()
    assert await engine.journal.first.send(ContinueAsNew(**held(first), new=FLOW)) == "lease_lost"
    [replayed] = await worker.claim(workflow=1)
    second = await roll_over(worker, replayed)
    assert (second.created.run, second.cancel) == (2, "throw")
    assert await roll_over(worker, second) is None
    assert (await engine.status())["outcome_kind"] == "cancelled"


async def test_it_keeps_its_permit_and_uses_no_rate_unless_its_key_changes(engine, worker):
    limits = '{"at_once":1,"keyed":true,"rate":{"count":1,"per_ms":60000}}'
    await engine.journal.first.send(PublishCatalog(0, put={"limits": {"f": limits}}))
    revision = await engine.read.revision()
    on_a = replace(FLOW, queue="f turns", partition="a")
    on_b = replace(on_a, partition="b")
    lease = await begin(worker, on_a, revision)
    await begin(worker, replace(on_b, id="other"), revision)
    lease = await roll_over(worker, lease, on_a)
    assert await engine.redis.smembers(KEYS.permits + "f a") == {"run"}
    assert await roll_over(worker, lease, on_b) is None
    assert await engine.redis.smembers(KEYS.permits + "f a") == set()
    assert (await engine.status())["state"] == "queued"


async def test_it_waits_while_redis_is_full_until_earlier_runs_are_deleted(engine, worker):
    limit = (await engine.redis.info("memory"))["used_memory"] + (16 << 20)
    await engine.redis.config_set("maxmemory", limit)
    try:
        lease = await begin(worker)
        line = '{"level":"info","message":"%s"}' % ("x" * 200_000)
        for _ in range(200):
            step = ContinueAsNew(**held(lease), new=FLOW, logs=[line])
            if not (leases := await worker.claim(step, workflow=1)):
                break
            [lease] = leases
        assert (await engine.status())["waits_on"] == "room in Redis"
        assert (await engine.redis.info("memory"))["used_memory"] < 0.9 * limit
        await purge(engine)
        assert await until(lambda: worker.claim(FollowUp(), workflow=1))
    finally:
        await engine.redis.config_set("maxmemory", 0)


async def start_or_send(worker):
    step = SendMessage(
        "run", "Ping", "{}", {"f": True}, Requester(), 0, start=RunRequest(FLOW, "[]")
    )
    [lease] = await worker.claim(step, workflow=1)
    return lease


async def test_a_run_that_begins_while_the_last_is_being_deleted_is_left_alone(engine, worker):
    send = engine.journal.first.send
    first = await begin(worker)
    children = [StartChild(new_execution(f"run.g:1_{number}")) for number in range(1, 701)]
    leases = await worker.claim(Append(**held(first), effects=children), activity=700)
    await asyncio.gather(*(send(EndAttempt(**held(lease), result=OK)) for lease in leases))
    await send(EndAttempt(**held(first), result=OK))
    assert await send(PurgeExpired(0)) == "more"

    second = await start_or_send(worker)
    await purge(engine)
    assert second.created.run == 2
    assert await engine.redis.keys(KEYS.execution + "*") == [KEYS.execution + "run"]
    assert len(await engine.events()) == 1


async def test_an_answer_that_is_sent_again_across_runs_counts_once(engine, worker):
    async def answer(key):
        fields = {"id": "run", "join_set": "ask", "outcome": '{"ok":1}', "key": key}
        assert (await engine.send(action="stub", **fields))["outcome"] == {"ok": None}
        return await engine.redis.hget(KEYS.early_answers + "run", "ask kept")

    await engine.worker(0)
    first = await begin(worker, revision=await engine.read.revision())
    assert await answer("a") == "1"
    await roll_over(worker, first)
    assert await answer("a") == "1"
    assert await answer("b") == "2"
