"""The apps under examples/, against a local server, and the demo."""

import hmac
import json
import re
import sys

import pytest
from aiohttp import web

from tests.support.engine import until
from tests.support.shell import ROOT, Shell

EXAMPLES = ROOT / "examples"
PURCHASE = "pay:orders/flow.purchase"


def answers(*responses):
    """A handler that gives each (status, body) in turn, and then keeps to the last."""
    left = list(responses)

    async def handle(request):
        status, body = left.pop(0) if len(left) > 1 else left[0]
        return web.Response(status=status, text=body, headers={"Retry-After": "0.01"})

    return handle


@pytest.fixture
async def gateway(engine, server):
    for path, id in ("/holds", "h1"), ("/holds/h1/capture", "paid"), ("/holds/h1/void", "void"):
        server.routes[path] = answers((200, json.dumps({"id": id})))
    await engine.deploy_folder(EXAMPLES / "payments")
    await engine.worker(env={"PAYMENTS_URL": server.url, "PAYMENTS_KEY": "sk-live"})
    return server


def steps(server):
    return [seen.path.rpartition("/")[2] for seen in server.seen]


async def test_a_payment_is_retried_under_one_idempotency_key(engine, gateway):
    gateway.routes["/holds"] = answers((503, ""), (429, ""), (200, '{"id": "h1"}'))
    assert await engine.call(PURCHASE, 500, id="run") == {"ok": "paid"}
    assert {seen.headers["authorization"] for seen in gateway.seen} == {"Bearer sk-live"}
    keys = [seen.headers["idempotency-key"] for seen in gateway.seen]
    assert keys == [f"run.o:{n}-post-firmly_1.o:1-post_1" for n in (1, 1, 1, 2)]


async def test_a_refused_capture_is_not_retried_and_the_hold_is_voided(engine, gateway):
    gateway.routes["/holds/h1/capture"] = answers((402, "card expired"))
    assert await engine.call(PURCHASE, 500) == {"err": "card expired"}
    assert steps(gateway) == ["holds", "capture", "void"]


@pytest.mark.parametrize(
    ("happening", "outcome", "last"),
    [
        (lambda e: e.answer("run", {"ok": {"by": "ann"}}, "approval"), '"ok": "paid"', "capture"),
        (lambda e: e.answer("run", {"err": "too dear"}, "approval"), '"err": "too dear"', "void"),
        (lambda e: e.skip_time(), "nobody approved it in time", "void"),
        (lambda e: e.cancel(), '"kind": "cancelled"', "void"),
    ],
)
async def test_a_large_payment_waits_for_a_person(engine, gateway, happening, outcome, last):
    await engine.submit(PURCHASE, 250_00)
    await engine.reach(waits_on="n:approval")
    await happening(engine)
    assert outcome in json.dumps(await engine.outcome())
    assert steps(gateway) == ["holds", last]


@pytest.mark.parametrize(
    ("during", "capture", "done", "outcome"),
    [
        ("/holds", 200, ["holds", "void"], "cancelled"),
        ("/holds/h1/capture", 200, ["holds", "capture"], "paid"),
        ("/holds/h1/capture", 402, ["holds", "capture", "void"], '"err"'),
        ("/holds/h1/void", 402, ["holds", "capture", "void"], '"err"'),
    ],
)
async def test_no_money_is_lost_whenever_a_payment_is_cancelled(
    engine, gateway, during, capture, done, outcome
):
    gateway.routes["/holds/h1/capture"] = answers((capture, '{"id": "paid"}'))
    answer = gateway.routes[during]

    async def cancel_first(request):
        await engine.cancel()
        return await answer(request)

    gateway.routes[during] = cancel_first
    assert outcome in json.dumps(await engine.call(PURCHASE, 500, id="run"))
    assert steps(gateway) == done


