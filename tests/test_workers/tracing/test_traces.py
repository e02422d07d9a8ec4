"""The spans that an OTLP receiver gets from the real SDK."""

import asyncio
import json

import pytest
from aiohttp import web
from opentelemetry.sdk.trace import TracerProvider, sampling

from stele import Client
from stele.external import Worker
from tests.support import bpmn, python_apps
from tests.support.apps import ADD, API, ASK, HANG, activity, entry, ms, realm, workflow
from tests.support.collector import CALLER, TRACE, TRACEPARENT
from tests.support.engine import KEYS, PATIENCE, until
from tests.support.external import working
from tests.support.npm import add_packages
from tests.support.schedules import cron_entry, fire
from tests.support.server import external, webhook
from tests.test_sandbox.component.apps import component

HEADER = {"traceparent": TRACEPARENT}
ADDED = ["add", "  attempt add"]


async def invoke(engine, name, /, *params, id="run", traceparent=TRACEPARENT, **fields):
    """Adds a raw entry, and returns once its execution exists."""
    function = name if "." in name else f"{API}.{name}"
    entry = {"function": function, "params": json.dumps(params), "id": id, **fields}
    await engine.redis.xadd(KEYS.invocations, entry | {"traceparent": traceparent})
    await until(lambda: engine.read.execution(id))


def inside(lines, depth=1):
    return ["  " * depth + line for line in lines]


async def test_a_run_is_one_trace_across_replays_retries_and_workers(engine, collector, server):
    statuses = iter([503, 200])

    async def flaky(_):
        return web.Response(status=next(statuses))

    server.routes["/"] = flaky
    code = "async (url) => { if (!(await fetch(url)).ok) throw 'busy' }"
    options = {"max_retries": 1, "retry_exp_backoff": ms(0), "allowed_host": server.allowed}
    first = await engine.start(
        ADD,
        ASK,
        activity("get", code, "url: string", **options),
        workflow("inner", "() => api.add(1, 2)"),
        workflow("flow", "(url) => [api.inner(), api.ask(), api.get(url)]", "url: string"),
    )
    await collector.trace(first)
    await invoke(engine, "flow", server.url)
    await engine.reach("run.o:2-ask_1", state="waiting")
    await first.stop()
    await collector.flush()

    await collector.trace(await engine.worker())
    await engine.answer("run.o:2-ask_1", {"ok": 1})  # by a process that exports nothing
    assert await engine.outcome() == {"ok": [3, 1, None]}
    await collector.wait_for(10)
    await collector.flush()
    assert collector.tree() == [
        "flow",
        "  inner",
        *inside(ADDED, 2),
        "  ask",
        "  get",
        "    attempt get (err)",
        "      GET (503)",
        "    attempt get",
        "      GET",
    ]
    flow = collector.named("flow")
    assert (flow.parent, flow.kind, flow.service) == (CALLER, "CONSUMER", "stele")
    assert flow.attributes == {
        "stele.execution.id": "run",
        "stele.function": f"{API}.flow",
        "stele.kind": "workflow",
        "stele.outcome": "ok",
        "stele.run": 1,
    }
    by_id = {span.id: span for span in collector.spans}
    for span in collector.spans:
        parent = by_id.get(span.parent, span)
        assert parent.start <= span.start < span.end <= parent.end, span
    assert {span.label for span in collector.spans if span.is_error} == {
        "attempt get (err)",
        "GET (503)",
    }
    assert collector.named("attempt get").attributes["stele.attempt"] == 2
    assert [seen.headers["traceparent"] for seen in server.seen] == [
        f"00-{TRACE}-{collector.named(label).id}-01" for label in ("GET (503)", "GET")
    ]


async def test_an_attempt_has_a_span_however_it_ends(engine, collector):
    first = await engine.start(HANG)
    await collector.trace(first)
    await invoke(engine, "hang")
    await until(lambda: first.worker.runs)
    await first.crash()
    await collector.flush()

    second = await engine.worker()
    await collector.trace(second)
    await engine.lapse_leases()
    await until(lambda: second.worker.runs)
    await second.worker.drain(0)
    await engine.cancel()
    await collector.wait_for(3)
    assert collector.tree() == [
        "hang (cancelled)",
        "  attempt hang (abandoned)",
        "  attempt hang (released)",
    ]
    lost = collector.named("attempt hang (abandoned)")
    assert [span for span in collector.spans if span.is_error] == [lost]
    assert lost.attributes["stele.worker"] == first.journal.first.holder


