"""A webhook's request and response arrive exactly, and none of its errors goes unreported."""

import asyncio

import aiohttp

from tests.support.apps import ADD, activity
from tests.support.engine import until
from tests.support.server import last_failure, raw, webhook


async def test_a_body_can_be_relayed_both_ways(engine, site, server):
    allowed = f'allowed_host = [{{ pattern = "{server.url}", methods = "*" }}]'
    code = f"""async (request) => {{
        const reply = await fetch("{server.url}", {{ method: "POST", body: request.body }});
        return new Response(reply.body, reply) }}"""
    await engine.deploy(webhook("relay", code, keys=allowed))
    for data in bytes(range(256)), "é".encode():
        assert (await site.hook("/relay", "POST", data=data)).body == "ok"
        assert server.seen[-1].body == data


async def test_a_multipart_form_is_read(engine, site):
    code = """async (request) => {
        const form = await request.formData(), file = form.get("upload");
        return Response.json([form.get("a"), file.name, file.type, [...(await file.bytes())]]) }"""
    await engine.deploy(webhook("form", code))
    form = aiohttp.FormData({"a": "é"}, quote_fields=False)
    form.add_field("upload", b"\xff\r\n--", filename="my café.png", content_type="image/png")
    expected = ["é", "my café.png", "image/png", [255, 13, 10, 45, 45]]
    assert (await site.hook("/form", "POST", data=form)).body == expected


async def test_header_bytes_and_the_length_of_a_head_response_are_kept(engine, site):
    code = """({ headers }) =>
        new Response(null, { headers: { etag: headers.get("x-tag"), "content-length": "7" } })"""
    await engine.deploy(webhook("tag", code))
    for tag in b"caf\xe9", "café".encode():
        request = b"HEAD /tag HTTP/1.1\r\nHost: localhost\r\nX-Tag: %b\r\n\r\n" % tag
        _, head = await raw(site.hooks, request)
        assert f"etag: {tag.decode('latin-1')}\r\n" in head
        assert "content-length: 7\r\n" in head.lower()


async def test_a_start_time_is_kept_exactly_or_refused(engine, site, log):
    code = """() => {
        const { id, days } = process.env;
        obelisk.schedule(id, "t:app/api.add", [1, 2], { days: Number(days) });
        return new Response() }"""
    await engine.deploy(ADD, webhook("later", code, '["/:id/:days"]'))
    before = engine.journal.now()
    assert (await site.hook("/half/0.5")).status == 200
    hours = ((await engine.read.execution("half")).pending_at - before) / 3_600_000
    assert round(hours) == 12
    assert (await site.hook("/never/2920000")).status == 500
    assert "year 9999" in last_failure(log)["reason"]
    assert await engine.read.execution("never") is None


async def test_a_calls_arguments_are_exact_or_refused(engine, site, log):
    code = """async (request) => {
        const given = await request.json();
        return Response.json(obelisk.call("t:app/api.echo", [given ?? new Set()])) }"""
    await engine.start(activity("echo", "(it) => it", "it: json"), webhook("echo", code))
    assert (await site.hook("/echo", "POST", [2**63 + 1])).body == [2**63 + 1]
    assert (await site.hook("/echo", "POST", data="null")).status == 500
    assert "arguments[0] is a Set" in last_failure(log)["reason"]


async def test_errors_outside_the_response_reach_the_log(engine, site, log):
    returns = "result<_, variant { execution-failed, declined(u32) }>"
    await engine.start(
        activity("pay", "() => { throw { declined: 51 } }", "", returns, max_retries=0),
        webhook("child", "() => obelisk.call('t:app/api.pay', [])"),
        webhook("loose", "() => { Promise.reject(new Error('loose end')); return new Response() }"),
        webhook("timer", "() => { setTimeout(() => {}, 1e6); return new Response() }"),
    )
    cases = {
        "child": (500, '{"declined":51}'),
        "loose": (500, "loose end"),
        "timer": (200, "1 timer"),
    }
    for name, (status, words) in cases.items():
        assert (await site.hook(f"/{name}")).status == status
        assert any(words in str(value) for entry in log for value in entry.values())


async def test_a_webhook_that_is_cut_short_is_logged(engine, site, log):
    code = "() => new Promise((done) => { console.log('started'); setTimeout(done, 1e6) })"
    await engine.deploy(webhook("slow", code))
    leaving = asyncio.create_task(site.hook("/slow"))
    await until(lambda: any(entry.get("message") == "started" for entry in log))
    leaving.cancel()
    [stopped] = await until(
        lambda: [each for each in log if each["event"] == "A webhook was stopped"]
    )
    assert "client disconnected" in stopped["reason"]
