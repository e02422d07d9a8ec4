"""What fetch and its neighbours are given arrives exactly, or is refused by name."""

import gzip

import pytest
from aiohttp import web

from tests.support.apps import activity
from tests.support.fetch import fetcher

FORM = '{ headers: { "content-type": "application/x-www-form-urlencoded" } }'
SLEEP = "const sleep = (ms) => new Promise((done) => setTimeout(done, ms));"

RESULTS = {
    "new Response(new Response('hé').body).text()": "hé",
    "new Response('[1234567890123456789]').json().then((it) => Response.json(it).text())": "[1234567890123456789]",
    "new Response(null).body": None,
    "new Request('http://a.test', new Request('http://b.test', { method: 'PUT', body: 'x' })).text()": "x",
    "new Request(new Request('http://a.test', { method: 'PUT', body: 'x' }), { body: null }).text()": "x",
    "new Request('http://a.test').signal.aborted": False,
    "new Headers([['cookie', 'a=1'], ['cookie', 'b=2']]).get('cookie')": "a=1; b=2",
    "Response.redirect('/é€?a=%20').headers.get('location')": "/%C3%A9%E2%82%AC?a=%20",
    f"new Response('a=1&a=2&b=3', {FORM}).formData().then((f) => [f.getAll('a'), f.get('b'), f.b])": [["1", "2"], "3", "3"],
    "new Response('n=Ren%E9+%80', { headers: { 'content-type': 'application/x-www-form-urlencoded; charset=windows-1252' } }).formData()": {"n": "René €"},
    "new Response(Uint8Array.of(0xe4, 0xe0), { headers: { 'content-type': 'text/xml; charset=\"Windows-1251\"' } }).text()": "да",
    "new Response(Uint8Array.of(0xc3, 0xa9), { headers: { 'content-type': 'text/xml; charset=latin1' } }).text()": "é",
    "((buffer) => [structuredClone(buffer, { transfer: [buffer] }).byteLength, buffer.byteLength])(new ArrayBuffer(4))": [4, 0],
    """{ const a = new AbortController(), b = new AbortController(), heard = [];
         a.signal.addEventListener("abort", () => heard.push(1), { signal: b.signal });
         b.abort(); a.abort(); return heard }""": [],
    """{ const fired = [], signal = AbortSignal.timeout(2 ** 32 + 1);
         const timers = [2 ** 31, 2 ** 32 + 1, Infinity, "1", 0.5].map((ms) => setTimeout(() => fired.push(ms), ms));
         await sleep(20); timers.map(String).forEach(clearTimeout); return [fired.sort(), signal.aborted] }""": [[0.5, "1"], False],
}  # fmt: skip

REFUSALS = {
    "fetch('http://a.test', { method: 'POST', body: { a: 1 } })": "JSON.stringify",
    "new Response(Promise.resolve('x'))": "[object Promise]",
    "new Response('x', 404)": "{ status: 404 }",
    "new Response('x', { status: 204 })": "204 cannot have a body",
    "Response.json({ totals: new Map() })": ".totals is a Map",
    "Response.json(undefined)": "undefined",
    "fetch('http://a.test', 'POST')": "must be an object",
    "fetch('http://a.test', { integrity: 'sha256-x' })": "integrity",
    "fetch('http://a.test', { referrer: 'http://b.test' })": "Referer",
    "fetch('http://a.test', { cache: 'only-if-cached' })": "only-if-cached",
    "fetch('http://a.test', { signal: new AbortController() })": "controller.signal",
    "new Headers({ price: '€' })": "price has a character past U+00FF",
    "new Headers(['ab'])": "a name and a value",
    "new URLSearchParams().append('a=1')": "a name and a value",
    "new Response('--b', { headers: { 'content-type': 'multipart/form-data; boundary=b' } }).formData()": "multipart/form-data",
    f"new Response('{{\"a\":1}}', {FORM}).formData()": "the body is JSON",
    f"new Response('a=1&a=2', {FORM}).formData().then((form) => form.a)": 'getAll("a")',
    "new Response(Uint8Array.of(255), { headers: { 'content-type': 'text/plain; charset=mystery' } }).text()": "mystery",
    "new Response(Uint8Array.of(31, 139), { headers: { 'content-encoding': 'gzip' } }).text()": "gzip",
    "structuredClone({ headers: new Headers() })": "Headers could not be cloned",
    "crypto.subtle.importKey('raw', new Uint8Array(2), { name: 'HMAC', hash: 'SHA-1', length: 8 }, false, ['sign'])": "length is 8",
    "setTimeout(() => {}, '5s')": 'this is "5s"',
    "setInterval(() => {}, { seconds: 5 })": "number of milliseconds",
    "new RetryAfter(1e13)": "at most 100 years",
}  # fmt: skip