async def test_a_retry_by_hand_goes_on_in_the_same_trace(engine, collector):
    slow = activity("slow", "() => new Promise((done) => setTimeout(done, 1e6))", max_retries=1, retry_exp_backoff=ms(0), **{"exec.lock_expiry": ms(20)})  # fmt: skip
    await collector.trace(await engine.start(slow, workflow("flow", "() => api.slow()")))
    await engine.submit("flow")
    await engine.outcome()
    await engine.retry_service.retry("run")
    await collector.wait_for(8)
    step = ["slow (timed_out)", *["  attempt slow (timed_out)"] * 2]
    assert collector.tree(collector.spans[0].trace) == [
        "flow (err)",
        *inside(step),
        "  flow (err)",
        *inside(step, 2),
    ]


async def test_spans_hold_nothing_of_params_results_errors_or_secrets(engine, collector, server):
    async def moved(_):
        raise web.HTTPFound("/CANARY-target?CANARY")

    server.routes["/CANARY-path"] = moved
    code = """async (url) => {
      const headers = { authorization: process.env.TOKEN, "x-CANARY": "CANARY" };
      await fetch(`${url}/CANARY-path?CANARY=1`, { method: "POST", headers, body: "CANARY", redirect: "follow" });
      await fetch(url, { method: "CANARY" }).catch(() => {});
      await fetch("http://CANARY.invalid/").catch(() => {});
      throw new Error("CANARY");
    }"""
    allowed = [server.allowed[0] | {"secrets": ["TOKEN"], "replace_in": ["headers"]}]
    leaky = activity(
        "leaky", code, "url: string; note: string", max_retries=0, allowed_host=allowed
    )
    hidden = activity("hidden", "async () => (await fetch(process.env.HOOK)).status", allowed_host=server.allowed, exposed_secrets=["HOOK"])  # fmt: skip
    flow = "(url, note) => { api.hidden(); try { api.leaky(url, note) } catch { return 'CANARY' } }"
    entries = leaky, hidden, workflow("flow", flow, "url: string; note: string")
    variables = {"TOKEN": "CANARY-token", "HOOK": f"{server.url}/CANARY"}
    await collector.trace(await engine.start(*entries, env=variables))
    await invoke(engine, "flow", server.url, "CANARY", tags='{"CANARY": "CANARY"}')
    assert await engine.outcome() == {"ok": "CANARY"}
    await collector.wait_for(10)

    assert b"canary" not in collector.received.lower()
    requests = sorted((s for s in collector.spans if s.kind == "CLIENT"), key=lambda s: s.start)
    origin = {"url.scheme": "http", "server.address": "127.0.0.1", "server.port": server.port}
    assert [span.attributes for span in requests[:3]] == [
        {"http.request.method": "GET", "http.response.status_code": 200},
        {"http.request.method": "POST", "http.response.status_code": 302, **origin},
        {"http.request.method": "GET", "http.response.status_code": 200, **origin},
    ]
    assert requests[3].attributes["http.request.method"] == "_OTHER"
    assert requests[4].attributes == {"http.request.method": "GET", "error.type": "EgressDenied"}


@pytest.mark.parametrize("propagators", ["tracecontext,baggage", "none"])
async def test_a_request_keeps_its_own_header_and_propagation_can_be_turned_off(
    engine, collector, server, monkeypatch, propagators
):
    monkeypatch.setenv("OTEL_PROPAGATORS", propagators)
    code = "async (url) => { await fetch(url, { headers: { Traceparent: 'mine' } }); await fetch(url) }"
    get = activity("get", code, "url: string", allowed_host=server.allowed)
    await collector.trace(await engine.start(get))
    assert await engine.call("get", server.url) == {"ok": None}
    assert server.seen[0].headers["traceparent"] == "mine"
    assert ("traceparent" in server.seen[1].headers) == (propagators != "none")


