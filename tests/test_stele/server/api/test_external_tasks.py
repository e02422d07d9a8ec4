"""The external-task protocol, with a plain HTTP client."""

import asyncio
import json

import pytest

from broker.executions.external_tasks import task_id
from stele.server.api import long_polls
from tests.support.apps import workflow
from tests.support.engine import until
from tests.support.server import TASKS, TOPICS, external

FLOW = """
    import { variables, externalTask, externalTaskSubmit } from "stele:process";
    export default () => {
      Object.assign(variables, { width: 640, kept: true });
      externalTask("resize");
      const set = obelisk.createJoinSet({ name: "tell_owner" });
      externalTaskSubmit(set, "mail");
      set.joinNext();
      return variables }"""


async def offer(engine, *ids, topic="resize"):
    executions = await engine.client.submit_many(f"topic:{topic}", [{}] * len(ids), ids=ids)
    await until(lambda: engine.read.execution(executions[-1].id))


def code(answer):
    return answer.status, answer.body.get("code")


async def test_a_workflow_hands_out_its_variables_and_merges_what_comes_back(engine, site):
    await engine.start(TOPICS, workflow("flow", FLOW))
    await engine.submit("flow")
    [task] = await site.fetch({"topic": "resize", "process_definition_ids": ["t:app/api.flow"]})
    for snake, camel, value in [
        ("process_instance_id", "processInstanceId", "run"),
        ("process_definition_id", "processDefinitionId", "t:app/api.flow"),
        ("element_id", "elementId", "resize"),
        ("worker_id", "workerId", "w"),
        ("retry_count", "retryCount", 0),
        ("max_retries", "maxRetries", 0),
        ("locked_until", "lockedUntil", task["locked_until"]),
        ("created_at", "createdAt", task["created_at"]),
    ]:
        assert task[snake] == task[camel] == value
    assert task["variables"] == {"width": 640, "kept": True}
    assert task["created_at"] < task["locked_until"]

    result = {"width": None, "size": {"w": 1}}
    done = await site.report(task, "complete", variables=result, unknown="ignored")
    assert done.body == task | {"variables": result}
    await engine.reach("run.n:tell_owner_1", state="queued")
    stranger = {"topic": "mail", "process_definition_ids": ["another"]}
    assert await site.fetch(stranger, request_timeout_ms=0) == []
    [task] = await site.fetch(stranger, "mail", request_timeout_ms=0)
    assert task["element_id"] == "tell_owner"
    await site.report(task, "complete")
    assert await engine.outcome() == {"ok": {"width": None, "kept": True, "size": {"w": 1}}}


async def test_no_task_goes_to_two_pollers_on_any_server(engine, serve):
    await engine.deploy(TOPICS)
    sites, taken = [await serve(), await serve()], []

    async def poll(site, name):
        while True:
            taken.extend(await site.fetch("resize", worker=name, max_tasks=3))

    pollers = [asyncio.create_task(poll(sites[n % 2], f"w{n}")) for n in range(20)]
    await asyncio.gather(*(site.waiting(10) for site in sites))
    await offer(engine, *(ids := [f"t{n}" for n in range(200)]))
    await until(lambda: len(taken) >= 200)
    for poller in pollers:
        poller.cancel()
    assert sorted(task["process_instance_id"] for task in taken) == sorted(ids)


async def test_waiting_polls_share_a_few_redis_connections_and_all_get_a_task(engine, site):
    await engine.deploy(TOPICS)
    waiting = [asyncio.create_task(site.fetch("resize", worker=f"w{n}")) for n in range(200)]
    await site.waiting(200)
    assert len(await engine.redis.client_list()) < 20
    await offer(engine, *(f"t{n}" for n in range(200)))
    assert len({task["id"] for [task] in await asyncio.gather(*waiting)}) == 200


