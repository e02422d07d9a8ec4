"""The Python clients."""

import asyncio
import math
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from stele import AsyncClient, Client
from stele.errors import Failed, Rejected, Unreachable
from tests.support.apps import ADD, API, ASK, HANG, activity, workflow, write_app
from tests.support.engine import KEYS, until
from tests.support.redis_server import Proxy, free_port

F = f"{API}.add"


async def test_each_kind_of_outcome(engine):
    await engine.start(ADD, HANG, activity("no", "() => { throw 'no' }", max_retries=0))
    client = engine.client
    assert await client.call(F, {"a": 1, "b": 2}) == 3
    with pytest.raises(Failed, match="failed: 'no'") as failed:
        await client.call(".../api.no")
    assert (failed.value.error, failed.value.kind) == ("no", None)
    with pytest.raises(Rejected, match="Expected 2 params") as rejected:
        await client.call(F)
    assert rejected.value.code == "invalid_params"

    hanging = await client.submit(".../api.hang")
    with pytest.raises(TimeoutError):
        await hanging.result(timeout=0.01)
    await client.cancel(hanging.id)
    for execution in hanging, await client.execution(hanging.id):
        with pytest.raises(Failed, match="cancelled"):
            await execution.result()


async def test_at_needs_a_time_zone(engine):
    await engine.start(ADD)
    with pytest.raises(ValueError, match="time zone"):
        await engine.client.submit(F, [1, 2], at=datetime(2999, 1, 1))
    await engine.submit("add", 1, 2, at=datetime(2999, 1, 1, tzinfo=UTC))
    assert (await engine.status())["due"] == "2999-01-01T00:00:00.000Z"


async def test_hundreds_of_waiting_callers_share_a_few_connections(engine):
    await engine.start(ADD)
    async with AsyncClient(engine.url + "?client_name=many") as client:
        values = await asyncio.gather(*(client.call(F, [n, n]) for n in range(500)))
        assert sum(c["name"] == "many" for c in await engine.redis.client_list()) <= 4
    assert values == list(range(0, 1000, 2))


async def test_replies_that_nobody_waits_for_do_not_pile_up(engine):
    await engine.start(ADD)
    await engine.client.submit_many(F, [(1, 1)] * 200)
    await engine.call("add", 1, 1)

    async def drained():
        return await engine.redis.xlen(KEYS.results) == 201 and not await engine.redis.keys(
            KEYS.reply + "*"
        )

    await until(drained)
    assert len(engine.client._channels._by_shard[0]._waiting) == 0


@pytest.mark.parametrize("command", [b"XADD", b"BLMPOP"])
async def test_a_lost_reply_neither_repeats_the_work_nor_loses_the_outcome(engine, command):
    await engine.start(ADD)
    async with Proxy(engine.url) as proxy, AsyncClient(proxy.url) as client:
        proxy.lose_reply_to(command)
        assert await client.call(F, [1, 2], timeout=30) == 3
        assert proxy.lost == 1
    assert await engine.redis.xlen(KEYS.results) == 1


async def test_an_unreachable_redis_is_one_line_with_no_password(monkeypatch):
    monkeypatch.setattr("stele.client.channel.RETRY_SECONDS", 0)
    async with AsyncClient(f"redis://:hunter2@127.0.0.1:{free_port()}") as client:
        with pytest.raises(Unreachable) as raised:
            await client.submit(F)
    assert "127.0.0.1" in str(raised.value) and "hunter2" not in str(raised.value)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_blocking_client_is_shared_by_threads_and_survives_a_fork(shell, url):
    shell.worker(
        "--deploy", write_app(shell.folder / "app", ADD, ASK, workflow("flow", "() => api.ask()"))
    )
    with Client(url) as client:
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(lambda n: client.call(F, [n, 1]), range(50))) == list(range(1, 51))
        many = client.submit_many(F, ((n, 0) for n in range(3)), ids="abc")
        assert [(e.id, e.result()) for e in many] == [("a", 0), ("b", 1), ("c", 2)]

        flow = client.submit(".../api.flow", id="run")
        child = multiprocessing.get_context("fork").Process(
            target=lambda: client.stub("run", {"ok": "forked"}, join_set="ask")
        )
        child.start()
        child.join()
        assert flow.outcome(30) == client.execution("run").outcome() == {"ok": "forked"}


def test_a_new_program_waits_for_the_address_of_the_private_redis(tmp_path, monkeypatch, url):
    private = tmp_path / "url"
    monkeypatch.delenv("STELE_REDIS_URL", raising=False)
    monkeypatch.setattr("stele.client.redis_url.PRIVATE_URL", private)
    monkeypatch.setattr("stele.client.redis_url._START_DEADLINE", 0)
    with pytest.raises(Unreachable, match="There is no Redis"):
        Client()
    monkeypatch.setattr("stele.client.redis_url._START_DEADLINE", math.inf)
    monkeypatch.setattr("stele.client.redis_url.sleep", lambda _: private.write_text(url))
    with Client() as client:
        assert client.submit(F, id="early").id == "early"


async def test_a_new_program_waits_for_the_private_redis_to_listen(tmp_path, monkeypatch):
    private = tmp_path / "url"
    private.write_text(f"redis://127.0.0.1:{free_port()}")
    monkeypatch.setattr("stele.client.redis_url.PRIVATE_URL", private)
    monkeypatch.setattr("stele.client.channel.RETRY_SECONDS", 0)
    monkeypatch.setattr("stele.client.redis_url._START_DEADLINE", math.inf)
    async with AsyncClient(private.read_text()) as client:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.submit(F), 0.2)


async def test_a_message_or_a_cancel_is_refused_if_its_id_is_of_another_function(engine):
    await engine.start(ADD)
    async with AsyncClient(engine.url) as client:
        await client.call(F, [1, 2], id="sum")
        assert await client.function_of("sum", None) == F
        with pytest.raises(Rejected, match=f"is an execution of {F}, and not of"):
            await client.send("sum", "Approve", of="shop.checkout")
        with pytest.raises(Rejected, match=f"is an execution of {F}, and not of"):
            await client.cancel("sum", of="shop.checkout")
