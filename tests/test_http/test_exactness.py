"""The API drops, changes and leaks nothing in silence."""

from broker.times import parse_time
from tests.support.apps import activity, workflow
from tests.test_http.support import TASKS, external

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
    monkeypatch.setattr("stele.http.throttled.monotonic", lambda: now[0])
    for now[0] in 1, 2, 3, 70:
        assert (await site.api("POST", f"/t/s3cret{TASKS}/fetch-and-lock", {})).status == 401
    first, second = [entry for entry in log if "refused" in entry["event"]]
    assert first["client"] == "127.0.0.1" and "The token is wrong" in first["reason"]
    assert second["repeats"] == 2
    assert "s3cret" not in str(log)