async def test_a_lapsed_lock_passes_on_and_its_old_holder_is_refused(engine, site):
    """No worker runs: the server's own dispatcher ends the lock."""
    await engine.deploy(TOPICS)
    await offer(engine, "run")
    [slow] = await site.fetch("resize", worker="slow")
    waiting = asyncio.create_task(site.fetch("resize", worker="next"))
    await site.waiting(1)
    extended = await site.report(slow, "extend-lock", new_duration_ms=1)
    assert extended.body["locked_until"] < slow["locked_until"]
    [task] = await waiting
    assert (task["id"], task["retry_count"]) == (slow["id"], 0)

    assert code(await site.report(slow, "complete")) == (409, "TASK_WRONG_OWNER")
    assert code(await site.report(slow, "failure", error_message="")) == (409, "TASK_WRONG_OWNER")
    assert code(await site.report(slow, "extend-lock", new_duration_ms=9))[1] == "TASK_NOT_FOUND"
    namesake = await site.report(task, "complete", lock_token=slow["lock_token"])
    assert code(namesake) == (409, "TASK_WRONG_OWNER")
    await site.report(task, "complete", variables={"by": "next"}, lock_token=task["lock_token"])
    assert code(await site.report(task, "complete")) == (409, "TASK_STATE_CONFLICT")
    assert await engine.outcome() == {"ok": {"by": "next"}}


async def test_a_lock_that_ran_out_cannot_complete_and_an_unknown_task_is_not_found(engine, site):
    await engine.deploy(TOPICS)
    await offer(engine, "run")
    [task] = await site.fetch("resize", lock_duration_ms=0)
    assert code(await site.report(task, "complete")) == (409, "TASK_LOCK_EXPIRED")
    for id in task_id("nothing"), "6f1c-x", "%ff", "A", "%00", "_w":
        assert code(await site.report(task | {"id": id}, "complete")) == (404, "TASK_NOT_FOUND")


async def test_a_poller_that_has_gone_takes_nothing(engine, site):
    await engine.deploy(TOPICS)
    gone = asyncio.create_task(site.fetch("resize", worker="gone"))
    await site.waiting(1)
    gone.cancel()
    await site.waiting(0)
    await offer(engine, "run")
    await site.server.polls.distribute()
    [listed] = await site.get(TASKS)
    assert (listed["state"], (await engine.status())["attempts"]) == ("CREATED", 0)


@pytest.fixture
def held_looks(site, monkeypatch):
    """Each look's verdict waits until the event that is put on this queue is set."""
    tasks, held = site.server.polls._external, asyncio.Queue()
    fetch = tasks.fetch

    async def slowly(*arguments):
        found = await fetch(*arguments)
        held.put_nowait(go := asyncio.Event())
        await go.wait()
        return found

    monkeypatch.setattr(tasks, "fetch", slowly)
    return held


async def test_a_task_locked_for_a_poller_that_then_goes_is_freed_at_once(engine, site, held_looks):
    await engine.deploy(external("outside"))
    await engine.submit("outside")
    gone = asyncio.create_task(site.fetch("t:app/api.outside", lock_duration_ms=10**9))
    go = await held_looks.get()
    assert (await engine.status())["state"] == "running"
    gone.cancel()
    await until(lambda: not site.server.polls._open)
    go.set()
    await engine.reach(state="queued", attempts=0)


async def test_a_task_that_arrives_just_as_a_poll_begins_to_wait_is_not_missed(
    engine, serve, monkeypatch
):
    monkeypatch.setattr(long_polls, "RECHECK_SECONDS", 1000)
    await engine.deploy(TOPICS)
    site = await serve()
    fetch, signals = site.server.polls._external.fetch, site.server.polls._notification_count

    async def then_a_task_arrives(*arguments):
        if not (found := await fetch(*arguments)):
            await offer(engine, "run")
            await until(lambda: site.server.polls._notification_count > signals)
        return found

    monkeypatch.setattr(site.server.polls._external, "fetch", then_a_task_arrives)
    assert len(await site.fetch("resize")) == 1


async def test_among_many_kinds_of_poll_a_task_finds_the_one_that_wants_it(engine, site):
    await engine.deploy(TOPICS)
    unwanted = [{"topic": "resize", "process_definition_ids": [str(n)]} for n in range(8)]
    others = [asyncio.create_task(site.fetch(each)) for each in (*unwanted, "mail")]
    await site.waiting(9)
    waiting = asyncio.create_task(site.fetch("resize"))
    await site.waiting(10)
    await offer(engine, "run")
    assert len(await waiting) == 1
    await site.server.drain()
    assert await asyncio.gather(*others) == [[]] * 9


