"""The `status` action, the verdict on a submit, and the traceback in a failure's reply."""

import asyncio

import pytest

from journal.model.keys import GROUP
from stele import Failed, Rejected
from tests.support.apps import ADD, API, activity
from tests.support.engine import KEYS, PATIENCE, until

F = f"{API}.add"


async def test_any_client_gets_the_status_that_the_api_shows(engine):
    await engine.start(ADD)
    await engine.submit("add", 1, 2, at="2999-01-01T00:00:00Z")
    reply = await engine.send(action="status", id="run")
    assert reply["outcome"] == {"ok": await engine.status()}
    assert (reply["action"], reply["outcome"]["ok"]["state"]) == ("status", "scheduled")


async def test_asking_about_an_unknown_id_leaves_nothing_behind(engine):
    await engine.worker()
    with pytest.raises(Rejected, match="no execution"):
        await engine.client.status("nobody", timeout=PATIENCE)
    assert await engine.redis.xlen(KEYS.rejected) == await engine.redis.xlen(KEYS.results) == 0


@pytest.mark.parametrize("after", ["soon", "99999999999999-0", ""])
async def test_after_must_be_an_earlier_entry(engine, after):
    await engine.worker()
    reply = await engine.send(action="status", id="run", after=after)
    assert reply["outcome"]["rejected"]["code"] == "invalid_request"


async def test_a_status_is_not_taken_for_the_outcome(engine):
    await engine.start(ADD)
    await engine.submit("add", 1, 2, at="2999-01-01T00:00:00Z")
    awaited = await engine.client.execution("run")
    assert (await engine.client.status("run", timeout=PATIENCE))["state"] == "scheduled"
    await engine.skip_time()
    assert await awaited.result(PATIENCE) == 3


async def test_accepted_gives_the_verdict_before_the_execution_ends(engine):
    await engine.start(ADD)
    later = await engine.client.submit(F, [1, 2], id="run", at="2999-01-01T00:00:00Z")
    await later.accepted(PATIENCE)
    for params, id, code in ([1], None, "invalid_params"), ([3, 4], "run", "conflict"):
        with pytest.raises(Rejected) as rejected:
            await (await engine.client.submit(F, params, id=id)).accepted(PATIENCE)
        assert rejected.value.code == code
    assert await engine.redis.xlen(KEYS.rejected) == 2


async def test_accepted_waits_for_a_submit_that_another_dispatcher_holds(engine):
    first = await engine.start(ADD)
    await engine.submit("add", 1, 2, at="2999-01-01T00:00:00Z")
    await first.crash()
    await until(lambda: nobody_reads(engine))
    conflicting = await engine.client.submit(F, [3, 4], id="run")
    [[_, [(entry, _)]]] = await engine.redis.xreadgroup(GROUP, "slow", {KEYS.invocations: ">"})
    verdict = asyncio.create_task(conflicting.accepted(PATIENCE))
    await engine.worker()
    later = await engine.client.submit(F, [1, 2], id="later")
    await later.result(PATIENCE)  # so the dispatcher has read the question by now
    assert not verdict.done()
    await engine.redis.xclaim(KEYS.invocations, GROUP, "slow", 0, [entry], idle=10**7)
    with pytest.raises(Rejected, match="other params"):
        await verdict


async def nobody_reads(engine):
    return all(client["cmd"] != "xreadgroup" for client in await engine.redis.client_list())


async def test_every_reply_to_a_failure_has_its_traceback(engine):
    source = """function deep() { throw new Error('a "stack": and "outcome": /') }"""
    await engine.start(activity("fail", source, max_retries=0))
    submitted = await engine.submit("fail", at="2999-01-01T00:00:00Z")
    early = await engine.client.execution("run")
    await early.accepted(PATIENCE)
    await engine.skip_time()
    await engine.outcome()
    tracebacks = set()
    for execution in submitted, early, await engine.client.execution("run"):
        with pytest.raises(Failed) as failed:
            await execution.result(PATIENCE)
        tracebacks.add(failed.value.traceback)
    assert len(tracebacks) == 1
    assert "deep" in tracebacks.pop()
