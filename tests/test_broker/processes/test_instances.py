"""Runs of processes on real workers: Orrery's routes, the index of open waits, and retries."""

import asyncio
import json

import pytest

from broker.executions.rejection import Rejection
from broker.messages import open_waits
from broker.processes import instances
from broker.processes.instances import ProcessMessage, ProcessService
from stele.server.api import processes
from tests.support.bpmn import (
    boundary,
    catch,
    element,
    gateway,
    on,
    path,
    process,
    script,
    start,
    tasks,
    throw,
    timer,
)
from tests.support.engine import KEYS, PATIENCE, engine_at, until

INSTANCES = "/v1/process-instances"
WAIT = element("receiveTask", "wait", messageRef="paid")
KEYED = process("keyed", WAIT, path("start wait"))
LATE = script("mark", "true", "late")
QUICK = """
[[activity_js]]
ffqn = "t:app/api.quick"
content = "export default () => 1;"
params = []
return_type = "result<u8, string>"
"""


async def waiting(engine, name, id="run", **variables):
    await engine.client.submit(f"process:{name}", variables, id=id)
    await engine.reach(id, state="waiting")


async def test_the_routes_start_show_and_message_a_run(engine, site, monkeypatch):
    flow = process(
        "p", tasks("café.1"), catch("wait", on("message", "a")), path("start café.1 wait")
    )
    await engine.start(files={"p.bpmn": flow})
    body = {"process_definition_id": "p", "business_key": "k1", "variables": {"n": 2**64}}
    status, run, _ = await site.api("POST", INSTANCES, body)
    assert (status, run["business_key"], run["variables"]) == (201, "k1", {"n": 2**64})

    [task] = await site.fetch({"topic": "work", "process_definition_ids": ["p"]})
    assert (task["process_definition_id"], task["element_id"]) == ("p", "café.1")
    assert (task["process_instance_id"], task["variables"]) == (run["id"], {"n": 2**64})
    shown = await site.get(f"{INSTANCES}/{run['id']}")
    assert (shown["state"], shown["active_element_ids"]) == ("WAITING_FOR_TASK", ["café.1"])
    await site.report(task, "complete")
    await until(lambda: engine.redis.exists(KEYS.subscriptions))

    monkeypatch.setattr(processes, "GRACE_SECONDS", 0)
    for wrong in "business_key", "correlation_key", "process_instance_id":
        answer = await site.api("POST", "/v1/messages", {"message_name": "a", wrong: "other"})
        assert (answer.status, answer.body["code"]) == (404, "MESSAGE_NO_MATCH")
    message = {"message_name": "a", "business_key": "k1", "correlation_key": "k1"}
    answer = await site.api("POST", "/v1/messages", message | {"variables": {"m": 1}})
    assert answer.body["process_instance_id"] == run["id"]
    await engine.outcome(run["id"])
    shown = await site.get(f"{INSTANCES}/{run['id']}")
    assert (shown["state"], shown["variables"]) == ("COMPLETED", {"n": 2**64, "m": 1})
    assert not await engine.redis.exists(KEYS.subscriptions)


async def test_the_routes_refuse_as_orrery_does(engine, site):
    await engine.start(files={"keyed.bpmn": KEYED})
    await waiting(engine, "keyed", "one", order=1)
    await waiting(engine, "keyed", "two", order=2)
    for method, target, body, expected in [
        ("POST", INSTANCES, {"process_definition_id": "kyed"}, (404, "DEFINITION_NOT_FOUND")),
        ("GET", f"{INSTANCES}/none", None, (404, "INSTANCE_NOT_FOUND")),
        ("POST", "/v1/messages", {"message_name": "Order paid"}, (409, "CORRELATION_AMBIGUOUS")),
        (
            "POST",
            "/v1/messages",
            {"message_name": "a", "businessKey": "k"},
            (422, "INVALID_REQUEST"),
        ),
        ("POST", "/v1/signals/bell", {"variables": []}, (422, "INVALID_REQUEST")),
        ("POST", "/v1/process-definitions", {}, (403, "FORBIDDEN")),
    ]:
        answer = await site.api(method, target, body)
        assert (answer.status, answer.body["code"]) == expected

    await engine.cancel("one")
    await engine.cancel("two", force=True)
    for id in "one", "two":
        await engine.outcome(id)
        assert (await site.get(f"{INSTANCES}/{id}"))["state"] == "CANCELLED"
    assert not await engine.redis.exists(KEYS.subscriptions)


async def test_a_retry_runs_the_failed_task_again_and_reopens_the_other_waits(engine, site):
    parts = gateway("parallel", "fork"), WAIT, tasks("p"), path("start fork wait"), path("fork p")
    await engine.start(files={"p.bpmn": process("both", *parts)})
    await waiting(engine, "both", order=1)
    [task] = await site.fetch("work")
    await site.report(task, "failure", error_message="no stock")
    assert await engine.outcome() == {"err": "no stock"}
    shown = await site.get(f"{INSTANCES}/run")
    assert (shown["error_message"], shown["failed_at_element_id"]) == ("no stock", "p")
    assert not await engine.redis.exists(KEYS.subscriptions)

    assert (await site.api("PUT", "/v1/executions/run/retry")).status == 200
    [task] = await site.fetch("work")
    await site.report(task, "complete", variables={"stock": 1})
    message = {"message_name": "Order paid", "correlation_key": 1}
    assert (await site.api("POST", "/v1/messages", message)).status == 200
    assert await engine.outcome() == {"ok": {"order": 1, "stock": 1}}


