"""What the Python client sends is read, counts once, and leaves nothing behind."""

import asyncio
import gc
import threading

import pytest

from journal.journal import open_journal
from journal.model.transitions import FireTimers
from stele import AsyncClient, Client
from stele.errors import Rejected, Unreachable
from stele_core.errors import SteleError
from stele_core.tracing import traceparent
from tests.support.apps import ADD, API, ASK, HANG, workflow
from tests.support.engine import KEYS, PATIENCE, until
from tests.support.redis_server import Proxy
from tests.support.topologies import Sentinels, admin, wait_for

F = f"{API}.add"
ONCE = workflow("once", "() => api.ask()")
TWICE = workflow("twice", "() => [api.ask(), api.ask()]")
OLDER_PRODUCER = (
    *("ACL", "SETUSER", "older", "reset", "on", ">secret"),
    *("(+xadd ~{stele*}:invocations)", "(+blpop +blmpop ~{stele*}:reply:*)"),
)


async def create_engine(url, shards):
    async with open_journal(f"{url}?shards={shards}") as journal:
        await journal.first.send(FireTimers())


@pytest.mark.parametrize("shards", [1, 2, 5])
async def test_the_wrong_number_of_shards_raises_and_nothing_is_sent(url, shards):
    await create_engine(url, 3)
    async with AsyncClient(f"{url}?shards={shards}") as client:
        for number in range(20):  # so that each shard is tried
            with pytest.raises(Rejected, match=r"End the URL with \?shards=3") as raised:
                await client.submit(F, [1, 2], id=f"run-{number}")
    assert raised.value.code == "wrong_shard"
    async with open_journal(f"{url}?shards=3") as journal:
        assert (await journal.read.counts())["undispatched"] == 0
        assert await journal.stray_invocations() == {}


async def test_before_there_is_an_engine_the_first_client_fixes_the_number(url):
    async with AsyncClient(f"{url}?shards=5") as first, AsyncClient(url) as second:
        await first.submit_many(F, [[1, 2]] * 20)
        with pytest.raises(Rejected, match=r"\?shards=5"):
            await second.submit(F, [1, 2])
    with pytest.raises(SteleError, match=r"A client has already sent .*\?shards=5"):
        await create_engine(url, 3)
    await create_engine(url, 5)


async def test_a_producer_with_only_xadd_and_blmpop_works_on_one_shard(engine):
    await engine.start(ADD)
    await engine.redis.execute_command(*OLDER_PRODUCER)
    url = engine.url.replace("//", "//older:secret@")
    async with AsyncClient(url) as client:
        assert await client.call(F, [1, 2], timeout=PATIENCE) == 3
    async with AsyncClient(f"{url}?shards=3") as client:
        with pytest.raises(Unreachable, match=r"rights that docs/reference/invoking\.md lists"):
            await client.submit(F, [1, 2])
    await engine.redis.acl_deluser("older")


@pytest.mark.parametrize("lost", [b"XADD", b"BLMPOP"])
async def test_a_resent_answer_counts_once_and_a_repeated_one_is_refused(engine, lost):
    await engine.start(ASK, TWICE)
    await engine.submit("twice")
    async with Proxy(engine.url) as proxy, AsyncClient(proxy.url) as client:
        proxy.lose_reply_to(lost)
        await client.stub("run", {"ok": "yes"}, join_set="ask", timeout=PATIENCE)
        assert proxy.lost == 1
        with pytest.raises(Rejected) as raised:
            await client.stub("run", {"ok": "yes"}, join_set="ask")
        assert raised.value.code == "conflict"
        await client.stub("run", {"ok": "no"}, join_set="ask")
    assert await engine.outcome() == {"ok": ["yes", "no"]}


async def test_equal_answers_count_once_for_each_key(engine):
    await engine.start(ASK, TWICE)
    await engine.submit("twice")
    for key in "ada", "ada":
        await engine.client.stub("run", {"ok": "yes"}, join_set="ask", key=key)
    await engine.reach("run.o:2-ask_1", state="waiting")
    await engine.client.stub("run", {"ok": "yes"}, join_set="ask", key="bo")
    assert await engine.outcome() == {"ok": ["yes", "yes"]}


async def test_many_polls_make_one_waiter_and_one_reply(engine, monkeypatch):
    await engine.start(ASK, ONCE)
    await engine.submit("once")
    async with AsyncClient(engine.url) as client:
        channel, replies = client._channels._by_shard[0], []
        deliver = channel._deliver

        async def count(popped, are_outcomes):
            replies.extend(popped)
            await deliver(popped, are_outcomes)

        monkeypatch.setattr(channel, "_deliver", count)
        kept = [await client.execution("run") for _ in range(3)]
        for _ in range(200):
            with pytest.raises(TimeoutError):
                await (await client.execution("run")).outcome(timeout=0)

        async def all_were_read():
            return not await engine.redis.xlen(KEYS.invocations)

        await until(all_were_read)
        gc.collect()
        assert len(channel._waiting) == len(kept)
        await engine.answer("run", {"ok": "yes"}, "ask")
        assert [await handle.result(PATIENCE) for handle in kept] == ["yes"] * 3
        assert len(replies) == 1
        assert not channel._waiting and not channel._awaits


async def test_a_call_that_is_repeated_after_its_timeout_is_sent_once(engine):
    await engine.deploy(ADD)
    for number in range(20):
        # A traced program makes each call in a span of its own.
        span = f"00-{'a' * 32}-{number:016x}-01" if number else None
        with traceparent.using(span), pytest.raises(TimeoutError):
            await engine.client.call(F, [1, 2], id="run", timeout=0)
    assert await engine.redis.xlen(KEYS.invocations) == 1
    await engine.worker()
    assert await engine.client.call(F, [1, 2], id="run") == 3
    with pytest.raises(Rejected, match="other params"):
        await engine.client.call(F, [2, 2], id="run")


async def test_the_acknowledgement_of_a_cancel_is_not_taken_for_the_outcome(engine):
    await engine.start(HANG)
    await engine.submit("hang")
    await engine.reach(state="running")
    handle = await engine.client.execution("run")
    await engine.client.cancel("run")
    assert (await handle.outcome(PATIENCE))["execution_failed"]["kind"] == "cancelled"


async def test_a_blocking_client_that_is_dropped_frees_its_thread(url):
    def use_and_drop():
        before = set(threading.enumerate())
        handle = Client(url).submit(F, [1, 2])
        [thread] = [each for each in set(threading.enumerate()) - before if each.name == "stele"]
        gc.collect()
        assert thread.is_alive()
        del handle
        wait_for(lambda: not thread.is_alive())

    await asyncio.to_thread(use_and_drop)


async def test_under_sentinel_a_producer_that_cannot_wait_for_replicas_is_told(tmp_path):
    with Sentinels(tmp_path) as group:
        admin(group.primary).execute_command(*OLDER_PRODUCER)
        async with AsyncClient(group.url.replace("//", "//older:secret@")) as client:
            with pytest.raises(Unreachable, match="wait for replicas"):
                await client.submit(F, [1, 2])
        assert not admin(group.primary).exists(KEYS.invocations)