async def test_the_signed_call_can_be_verified(engine, server):
    await engine.deploy_folder(EXAMPLES / "signed-call")
    await engine.worker(env={"HOOK_URL": server.url, "HOOK_KEY": "shared"})
    assert await engine.call(".../api.notify", {"paid": "€5"}) == {"ok": None}
    [seen] = server.seen
    assert seen.headers["x-signature"] == hmac.digest(b"shared", seen.body, "sha256").hex()


async def test_the_fan_out_import_reports_the_pages_that_failed(engine, server):
    async def items(request):
        page = int(request.query["page"])
        return web.json_response([{}] * page, status=500 if page == 7 else 200)

    server.routes["/items"] = items
    await engine.deploy_folder(EXAMPLES / "fan-out")
    await engine.worker(env={"CATALOG_URL": server.url})
    report = {"items": sum(range(26)) - 7, "failed_pages": [7]}
    assert await engine.call(".../flow.import-all", 25) == {"ok": report}


async def test_the_saga_ships_an_even_count(engine):
    await engine.deploy_folder(EXAMPLES / "saga")
    await engine.worker()
    await engine.submit(".../flow.checkout", "A-17", 4)
    await until(lambda: engine.events(kind="delayed"))
    await engine.skip_time()
    assert await engine.outcome() == {"ok": "shipped, boxes: 2"}


async def test_the_saga_undoes_each_step_when_the_label_printer_traps(engine):
    await engine.deploy_folder(EXAMPLES / "saga")
    await engine.worker()
    await engine.submit(".../flow.checkout", "A-17", 3)
    await until(lambda: engine.events(kind="delayed"))
    await engine.skip_time()
    assert await engine.outcome() == {"err": "the order was undone"}
    steps = [
        event["function"].rpartition(".")[2] for event in await engine.events(kind="submitted")
    ]
    assert steps == ["reserve", "charge", "print-label", "refund", "release"]


def test_the_demo_runs_the_app_of_the_readme():
    assert (EXAMPLES / "shop/jobs.py").read_text() in (ROOT / "README.md").read_text()


def test_the_demo_survives_kill_9_and_a_sandboxed_step_that_traps(tmp_path):
    shown = Shell(tmp_path).run(sys.executable, ROOT / "scripts/demo.py").stdout
    for line in "Reserved tea", "Reserved pot", "Charged 2500", "Z  abandoned":
        assert shown.count(line) == 1, shown
    ending = '"outcome":{"ok":"paid 2500"}.*ran out of stack.*"outcome":{"ok":"paid 1250"}'
    assert re.search(ending, shown, re.S), shown


async def test_the_on_call_realm_pages_its_incidents_and_sweeps(engine, server):
    reported = [{"id": f"{n:03}", "title": "Slow"} for n in range(150)]
    server.routes["/api.json"] = answers((200, json.dumps({"incidents": reported})))
    server.routes["/billing.json"] = answers((200, '{"incidents": []}'))
    server.routes["/search.json"] = answers((503, ""))
    await engine.deploy_folder(EXAMPLES / "oncall", "all")
    await engine.worker(1, env={"STATUS_URL": server.url})

    page = (await engine.handle("oncall.incidents", {"limit": 2, "after": "api/147"}))["ok"]
    assert ([item["id"] for item in page["items"]], page["next"]) == (
        ["api/148", "api/149"],
        "api/149",
    )
    assert await engine.handle("oncall.sweep", id="run") == {"ok": {"troubled": ["api", "search"]}}
    assert len(await engine.logs()) == 151
    assert engine.registry.catalog.schedules["oncall.sweep"].cron == "0 */15 * * * *"


def test_the_component_demo_goes_from_source_to_a_finished_run(tmp_path):
    shown = Shell(tmp_path).run(sys.executable, ROOT / "scripts/demo.py", "component").stdout
    for line in "Reserved 3", "Charged 3750", "Refunded P-", "Released R-", "Z  abandoned":
        assert shown.count(line) == 1, shown
    assert "MemoryError" in shown and '"outcome":{"err":"the order was undone"}' in shown