async def test_the_clients_http_and_the_command_line_pass_on_their_callers_span(
    engine, collector, site, shell
):
    worker = await engine.start(ADD)
    await collector.trace(worker)
    await until(lambda: engine.redis.hexists(KEYS.meta, "sampling"))  # for those that do not trace
    tracer = TracerProvider(shutdown_on_exit=False).get_tracer("test")
    callers = []

    with tracer.start_as_current_span("async") as span:
        await engine.call("add", 1, 2)
        callers.append(span.get_span_context())
    with Client(engine.url) as client:
        for _ in range(2):
            with tracer.start_as_current_span("blocking") as span:
                await asyncio.to_thread(client.call, f"{API}.add", [1, 2])
                callers.append(span.get_span_context())
    body = {"ffqn": f"{API}.add", "params": [1, 2]}
    await site.api("POST", "/v1/executions?follow=true", body, headers=HEADER)
    shell.env["TRACEPARENT"] = TRACEPARENT
    await asyncio.to_thread(shell.stele, "execution", "submit", f"{API}.add", "[1, 2]")
    await site.api("POST", "/v1/executions?follow=true", body)

    await collector.wait_for(12)
    parents = [(span.trace, span.parent) for span in collector.spans if span.label == "add"]
    expected = [(f"{caller.trace_id:032x}", f"{caller.span_id:016x}") for caller in callers]
    assert sorted(pair for pair in parents if pair[1]) == sorted(expected + [(TRACE, CALLER)] * 2)
    assert len({trace for trace, _ in parents}) == 5


async def test_a_malformed_traceparent_is_ignored(engine, collector):
    await collector.trace(await engine.start(ADD))
    values = "", "nonsense", TRACEPARENT.upper(), b"\xff" * 20_000
    for number, value in enumerate(values):
        await invoke(engine, "add", 1, 2, id=f"run{number}", traceparent=value, tracestate="a=b")
    await collector.wait_for(2 * len(values))
    roots = [span for span in collector.spans if span.label == "add"]
    assert [span.parent for span in roots] == [""] * len(values)
    assert len({span.trace for span in roots} - {TRACE}) == len(values)


async def test_a_webhook_has_a_span_with_what_it_starts_and_fetches(
    engine, collector, site, server
):
    code = f"""async () => {{
      await fetch("{server.url}");
      return Response.json(obelisk.call("{API}.add", [1, 2])) }}"""
    allowed = f'allowed_host = [{{ pattern = "{server.url}", methods = "*" }}]'
    hooks = (
        webhook("sum", code, '["/sum/:id"]', allowed),
        webhook("bad", "() => { throw 'CANARY' }"),
    )
    await collector.trace(await engine.start(ADD, *hooks))
    await collector.trace(site)
    unsampled = {"traceparent": TRACEPARENT.replace("-01", "-00")}
    assert (await site.hook("/sum/1", headers=unsampled)).body == 3
    assert (await site.hook("/sum/CANARY?CANARY", headers=HEADER)).body == 3
    assert (await site.hook("/bad")).status == 500
    await collector.wait_for(5)
    await collector.flush()

    hook, bad = (span for span in collector.spans if span.kind == "SERVER")
    assert collector.tree() == [hook.label, "  GET", *inside(ADDED)]
    assert (hook.parent, hook.attributes["http.response.status_code"]) == (CALLER, 200)
    assert (bad.parent, bad.is_error, bad.attributes["error.type"]) == ("", True, "500")
    assert len(collector.spans) == 5
    assert b"CANARY" not in collector.received


async def test_a_handlers_children_are_inside_its_attempt(engine, collector):
    code = f"export const sum = (_, ctx) => ctx.call('{API}.add', [1, 2])"
    await collector.trace(
        await engine.start(ADD, files=realm(code, sum={"output": {}, "calls": [f"{API}.add"]}))
    )
    await engine.handle("ns.sum")
    await collector.wait_for(4)
    tree = collector.tree(collector.spans[0].trace)
    assert tree == ["ns.sum", "  attempt ns.sum", *inside(ADDED, 2)]


@pytest.mark.parametrize("is_async", [False, True])
async def test_an_external_workers_spans_nest_inside_its_attempt(engine, collector, site, is_async):
    await engine.deploy(external("resize"))
    await collector.trace(site)
    tracer = TracerProvider(shutdown_on_exit=False).get_tracer("test")
    parents = []

    def resize():
        with tracer.start_as_current_span("own") as span:
            parents.append(f"{span.parent.trace_id:032x} {span.parent.span_id:016x}")

    async def resize_async():
        resize()

    worker = Worker(site.url, worker_id="poller")
    worker.activity(f"{API}.resize")(resize_async if is_async else resize)
    async with working(worker):
        await invoke(engine, "resize")
        await collector.wait_for(2)
    assert collector.tree() == ["resize", "  attempt resize"]
    attempt = collector.named("attempt resize")
    assert parents == [f"{TRACE} {attempt.id}"]
    assert attempt.attributes["stele.worker"] == "poller"


