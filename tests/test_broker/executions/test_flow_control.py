import asyncio
from collections import Counter

import pytest

from broker.catalog.pausing import pause_functions
from broker.deploy.manifest.tables import DeployError
from broker.executions.external_tasks import ExternalTasks
from broker.executions.rejection import Rejection
from journal import commit
from journal.model.transitions import PollLease
from tests.support.apps import ADD, API, ASK, activity, workflow
from tests.support.engine import KEYS, PATIENCE, until

SPAN = """async (tenant) => { const began = Date.now();
  await new Promise((done) => setTimeout(done, 15)); return [tenant, began, Date.now()] }"""
STALL = "(tenant) => new Promise((done) => setTimeout(done, 1e6))"
HOURLY = {"count": 2, "per": {"hours": 1}}


def job(code, **limits):
    return activity("job", code, "tenant: string", exec=limits)


async def submit(engine, tenants, name="job"):
    ids = [f"{tenant}{n}" for n, tenant in enumerate(tenants)]
    executions = await engine.client.submit_many(f"{API}.{name}", [[t] for t in tenants], ids=ids)
    await until(lambda: engine.read.execution(ids[-1]))
    return executions


async def settled(engine, executions):
    """How many of each tenant are in each state, once every worker has asked for more."""
    for process in engine.processes:
        if not process.task.done():
            await process.journal.first.send(PollLease(id="", token=""))
    found = await engine.read.executions([execution.id for execution in executions])
    return Counter((each.id[0], each.phase) for each in found)


async def pause(engine, glob, paused=True):
    return await pause_functions(engine.journal, engine.registry, glob, paused)


def most_at_once(spans):
    return max(sum(began <= at < ended for _, began, ended in spans) for _, at, _ in spans)


@pytest.mark.parametrize("keyed", [False, True])
async def test_on_three_workers_a_limit_is_reached_and_never_exceeded(engine, keyed):
    await engine.start(job(SPAN, instance_limiter=3, **{"limit_key": "tenant"} if keyed else {}))
    await asyncio.gather(engine.worker(), engine.worker())
    spans = [await execution.result() for execution in await submit(engine, "ab" * 30)]
    groups = (
        [[span for span in spans if span[0] == tenant] for tenant in "ab"] if keyed else [spans]
    )
    assert {most_at_once(group) for group in groups} == {3}


@pytest.mark.parametrize("keyed", [False, True])
async def test_a_rate_limits_starts_and_held_work_takes_no_slot_or_attempt(engine, keyed):
    entry = job("() => 1", rate_limit=HOURLY, **{"limit_key": "tenant"} if keyed else {})
    await engine.start(entry, ADD, concurrency=1)
    # One dispatcher, as several may create the executions out of order.
    await asyncio.gather(engine.worker(dispatcher=False), engine.worker(dispatcher=False))
    executions = await submit(engine, "aaabbb")
    for n in (0, 1, 3, 4) if keyed else (0, 1):
        await executions[n].result()
    assert await engine.call("add", 1, 2) == {"ok": 3}
    held = {("a", "queued"): 1, ("b", "queued"): 1 if keyed else 3}
    assert held.items() <= (await settled(engine, executions)).items()
    assert (await engine.status("a2"))["attempts"] == 0
    assert [each.waiting for each in await engine.read.backlogs()] == [sum(held.values())]


@pytest.mark.parametrize("key", [{}, {"limit_key": "tenant"}])
async def test_no_window_of_time_holds_more_starts_than_the_rate(engine, monkeypatch, key):
    await engine.start(job("() => 1", rate_limit={"count": 3, "per": {"milliseconds": 60}}, **key))
    await engine.worker()
    starts, decode = [], commit._decode

    def noting_starts(text):
        reply = decode(text)
        starts.extend([reply.now] * len(reply.leases))
        return reply

    monkeypatch.setattr(commit, "_decode", noting_starts)
    for execution in await submit(engine, "a" * 12):
        await execution.result()
    starts.sort()
    assert len(starts) == 12
    assert min(later - earlier for earlier, later in zip(starts, starts[3:], strict=False)) >= 60


async def test_values_take_turns_even_with_no_limit(engine):
    await engine.deploy(job("() => 1", limit_key="tenant"))
    await engine.worker(0)
    executions = await submit(engine, "a" * 300 + "b" * 3)
    await engine.worker(1)
    await executions[-1].result()
    ended = [fields["id"][0] for _, fields in await engine.redis.xrange(KEYS.results, count=6)]
    assert "".join(ended) == "ababab"


async def test_a_killed_worker_leaks_no_permit_of_any_value(engine):
    worker = await engine.start(job(STALL, instance_limiter=1, limit_key="tenant"))
    executions = await submit(engine, "aabb")
    busy = {(tenant, state): 1 for tenant in "ab" for state in ("running", "queued")}
    assert await settled(engine, executions) == busy
    await worker.crash()
    await engine.lapse_leases()
    assert await engine.redis.keys(KEYS.permits + "*") == []
    await engine.deploy(job("() => 1", instance_limiter=1, limit_key="tenant"))
    await engine.worker()
    assert [await execution.result() for execution in executions] == [1] * 4


