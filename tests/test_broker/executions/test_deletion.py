"""Deleting a tree on request leaves nothing of it in Redis, and harms nothing else."""

import asyncio
import json
from unittest import mock

import pytest

from broker.executions.deletion import DeletionService
from broker.executions.rejected_entries import drop_rejected
from broker.executions.rejection import Rejection
from broker.executions.requests import Invocation
from journal.journal import open_journal
from journal.model.transitions import (
    Create,
    LockTasks,
    Offer,
    Requester,
    SweepCopies,
    TrimExpired,
)
from journal.read.listing import Filter
from journal.redis import migration
from stele_core.durations import DAY
from stele_core.errors import SteleError
from tests.support.apps import ADD, API, ASK, activity, workflow
from tests.support.engine import KEYS, engine_at, until
from tests.support.every_kind import PYTHON, run_every_kind, start_every_kind
from tests.support.python_apps import serve as serve_app
from tests.support.server import TOPICS
from tests.support.stored_data import FORMATS, engine_on
from tests.support.transitions import FakeWorker, new_execution

MARKER = "zq7marker"
ECHO = activity("echo", "(text) => text", "text: string")
WIDE = workflow(
    "wide",
    """() => {
        const set = obelisk.createJoinSet();
        for (let n = 0; n < 1100; n++) ext.addSubmit(set, n, 1);
        for (let n = 0; n < 1100; n++) set.joinNext() }""",
)


async def delete(engine, *ids):
    service = DeletionService(engine.journal)
    for id in ids:
        await service.begin(id)
    await service.finish()


async def keys_holding(engine, text):
    """Search the bytes that a snapshot would get, which include a stream's deleted entries."""
    await engine.redis.config_set("rdbcompression", "no")
    try:
        return [
            key
            for key in await engine.redis.keys()
            if text in key or text.encode() in (await engine.redis.dump(key) or b"")
        ]
    finally:
        await engine.redis.config_set("rdbcompression", "yes")


async def add_results(engine, count):
    async with engine.redis.pipeline(transaction=False) as pipeline:
        for number in range(count):
            pipeline.xadd(KEYS.results, {"id": f"other-{number}", "outcome": "{}"})
        await pipeline.execute()


async def test_no_byte_of_any_kind_of_run_is_left_and_others_are_untouched(engine, site):
    await start_every_kind(engine)
    kept_ids = await run_every_kind(engine, site, "kept", "bystander")
    kept_results = await engine.redis.xrange(KEYS.results)
    kept_rejected = await engine.redis.xrange(KEYS.rejected)
    kept_replies = await engine.redis.lrange(KEYS.reply + "unread", 0, -1)
    kept_keys = await keys_holding(engine, "bystander")
    kept_roots = [root.id async for root in engine.journal.listing.each(Filter())]
    await run_every_kind(engine, site, "gone", MARKER)
    await engine.processes[0].crash()
    places = {key.split(":")[1] for key in await keys_holding(engine, MARKER)}
    assert places >= {"x", "r", "logs", "state", "stream", "messages", "answers", "answered"}
    assert places >= {"tagged", "debounces", "results", "rejected", "reply"}
    reply_count = await engine.redis.llen(KEYS.reply + "unread")

    roots = [root.id async for root in engine.journal.listing.each(Filter())]
    await delete(engine, *(id for id in roots if id not in kept_roots))

    assert await keys_holding(engine, MARKER) == []
    assert set(await keys_holding(engine, "gone-")) <= {KEYS.stream_changes} | set(
        await engine.redis.keys(KEYS.holder_notifications + "*")
    )
    assert await engine.redis.xrange(KEYS.results) == kept_results
    assert await engine.redis.xrange(KEYS.rejected) == kept_rejected
    assert set(await keys_holding(engine, "bystander")) >= {
        key for key in kept_keys if not key.startswith(KEYS.batch)
    }
    assert len(await engine.read.executions(kept_ids)) == len(kept_ids)
    replies = await engine.redis.lrange(KEYS.reply + "unread", 0, -1)
    assert len(replies) == reply_count and replies[: len(kept_replies)] == kept_replies
    for notice in map(json.loads, replies[len(kept_replies) :]):
        assert notice["id"] is None and notice["invocation"]
        assert notice["outcome"]["rejected"]["code"] == "unknown_execution"


