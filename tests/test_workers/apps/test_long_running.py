"""Messages, state, streams, tags and continue-as-new together, on a real worker."""

import asyncio

import redis

from stele import AsyncClient
from stele_core.redis.sharding import shard_of
from tests.support.engine import PATIENCE, engine_at
from tests.support.python_apps import serve

APP = """
from dataclasses import dataclass

@dataclass
class Item:
    text: str

@dataclass
class Go:
    pass

@app.workflow(messages=[Item, Go])
async def relay(seen: list[str]) -> list[str]:
    if not seen:
        stele.set_state("set by the first run")
        stele.set_tags(first="yes")
        await stele.receive(Go)
    item = await stele.receive(Item)
    if item.text == "end":
        return seen
    stele.emit(item.text)
    stele.continue_as_new([*seen, item.text])
"""


async def send(client, id, *texts):
    start = {"function": "shop.relay", "params": [[]], "tags": {"id": id}}
    for text in texts:
        await client.send(id, "Item", {"text": text}, **start, timeout=PATIENCE)


async def test_everything_carries_over_a_continue_on_every_shard(url, tmp_path, log):
    ids = {shard_of(f"r{number}", 3): f"r{number}" for number in range(30)}
    assert len(ids) == 3
    async with engine_at(f"{url}?shards=3", tmp_path) as engine:
        await serve(engine, APP)
        client = engine.client
        for id in ids.values():
            await send(client, id, "a", "b", "end")
            await client.send(id, "Go")
            assert [item.value async for item in client.stream(id, timeout=PATIENCE)] == ["a", "b"]
            assert await engine.outcome(id) == {"ok": ["a", "b"]}
            assert await client.state(id) == "set by the first run"
            assert [run.run for run in await engine.read.earlier_runs(id, 3, 10)] == [2, 1]
            [listed] = await client.list(tags={"id": id})
            assert (listed["run"], listed["tags"]) == (3, {"id": id, "first": "yes"})


async def test_params_too_large_to_continue_lose_nothing_and_can_be_retried(engine):
    await serve(engine, APP)
    await engine.configure("value_limit", "2KiB")
    texts = ["a" * 1500, "b" * 1500]
    await send(engine.client, "run", *texts, "end")
    await engine.client.send("run", "Go")
    failure = (await engine.outcome())["execution_failed"]
    assert failure["kind"] == "value_too_large"
    assert "cannot continue as new at " in failure["reason"] and "value_limit" in failure["reason"]

    await engine.configure("value_limit", "1MiB")
    await engine.retry_service.retry("run")
    assert await engine.outcome() == {"ok": texts}


async def test_concurrent_sends_keep_their_order_through_a_lost_connection(engine):
    await serve(engine, APP)
    await send(engine.client, "run", "first")
    texts = [str(number) for number in range(20)]
    async with AsyncClient(engine.url) as client:
        await client.send("run", "Go")
        connection = client._channels.of("run")._send_connection
        write = connection.write
        writes = []

        async def lose_first_write(commands):
            writes.append(commands)
            if len(writes) == 1:
                await connection.close()
                raise redis.ConnectionError
            return await write(commands)

        connection.write = lose_first_write
        await asyncio.gather(*(send(client, "run", text) for text in [*texts, "end"]))
    assert await engine.outcome() == {"ok": ["first", *texts]}
    assert len(writes) <= 3  # those that wait share a round trip
