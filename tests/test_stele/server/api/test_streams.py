"""State, server-sent events and signed links."""

import asyncio
import json

import msgspec
import pytest
import yarl

from journal.model.transitions import Append, Publication, PurgeExpired
from tests.support.apps import workflow
from tests.support.engine import PATIENCE
from tests.test_stele.server.ui.support import MARKUP, Visitor

RUN = "/v1/executions/run"
TOKEN = {"Authorization": "Bearer t0ken"}
FOREIGN = {"Origin": "https://shop.example"}


@pytest.fixture
async def publish(engine):
    """Starts the workflow "run", and publishes under its lease."""
    await engine.start(workflow("nap", "() => obelisk.sleep({ seconds: 25 })"))
    await engine.submit("nap")
    await engine.reach(state="waiting")
    stored = await engine.redis.execute_command("GET", "{stele}:x:run", NEVER_DECODE=True)
    token = msgspec.msgpack.decode(stored)["token"]

    async def publish(*items, state=None):
        step = Append(id="run", token=token, publication=Publication(1, state, [*items] or None))
        assert await engine.journal.first.send(step) == "appended"

    return publish


def parse(text):
    """Returns the fields of each event, with lines split as a browser splits them."""
    blocks = text.replace("\r\n", "\n").replace("\r", "\n").split("\n\n")
    events = [block for block in blocks if block not in ("", ":")]
    return [dict(line.split(": ", 1) for line in event.split("\n")) for event in events]


async def next_event(response):
    async with asyncio.timeout(PATIENCE):
        while not (events := parse((await response.content.readuntil(b"\n\n")).decode())):
            assert not response.content.at_eof()
    return events[0]


async def test_events_arrive_live_resume_and_end(engine, site, publish):
    assert await site.get(f"{RUN}/state") == {"ok": None}
    async with site.session.get(f"{site.url}{RUN}/stream") as response:
        assert response.headers["Content-Type"] == "text/event-stream"
        assert "Access-Control-Allow-Origin" not in response.headers
        forgery = "\n\nevent: end\rdata: {}\n\n"
        await publish(f"[\n\n1,\r\r{json.dumps(forgery)}]", state=str(2**70))
        first = await next_event(response)
        item = {"value": [1, forgery], "cursor": first["id"], "source": "run", "attempt": 1}
        assert json.loads(first.pop("data")) == item and first.keys() == {"id"}
        assert await site.get(f"{RUN}/state") == {"ok": 2**70}

        await publish("2")
        await engine.cancel(force=True)
        second, end = parse(await response.text())
    assert json.loads(second["data"])["value"] == 2
    assert (end["event"], end["data"]) == ("end", '{"outcome_kind":"cancelled"}')

    async def resumed(cursor):
        url = f"{site.url}{RUN}/stream?after={first['id']}"
        return await site.request("GET", url, headers={"Last-Event-ID": cursor})

    assert parse(await site.get(f"{RUN}/stream?after={first['id']}")) == [second, end]
    assert parse((await resumed(second["id"])).body) == [end]
    assert (await resumed(end["id"])).status == 204
    for cursor in "$", "9" * 18 + "-1":
        assert (await resumed(cursor)).status == 400
    for route in "state", "stream":
        assert (await site.api("GET", f"/v1/executions/other/{route}")).status == 404


async def test_a_late_reader_is_told_how_many_items_it_missed(engine, site, publish):
    await engine.configure("stream_limit", "1 KiB")
    await publish(*(json.dumps("x" * 2000) for _ in range(3)))
    async with site.session.get(f"{site.url}{RUN}/stream") as response:
        assert await next_event(response) == {"event": "missed", "data": '{"count":2}'}
        assert (await next_event(response))["id"].endswith("-3")
        await site.server.drain(PATIENCE)
        assert await response.text() == ""


async def test_a_signed_link_opens_one_stream_and_nothing_else(engine, serve, publish):
    site = await serve(token="t0ken")

    async def link(id="run", expires_ms=60_000):
        path = f"/v1/executions/{id}/stream-link?expires_ms={expires_ms}"
        return (await site.api("POST", path, headers=TOKEN)).body["ok"]

    async def refusal(path, method="GET"):
        answer = await site.request(method, site.url + path, headers=FOREIGN)
        is_readable = "Access-Control-Allow-Origin" in answer.headers
        return answer.status, answer.body["rejected"]["code"], is_readable

    signed = await link()
    query = signed.partition("?")[2]
    await engine.submit("nap", id="other")
    await engine.reach("other", state="waiting")
    await link("other")
    forbidden = 403, "forbidden", True
    for id in "other", "missing":
        assert await refusal(f"/v1/executions/{id}/stream?{query}") == forbidden
    assert await refusal(signed.replace("signature=", "signature=1")) == forbidden
    unauthorized = 401, "unauthorized", False
    for route in "", "/state", "/events":
        assert await refusal(f"{RUN}{route}?{query}") == unauthorized
    assert await refusal(f"{RUN}/stream-link?{query}", "POST") == unauthorized
    assert await refusal(f"{RUN}/stream") == unauthorized
    preflight = await site.request("OPTIONS", site.url + signed, headers=FOREIGN)
    assert "Last-Event-ID" in preflight.headers["Access-Control-Allow-Headers"]

    await publish("1")
    brief = await link(expires_ms=700)
    url = yarl.URL(site.url + brief, encoded=True)
    async with site.session.get(url, headers=FOREIGN) as response:
        assert response.headers["Access-Control-Allow-Origin"] == "*"
        assert [event.get("event") for event in parse(await response.text())] == [None, "expired"]
    await asyncio.sleep(0.01)  # the server's estimate of Redis's time is not exact
    assert await refusal(brief) == (403, "link_expired", True)

    await engine.cancel(force=True)
    await engine.outcome()
    await engine.journal.first.send(PurgeExpired(retention_ms=-1000))
    await engine.submit("nap")
    await engine.reach(state="waiting")
    await link()
    assert await refusal(signed) == forbidden


async def test_the_page_and_the_commands_show_values_as_text(engine, site, shell, publish):
    text = f"{MARKUP}\x9b"
    await publish(json.dumps(text, ensure_ascii=False), "[\n2]", state=json.dumps(MARKUP))
    page = await Visitor(site).get("execution", id="run")
    assert "<img/" not in page.html
    assert "onerror" in page.part("published-state") and "onerror" in page.part("stream")

    state = await asyncio.to_thread(shell.stele, "execution", "state", "run")
    assert json.loads(state.stdout) == MARKUP
    follower = shell.spawn(shell.bin / "stele", "execution", "stream", "-f", "--json", "run")
    first = await asyncio.to_thread(follower.stdout.readline)
    assert json.loads(first)["value"] == text and "\x9b" not in first
    await engine.cancel(force=True)
    assert await asyncio.to_thread(follower.wait, PATIENCE) == 0
    follower.communicate()
    after = "--after", json.loads(first)["cursor"]
    rest = await asyncio.to_thread(shell.stele, "execution", "stream", *after, "run")
    assert rest.stdout == "[2]\n"