async def test_the_last_reply_to_a_process_that_died_keeps_only_what_is_not_deleted(engine):
    await engine.deploy(ECHO, TOPICS)
    submit = engine.execution_service.submit
    await submit(Invocation(function=f"{API}.echo", id="a", params=b'["zq7marker"]'), Requester())
    await submit(Invocation(function="topic:mail", id="b", params=b'{"zq7marker":1}'), Requester())
    async with open_journal(engine.url) as dead, open_journal(engine.url) as slow:
        worker = FakeWorker(engine)
        worker.room = Offer(activity=1)
        with dead.first.leasing_to(worker):
            await dead.first.send(LockTasks("w", {"topic:mail": {}}, 1, 60_000))
        with slow.first.leasing_to(worker):
            await slow.first.send(
                Create(new_execution("c"), Requester(), engine.journal.first.revision)
            )
        dead_key, slow_key = (KEYS.batch + journal.first.holder for journal in (dead, slow))
        assert (await engine.redis.get(dead_key)).count(MARKER) == 2
        slow_reply = await engine.redis.get(slow_key)
        assert '"id":"c"' in slow_reply

        worker.room = Offer()
        await engine.lapse_leases()
        for id in "a", "b":
            await engine.cancel(id, force=True)
        await delete(engine, "a", "b")
        assert await keys_holding(engine, MARKER) == []
        assert await engine.redis.get(slow_key) == slow_reply

        # Its sender may still ask for it again, and then gets an answer of the right type.
        dead.first._batch_number -= 1
        assert await dead.first.send(LockTasks("w", {"topic:mail": {}}, 1, 60_000)) == []


async def test_only_a_whole_finished_tree_is_deleted(engine):
    await engine.start(ADD, ASK, workflow("flow", "() => [api.add(1, 2), api.ask()]"))
    await engine.submit("flow")
    await engine.reach(waits_on="o:2-ask")
    await engine.call("add", 1, 2, id="done")
    await engine.call("add", 1, 2, id="open")
    await engine.tamper("open", tree_open=2)
    service = DeletionService(engine.journal)
    for dry_run in True, False:
        for id, ended_by, problem in [
            ("run", None, '"run" has not finished: it is waiting. Cancel it'),
            ("run.o:1-add_1", None, 'is a step, and only whole trees are deleted. Delete "run"'),
            ("open", None, "has 2 unfinished steps"),
            ("done", 1, "has ended since"),
            ("none", None, "There is no execution"),
        ]:
            with pytest.raises(Rejection, match=problem):
                await service.begin(id, dry_run=dry_run, ended_by=ended_by)
    await service.begin("done", dry_run=True)
    await service.finish()
    assert len(await engine.read.executions(["run", "run.o:1-add_1", "done", "open"])) == 4


async def test_dispatchers_complete_a_deletion_that_its_sender_left(engine):
    worker = await engine.start(ADD, WIDE)
    await engine.submit("wide", id=MARKER)
    await engine.outcome(MARKER)
    await worker.stop()
    await DeletionService(engine.journal).begin(MARKER)
    assert await engine.status(MARKER)
    await DeletionService(engine.journal).begin(MARKER)
    assert await engine.redis.lpos(KEYS.purging, MARKER, count=0) == [0]

    await engine.worker()

    async def is_gone():
        await engine.journal.first.send(TrimExpired(DAY, DAY, DAY))  # sooner than they would
        return not await engine.redis.xlen(KEYS.results)

    await until(is_gone)
    assert await engine.redis.keys(f"*{MARKER}*") == []


async def test_readers_of_the_results_and_rejections_do_not_notice_a_sweep(engine):
    worker = await engine.start(ECHO)
    redis = engine.redis
    await engine.call("echo", MARKER, id="gone")
    await add_results(engine, 2500)
    for number in range(1500):
        await redis.xadd(KEYS.rejected, {"id": number, "invocation": "", "rejection": "{}"})
    await worker.stop()
    await redis.xgroup_create(KEYS.results, "audit", "0")
    await redis.xgroup_create(KEYS.results, "late", "$")
    [(_, delivered)] = await redis.xreadgroup("audit", "a", {KEYS.results: ">"}, count=1300)
    await redis.xack(KEYS.results, "audit", delivered[5][0])
    last = (await redis.xinfo_stream(KEYS.results))["last-generated-id"]
    blocked = asyncio.gather(
        redis.xread({KEYS.results: last}, block=0),
        redis.xreadgroup("late", "b", {KEYS.results: ">"}, block=0),
    )

    async def are_blocked():
        return sum(client["cmd"].startswith("xread") for client in await redis.client_list()) >= 2

    await until(are_blocked)
    await DeletionService(engine.journal).begin("gone")
    assert await engine.journal.first.send(SweepCopies(1)) == "more"
    [(dropped, _)] = await redis.xrange(KEYS.rejected_copy, count=1)
    await drop_rejected(engine.journal, 0, dropped)
    await DeletionService(engine.journal).finish()

    assert await keys_holding(engine, MARKER) == []
    assert await redis.xlen(KEYS.rejected) == 1499
    assert await redis.xlen(KEYS.results) == 2500
    pending = await redis.xpending_range(KEYS.results, "audit", "-", "+", 2000, "a")
    assert [item["message_id"] for item in pending] == [
        id for id, _ in delivered[1:5] + delivered[6:]
    ]
    assert {item["times_delivered"] for item in pending} == {1}
    [(_, [(_, following)])] = await redis.xreadgroup("audit", "a", {KEYS.results: ">"}, count=1)
    assert following["id"] == "other-1299"
    added = await redis.xadd(KEYS.results, {"id": "new"})
    assert await blocked == [[[KEYS.results, [(added, {"id": "new"})]]]] * 2


