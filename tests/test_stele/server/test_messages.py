"""Sending a message over HTTP, from the web UI and from the command line."""

import asyncio

from tests.support.engine import until
from tests.support.python_apps import serve
from tests.test_stele.server.ui.support import MARKUP, Visitor

APP = """
from dataclasses import dataclass

@dataclass
class Say:
    text: str

@dataclass
class Stop:
    pass

@app.workflow(messages=[Say, Stop])
async def chat(count: int) -> list[str]:
    await stele.receive(Stop)
    return [(await stele.receive(Say, timeout=60)).text for _ in range(count)]
"""
MESSAGES = "/v1/executions/run/messages"


async def test_every_route_sends_to_one_inbox(engine, site, shell):
    async def command(*arguments, status=0):
        return await asyncio.to_thread(shell.stele, "execution", *arguments, status=status)

    await serve(engine, APP)
    first = {"name": "Say", "value": {"text": MARKUP}, "key": "k"}
    assert (await site.api("POST", MESSAGES, first)).status == 404
    start = first | {"function": "shop.chat", "params": [3]}
    assert (await site.api("POST", MESSAGES, start))[:2] == (201, {"ok": "started"})
    assert (await site.api("POST", MESSAGES, start))[:2] == (200, {"ok": "repeated"})
    unkeyed = {"name": "Say", "value": first["value"]}
    repeat = await site.api("POST", MESSAGES, unkeyed, headers={"Idempotency-Key": "k"})
    assert repeat[:2] == (200, {"ok": "repeated"})
    status, refusal, _ = await site.api("POST", MESSAGES, {"name": "say"})
    assert status == 400 and "Did you mean Say" in refusal["err"]

    visitor = Visitor(site)
    page = await visitor.told("The receive takes Stop.")
    assert "run It takes Stop." in (await visitor.get("waiting")).part("message")
    assert "1 unread" in page.part("inbox") and '"text": ""' in page.part("inbox")
    assert MARKUP not in page.html
    for _ in range(2):  # as a double click would
        after = await visitor.press(page, "Send Say", value='{"text": "page"}')
    assert "2 unread" in after.part("inbox")
    assert "not valid JSON" in (await visitor.press(after, "Send Say", value="{")).text

    assert (
        "must be an object, and is 7" in (await visitor.press(after, "Send Stop", value="7")).text
    )
    status, refusal, _ = await site.api("POST", MESSAGES, {"name": "Say", "value": {"text": 1}})
    assert status == 400 and "value.text must be a string" in refusal["err"]
    assert "lacks the field text" in (await command("send", "run", "Say", status=1)).stderr
    await engine.client.send("run", "Stop", 7)  # which only the workflow checks
    await until(engine.logs)
    assert (await command("send", "run", "Say", '{"text": "command"}')).stdout == "Sent.\n"
    assert "waiting for the message Stop" in (await command("list")).stdout
    listed = await site.get(f"{MESSAGES}?after=1")
    assert [message["value"]["text"] for message in listed] == ["page", "command"]
    assert (await site.get("/v1/executions/run/status"))["unread"] == 3

    await site.api("POST", MESSAGES, {"name": "Stop"})
    assert await engine.outcome() == {"ok": [MARKUP, "page", "command"]}
    assert (await site.api("POST", MESSAGES, {"name": "Stop"})).status == 409
    page = await until(visitor.run)
    assert not page.part("inbox") and MARKUP not in page.html
    assert sum("received" in row for row in page.rows) == 4
    assert sum("rejected" in row for row in page.rows) == 1
    assert "due" not in (await engine.events(kind="receiving"))[0]