async def test_a_message_in_the_stream_reaches_a_run_by_its_id(engine):
    await engine.start(
        files={"p.bpmn": process("p", catch("w", on("message", "a")), path("start w"))}
    )
    await waiting(engine, "p")
    refusal = await engine.send(action="send", id="run", name="b")
    assert "no open wait" in json.dumps(refusal)
    assert "rejected" not in json.dumps(
        await engine.send(action="send", id="run", name="a", value='{"n":1}')
    )
    assert await engine.outcome() == {"ok": {"n": 1}}


async def test_a_message_is_refused_if_a_timer_has_won_though_no_worker_knows(engine, monkeypatch):
    parts = WAIT, boundary("due", "wait", timer("PT1H")), LATE, path("start wait"), path("due mark")
    worker = await engine.start(files={"p.bpmn": process("p", *parts)})
    service = ProcessService(engine.journal, engine.registry)
    for id in "heard", "missed":
        await waiting(engine, "p", id, order=id)
    await worker.stop()
    assert await service.send_message(ProcessMessage("Order paid", correlation_key="heard"))
    await engine.skip_time()

    monkeypatch.setattr(instances, "CATCH_UP_SECONDS", 0)
    with pytest.raises(Rejection, match="was not delivered"):
        await service.send_message(ProcessMessage("Order paid", correlation_key="missed"))
    await engine.worker()
    assert await engine.outcome("heard") == {"ok": {"order": "heard"}}
    assert await engine.outcome("missed") == {"ok": {"order": "missed", "late": True}}


@pytest.mark.parametrize("rival", ["timer", "task"])
async def test_a_message_is_acted_on_exactly_if_it_was_acknowledged(engine, rival, monkeypatch):
    monkeypatch.setattr(instances, "CATCH_UP_SECONDS", PATIENCE)  # for a busy machine
    if rival == "timer":
        parts = [gateway("eventBased", "first"), catch("due", timer("PT0.02S")), WAIT]
        parts += [path("start first wait"), path("first due")]
    else:
        task = element("serviceTask", "t", camunda_type="external", camunda_topic="t:app/api.quick")
        parts = [task, boundary("wait", "t", on("message", "paid")), path("start t")]
    await engine.start(QUICK, files={"p.bpmn": process("p", *parts)})
    service = ProcessService(engine.journal, engine.registry)

    async def race(number):
        id = f"run{number}"
        await engine.client.submit("process:p", {"order": number}, id=id)
        await asyncio.sleep(number / 1000)
        message = ProcessMessage("Order paid", b'{"heard":true}', str(number))
        while not (sent := await service.send_message(message)) and not await engine.read.outcome(
            id
        ):
            pass
        assert ("heard" in (await engine.outcome(id))["ok"]) == (sent is not None)

    await asyncio.gather(*map(race, range(60)))
    assert await engine.journal.rejections(1) == []
    assert not await engine.redis.exists(KEYS.subscriptions)


async def test_messages_and_signals_cross_shards(url, tmp_path, log, monkeypatch):
    monkeypatch.setattr(open_waits, "PAGE_LENGTH", 2)
    both = process("both", WAIT, catch("hear", on("signal", "bell")), path("start wait hear"))
    rung = process("rung", first=start(event=on("signal", "bell")))
    async with engine_at(f"{url}?shards=3", tmp_path) as engine:
        await engine.start(files={"both.bpmn": both, "rung.bpmn": rung})
        service = ProcessService(engine.journal, engine.registry)
        ids = [f"run{number}" for number in range(12)]
        assert len({engine.journal.of(id) for id in ids}) == 3
        for id in ids:
            await waiting(engine, "both", id, order=id)
        for id in ids:
            assert (
                await service.send_message(ProcessMessage("Order paid", correlation_key=id)) == id
            )

        async def all_hear():
            states = [json.loads(await engine.read.state(id)) for id in ids]
            return all(state["waiting"] == ["signal"] for state in states)

        await until(all_hear)
        woken, started = await service.send_signal("bell", b'{"rung":1}')
        assert (sorted(woken), len(started)) == (sorted(ids), 1)
        for id in *ids, *started:
            assert (await engine.outcome(id))["ok"]["rung"] == 1
        assert await engine.redis.keys("*:subscriptions") == []


@pytest.mark.parametrize("first", ["wait", "start event"])
async def test_a_thrown_message_has_one_receiver_though_its_worker_dies(engine, monkeypatch, first):
    files = {
        "throws.bpmn": process("throws", throw("t", on("message", "a")), path("start t")),
        "waits.bpmn": process("waits", catch("w", on("message", "a")), path("start w")),
        "starts.bpmn": process("starts", first=start(event=on("message", "a"))),
    }
    worker = await engine.start(files=files)
    throw_message = ProcessService.throw_message
    sent = asyncio.Event()

    async def send_and_hang(*arguments):
        await throw_message(*arguments)
        sent.set()
        await asyncio.Future()

    if first == "wait":
        await waiting(engine, "waits", "early")
    with monkeypatch.context() as patch:
        patch.setattr(ProcessService, "throw_message", send_and_hang)
        await engine.client.submit("process:throws", {}, id="run")
        await until(sent.is_set)
    if first == "wait":
        assert await engine.outcome("early") == {"ok": {}}
    await waiting(engine, "waits", "late")
    await worker.crash()
    await engine.lapse_leases()
    await engine.worker()
    assert await engine.outcome() == {"ok": {}}
    service = ProcessService(engine.journal, engine.registry)
    assert await service.send_message(ProcessMessage("a")) == "late"
    assert (await engine.read.counts())["started"] == 3
