"""An engine with several shards."""

import itertools
import json
from zlib import crc32

import pytest

from broker.catalog.changes import CatalogChange
from journal.journal import open_journal
from journal.read.listing import Filter
from stele_core import ids
from stele_core.errors import SteleError
from stele_core.redis.sharding import shard_of, tag_of
from tests.support import python_apps
from tests.support.apps import ADD, API, ASK, HANG, activity, workflow
from tests.support.engine import engine_at, until
from workers.capacity.slots import Slots


@pytest.fixture
async def engine(url, tmp_path, log):
    async with engine_at(f"{url}?shards=3", tmp_path) as engine:
        yield engine
    await engine.redis.aclose()


def id_on(shard):
    return next(id for n in range(99) if crc32((id := f"run-{n}").encode()) % 3 == shard)


@pytest.mark.parametrize("root", ["order.7", "Delayed", "E_" + "0A" * 13, "x" * 26])
def test_a_tree_stays_on_one_shard(root):
    child = ids.member_id(root, "n:a/b_1")
    family = root, child, ids.member_id(root, "g:1_d1"), ids.member_id(child, "o:2-x_d1")
    assert {shard_of(id, 61) for id in family} == {crc32(root.encode()) % 61}


async def test_an_entry_goes_anywhere_without_an_id_and_to_one_stream_with_it(engine):
    await engine.start(ADD)

    async def send(shard, **more):
        fields = {"function": f"{API}.add", "params": "[1, 2]", "reply_to": "me", **more}
        await engine.redis.xadd(f"{tag_of(shard)}:invocations", fields)
        return json.loads(await until(lambda: engine.redis.lpop(f"{tag_of(shard)}:reply:me")))

    for shard in range(3):
        reply = await send(shard)
        assert (reply["outcome"], shard_of(reply["id"], 3)) == ({"ok": 3}, shard)
    rejected = (await send(0, id=id_on(2)))["outcome"]["rejected"]
    assert rejected["code"] == "wrong_shard" and "{stele.2}:invocations" in rejected["message"]


async def test_the_number_of_shards_is_fixed(engine, url):
    await engine.deploy(ADD)
    with pytest.raises(SteleError, match=r"\?shards=3"):
        await open_journal(url).__aenter__()


async def test_lists_span_the_shards_in_order(engine):
    await engine.start(HANG, concurrency=0)
    names = [f"run-{n}" for n in range(12)]
    for name in names:
        await engine.submit("hang", id=name)
    assert [each.id async for each in engine.journal.listing.each(Filter(), page_size=2)] == names[
        ::-1
    ]
    assert [each.id async for each in engine.journal.listing.each(Filter(), "run-5")] == names[
        4::-1
    ]
    assert [each.waiting for each in await engine.read.backlogs()] == [12]


async def test_a_workflow_starts_others_on_its_own_shard(engine):
    code = f"""(id) => {{
        try {{ obelisk.schedule(id ||= obelisk.executionIdGenerate(), "{API}.add", [1, 2]) }}
        catch (error) {{ return error.message }}
        return id;
    }}"""
    await engine.start(ADD, workflow("flow", code, "id: string"))
    started = await engine.call("flow", "", id=id_on(1))
    assert await engine.outcome(started["ok"]) == {"ok": 3}
    assert "another shard" in (await engine.call("flow", id_on(0), id=id_on(2)))["ok"]


async def test_a_deploy_that_reached_only_the_first_shard_is_completed_by_a_worker(engine):
    await engine.start(ADD)
    change = CatalogChange(await engine.registry.refresh())
    change.functions.clear()
    await engine.journal.first.send(change.step(0))

    async def is_gone():
        return not await engine.redis.exists("{stele.1}:catalog", "{stele.2}:catalog")

    await until(is_gone)


async def test_one_slot_serves_every_shard_and_one_run_at_a_time(engine):
    span = "async () => { const t = Date.now(); await new Promise((r) => setTimeout(r, 3)); return [t, Date.now()] }"
    await engine.start(activity("span", span), concurrency=1)
    runs = await engine.client.submit_many(f"{API}.span", [[]] * 30)
    spans = sorted([await run.result(30) for run in runs])
    assert all(a[1] <= b[0] for a, b in itertools.pairwise(spans))


def test_a_busy_shard_does_not_keep_a_slot_from_the_others():
    class Shard:
        def request_batch(self):
            pass

    slots, (busy, other) = Slots(32), (Shard(), Shard())
    assert (slots.offer(busy, 1), slots.offer(other, 1)) == (1, 0)
    slots.settle(busy, 1, 0)
    slots.settle(other, 0, 0)
    assert (slots.offer(busy, 1), slots.offer(other, 1)) == (0, 1)


async def test_a_python_app_runs_on_every_shard_and_its_limits_must_be_per_shard(engine):
    code = "@app.activity({})\nasync def one() -> int: return 1"
    with pytest.raises(SteleError, match="Add limit_per_shard=True"):
        await python_apps.serve(engine, code.format("concurrency=2"))
    await python_apps.serve(engine, code.format("concurrency=2, limit_per_shard=True"))
    for shard in range(3):
        assert await python_apps.call(engine, "one", id=id_on(shard)) == {"ok": 1}


async def test_state_and_streams_are_read_from_their_own_shard(engine):
    code = """
        @app.workflow
        async def say(word: str) -> None:
            stele.emit(word)
            stele.set_state(word)
        """
    await python_apps.serve(engine, code)
    client = engine.client
    words = [id_on(shard) for shard in range(3)]
    for id in words:
        await client.submit("shop.say", [id], id=id)
        assert [item.value async for item in client.stream(id, timeout=30)] == [id]
        assert await client.state(id) == id
        assert f"/{id}/stream?signature=" in await client.stream_url(id)
    assert [status["id"] for status in await client.list()] == words[::-1]


async def test_open_stubs_are_paged_over_all_shards_oldest_first(engine):
    await engine.start(ASK, workflow("flow", "() => api.ask()"))
    for number in range(8):
        await engine.submit("flow", id=f"run-{number}")
        await engine.reach(f"run-{number}.o:1-ask_1", state="waiting")
    whole = await engine.journal.waiting.page("stub", 0, 50)
    times = [wait.since for wait in whole.waits]
    assert (whole.total, len(times), times) == (8, 8, sorted(times))
    for start in range(10):
        page = await engine.journal.waiting.page("stub", start, 3)
        assert page.waits == whole.waits[start : start + 3]
