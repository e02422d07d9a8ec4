"""Tags, priority and debounce, as any producer uses them."""

import asyncio
import json

import pytest

from broker.executions.external_tasks import ExternalTasks
from broker.executions.options import read_options
from broker.executions.requests import Invocation
from journal.journal import open_journal
from journal.model.transitions import FireTimers, PurgeExpired, Requester
from journal.read.listing import FAILED, OPEN, Filter
from stele.errors import Rejected
from stele_core.redis.sharding import shard_of_debounce, tag_of
from tests.support.apps import API, ASK, activity, workflow
from tests.support.engine import KEYS, PATIENCE, Engine, until

ECHO = activity("echo", "(value) => value", "value: string")
OTHER = activity("other", "(value) => value", "value: string")
BAD = activity("bad", "(value) => { throw value }", "value: string", max_retries=0)
HOUR = 3_600_000
DEBOUNCE = {"debounce_key": "doc 1", "debounce_ms": HOUR}


async def tagged(engine, *tags, **filters):
    wanted = Filter(tags=tags, **filters)
    found = [execution.id async for execution in engine.journal.listing.each(wanted, page_size=2)]
    assert await engine.journal.listing.count(wanted) == len(found)
    return found


async def finishing_order(engine, count):
    async def has_all():
        return await engine.redis.xlen(KEYS.results) == count

    await until(has_all)
    return [fields["id"] for _, fields in await engine.redis.xrange(KEYS.results)]


async def purge(engine):
    while await engine.journal.first.send(PurgeExpired(0)) == "more":
        pass


async def test_tags_select_alone_together_and_with_other_filters(engine):
    await engine.start(ECHO, BAD, concurrency=0)
    for number in range(12):
        tags = {"half": str(number % 2), "third": f"a={number % 3} é"}
        await engine.submit("bad" if number > 8 else "echo", "v", id=f"e{number}", tags=tags)
    await engine.submit("echo", "v", id="plain")
    assert await tagged(engine, "third=a=0 é", outcomes=(OPEN,)) == ["e9", "e6", "e3", "e0"]

    await engine.worker(dispatcher=False)
    await finishing_order(engine, 13)
    assert await tagged(engine, "half=1") == ["e11", "e9", "e7", "e5", "e3", "e1"]
    assert await tagged(engine, "half=1", "third=a=0 é") == ["e9", "e3"]
    assert await tagged(engine, "half=1", outcomes=(FAILED,)) == ["e11", "e9"]
    assert await tagged(engine, "half=0", functions=("*.bad",)) == ["e10"]
    assert await tagged(engine, "half=1", outcomes=(OPEN,)) == []
    assert await tagged(engine, "half=2") == []

    await engine.retry_service.retry("e11")
    await engine.retry_service.retry("e9", from_start=True)
    await finishing_order(engine, 15)
    assert await tagged(engine, "half=1", outcomes=(FAILED,)) == ["e9~again", "e11", "e9"]
    await purge(engine)
    assert await engine.redis.keys("*:tag*") == []


async def test_a_higher_priority_starts_first_and_equal_ones_take_turns(engine):
    await engine.start(ECHO, OTHER, concurrency=0)
    calls = [("echo", -10), ("other", -1), ("echo", 0), ("other", None)]
    calls += [("echo", 5), ("echo", 5), ("other", 5), ("other", 5), ("other", 10)]
    for number, (name, priority) in enumerate(calls):
        await engine.submit(name, "v", id=str(number), priority=priority)
    assert sum(backlog.waiting for backlog in await engine.read.backlogs()) == len(calls)
    await engine.worker(1, dispatcher=False)
    assert await finishing_order(engine, len(calls)) == list("846572310")
    assert not await engine.redis.hexists(KEYS.meta, "priorities")


@pytest.mark.parametrize("key", [{}, {"limit_key": "value"}])
async def test_a_limit_holds_across_priorities_and_its_permit_goes_to_the_highest(engine, key):
    limits = {"instance_limiter": 1, **key}
    await engine.start(workflow("flow", "() => api.ask()", "value: string", exec=limits), ASK)
    for id, priority in ("first", 0), ("low", -1), ("plain", 0), ("high", 3):
        await engine.submit("flow", "v", id=id, priority=priority)
    waiting = ["first", "high", "plain", "low"]
    while waiting:
        id = waiting.pop(0)
        await engine.reach(f"{id}.o:1-ask_1")
        assert {found.state for found in await engine.read.executions(waiting)} <= {"queued"}
        await engine.answer(f"{id}.o:1-ask_1", {"ok": 1})
    assert await engine.outcome("low") == {"ok": 1}