async def test_cancelling_held_work_takes_it_out_of_its_partition(engine):
    await engine.start(job(STALL, instance_limiter=1, limit_key="tenant"))
    await submit(engine, "aaa")
    await engine.cancel("a1")
    await engine.cancel("a0")
    await engine.reach("a2", state="running")
    assert (
        await engine.redis.keys(KEYS.partition + "*")
        == await engine.redis.keys(KEYS.round_robin + "*")
        == []
    )


@pytest.mark.parametrize(
    ("before", "after"), [({}, {}), ({}, {"limit_key": "tenant"}), ({"limit_key": "tenant"}, {})]
)
async def test_a_new_limit_holds_for_work_that_was_already_waiting(engine, before, after):
    await engine.deploy(job(SPAN, **before))
    await engine.worker(0)
    executions = await submit(engine, "ab" * 5)
    await engine.deploy(job(SPAN, instance_limiter=1, **after))
    await engine.worker()
    assert most_at_once([await execution.result() for execution in executions]) == 1


async def test_a_partition_does_not_wait_out_a_rate_that_has_been_lifted(engine):
    worker = await engine.start(job("() => 1", rate_limit=HOURLY, limit_key="tenant"))
    executions = await submit(engine, "aaa")
    await executions[1].result()
    assert (await settled(engine, executions))["a", "queued"] == 1
    await engine.deploy(job("() => 1", limit_key="tenant"))
    worker.journal.first.stopped_at = await engine.read.time() + 5001
    worker.journal.first.request_batch()
    assert await executions[2].result(PATIENCE) == 1


async def test_work_that_began_before_there_was_a_key_counts_against_every_value(engine):
    await engine.start(job(STALL, instance_limiter=1))
    await submit(engine, "a")
    await engine.deploy(job(STALL, instance_limiter=1, limit_key="tenant"))
    assert await settled(engine, await submit(engine, "aa")) == {
        ("a", "running"): 1,
        ("a", "queued"): 1,
    }


async def test_a_workflow_keeps_its_permit_while_it_waits_out_of_memory(engine):
    limits = {"instance_limiter": 1, "limit_key": "tenant"}
    await engine.start(ASK, workflow("flow", "() => api.ask()", "tenant: string", exec=limits))
    executions = await submit(engine, "aab", "flow")
    await engine.evicted("a0")
    await engine.reach("b2", state="waiting")
    assert (await settled(engine, executions))["a", "queued"] == 1
    await engine.answer("a0.o:1-ask_1", {"ok": 1})
    assert await executions[0].result() == 1
    await engine.reach("a1", state="waiting")


async def test_a_paused_function_starts_nothing_through_a_deploy_until_it_is_resumed(engine):
    entries = job("() => 1", limit_key="tenant"), ADD, '[[external_task]]\ntopic = "pack"\n'
    await engine.start(*entries)
    assert await pause(engine, "*/api.j?b") + await pause(engine, "topic:*") == [
        f"{API}.job",
        "topic:pack",
    ]
    await engine.deploy(*entries, ASK)
    await engine.client.submit("topic:pack")
    executions = await submit(engine, "ab")
    assert await engine.call("add", 1, 2) == {"ok": 3}
    assert await settled(engine, executions) == {("a", "queued"): 1, ("b", "queued"): 1}
    external = ExternalTasks(engine.journal, engine.registry)
    assert await external.fetch("w", {"pack": []}, 1, 60_000) == []
    await pause(engine, "*", False)
    assert [await execution.result() for execution in executions] == [1, 1]
    assert len(await external.fetch("w", {"pack": []}, 1, 60_000)) == 1
    with pytest.raises(Rejection, match="No function that can be paused"):
        await pause(engine, "*.ask")


async def test_a_workflow_that_has_begun_goes_on_while_its_function_is_paused(engine):
    await engine.start(ASK, workflow("flow", "() => api.ask()"))
    await engine.submit("flow")
    await engine.evicted()
    await pause(engine, "*.flow")
    await engine.submit("flow", id="new")
    await engine.answer("run.o:1-ask_1", {"ok": 1})
    assert await engine.outcome() == {"ok": 1}
    assert (await engine.status("new"))["state"] == "queued"


@pytest.mark.parametrize(
    ("limits", "problem"),
    [
        ({"limit_key": "tenat"}, r"exec.limit_key: It must name a param.*tenant"),
        ({"rate_limit": {"count": 5}}, r"exec.rate_limit: Give both"),
        ({"rate_limit": 5}, r"exec.rate_limit: It must be a table"),
        ({"rate_limit": HOURLY | {"count": 0}}, r"exec.rate_limit.count: It must be a whole"),
        ({"rate_limit": HOURLY | {"count": 10**7}}, r"The most is 1,000,000"),
        ({"rate_limit": HOURLY | {"burst": 1}}, r"exec.rate_limit.burst: There is no such key"),
    ],
)
async def test_a_limit_that_cannot_work_is_refused(engine, limits, problem):
    with pytest.raises(DeployError, match=problem):
        await engine.deploy(job("() => 1", **limits))
