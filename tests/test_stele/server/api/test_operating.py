"""Retries, filters, pausing, metrics and health over HTTP, on `serve` and on a worker's port."""

import asyncio
import json
import signal
import socket
import urllib.request
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from broker.catalog.pausing import pause_functions
from stele.server.api import inspection
from stele.server.outcome_waiter import OutcomeWaiter
from tests.support.apps import ADD, API, HANG, activity, workflow, write_app
from tests.support.engine import KEYS, until
from tests.support.redis_server import RedisServer

BROKEN = activity("pay", "() => { throw 'no' }", max_retries=0)
MENDED = activity("pay", "() => 'paid'")
FLOW = workflow("flow", "() => api.pay()")
RUN = "/v1/executions/run"


async def listed(site, query):
    return [each["id"] for page in await site.pages(f"/v1/executions?{query}") for each in page]


async def scrape(site):
    families = text_string_to_metric_families(await site.get("/metrics"))
    return {
        (each.name, *(value.removeprefix(f"{API}.") for value in each.labels.values())): each.value
        for family in families
        for each in family.samples
    }


async def test_a_retry_gives_waits_and_views_the_new_outcome(engine, site):
    await engine.start(BROKEN, FLOW)
    await engine.call("flow", id="run")
    assert (await site.api("PUT", f"{RUN}.o:1-pay_1/retry")).status == 409
    assert (await site.api("PUT", "/v1/executions/nobody/retry")).status == 404
    await engine.deploy(MENDED, FLOW)
    assert (await site.api("PUT", "/v1/functions/t:app%2Fapi.p*/pause")).body == {
        "ok": [f"{API}.pay"]
    }
    assert [each["paused"] for each in await site.get("/v1/functions")] == [False, True]
    assert (await site.api("PUT", f"{RUN}/retry")).body == {"ok": "run"}
    assert (await site.api("GET", RUN)).status == 425
    assert "ended" not in await site.get(f"{RUN}/status")

    await site.api("PUT", "/v1/functions/*/resume")
    assert await site.get(f"{RUN}?follow=true") == {"ok": "paid"}
    assert [each["outcome"] for each in await site.get(f"{RUN}/responses")] == [
        {"err": "no"},
        {"ok": "paid"},
    ]
    assert await listed(site, "show_derived=true") == ["run.o:1-pay_1", "run"]
    assert (await site.api("PUT", "/v1/functions/nothing/pause")).status == 404


async def test_filters_are_answered_by_the_index(engine, site, monkeypatch):
    await engine.start(ADD, BROKEN, FLOW, HANG)
    await engine.submit("hang", id="open")
    await engine.call("pay", id="step")
    await engine.call("flow", id="run")
    for _ in range(4):
        await engine.call("add", 1, 1)
    monkeypatch.setattr(inspection, "MAX_SCANNED", 4)  # a walk would fill no first page
    for query, expected in [
        ("outcome=err&since=1h", ["run", "step"]),
        ("function=*.?a*", ["step", "open"]),
        (f"ffqn_prefix={API}.p", ["step"]),
        ("hide_finished=true", ["open"]),
        ("hide_finished=true&outcome=err", []),
        ("function=*.flow&show_derived=true", ["run.o:1-pay_1", "run"]),
        ("until=1h", []),
    ]:
        assert [each["id"] for each in await site.get(f"/v1/executions?{query}")] == expected
        assert await listed(site, f"{query}&length=1") == expected
    for query in "outcome=fine", "since=never", "function=a&function=b", f"function={'x' * 401}":
        assert (await site.api("GET", f"/v1/executions?{query}")).status == 400