async def test_a_process_has_its_tasks_and_its_called_processes_inside(engine, collector, site):
    by_message = bpmn.start(event=bpmn.on("message", "opened"))
    steps = bpmn.call("sub", "inner"), bpmn.path("start sub")
    files = {
        "outer.bpmn": bpmn.process("outer", *steps),
        "mailed.bpmn": bpmn.process("mailed", *steps, first=by_message),
        "inner.bpmn": bpmn.process("inner", bpmn.tasks("job"), bpmn.path("start job")),
    }
    await collector.trace(await engine.start(files=files))
    await collector.trace(site)
    starts = {
        "outer": ("/v1/process-instances", {"process_definition_id": "outer"}),
        "mailed": ("/v1/messages", {"message_name": "opened"}),
    }
    for name, (path, body) in starts.items():
        collector.spans.clear()
        await site.api("POST", path, body | {"variables": {"card": "CANARY"}}, headers=HEADER)
        [task] = await until(lambda: site.fetch("work"))
        await site.report(task, "complete", variables={"receipt": "CANARY"})
        await collector.wait_for(4)
        assert collector.tree() == [
            f"process:{name}",
            "  process:inner",
            "    topic:work",
            "      attempt topic:work",
        ]
        assert collector.named(f"process:{name}").parent == CALLER
        assert task["traceparent"] == f"00-{TRACE}-{collector.named('attempt topic:work').id}-01"
    assert b"CANARY" not in collector.received


async def test_a_tick_of_a_schedule_begins_a_trace(engine, collector):
    await collector.trace(await engine.start(ADD, cron_entry("* * * * *")))
    await fire(engine, overdue_minutes=0)
    await collector.wait_for(2)
    root = next(span for span in collector.spans if span.label == "add")
    assert root.parent == ""
    assert collector.tree(root.trace) == ADDED


async def test_a_component_has_a_span_for_each_attempt(engine, collector):
    failing = entry("activity_wasm", location="no.wasm", max_retries=1, retry_exp_backoff=ms(0))
    files = {"no.wasm": component("i32.const 1")}
    await collector.trace(await engine.start(failing, files=files))
    await invoke(engine, "t:wat/api.go")
    await collector.wait_for(3)
    assert collector.tree() == ["t:wat/api.go (err)", *["  attempt t:wat/api.go (err)"] * 2]


PYTHON_APP = """
import dataclasses
from opentelemetry import trace

tracer = trace.get_tracer("shop")

@dataclasses.dataclass
class Go:
    pass

@app.activity
def notify() -> None:
    pass

@app.activity
def charge() -> None:
    with tracer.start_as_current_span("card"):
        notify.start()

@app.activity
async def ship() -> None:
    with tracer.start_as_current_span("label"):
        await asyncio.sleep(0)

@app.workflow(messages=[Go])
async def order(is_first: bool) -> None:
    with tracer.start_as_current_span("replayed"):
        if not is_first:
            await notify.astart()
            return await ship()
        await stele.receive(Go)
        await charge()
    stele.continue_as_new(False)
"""
OWN_PROVIDER = """
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider(resource=Resource({"service.name": "own"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
"""


@pytest.mark.parametrize(("setup", "service"), [("", "stele"), (OWN_PROVIDER, "own")], ids=["stele", "own"])  # fmt: skip
async def test_a_python_activitys_spans_nest_inside_and_every_run_is_in_the_trace(
    engine, collector, setup, service
):
    worker = await python_apps.serve(engine, PYTHON_APP + setup)
    await collector.trace(worker)
    unsampled = TRACEPARENT.replace("-01", "-00")
    await invoke(engine, "shop.charge", id="unsampled", traceparent=unsampled)
    await engine.outcome("unsampled")
    await invoke(engine, "shop.order", True, action="send", name="Go")
    assert await engine.outcome() == {"ok": None}
    await collector.wait_for(12)
    await worker.stop(PATIENCE)
    await collector.flush()

    notified = ["shop.notify", "  attempt shop.notify"]
    assert collector.tree() == [
        "shop.order (continued)",
        "  shop.charge",
        "    attempt shop.charge",
        "      card",
        *inside(notified, 4),
        "shop.order",
        *inside(notified),
        "  shop.ship",
        "    attempt shop.ship",
        "      label",
    ]
    assert len(collector.spans) == 12
    assert collector.named("card").service == service
    assert collector.named("shop.order").parent == CALLER
    assert collector.named("shop.order").attributes["stele.run"] == 2