async def test_dropping_a_rejected_entry_spares_the_result_that_has_the_same_id(engine):
    redis = engine.redis
    await add_results(engine, 1600)
    [(shared_id, _)] = await redis.xrange(KEYS.results, count=1)
    await redis.xadd(KEYS.rejected, {"id": "x", "invocation": "", "rejection": "{}"}, id=shared_id)
    await redis.sadd(KEYS.deleted, "gone")
    while not await redis.xlen(KEYS.results_copy) > 1:
        assert await engine.journal.first.send(SweepCopies(1)) == "more"
    await drop_rejected(engine.journal, 0, shared_id)
    await DeletionService(engine.journal).finish()
    assert (await redis.xlen(KEYS.results), await redis.xlen(KEYS.rejected)) == (1600, 0)


async def test_what_consumers_do_during_a_sweep_is_neither_undone_nor_lost(engine):
    redis = engine.redis
    await add_results(engine, 1600)
    ids = [id for id, _ in await redis.xrange(KEYS.results)]

    async def snapshot():
        groups = await redis.xinfo_groups(KEYS.results)
        pending = [
            (group["name"], item["message_id"], item["consumer"], item["times_delivered"])
            for group in groups
            for item in await redis.xpending_range(KEYS.results, group["name"], "-", "+", 2000)
        ]
        places = [(group["name"], group["last-delivered-id"]) for group in groups]
        return places, pending, await redis.xlen(KEYS.results)

    commands = [
        ("XACK", KEYS.results, "audit", *ids[:30]),
        ("XACK", KEYS.results, "audit", ids[500]),
        ("XCLAIM", KEYS.results, "audit", "other", 0, ids[500]),
        ("XREADGROUP", "GROUP", "audit", "other", "STREAMS", KEYS.results, ">"),
        ("XGROUP", "DESTROY", KEYS.results, "audit"),
        ("XDEL", KEYS.results, ids[1300], ids[1500]),
        ("XTRIM", KEYS.results, "MINID", ids[250]),
    ]
    for sweep, command in enumerate(commands, 1):
        await redis.xgroup_destroy(KEYS.results, "audit")
        await redis.xgroup_create(KEYS.results, "audit", ids[250] if "XTRIM" in command else "0")
        await redis.xreadgroup("audit", "first", {KEYS.results: ">"}, count=1200)
        await redis.sadd(KEYS.deleted, "gone")
        while not (
            await redis.exists(KEYS.results_copy) and await redis.xinfo_groups(KEYS.results_copy)
        ):
            assert await engine.journal.first.send(SweepCopies(sweep)) == "more"
        await redis.execute_command(*command)
        expected = await snapshot()
        await DeletionService(engine.journal).finish()
        assert await snapshot() == expected, command


async def test_a_long_reply_list_is_swept_while_its_reader_pops_it(engine):
    worker = await engine.start(ECHO)
    await engine.send(function=f"{API}.echo", id="gone", params=f'["{MARKER}"]')
    await worker.stop()
    await engine.execution_service.watch("gone", Requester(reply_to="long"))
    key = KEYS.reply + "long"
    reply = await engine.redis.lindex(key, 0)
    await engine.redis.rpush(key, *["not a reply", reply] * 1500)
    await DeletionService(engine.journal).begin("gone")
    while await engine.journal.first.send(SweepCopies(1)) == "more":
        await engine.redis.lpop(key, 101)
    assert await keys_holding(engine, MARKER) == []
    assert 1000 < await engine.redis.llen(key) < 3000


