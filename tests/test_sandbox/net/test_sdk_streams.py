"""Real packages that stream, against a local mock of each API."""

import asyncio
import json

import aiohttp
from aiohttp import web

from tests.support import npm
from tests.support.apps import API, entry

TOKENS = ["Hel", "lo, ", "wörld"]

# Each token is acknowledged before the mock sends the next, so none can have been buffered.
CLIENTS = {
    "openai": """import OpenAI from "openai";
        export default async (url) => {
          const client = new OpenAI({ baseURL: url, apiKey: "k" });
          await client.files.create({ file: new File(["rows"], "a.jsonl"), purpose: "batch" });
          const stream = client.chat.completions.stream({ model: "m", messages: [] });
          stream.on("content", () => fetch(`${url}/ack`));
          return stream.finalContent() }""",
    "anthropic": """import Anthropic from "@anthropic-ai/sdk";
        export default (url) => new Anthropic({ baseURL: url, apiKey: "k" }).messages
          .stream({ model: "m", max_tokens: 9, messages: [] })
          .on("text", () => fetch(`${url}/ack`))
          .finalText()""",
    "ai": """import { streamText } from "ai";
        import { createOpenAI } from "@ai-sdk/openai";
        export default async (url) => {
          const model = createOpenAI({ baseURL: url, apiKey: "k" }).chat("m");
          const result = streamText({ model, prompt: "hi" });
          for await (const _ of result.textStream) await fetch(`${url}/ack`);
          return result.text }""",
}


def completion_events():
    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {"id": "c", "object": "chat.completion.chunk", "model": "m", "choices": [choice]}

    yield from (chunk({"role": "assistant", "content": token}) for token in TOKENS)
    yield chunk({}, "stop")


def message_events():
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "m", "role": "assistant", "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    for token in TOKENS:
        delta = {"type": "text_delta", "text": token}
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_stop"}


async def test_the_sdks_of_language_models_get_each_token_as_it_is_sent(engine, server):
    acknowledged = asyncio.Semaphore(0)

    def streaming(events):
        async def handle(request):
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await response.prepare(request)
            for event in events():
                name = f"event: {event['type']}\n" if "type" in event else ""
                data = json.dumps(event, ensure_ascii=False)
                await response.write(f"{name}data: {data}\n\n".encode())
                if any(token in data for token in TOKENS):
                    await acknowledged.acquire()
            return response

        return handle

    async def acknowledge(_):
        acknowledged.release()
        return web.json_response({})

    async def uploaded(_):
        return web.json_response({"id": "f"})

    server.routes |= {
        "/chat/completions": streaming(completion_events),
        "/v1/messages": streaming(message_events),
        "/files": uploaded,
        "/ack": acknowledge,
    }
    npm.add_packages(engine.folder / "app")
    common = {
        "params": [{"name": "url", "type": "string"}],
        "return_type": "result<string, string>",
        "allowed_host": server.allowed,
        "max_retries": 0,
    }
    entries = [
        entry("activity_js", ffqn=f"{API}.{name}", location=f"{name}.js", **common)
        for name in CLIENTS
    ]
    await engine.start(*entries, files={f"{name}.js": code for name, code in CLIENTS.items()})
    for name in CLIENTS:
        assert await engine.call(name, server.url) == {"ok": "Hello, wörld"}, name
    [upload] = [seen for seen in server.seen if seen.path == "/files"]
    assert b'filename="a.jsonl"' in upload.body and b"\r\n\r\nrows\r\n" in upload.body


async def test_hono_streams_events_and_reads_uploads(engine, site):
    code = """import { Hono } from "hono";
        import { cors } from "hono/cors";
        import { streamSSE } from "hono/streaming";
        const app = new Hono().use(cors());
        app.get("/events", (c) => streamSSE(c, async (stream) => {
          await stream.writeSSE({ data: "first" });
          await stream.sleep(1e6);
        }));
        app.post("/upload", async (c) => c.text(await (await c.req.parseBody()).file.text()));
        export default (request) => app.fetch(request)"""
    npm.add_packages(engine.folder / "app")
    hook = entry("webhook_endpoint_js", name="hono", location="hook.js", routes=["/*"])
    await engine.deploy(hook, files={"hook.js": code})
    async with aiohttp.ClientSession() as client:
        async with client.get(f"{site.hooks}/events") as response:
            assert await response.content.readline() == b"data: first\n"
        form = aiohttp.FormData()
        form.add_field("file", b"rows", filename="a.csv")
        async with client.post(f"{site.hooks}/upload", data=form) as response:
            assert (await response.text(), response.content_length) == ("rows", 4)
