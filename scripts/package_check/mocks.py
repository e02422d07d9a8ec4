"""Local stand-ins for the APIs that the packages call."""

import json

from aiohttp import web

from tests.support.mock_server import MockServer

API_KEY = "the-real-key"
PIECES = ["Hé", "llo"]


def add_routes(server: MockServer) -> None:
    objects = {}

    async def note(request):
        if request.method == "GET":
            return web.Response(body=objects["note.txt"])
        assert request.headers["authorization"].startswith("AWS4-HMAC-SHA256 Credential=id/")
        objects["note.txt"] = await request.read()
        return web.Response(headers={"etag": request.headers["x-amz-content-sha256"]})

    listing = "<Contents><Key>a&amp;b</Key><Size>6</Size></Contents>"
    server.routes |= {
        "/openai/chat/completions": _chat,
        "/openai/models/absent": _fixed(404, '{"error": {"message": "No"}}', "application/json"),
        "/anthropic/v1/messages": _message,
        "/v1/customers": _customer,
        "/bucket/note.txt": note,
        "/bucket/": _fixed(200, f"<ListBucketResult>{listing}</ListBucketResult>", "text/xml"),
        "/bucket/no": _fixed(404, "<Error><Code>NoSuchKey</Code></Error>", "text/xml"),
    }


def _fixed(status, text, content_type):
    async def answer(_):
        return web.Response(status=status, text=text, content_type=content_type)

    return answer


def _require_key(request):
    sent = request.headers.get("x-api-key") or request.headers.get("authorization", "")
    if sent.removeprefix("Bearer ") != API_KEY:
        raise web.HTTPUnauthorized


async def _send_events(request, events):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for event in events:
        name = f"event: {event['type']}\n" if "type" in event else ""
        await response.write(f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode())
    return response


async def _chat(request):
    _require_key(request)

    def completion(**choice):
        return {"id": "chat", "created": 1, "model": "mock", "choices": [{"index": 0, **choice}]}

    if not (await request.json()).get("stream"):
        message = {"role": "assistant", "content": "".join(PIECES)}
        return web.json_response(completion(message=message, finish_reason="stop"))
    chunks = [completion(delta={"role": "assistant", "content": text}) for text in PIECES]
    return await _send_events(request, [*chunks, completion(delta={}, finish_reason="stop")])


async def _message(request):
    _require_key(request)
    usage = {"input_tokens": 1, "output_tokens": 2}
    message = {"id": "message", "role": "assistant", "content": [], "usage": usage}
    if not (await request.json()).get("stream"):
        return web.json_response(message | {"content": [{"type": "text", "text": "".join(PIECES)}]})
    deltas = [{"type": "text_delta", "text": text} for text in PIECES]
    events = [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]
    return await _send_events(request, events)


async def _customer(request):
    _require_key(request)
    return web.json_response({"id": "customer", "form": dict(await request.post())})
