"""The TypeScript apps under examples/, with their real packages, against local mocks."""

import hmac
import json
import shutil
import time

from aiohttp import web

from tests.support.npm import add_packages
from tests.support.shell import ROOT
from tests.test_sandbox.js.app.test_webhooks import next_event


async def deploy(engine, name):
    folder = add_packages(engine.folder / name)
    shutil.copy(ROOT / "examples" / name / "stele.app.ts", folder)
    built = await engine.deploy_folder(folder)
    assert not built.warnings


async def read_turn(response):
    """Returns the values of one answer, and the id of its last event."""
    values = []
    while not values or values[-1]["type"] not in ("done", "failed"):
        event = await next_event(response)
        values.append(json.loads(event["data"])["value"])
    return values, event["id"]


async def test_the_agent_streams_answers_and_remembers_the_chat(engine, serve, server):
    async def complete(_):
        if b"forbidden" in server.seen[-1].body:
            return web.json_response({"error": {"message": "No."}}, status=400)
        deltas = [({"role": "assistant", "content": "Hel"}, None), ({"content": "lo"}, "stop")]
        choices = [{"index": 0, "delta": delta, "finish_reason": end} for delta, end in deltas]
        events = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
        return web.Response(text=f"{events}data: [DONE]\n\n", content_type="text/event-stream")

    server.routes["/chat/completions"] = complete
    await deploy(engine, "chat-agent")
    env = {"OPENAI_API_KEY": "sk-real", "OPENAI_BASE_URL": server.url, "OPENAI_HOST": server.url}
    await engine.worker(env=env)
    site = await serve()

    turns = []
    headers = {}
    for text in "Hi", "forbidden", "More":
        async with site.session.post(f"{site.hooks}/chat/1", data=text, headers=headers) as reply:
            values, headers["Last-Event-ID"] = await read_turn(reply)
        turns.append([value.get("text", value["type"]) for value in values])
    answered = ["start", "Hel", "lo", "done"]
    assert turns == [answered, ["start", "failed"], answered]
    assert [seen.headers["authorization"] for seen in server.seen] == ["Bearer sk-real"] * 3
    sent = json.loads(server.seen[-1].body)["messages"]
    assert [message["content"] for message in sent] == ["Hi", "Hello", "More"]
    assert (await site.hook("/chat/1", "POST", data="")).status == 400
    await engine.cancel("chat-1")
    await engine.outcome("chat-1")


async def test_stripe_events_are_verified_debounced_and_reported(engine, serve, server):
    customers = {"cus_de": ("Jörg", "de-DE", "eur"), "cus_jp": ("Aiko", "ja-JP", "jpy")}

    async def read_customer(request):
        name, locale, _ = customers[request.path.rpartition("/")[2]]
        return web.json_response({"name": name, "preferred_locales": [locale]})

    async def list_invoices(request):
        currency = customers[request.query["customer"]][2]
        invoices = [{"currency": currency, "amount_paid": amount} for amount in (100_000, 23_456)]
        return web.json_response({"object": "list", "data": invoices, "has_more": False})

    server.routes = {f"/v1/customers/{id}": read_customer for id in customers}
    server.routes["/v1/invoices"] = list_invoices
    await deploy(engine, "stripe-webhook")
    env = {"STRIPE_API_KEY": "sk_real", "STRIPE_ORIGIN": server.url, "NOTIFY_ORIGIN": server.url}
    site = await serve(env={"STRIPE_WEBHOOK_SECRET": "whsec_real", "QUIET_TIME": "1s"})

    async def post(customer, secret=b"whsec_real", age=0, kind="invoice.paid"):
        body = json.dumps({"type": kind, "data": {"object": {"customer": customer}}})
        sent_at = int(time.time()) - age
        signature = hmac.new(secret, f"{sent_at}.{body}".encode(), "sha256").hexdigest()
        headers = {"Stripe-Signature": f"t={sent_at},v1={signature}"}
        return await site.hook("/stripe", "POST", data=body, headers=headers)

    assert (await post("cus_de", secret=b"guess")).status == 400
    assert (await post("cus_de", age=3600)).status == 400
    assert (await site.hook("/stripe", "POST", data="{}")).status == 400
    assert (await post("cus_de", kind="invoice.created")).status == 204
    # No worker runs yet, so no run can start between these.
    runs = [(await post(id)).body["run"] for id in ("cus_de", "cus_jp", "cus_de", "cus_de")]
    await engine.worker(env=env)

    german = "Jörg has paid 1.234,56\N{NO-BREAK SPACE}€ so far."
    japanese = "Aiko has paid \N{FULLWIDTH YEN SIGN}123,456 so far."
    for run, text in zip(runs, (german, japanese, german, german), strict=True):
        assert await site.get(f"/v1/executions/{run}?follow=true") == {"ok": text}
    posted = [json.loads(seen.body)["text"] for seen in server.seen if seen.method == "POST"]
    assert sorted(posted) == [japanese, german]
    keys = {(seen.method, seen.headers.get("authorization")) for seen in server.seen}
    assert keys == {("GET", "Bearer sk_real"), ("POST", None)}