async def evaluate(engine, expressions):
    calls = ",\n".join(f"async () => {expression}" for expression in expressions)
    code = f"""{SLEEP} export default () =>
        Promise.all([{calls}].map((call) => call().catch((error) => `threw: ${{error.message}}`)))"""
    await engine.start(activity("cases", code, max_retries=0))
    return dict(zip(expressions, (await engine.call("cases"))["ok"], strict=True))


async def test_arguments_are_honoured(engine):
    assert await evaluate(engine, RESULTS) == RESULTS


async def test_what_cannot_be_honoured_is_refused_by_name(engine):
    for expression, result in (await evaluate(engine, REFUSALS)).items():
        assert str(result).startswith("threw: ") and REFUSALS[expression] in result, expression


@pytest.mark.parametrize("etag", [b'"caf\xe9"', '"café €"'.encode()])
async def test_a_header_that_is_sent_back_has_the_same_bytes(engine, server, etag):
    sent = []

    async def tagged(request):
        sent.append(dict(request.raw_headers).get(b"if-none-match"))
        head = b"HTTP/1.1 200 OK\r\nETag: %b\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
        request.transport.write(head % etag)
        request.transport.close()
        return web.Response()

    server.routes["/"] = tagged
    code = """async (url) => {
        const etag = (await fetch(url)).headers.get("etag");
        await fetch(url, { headers: { "If-None-Match": etag } }) }"""
    await engine.start(fetcher(server.allowed, code))
    assert await engine.call("get", server.url, None) == {"ok": None}
    assert sent == [None, etag]


async def test_a_request_keeps_its_repeated_headers_query_and_cache_mode(engine, server):
    async def echo(request):
        headers = request.headers
        seen = [headers.getall("Set-Cookie"), headers["Cache-Control"], headers["Accept-Encoding"]]
        body = web.json_response([*seen, request.raw_path]).body
        return web.Response(body=gzip.compress(body), headers={"Content-Encoding": "gzip"})

    server.routes["/"] = echo
    code = """async (url) => {
        const headers = [["set-cookie", "a"], ["set-cookie", "b"], ["accept-encoding", "gzip, br, zstd"]];
        const response = await fetch(`${url}?flag&a=b%20c&k=${process.env.KEY}`, { headers, cache: "no-store" });
        return [...(await response.json()), response.headers.get("content-encoding")] }"""
    allowed = [server.allowed[0] | {"secrets": ["KEY"], "replace_in": ["params"]}]
    await engine.start(fetcher(allowed, code), env={"KEY": "x&y"})
    expected = [["a", "b"], "no-cache", "gzip, br", "/?flag&a=b%20c&k=x%26y", None]
    assert await engine.call("get", server.url, None) == {"ok": expected}


async def test_an_interval_that_is_always_due_does_not_starve_a_request(engine, server):
    code = """async (url) => {
        const busy = setInterval(() => { for (const until = Date.now() + 3; Date.now() < until; ); }, 1);
        const { status } = await fetch(url);
        clearInterval(busy);
        return status }"""
    await engine.start(fetcher(server.allowed, code))
    assert await engine.call("get", server.url, None) == {"ok": 200}


async def test_an_error_in_any_callback_fails_the_attempt(engine):
    code = """async (place, isAsync) => {
        const fail = isAsync ? async () => { throw new Error(place) } : () => { throw new Error(place) };
        const signal = AbortSignal.timeout(1);
        if (place === "onabort") signal.onabort = fail;
        else if (place === "listener") signal.addEventListener("abort", fail);
        else globalThis[place](fail);
        await new Promise((done) => setTimeout(done, 20)) }"""
    await engine.start(activity("a", code, "place: string; is-async: bool", max_retries=0))
    for place in "setTimeout", "setInterval", "queueMicrotask", "onabort", "listener":
        for is_async in False, True:
            assert place in (await engine.call("a", place, is_async))["err"]