async def test_a_held_queue_that_has_emptied_keeps_its_priority_when_it_is_woken(engine):
    hourly = {"rate_limit": {"count": 1, "per": {"hours": 1}}}
    await engine.start(activity("echo", "(value) => value", "value: string", exec=hourly))
    await engine.call("echo", "v")
    await engine.submit("echo", "v", priority=1)
    await until(lambda: engine.redis.exists(f"{KEYS.held}{API}.echo"))
    await engine.processes[0].stop()
    await engine.cancel()
    await engine.redis.zadd(KEYS.timers, {f" {API}.echo": 0})

    request = Invocation(function=f"{API}.echo", params=b'["v"]', options=read_options(priority=1))
    create = engine.execution_service.creation(request, Requester())
    await asyncio.gather(*map(engine.journal.first.send, (FireTimers(), create)))
    assert await engine.redis.keys(f"{KEYS.queue_index}*") == [f"{KEYS.queue_index}activity:1"]


async def test_a_merged_id_retries_the_execution_that_took_its_place(engine):
    await engine.start(BAD)
    for id in "ab":
        await engine.submit("bad", id, id=id, **DEBOUNCE)
    await engine.skip_time()
    assert await engine.outcome("b") == {"err": "b"}
    assert await engine.retry_service.retry("b") == "a"


async def test_children_inherit_a_priority_and_a_workflow_wakes_with_it(engine):
    flow = workflow("flow", "() => { api.ask(); return api.echo('v') }")
    process = await engine.start(flow, ASK, ECHO)
    await engine.submit("flow", priority=7)
    await engine.evicted()
    await process.stop()
    await engine.worker(0)
    await engine.submit("echo", "v", id="plain")
    await engine.answer("run.o:1-ask_1", {"ok": 1})
    assert await engine.redis.zcard(KEYS.queue_index + "workflow:7") == 1
    await engine.worker()
    assert await engine.outcome() == {"ok": "v"}
    assert (await engine.status("run.o:2-echo_1"))["priority"] == 7


async def test_pollers_get_tasks_by_priority_and_then_by_age(engine):
    await engine.start('[[external_task]]\ntopic = "resize"')
    for id, priority in ("low", -2), ("plain", 0), ("high", 2), ("later", 2):
        task = await engine.client.submit("topic:resize", {}, id=id, priority=priority)
        await task.accepted(PATIENCE)
    tasks = ExternalTasks(engine.journal, engine.registry)
    taken = [await tasks.fetch("w", {"resize": ()}, 1, 60_000) for _ in range(4)]
    assert [task.id for [task] in taken] == ["high", "later", "plain", "low"]


async def test_debounced_calls_run_once_with_the_last_params_for_every_sender(engine):
    await engine.start(ECHO, OTHER)
    first = await engine.submit("echo", "1", id="a", tags={"a": "1"}, **DEBOUNCE)
    second = await engine.submit("echo", "2", id="b", tags={"b": "2"}, **DEBOUNCE)
    third = await engine.submit("echo", "3", id=None, priority=4, **DEBOUNCE)
    apart = await engine.submit("other", "4", id="d", **DEBOUNCE)
    due = (await engine.read.execution("a")).due

    resent = [await engine.submit("echo", "1", id="a", **DEBOUNCE)]
    resent.append(await engine.submit("echo", "2", id="b", **DEBOUNCE))
    awaited = [await engine.client.execution(id) for id in ("a", "b", third.id)]
    for execution in second, third, *resent:
        await execution.accepted(PATIENCE)
    assert (await engine.read.execution("a")).due == due
    status = await engine.client.status("b")
    assert (status["id"], status["tags"], status["priority"]) == ("a", {"a": "1", "b": "2"}, 4)
    with pytest.raises(Rejected, match="other params"):
        await engine.client.call(f"{API}.echo", ["changed"], id="b", timeout=PATIENCE)

    await engine.skip_time()
    for execution in first, second, third, *resent, *awaited:
        assert await execution.result(PATIENCE) == "3"
    assert await apart.result(PATIENCE) == "4"
    assert sorted(await finishing_order(engine, 3)) == ["a", "b", "d"]  # b is the conflict
    assert await engine.outcome("b") == {"ok": "3"}

    later = await engine.submit("echo", "5", id="e", **DEBOUNCE)
    await engine.skip_time()
    assert await later.result(PATIENCE) == "5"
    await purge(engine)
    for pattern in KEYS.execution, KEYS.aliases, KEYS.debounces:
        assert await engine.redis.keys(f"{pattern}*") == []


