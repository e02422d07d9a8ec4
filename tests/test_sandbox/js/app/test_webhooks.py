"""An app's webhooks start runs, message them, and answer with their streams."""

import json
from pathlib import Path

from aiohttp import web

from tests.support.npm import add_packages

SUPPORT = Path(__file__).with_name("support") / "stele.app.ts"

DESK = """
import { activity, workflow, webhook, call, emit, receive, setState } from "stele";

const validate = (value) => (typeof value === "number" ? { value } : { issues: [{ message: "Not a number" }] });
const number = { "~standard": { version: 1, vendor: "test", validate } };

export const double = activity({ input: number, retries: 0 }, (value) => {
  if (value < 0) throw new Error("a private detail");
  return 2 * value;
});
export const tally = workflow({ messages: { add: number } }, async (total = 0) => {
  for (;;) {
    setState(total);
    const { value } = await receive("add");
    if (value === 0) return total;
    emit((total += value));
  }
});

const AsyncFunction = (async () => {}).constructor;
export const run = webhook({ route: ["POST /run/:HOME", "/other"] }, async (request, params) => {
  const body = new AsyncFunction("double", "tally", "call", "params", await request.text());
  const value = await body(double, tally, call, params);
  return value instanceof Response ? value : Response.json(value);
});
"""


async def next_event(response):
    while True:
        lines = (await response.content.readuntil(b"\n\n")).decode().split("\n")
        if fields := dict(line.split(": ", 1) for line in lines if ": " in line):
            return fields


async def test_a_chat_streams_a_models_answer_to_its_sender(engine, serve, server):
    async def complete(_):
        deltas = [({"role": "assistant", "content": "Hel"}, None), ({"content": "lo"}, "stop")]
        choices = [{"index": 0, "delta": delta, "finish_reason": end} for delta, end in deltas]
        events = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
        return web.Response(text=f"{events}data: [DONE]\n\n", content_type="text/event-stream")

    server.routes["/chat/completions"] = complete
    source = SUPPORT.read_text().replace("api.openai.com", server.url)
    source = source.replace('timeout: "5m"', f'env: {{ OPENAI_BASE_URL: "{server.url}" }}')
    add_packages(engine.folder / "support")
    built = await engine.deploy(files={"stele.app.ts": source}, app="support")
    assert str(built.deployment.functions["support.ask"]) == "support.ask(input: string) -> unknown"
    await engine.worker(env={"OPENAI_API_KEY": "sk-real"})
    site = await serve(webhook_concurrency=1)

    async with site.session.post(f"{site.hooks}/chat/c-1", data="Hi") as first:
        assert first.content_type == "text/event-stream"
        events = [await next_event(first), await next_event(first)]
        assert [json.loads(event["data"])["value"] for event in events] == ["Hel", "lo"]
        # The first is still open, and has left the only slot.
        resumed = {"Last-Event-ID": events[1]["id"]}
        async with site.session.post(
            f"{site.hooks}/chat/c-1", data="More", headers=resumed
        ) as second:
            assert await next_event(second) == await next_event(first)
    assert [seen.headers["authorization"] for seen in server.seen] == ["Bearer sk-real"] * 2
    assert json.loads(server.seen[1].body)["messages"][0]["content"] == "More"
    await engine.cancel("c-1")
    await engine.outcome("c-1")


async def test_a_webhook_starts_and_follows_runs(engine, site):
    await engine.start(files={"stele.app.js": DESK})

    async def run(body):
        return (await site.hook("/run/here", "POST", data=body))[:2]

    assert await run("return [params, process.env.HOME]") == (200, [{"HOME": "here"}, None])
    decoded = await site.hook("/run/a%20%C3%A9%2F%2541", "POST", data="return params.HOME")
    assert decoded[:2] == (200, "a é/%41")
    assert (await site.hook("/run/%FF", "POST", data="return 1"))[0] == 400
    assert await run("return Promise.all([double(1), call('app.double', 2)])") == (200, [2, 4])
    assert await run(
        "return Promise.all((await double.startMany([1, 2])).map((run) => run.result()))"
    ) == (200, [2, 4])
    assert await run(
        """const run = await tally.options({ id: "t", tags: { by: "ann" } }).start(10);
        const late = await run.result({ timeout: 1 }).catch((error) => error.name);
        for (const value of [1, 2, 2, 0]) await run.send("add", value, { key: `${value}` });
        const items = [];
        for await (const { value } of run.stream()) items.push(value);
        return [late, items, await run.result(), await run.state(), (await run.status()).tags]"""
    ) == (200, ["TimeoutError", [11, 13], 13, 13, {"by": "ann"}])
    assert await run(
        """const run = await tally.options({ at: "1h" }).start(); await run.cancel();
        return run.result().catch((error) => error.failureKind)"""
    ) == (200, "cancelled")

    _, from_server = await run("return tally.get('t').stream().toResponse()")
    _, from_guest = await run("return tally.get('t').stream().toResponse().text()")
    assert from_server == f":\n\n{from_guest}"

    assert await run("await double('a')") == (
        400,
        "The input of app.double is not valid: Not a number\n",
    )
    assert (await run("await tally.get('t').send('add', 1)"))[0] == 409
    assert (await run("return tally.get('none').stream().toResponse()"))[0] == 404
    assert (await run("return double.get('t').state()"))[0] == 404  # it is another function's
    status, text = await run("await double(-1)")
    assert status == 500 and "private" not in text