async def test_an_id_that_is_used_again_keeps_its_new_result(engine):
    worker = await engine.start(ECHO)
    submit = {"function": f"{API}.echo", "id": "run", "reply_to": "unread"}
    await engine.redis.xadd(KEYS.invocations, submit | {"params": f'["{MARKER}"]'})
    await engine.outcome()
    await worker.stop()
    await DeletionService(engine.journal).begin("run")
    await engine.redis.rename(KEYS.deleted, KEYS.deleted + "-later")  # so that no sweep starts yet
    await engine.worker()
    await engine.redis.xadd(KEYS.invocations, submit | {"params": '["new"]'})
    assert await engine.outcome() == {"ok": "new"}
    await engine.redis.rename(KEYS.deleted + "-later", KEYS.deleted)
    await DeletionService(engine.journal).finish()

    assert await keys_holding(engine, MARKER) == []
    [(_, result)] = await engine.redis.xrange(KEYS.results)
    assert result["outcome"] == '{"ok":"new"}'
    assert "rejected" in (await engine.reply("unread"))["outcome"]
    assert (await engine.reply("unread"))["outcome"] == {"ok": "new"}


async def test_a_run_begun_under_an_id_that_is_being_deleted_inherits_nothing(engine):
    worker = await serve_app(engine, PYTHON)
    start = {"function": "shop.entity", "params": [MARKER, 2], "tags": {"customer": MARKER}}
    await engine.client.send("run", "Note", {"text": MARKER}, **start)
    await engine.outcome()
    await worker.stop()
    with pytest.raises(Rejection, match=r'is an earlier run.* Delete "run"'):
        await delete(engine, "run.g:run-1")
    await engine.redis.rpush(KEYS.purging, *(f"ahead-{number}" for number in range(1200)))
    await DeletionService(engine.journal).begin("run")

    message = Invocation(action="send", id="run", name="Note", value=b'{"text":"new"}')
    message.function = "shop.entity"
    message.params = b'["new", 1]'
    await engine.registry.refresh()
    await engine.execution_service.send(message, Requester())
    await DeletionService(engine.journal).finish()
    assert (await engine.read.execution("run")).run == 1
    assert await keys_holding(engine, MARKER) == []


async def test_a_tree_that_cannot_be_deleted_is_an_error(engine):
    await engine.start(ECHO)
    await engine.call("echo", "text", id="run")
    await engine.redis.set(KEYS.responses + "run", "not a list")
    with pytest.raises(SteleError, match='"run" could not be deleted'):
        await delete(engine, "run")
    await engine.redis.delete(KEYS.responses + "run")
    await delete(engine, "run")
    assert await engine.status() == {}


async def test_a_sweep_that_fails_stops_no_dispatcher_and_starts_over(engine):
    worker = await engine.start(ECHO)
    await engine.call("echo", MARKER, id="run")
    await worker.stop()
    await add_results(engine, 700)
    await DeletionService(engine.journal).begin("run")
    assert await engine.journal.first.send(SweepCopies(1)) == "more"
    await engine.redis.set(KEYS.results_copy, "not a stream")
    assert await engine.journal.first.send(TrimExpired(DAY, DAY, DAY)) == "done"
    await DeletionService(engine.journal).finish()
    assert await keys_holding(engine, MARKER) == []
    assert await engine.redis.xlen(KEYS.results) == 700


async def test_a_tree_and_its_replies_from_format_2_are_deleted(tmp_path, log):
    async with engine_on(tmp_path / "redis", FORMATS / "2.rdb") as engine:
        reply = {"id": "finished", "function": "f", "invocation": "1-0", "outcome": {"ok": MARKER}}
        await engine.redis.rpush(KEYS.reply + "old", json.dumps(reply, separators=",:"))
        await engine.redis.hset(KEYS.meta, "format", 2)  # so that the migration meets that list
        with mock.patch.object(migration, "POLL_SECONDS", 0):
            await engine.journal.migrate(wait=False)

        await delete(engine, "finished")
        assert await engine.status("finished") == {}
        assert await keys_holding(engine, MARKER) == []
        results = await engine.redis.xrange(KEYS.results)
        assert results and "finished" not in [fields["id"] for _, fields in results]


async def test_every_shard_of_a_namespace_is_swept(url, tmp_path, log):
    async with engine_at(f"{url}?shards=3&namespace=staging", tmp_path) as engine:
        await engine.start(ECHO)
        ids = [shard.new_id() for shard in engine.journal.shards]
        for id in ids:
            await engine.call("echo", MARKER, id=id)
        await delete(engine, *ids)
        assert await keys_holding(engine, MARKER) == []
        await engine.redis.aclose()