async def test_a_debounce_puts_off_the_start_by_at_most_ten_periods(engine):
    await engine.start(ECHO, concurrency=0)
    await engine.submit("echo", "1", **DEBOUNCE)
    await engine.submit("echo", "2", id="b", debounce_key="doc 1", debounce_ms=2 * HOUR)
    found = await engine.read.execution("run")
    assert found.created + 2 * HOUR <= found.due < found.created + 3 * HOUR
    await engine.submit("echo", "3", id="c", debounce_key="doc 1", debounce_ms=50 * HOUR)
    assert (await engine.read.execution("run")).due == found.created + 10 * HOUR

    await engine.skip_time()
    await engine.tamper("run", debounce_until=0)
    await engine.submit("echo", "behind", id="behind")
    await engine.submit("echo", "4", id="d", **DEBOUNCE)
    await engine.worker(1, dispatcher=False)
    assert await finishing_order(engine, 2) == ["run", "behind"]
    assert await engine.outcome() == {"ok": "4"}


async def test_an_older_entry_that_is_handled_late_keeps_the_newer_params(engine):
    await engine.deploy(ECHO)
    stream = engine.journal.first.invocations()
    for value in "123":
        fields = {"function": f"{API}.echo", "params": f'["{value}"]', "id": value, **DEBOUNCE}
        await engine.redis.xadd(KEYS.invocations, fields)
    entries = await until(stream.read)
    for index in 0, 2, 1:
        await engine.execution_service.handle_entry(entries[index], stream.consumer)
    assert bytes((await engine.read.history("2")).created.params) == b'["3"]'


async def test_one_debounce_key_has_one_shard(url, tmp_path, log):
    async with open_journal(f"{url}?shards=3") as journal:
        engine = Engine(f"{url}?shards=3", tmp_path, journal)
        try:
            await engine.start(ECHO)
            calls = [["1"]] * 8
            sent = await engine.client.submit_many(f"{API}.echo", calls, **DEBOUNCE)
            await asyncio.gather(*(execution.accepted(PATIENCE) for execution in sent))
            direct = Invocation(function=f"{API}.echo", params=b'["2"]')
            direct.options = read_options(**DEBOUNCE)
            assert await engine.execution_service.start(direct, Requester()) == (sent[0].id, False)
            assert await journal.listing.count(Filter()) == 1

            own = shard_of_debounce("doc 1", 3)
            wrong = tag_of((own + 1) % 3)
            fields = {"function": f"{API}.echo", "params": '["3"]', "reply_to": "me", **DEBOUNCE}
            await engine.redis.xadd(f"{wrong}:invocations", fields)
            reply = json.loads(await until(lambda: engine.redis.lpop(f"{wrong}:reply:me")))
            assert f"{tag_of(own)}:invocations" in reply["outcome"]["rejected"]["message"]
        finally:
            await engine.close()
            await engine.redis.aclose()


async def test_a_bad_option_is_refused_by_name_and_its_entry_is_kept(engine):
    await engine.start(ECHO, concurrency=0)
    refusals = [
        ({"tags": "customer=42"}, "tags must be a JSON object"),
        ({"tags": "[]"}, "tags must map names to strings"),
        ({"tags": '{"customer":42}'}, '"customer" in tags must be a string'),
        ({"tags": '{"a=b":"c"}'}, "no space and no ="),
        ({"tags": '{"a":"line\\nbreak"}'}, "must be printable"),
        ({"tags": json.dumps({"a": "v" * 201})}, "1 to 200 characters"),
        ({"tags": json.dumps({str(n): "v" for n in range(17)})}, "tags has 17 entries"),
        ({"priority": "11"}, "priority must be a whole number from -10 to 10"),
        ({"priority": "high"}, "priority must be a whole number"),
        ({"debounce_key": "k"}, "debounce_key needs debounce_ms"),
        ({"debounce_ms": "5"}, "debounce_ms needs debounce_key"),
        ({"debounce_key": "k", "debounce_ms": "0"}, "debounce_ms must be a whole number"),
        ({**DEBOUNCE, "at": "2040-01-01T00:00:00Z"}, "Give at or debounce_key"),
    ]
    for fields, words in refusals:
        reply = await engine.send(function=f"{API}.echo", params='["v"]', **fields)
        assert words in reply["outcome"]["rejected"]["message"]
    assert await engine.redis.xlen(KEYS.rejected) == len(refusals)
    assert await engine.journal.listing.count(Filter()) == 0
    with pytest.raises(ValueError, match="priority"):
        await engine.client.submit(f"{API}.echo", ["v"], priority=True)
    with pytest.raises(TypeError, match="no option tag"):
        await engine.client.submit(f"{API}.echo", ["v"], tag={"a": "b"})
