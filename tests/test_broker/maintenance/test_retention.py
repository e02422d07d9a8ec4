"""Redis does not grow without end."""

import pytest
from redis.exceptions import OutOfMemoryError

from broker.catalog.registry import Registry
from broker.executions.rejection import Rejection
from broker.executions.requests import Invocation
from broker.maintenance.unused_code import UnusedCodeCollector
from journal.model.transitions import PurgeExpired, Requester
from tests.support.apps import ADD, API, ASK, activity, ms, realm, workflow
from tests.support.engine import KEYS, PATIENCE, until

TREE = workflow(
    "tree",
    """(depth, width) => {
        console.log("a line");
        const set = obelisk.createJoinSet({ name: "all" });
        set.submitDelay({ days: 1 });
        set.submit("topic:outside", [{}]);
        obelisk.stub(ext.askSubmit(set), { ok: "x".repeat(depth * 2e4) });
        for (let n = 0; n < width; n++) depth ? ext.treeSubmit(set, depth - 1, width) : ext.addSubmit(set, n, 1);
        for (let n = 0; n <= width; n++) set.joinNext();
        return Math.random() }""",
    "depth: u8; width: u32",
)
APP = ADD, ASK, TREE, '[[external_task]]\ntopic = "outside"'


async def purge(engine):
    rounds = 1
    while await engine.journal.first.send(PurgeExpired(0)) == "more":
        rounds += 1
    return rounds


async def test_after_retention_redis_has_the_keys_that_it_started_with(engine):
    code = "export const a = (_, ctx) => ctx.call('t:app/api.tree', [0, 1])"
    await engine.configure("retention", "1s")
    await engine.start(*APP, files=realm(code, a={"output": {}, "calls": [f"{API}.tree"]}))
    await engine.call("nothing")  # the streams, and each process's own keys, come with first use

    async def keys():
        own = KEYS.batch, KEYS.holder_notifications, KEYS.workers, KEYS.totals, KEYS.minutes
        return {key for key in await engine.redis.keys() if not key.startswith(own)}

    before = await keys()
    assert "ok" in await engine.call("tree", 2, 3) and "ok" in await engine.handle("ns.a")
    assert len(await keys()) > len(before) + 100

    async def back():
        return await keys() == before and not await engine.redis.xlen(KEYS.rejected)

    await until(back)


async def test_nothing_unfinished_or_recent_is_deleted(engine):
    brief = activity("brief", "() => 1", retention=ms(1))
    lasting = activity("lasting", "() => 1", retention={"days": 30})
    await engine.start(ADD, ASK, brief, lasting, workflow("flow", "() => [api.brief(), api.ask()]"))
    await engine.submit("flow")
    await engine.reach(waits_on="o:2-ask")
    await engine.call("add", 1, 2, id="recent")
    await engine.call("lasting", id="lasting")
    await engine.call("brief", id="brief")

    async def gone():
        return not await engine.status("brief")

    await until(gone)
    assert await engine.status("recent")
    await purge(engine)
    assert [bool(await engine.status(id)) for id in ("recent", "lasting", "run.o:1-brief_1")] == [
        False,
        True,
        True,
    ]
    await engine.answer("run", {"ok": 2}, "ask")
    assert await engine.outcome() == {"ok": [1, 2]}


async def test_a_large_tree_goes_in_batches_and_its_id_stays_taken_until_the_end(engine):
    """If the id were reused sooner, its new children would meet the old children's outcomes."""
    worker = await engine.start(*APP)
    first = await engine.call("tree", 0, 2000, id="run")
    await worker.stop()
    assert await engine.journal.first.send(PurgeExpired(0)) == "more"
    request = Invocation(function=f"{API}.tree", id="run", params=b"[0, 2000]")
    await engine.execution_service.submit(request, Requester(reply_to="me"))
    assert (await engine.reply("me"))["outcome"] == first

    assert await purge(engine) >= 4
    assert await engine.redis.keys("*run*") == []
    await engine.worker()
    assert (await engine.call("tree", 0, 2000, id="run"))["ok"] != first["ok"]


async def test_code_is_deleted_once_nothing_needs_it(engine):
    collector = UnusedCodeCollector(engine.journal, engine.registry)

    async def stored():
        for _ in range(2):
            await collector.sweep()
        return await engine.redis.hlen(KEYS.versions), await engine.redis.hlen(KEYS.sources)

    await engine.deploy(ADD, ASK, app="parts")
    await engine.start(workflow("x:y/z.flow", "() => [api.ask(), api.add(1, 2)]"))
    await engine.submit("x:y/z.flow")
    await engine.evicted()
    for version in "one", "two":
        await engine.deploy(activity("add", f"() => '{version}'"), app="parts")
    await engine.deploy(activity("x:y/z.other", "() => 'two'"))
    assert await stored() == (4, 3)  # the run keeps its own, and what that borrowed

    await engine.answer("run", {"ok": 0}, "ask")
    assert await engine.outcome() == {"ok": [0, 3]}
    await purge(engine)
    assert await stored() == (2, 1)
    assert await engine.call("add") == {"ok": "two"}


async def test_near_maxmemory_admission_stops_running_work_commits_and_all_resumes(engine, log):
    await engine.deploy(ADD, ASK, workflow("flow", "() => api.add(api.ask(), 1)"))
    used = (await engine.redis.info("memory"))["used_memory"]
    await engine.redis.config_set("maxmemory", used + (40 << 20))
    try:
        await engine.worker()
        for id in "run", "other":
            await engine.submit("flow", id=id)
            await engine.reach(id, state="waiting")
        await engine.redis.setrange("{stele}:ballast", 36 << 20, "x")
        await until(lambda: [entry for entry in log if "near its maxmemory" in entry["event"]])
        await engine.redis.config_set("maxmemory", 1)
        await engine.redis.hdel(KEYS.meta, "unlimited_until")
        with pytest.raises(OutOfMemoryError):
            await engine.redis.xadd(KEYS.invocations, {"function": "f"})
        with pytest.raises(Rejection, match="maxmemory"):
            await engine.execution_service.submit(
                Invocation(function=f"{API}.add", params=b"[1,2]"), Requester()
            )
        await engine.configure("retention", "1 day")
        assert (await Registry(engine.journal).refresh()).functions
        await engine.answer("run", {"ok": 1}, "ask")
        await engine.reach(state="waiting", waits_on="room in Redis")

        nearly_all = (await engine.redis.info("memory"))["used_memory"]
        await engine.redis.config_set("maxmemory", int(nearly_all / 0.95))
        assert await engine.outcome() == {"ok": 2}
        await engine.client.submit(f"{API}.add", [1, 1], id="early")  # for a read still blocked
        await engine.client.stub("other", {"ok": 5}, join_set="ask", timeout=PATIENCE)
        held = await engine.client.submit(f"{API}.add", [1, 1], id="held")
        awaited = await engine.client.execution("held")
        assert await (await engine.client.execution("other")).result(PATIENCE) == 6
        assert await engine.status("held") == {}

        await engine.redis.delete("{stele}:ballast")
        await engine.redis.config_set("maxmemory", used + (40 << 20))
        assert [await each.result(PATIENCE) for each in (held, awaited)] == [2, 2]
    finally:
        await engine.redis.config_set("maxmemory", 0)