TYPESCRIPT_APP = """
import { activity, receive, workflow } from "stele";

export const notify = activity(() => {});
export const charge = activity(async () => { await notify.start(); });
export const order = workflow({ messages: ["go"] }, async () => { await receive(); await charge(); });
"""
TYPESCRIPT_CALLER = """
import { NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { createClient } from "./stele.client.js";

const provider = new NodeTracerProvider();
provider.register();
const client = createClient({ url: process.argv[2] });
async function order(span) {
  await (await client.order.startOrSend("run", "go")).result();
  console.log(span.spanContext().traceId, span.spanContext().spanId);
}
const tracer = provider.getTracer("test");
tracer.startActiveSpan("first", order).then(() => tracer.startActiveSpan("second", order));
"""


async def test_the_typescript_client_passes_on_its_span_and_each_start_has_its_own_trace(
    engine, collector, site, bare_shell
):
    folder = add_packages(engine.folder / "app")
    await collector.trace(await engine.start(files={"stele.app.ts": TYPESCRIPT_APP}))
    await collector.trace(site)
    (folder / "caller.js").write_text(TYPESCRIPT_CALLER)
    bundle = folder / "caller.cjs"

    def call():
        bare_shell.stele("generate", "client", folder, "--name", "app")
        options = "--bundle", "--platform=node", f"--outfile={bundle}"
        bare_shell.run(folder / "node_modules/.bin/esbuild", folder / "caller.js", *options)
        return bare_shell.run("node", bundle, site.url).stdout

    callers = [tuple(line.split()) for line in (await asyncio.to_thread(call)).splitlines()]
    await collector.wait_for(10)
    runs = [span for span in collector.spans if span.name == "app.order"]
    assert [(span.trace, span.parent) for span in runs] == callers
    for trace, _ in callers:
        assert collector.tree(trace) == [
            "app.order",
            "  app.charge",
            "    attempt app.charge",
            "      app.notify",
            "        attempt app.notify",
        ]


async def test_a_ratio_samples_the_traces_that_the_sdk_would(engine, collector, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.25")
    await collector.trace(await engine.start(ADD))
    traces = [f"{(7**50 * number) % 2**128:032x}" for number in range(1, 41)]
    for trace in traces:
        await invoke(engine, "add", 1, 2, id=trace, traceparent=f"00-{trace}-{CALLER}-01")
    sampler = sampling.TraceIdRatioBased(0.25)
    decide = sampler.should_sample
    expected = {trace for trace in traces if decide(None, int(trace, 16), "").decision.is_sampled()}
    assert 0 < len(expected) < 20

    executions = await engine.client.submit_many(f"{API}.add", [(1, 2)] * 300)
    for execution in executions:
        await execution.result(PATIENCE)
    await collector.flush()
    sampled = {span.trace for span in collector.spans}
    assert sampled & set(traces) == expected
    assert 30 < len(sampled - expected) < 130  # six deviations from 75


async def test_a_run_that_is_not_traced_stores_nothing(engine, collector):
    worker = await engine.start(ADD, workflow("flow", "() => api.add(1, 2)"))
    await invoke(engine, "flow", id="off")
    await engine.outcome("off")
    stored = await engine.dump()
    assert TRACE not in stored and "span" not in stored and "sampling" not in stored

    await collector.trace(worker)
    await invoke(engine, "flow", id="unsampled", traceparent=TRACEPARENT.replace("-01", "-00"))
    await engine.outcome("unsampled")
    await collector.flush()
    stored = await engine.dump()
    assert TRACE not in stored and "span_id" not in stored
    assert collector.spans == []

    # Once nobody exports, the sampling that was shared expires.
    shared = json.loads(await engine.redis.hget(KEYS.meta, "sampling"))
    await engine.redis.hset(KEYS.meta, "sampling", json.dumps(shared | {"expires": 0}))
    await invoke(engine, "flow", id="off-again")
    await engine.outcome("off-again")
    stored = await engine.dump()
    assert TRACE not in stored and "sampling" not in stored