async def test_metrics_give_the_fleets_figures_by_function(engine, site):
    await engine.start(ADD, BROKEN, HANG, concurrency=3)
    await engine.call("pay")
    await engine.submit("hang")
    await site.api("PUT", "/v1/functions/*.add/pause")
    for id in "ab":
        await engine.submit("add", 1, 1, id=id)

    async def reported():
        return any(worker.by_function for worker in await engine.read.workers())

    await until(reported)
    found = await scrape(site)
    assert found["stele_oldest_waiting_seconds", "add"] > 0
    expected = {
        ("stele_queue_depth", "add"): 2,
        ("stele_queue_depth", "pay"): 0,
        ("stele_oldest_waiting_seconds", "pay"): 0,
        ("stele_paused", "add"): 1,
        ("stele_running", "hang"): 1,
        ("stele_outcomes_total", "pay", "err"): 1,
        ("stele_outcomes_total", "pay", "ok"): 0,
        ("stele_duration_seconds_bucket", "pay", "30.0"): 1,
        ("stele_duration_seconds_count", "pay"): 1,
        ("stele_undispatched_invocations",): 0,
        ("stele_workers",): 1,
        ("stele_slots",): 3,
    }
    assert {key: found[key] for key in expected} == expected


async def test_health_follows_redis(serve, tmp_path):
    with RedisServer(tmp_path / "redis") as redis:
        site = await serve(url=redis.url)
        assert await site.get("/healthz") == "ok\n"
        redis.process.send_signal(signal.SIGSTOP)
        status, body, _ = await site.api("GET", "/healthz")
        assert status == 503 and "Redis did not answer" in body
        redis.process.send_signal(signal.SIGCONT)
        assert await site.get("/healthz") == "ok\n"
        await site.close()


def test_a_worker_serves_metrics_and_logs_the_id_of_what_fails(shell):
    app = write_app(shell.folder / "app", BROKEN)
    worker = shell.spawn("python", "-m", "workers", "--deploy", app, "--metrics-port", "0")
    lines = map(json.loads, worker.stderr)
    url = next(line["metrics"] for line in lines if line["event"] == "Ready")
    assert url.startswith("http://127.0.0.1:")
    shell.stele("execution", "submit", "-e", "run", ".../api.pay")
    assert (
        next(line for line in lines if line["event"] == "An execution failed")["execution"] == "run"
    )
    get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with get(url) as metrics, get(url.replace("metrics", "healthz")) as health:
        assert f'stele_queue_depth{{function="{API}.pay"}} 0'.encode() in metrics.read()
        assert health.read() == b"ok\n"


def test_a_workers_port_answers_a_request_line_with_a_malformed_host(shell):
    worker = shell.spawn("python", "-m", "workers", "--metrics-port", "0")
    url = next(
        each["metrics"] for each in map(json.loads, worker.stderr) if each["event"] == "Ready"
    )
    with socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=5) as connection:
        connection.sendall(b"GET http://xn--/healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 200")


def test_a_worker_whose_port_is_taken_does_not_start(shell):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        said = shell.run("python", "-m", "workers", "--metrics-port", port, status=1).stderr
    assert "Change --metrics-port" in said and "Ready" not in said


def test_a_worker_with_no_port_loads_no_server(shell):
    worker = shell.spawn("python", "-X", "importtime", "-m", "workers")
    said = "".join(iter(lambda: "" if "Ready" in (line := worker.stderr.readline()) else line, ""))
    assert "workers.worker" in said
    assert "aiohttp" not in said and "prometheus_client" not in said


async def test_a_wait_outlasts_a_retry_in_the_middle_of_a_recheck(engine, monkeypatch):
    await engine.start(BROKEN)
    await engine.call("pay", id="run")
    await engine.deploy(MENDED)
    await pause_functions(engine.journal, engine.registry, "*", True)
    endings, read_outcome = (
        OutcomeWaiter(engine.journal, engine.execution_service),
        engine.read.outcome,
    )

    async def retried_first(id):
        monkeypatch.undo()
        await engine.retry_service.retry(id)
        return await read_outcome(id)

    waiting = asyncio.create_task(endings.outcome("run"))
    await until(lambda: engine.redis.keys(KEYS.reply + endings._name))  # which nobody reads
    monkeypatch.setattr(engine.read, "outcome", retried_first)
    await endings.recheck()
    await pause_functions(engine.journal, engine.registry, "*", False)
    await engine.outcome()
    await endings.recheck()
    assert await waiting == b'{"ok":"paid"}'
