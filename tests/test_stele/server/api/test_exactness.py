"""The API drops, changes and leaks nothing in silence."""

from broker.executions.times import parse_time
from tests.support.apps import ASK, TWO_APPROVALS, activity, workflow
from tests.support.server import TASKS, TOPICS, external

LATER = "2999-01-01T00:00:00.000Z"
YEAR_MS = 365 * 86_400_000


async def test_a_start_time_that_would_be_misread_is_refused(engine, site):
    await engine.deploy(activity("act", "() => 1"))
    direct, delayed = {"ffqn": ".../api.act"}, {"ffqn": "t:app-obelisk-schedule/api.act-schedule"}
    for body, words in [
        (direct | {"at": 32472144000}, LATER),
        (direct | {"at": 32472144000.0}, LATER),
        (delayed | {"params": [{"at": {"seconds": 32472144000000}}]}, LATER),
        (delayed | {"params": [{"at": {"seconds": 20300131}}]}, "2030-01-31"),
        (delayed | {"params": [{"in": {"days": 10**8}}]}, "past the year 9999"),
        (delayed | {"params": ["now"], "at": LATER}, "Leave out `at`"),
    ]:
        status, refusal, _ = await site.api("POST", "/v1/executions", body)
        assert status == 400 and words in refusal["err"]
    await site.api("PUT", "/v1/executions/run", direct | {"at": "2999-01-01 00:00:00 UTC"})
    assert (await engine.status())["due"] == LATER


async def test_a_workflows_seed_is_never_shown(engine, site):
    await engine.start(workflow("flow", "() => 1"))
    await engine.call("flow", id="run")
    seed = (await engine.read.history("run")).created.seed
    assert seed
    assert seed not in str(await engine.events())
    for tail in "", "/status", "/events":
        assert seed not in str(await site.get(f"/v1/executions/run{tail}"))
    page = await site.request("GET", f"{site.url}/execution?id=run")
    assert page.status == 200 and seed.encode() not in page.body


async def test_a_query_or_a_body_that_would_be_ignored_is_refused(engine, site):
    await engine.deploy(activity("act", "() => 1"))
    await engine.submit("act")
    for method, path, body, words in [
        ("GET", "/v1/executions?outcom=err", None, "Did you mean outcome?"),
        ("GET", "/v1/executions?outcome=ok&outcome=err", None, "more than once"),
        ("GET", "/v1/executions?function=", None, "function is empty"),
        ("GET", "/v1/executions?%ff=1", None, "no query key"),
        ("GET", "/v1/executions/run?follow", None, "follow is empty"),
        ("PUT", "/v1/executions/run/cancel", {"force": True}, "Its query takes force"),
    ]:
        status, refusal, _ = await site.api(method, path, body)
        assert status == 400 and words in refusal["err"], path
    assert (await engine.status())["state"] == "queued"
    twice = b'{"ffqn": "t:app/api.act", "paused": true, "paused": false}'
    as_json = {"Content-Type": "application/json"}
    refused = await site.api("POST", "/v1/executions", data=twice, headers=as_json)
    assert refused.status == 400 and "twice" in refused.body["err"]


