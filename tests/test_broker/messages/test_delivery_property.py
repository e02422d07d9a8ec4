"""Every acknowledged message is received once and in order, or is among the rejected entries."""

import asyncio
import contextlib
import json
import random

import pytest
import redis

from journal.model.keys import GROUP
from tests.support.engine import KEYS, engine_at, until
from tests.support.python_apps import serve

ACTORS = 6
MESSAGES = 60  # for each

APP = """
from dataclasses import dataclass

@dataclass
class Item:
    n: int
    then: str  # how the actor waits next, or how its run ends

@app.activity
async def work() -> None:
    pass

async def next_item(how):
    if how == "timeout":
        return await stele.receive(timeout=0.002)
    if how == "poll":
        return await stele.receive(timeout=0)
    if how in ("sleep", "step"):
        receive = asyncio.create_task(stele.receive())
        rival = asyncio.create_task(work() if how == "step" else asyncio.sleep(0.002))
        await asyncio.wait([receive, rival], return_when=asyncio.FIRST_COMPLETED)
        rival.cancel()
        return None if receive.cancel() else receive.result()
    if how == "wait_for":
        try:
            return await asyncio.wait_for(stele.receive(), 0.002)
        except TimeoutError:
            return None
    return await stele.receive()

@app.workflow(messages=[Item])
async def actor(seen: list[int]) -> list[int]:
    how = "wait"
    while True:
        while (item := await next_item(how)) is None:
            how = "wait"
        seen.append(item.n)
        how = item.then
        if how.endswith("listening"):  # it ends with a receive open
            listener = asyncio.create_task(stele.receive())
            await asyncio.sleep(0)
            await stele.receive(timeout=-3600)
            if listener.done():
                seen.append(listener.result().n)
        if how.startswith("continue"):
            stele.continue_as_new(seen)
        if how.startswith("return"):
            return seen
"""
WAITS = ["wait", "timeout", "poll", "sleep", "step", "wait_for"]
ENDINGS = ["continue", "return", "continue listening", "return listening"]


async def produce(engine, id, rng):
    """Stores an actor's messages in order, and some twice, without waiting for their replies."""
    for n in range(MESSAGES):
        then = None if rng.random() < 0.1 else rng.choice(WAITS * 2 + ENDINGS)  # None does not fit
        entry = {"action": "send", "id": id, "name": "Item", "key": n, "reply_to": f"{id}/{n}"}
        entry["value"] = json.dumps({"n": n, "then": then})
        if rng.random() < 0.7:
            entry |= {"function": "shop.actor", "params": "[[]]"}
        copies = 2 if rng.random() < 0.2 else 1
        while copies:
            with contextlib.suppress(redis.ConnectionError):
                await engine.redis.xadd(KEYS.invocations, entry)
                copies -= 1
        await asyncio.sleep(rng.choice([0, 0, 0.002, 0.01, 0.1]))


async def acknowledged(engine, id):
    """The numbers of the messages whose sender was told that they are in the inbox."""
    numbers = []
    for n in range(MESSAGES):
        replies = await engine.redis.lrange(f"{KEYS.reply}{id}/{n}", 0, -1)
        outcomes = [json.loads(reply)["outcome"] for reply in replies]
        assert outcomes
        if {"ok": None} in outcomes:
            numbers.append(n)
        else:
            assert outcomes[0]["rejected"]["code"] in ("conflict", "unknown_execution")
    return numbers


async def recover(engine):
    """Does at once what would follow a crash after five seconds."""
    await engine.lapse_leases()
    for entry in await engine.redis.xpending_range(KEYS.invocations, GROUP, "-", "+", 1000):
        ids = [entry["message_id"]]
        await engine.redis.xclaim(KEYS.invocations, GROUP, "crashed", 0, ids, idle=60_000)


async def disturb(engine, worker, rng):
    for _ in range(2):
        successor = await serve(engine, APP)
        await asyncio.sleep(rng.random() / 20)
        await worker.crash()
        await recover(engine)
        worker = successor
        await asyncio.sleep(rng.random() / 20)
        # As after a failover, replies are lost, and every workflow in memory is replayed.
        worker.journal.first.server.address.generation += 1
        await engine.redis.client_kill_filter(_type="normal", skipme=True)
        await engine.redis.connection_pool.disconnect(inuse_connections=False)


async def finish(engine, id):
    """Ends an actor's last run, so that all that it has received is in the results stream."""
    number = MESSAGES
    while True:
        value = {"n": number, "then": "return"}
        await engine.client.send(id, "Item", value, function="shop.actor", params=[[]])

        async def is_idle():
            found = await engine.read.execution(id)
            waits = found.receives and not found.receives[0].due and len(found.receives) == 1
            return not found.unread and (waits or found.state == "finished") and found

        if (await until(is_idle)).state == "finished":
            return
        number += 1


async def check_delivery(engine, ids):
    await asyncio.gather(*(finish(engine, id) for id in ids))
    results = [fields for _, fields in await engine.redis.xrange(KEYS.results)]
    entries = [fields for _, fields in await engine.redis.xrange(KEYS.rejected)]
    for id in ids:
        outcomes = [json.loads(fields["outcome"]) for fields in results if fields["id"] == id]
        assert not any("err" in outcome for outcome in outcomes)
        received = [n for outcome in outcomes for n in outcome.get("ok", ()) if n < MESSAGES]
        assert received == sorted(received)
        rejected = [
            json.loads(entry["value"])["n"]
            for entry in entries
            if entry["id"] == id and "key" not in entry  # the others were never acknowledged
        ]
        accounted_for = sorted(n for n in received + rejected if n < MESSAGES)
        assert accounted_for == await acknowledged(engine, id)
        assert len(received) > MESSAGES / 3


@pytest.fixture
async def engine(url, tmp_path, log):
    """One that outlasts the loss of its connections."""
    async with engine_at(url, tmp_path) as engine:
        yield engine
        await engine.close()
        await engine.check_invariants()
        await engine.redis.aclose()


@pytest.mark.parametrize("seed", [1])
async def test_no_race_loses_repeats_or_reorders_a_message(engine, seed):
    worker = await serve(engine, APP)
    await engine.worker(0)  # a second dispatcher
    ids = [f"actor-{number}" for number in range(ACTORS)]
    producers = [produce(engine, id, random.Random(f"{seed} {id}")) for id in ids]
    await asyncio.gather(*producers, disturb(engine, worker, random.Random(seed)))
    await check_delivery(engine, ids)