async def test_a_poll_with_nothing_to_take_is_answered_with_an_empty_list(engine, site):
    await engine.deploy(TOPICS)
    await offer(engine, "run")
    assert await site.fetch("mail", "never-deployed", request_timeout_ms=20) == []
    assert await site.fetch("resize", max_tasks=0, request_timeout_ms=20) == []
    assert await site.fetch(request_timeout_ms=20) == []
    huge = {"max_tasks": 10**30, "lock_duration_ms": 10**13, "request_timeout_ms": 10**13}
    assert len(await site.fetch("resize", **huge)) == 1


async def test_a_server_that_stops_answers_its_polls(engine, site):
    waiting = asyncio.create_task(site.fetch("resize"))
    await site.waiting(1)
    await site.server.drain()
    assert await waiting == []


async def test_a_failure_with_retries_is_offered_again_after_its_wait(engine, site):
    await engine.deploy(TOPICS)
    await offer(engine, "run")
    [task] = await site.fetch("resize")
    failure = {"error_message": "busy", "retries": 2, "retry_timeout_ms": 60_000}
    assert (await site.report(task, "failure", **failure)).body == {
        "id": task["id"],
        "retry_count": 1,
    }
    assert await site.fetch("resize", request_timeout_ms=0) == []
    await engine.skip_time()
    [again] = await site.fetch("resize")
    assert (again["id"], again["retry_count"], again["max_retries"]) == (task["id"], 1, 2)
    await site.report(again, "failure", error_message="disk full", retries=-1)
    assert await engine.outcome() == {"err": "disk full"}


async def test_an_external_activity_takes_its_params_and_holds_its_result_to_its_type(engine, site):
    await engine.deploy(external("count", "page-size: u8", "result<u8, string>", max_retries=1))
    await engine.submit("count", 3)
    [task] = await site.fetch("t:app/api.count")
    assert (task["variables"], task["max_retries"]) == ({"page_size": 3}, 1)
    refused = await site.report(task, "complete", variables={"result": "three"})
    assert code(refused) == (422, "ENGINE_REJECTED") and "whole number" in refused.body["message"]
    deep = json.loads("[" * 200 + "]" * 200)
    assert (await site.report(task, "complete", variables={"result": deep})).status == 422
    await site.report(task, "failure", error_message="once more")
    [task] = await site.fetch("t:app/api.count")
    await site.report(task, "complete", variables={"result": 9})
    assert await engine.outcome() == {"ok": 9}


async def test_the_list_shows_every_state_newest_first_and_takes_filters(engine, site):
    await engine.deploy(TOPICS)
    await offer(engine, "done", "failed", "cancelled", "held")
    await offer(engine, *(f"open{n}" for n in range(200)), topic="mail")
    done, failed, _ = await site.fetch("resize", worker="a", max_tasks=3)
    [held] = await site.fetch("resize", worker="b")
    await site.report(done, "complete")
    await site.report(failed, "failure", error_message="no")
    await engine.cancel("cancelled")

    listed = await site.get(f"{TASKS}?topic=resize")
    assert [(task["state"], task["claimed_by"]) for task in listed] == [
        *(("CLAIMED", "b"), ("CANCELLED", "a"), ("FAILED", "a"), ("COMPLETED", "a"))
    ]
    assert listed[0]["locked_until"] == held["locked_until"] and "lock_token" not in listed[0]
    assert [t["id"] for t in await site.get(f"{TASKS}?worker_id=a&state=FAILED")] == [failed["id"]]
    assert await site.get(f"{TASKS}?worker_id=b&state=FAILED") == []
    newest = await site.get(TASKS)
    assert (len(newest), newest[0]["process_instance_id"]) == (200, "open199")
    assert (newest[0]["claimed_by"], newest[0]["locked_until"]) == (None, None)
    assert (await site.api("GET", f"{TASKS}?state=done")).status == 400


async def test_a_message_cut_through_an_emoji_still_fails_the_task(engine, site):
    await engine.deploy(TOPICS)
    await offer(engine, "run")
    [task] = await site.fetch("resize")
    refused = await site.report(task, "complete", variables={"text": "\ud83d"})
    assert "surrogate" in refused.body["message"]
    await site.report(task, "failure", error_message="\\ud83d \U0001f600 \ud83d")
    assert await engine.outcome() == {"err": "\\ud83d \U0001f600 \ufffd"}


async def test_a_huge_poll_is_refused(site):
    body = {"worker_id": "w", "subscriptions": [{"topic": "t" * 100}] * 1000}
    assert (await site.api("POST", f"{TASKS}/fetch-and-lock", body)).status == 413