async def test_a_workers_report_loses_no_field(engine, site, log):
    await engine.deploy(external("act", max_retries=1))
    await engine.submit("act")
    poll = {"worker_id": "w", "subscriptions": [{"topic": "t:app/api.act"}]}
    for slip in (
        {"lockDurationMs": 5},
        {"subscriptions": [{"topic": "t:app/api.act", "processDefinitionIds": ["x"]}]},
    ):
        status, refusal, _ = await site.api("POST", f"{TASKS}/fetch-and-lock", poll | slip)
        assert status == 422 and "Did you mean" in refusal["message"]
    [task] = await site.fetch("t:app/api.act", lock_duration_ms=100 * YEAR_MS, team="billing")
    assert parse_time(task["locked_until"]) - parse_time(task["created_at"]) >= 100 * YEAR_MS
    assert [entry["key"] for entry in log if "key" in entry] == ["team"]

    for verb, fields, words in [
        ("complete", {"result": 5}, "in variables"),
        ("complete", {"variables": {"total": 5}}, "no result"),
        ("failure", {"error_message": "", "retries": 1, "permanent": True}, "permanent"),
        ("extend-lock", {"new_duration_ms": 2**63}, "new_duration_ms"),
    ]:
        status, refusal, _ = await site.report(task, verb, **fields)
        assert status == 422 and words in refusal["message"]
    await site.report(task, "failure", error_message="x" * 5000, retry_timeout_ms=50 * YEAR_MS)
    [failed] = await engine.events(kind="attempt_failed")
    assert failed["wait_ms"] == 50 * YEAR_MS
    assert failed["outcome"]["err"].endswith("x… (1,040 more characters)")


async def test_a_refused_token_is_logged_once_a_minute_and_never_shown(serve, log, monkeypatch):
    site = await serve(token="right")
    now = [1.0]
    monkeypatch.setattr("stele.server.http.throttled_log.monotonic", lambda: now[0])
    for now[0] in 1, 2, 3, 70:
        assert (await site.api("POST", f"/t/s3cret{TASKS}/fetch-and-lock", {})).status == 401
    first, second = [entry for entry in log if "refused" in entry["event"]]
    assert first["client"] == "127.0.0.1" and "The token is wrong" in first["reason"]
    assert second["repeats"] == 2
    assert "s3cret" not in str(log)


async def test_an_answer_with_a_key_counts_once(engine, site):
    await engine.start(ASK, TWO_APPROVALS)
    await engine.submit("flow")
    await engine.reach("run.n:approval_1", state="waiting")
    path = "/v1/executions/run/stub?join_set=approval&key="
    for key, value, status in ("a", 1, 200), ("a", 1, 200), ("a", 2, 409), ("b", 3, 200):
        assert (await site.api("PUT", path + key, {"ok": value})).status == status
    assert await engine.outcome() == {"ok": [1, 3]}


async def test_rejected_entries_are_listed_in_pages_and_dropped(engine, site):
    for name in "abc":
        await engine.send(function=name)
    pages = await site.pages("/v1/rejected?length=2")
    assert [[each["fields"][0][1] for each in page] for page in pages] == [["c", "b"], ["a"]]
    assert pages[0][0]["code"] == "unknown_function"
    one = f"/v1/rejected/{pages[0][0]['id']}"
    assert [(await site.api("DELETE", each)).status for each in (one, one, f"{one}@7")] == [
        200,
        404,
        400,
    ]
    assert (await site.api("DELETE", "/v1/rejected")).body == {"ok": 2}
    assert await site.get("/v1/rejected") == []


async def test_a_result_with_a_repeated_key_is_refused(engine, site):
    await engine.deploy(TOPICS)
    await engine.client.submit("topic:mail")
    [task] = await site.fetch("mail")
    body = b'{"worker_id": "w", "variables": {"paid": 1, "paid": 2}}'
    json = {"Content-Type": "application/json"}
    refused = await site.api("POST", f"{TASKS}/{task['id']}/complete", data=body, headers=json)
    assert refused.status == 422 and "twice" in refused.body["message"]


async def test_an_evicted_workflow_of_a_paused_function_is_not_said_to_be_held(engine, site):
    await engine.deploy(ASK, TWO_APPROVALS)
    worker = await engine.worker()
    await engine.submit("flow")
    await engine.evicted()
    await worker.stop()
    await site.api("PUT", "/v1/functions/*.flow/pause")
    await engine.answer("run", {"ok": 1}, "approval")
    await engine.submit("flow", id="new")
    begun, new = [await site.get(f"/v1/executions/{id}/status") for id in ("run", "new")]
    assert begun["state"] == "queued" and "held" not in begun
    assert "paused" in new["held"]["t:app/api.flow"]
