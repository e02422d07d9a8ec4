"""The globals of an activity."""

import hashlib
import hmac

from tests.support.apps import activity

SETUP = """
const bytes = (text) => new TextEncoder().encode(text), hex = (data) => new Uint8Array(data).toHex();
const thrown = async (f) => { try { await f() } catch (e) { return e.name } };
const sleep = (ms) => new Promise((done) => setTimeout(done, ms));
const key = (hash, ...usages) =>
  crypto.subtle.importKey("raw", bytes("key"), { name: "HMAC", hash }, false, usages);
"""

CASES = {
    "return ['obelisk', 'require', 'Buffer', 'host'].filter((n) => n in globalThis)": [],
    "return Object.keys(console)": ["trace", "debug", "log", "info", "warn", "error"],
    "return Math.abs(Date.now() - new Date()) < 1000 && new Date() instanceof Date && Date.now() > 1e12": True,
    "class Day extends Date {}; return [new Day(5) instanceof Day, +new Day(5), Date.UTC(1970, 0, 2)]": [True, 5, 86400000],
    "return [btoa('hi'), atob('aGk=')]": ["aGk=", "hi"],
    # Timers.
    """const order = [];
       for (const [n, ms] of [[3, 30], [1, 0], [2, 0]]) setTimeout((m) => order.push(m), ms, n);
       clearTimeout(setTimeout(() => order.push("cleared"), 0));
       queueMicrotask(() => order.push(0));
       await sleep(60); return order""": [0, 1, 2, 3],
    """let n = 0;
       await new Promise((done) => { const id = setInterval(() => ++n === 3 && done(clearInterval(id)), 1) });
       await sleep(10); setTimeout(() => {}, 1e6); return n""": 3,
    # Text.
    "return [...bytes('é\\ud800')]": [195, 169, 239, 191, 189],
    "return new TextDecoder().decode(Uint8Array.of(0xef, 0xbb, 0xbf, 104, 255).buffer)": "h\ufffd",
    "return new TextDecoder('utf-16le').decode(Uint8Array.of(9, 104, 0, 105, 0).subarray(1))": "hi",
    "const d = new TextDecoder(); return [d.decode(Uint8Array.of(195), { stream: true }), d.decode(Uint8Array.of(169))]": ["", "é"],
    "return thrown(() => new TextDecoder('utf-8', { fatal: true }).decode(Uint8Array.of(255)))": "TypeError",
    "return new TextEncoder().encodeInto('aé', new Uint8Array(2))": {"read": 1, "written": 1},
    # URLs.
    """const u = new URL("../b c?x=1#f", "HTTPS://Bücher.test:443/a/z/");
       return [u.href, u.origin, u.pathname, u.port, u.hash, JSON.stringify(u) === `"${u}"`]""": [
        *("https://xn--bcher-kva.test/a/b%20c?x=1#f", "https://xn--bcher-kva.test", "/a/b%20c", "", "#f", True)
    ],
    """const u = new URL("http://a.test/?b=2&a=1&b=3"), p = u.searchParams;
       p.set("b", "x y&"); p.append("é", "(~)"); p.sort();
       const first = u.search; u.search = "?k=%ff+v"; u.port = "bad"; u.pathname = "p";
       const got = p.get("k"); p.delete("k"); return [first, got, u.href]""": [
        *("?a=1&b=x+y%26&%C3%A9=%28%7E%29", "\ufffd v", "http://a.test/p")
    ],
    "return [await thrown(() => new URL('nope')), URL.canParse('/x', 'http://a.test')]": ["TypeError", True],
    "const p = new URLSearchParams({ a: 1, b: '=' }); return [[...p], [...p.keys()], p.size, p.has('a', 2)]": [
        *([["a", "1"], ["b", "="]], ["a", "b"], 2, False)
    ],
    # Headers, requests and responses.
    """const h = new Headers({ B: " 1 ", "Set-Cookie": "x" });
       h.append("b", "2"); h.append("set-cookie", "y"); h.set("A", "0"); h.set("gone", ""); h.delete("GONE");
       return [h.get("b"), h.get("none"), h.getSetCookie(), [...h], await thrown(() => h.set("a", "1\\r\\nx: 2"))]""": [
        *("1, 2", None, ["x", "y"]),
        [["a", "0"], ["b", "1, 2"], ["set-cookie", "x"], ["set-cookie", "y"]],
        "TypeError",
    ],
    """const r = new Request("http://a.test", { method: "post", body: new URLSearchParams({ a: "b c" }) });
       return [r.method, r.url, await r.clone().formData(), await new Request(r).text(), r.headers.get("content-type")]""": [
        *("POST", "http://a.test/", {"a": "b c"}, "a=b+c", "application/x-www-form-urlencoded;charset=UTF-8")
    ],
    """const r = Response.json({ a: 1 }, { status: 404, statusText: "No" });
       return [r.ok, r.statusText, r.headers.get("content-type"), await r.clone().json(), (await r.bytes()).length,
               Response.redirect("http://a.test/", 301).headers.get("location"), Response.error().status]""": [
        *(False, "No", "application/json", {"a": 1}, 7, "http://a.test/", 0)
    ],
    # Aborting.
    """const c = new AbortController(), heard = [];
       c.signal.addEventListener("abort", (e) => heard.push(e.type));
       const any = AbortSignal.any([c.signal]), timed = AbortSignal.timeout(1);
       c.abort(); c.abort("twice"); await sleep(10);
       return [heard, any.reason.name, timed.reason.name, await thrown(() => c.signal.throwIfAborted())]""": [
        *(["abort"], "AbortError", "TimeoutError", "AbortError")
    ],
    # Cloning.
    """const a = { d: new Date(5), m: new Map([[1, new Set([2])]]), b: Uint8Array.of(7), e: new RangeError("x"), r: /a/g };
       a.self = a; const b = structuredClone(a); a.b[0] = 0;
       return [b.self === b, +b.d, [...b.m.get(1)], b.b[0], b.e instanceof RangeError, `${b.r}`,
               await thrown(() => structuredClone({ f() {} }))]""": [True, 5, [2], 7, True, "/a/g", "DataCloneError"],
    # Cryptography.
    "return hex(await crypto.subtle.digest('SHA-256', bytes('abc')))": hashlib.sha256(b"abc").hexdigest(),
    **{
        f"return hex(await crypto.subtle.sign('HMAC', await key({{ name: 'SHA-{bits}' }}, 'sign'), bytes('m')))": hmac.digest(b"key", b"m", f"sha{bits}").hex()
        for bits in (256, 384, 512)
    },
    """const k = await key("SHA-256", "sign", "verify"), s = await crypto.subtle.sign({ name: "HMAC" }, k, bytes("m"));
       const cases = [[s, "m"], [s, "n"], [s.slice(1), "m"], [new ArrayBuffer(0), "m"]];
       return Promise.all(cases.map(([sig, m]) => crypto.subtle.verify("HMAC", k, sig, bytes(m))))""": [True, False, False, False],
    "return thrown(async () => crypto.subtle.sign('HMAC', await key('SHA-256', 'verify'), bytes('')))": "InvalidAccessError",
    "return thrown(() => crypto.subtle.digest('MD5', bytes('')))": "NotSupportedError",
    "return /^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$/.test(crypto.randomUUID())": True,
    "return thrown(() => crypto.getRandomValues(new Float32Array(1)))": "TypeMismatchError",
    "return typeof globalThis['fet' + 'ch']": "function",
}  # fmt: skip


async def test_each_global_behaves_as_the_web_platform_says(engine):
    code = [f"{SETUP} export default async () => {{ {body} }}" for body in CASES]
    await engine.start(*(activity(f"a{n}", text, max_retries=0) for n, text in enumerate(code)))
    for n, (body, expected) in enumerate(CASES.items()):
        assert await engine.call(f"a{n}") == {"ok": expected}, body


async def test_runs_from_one_image_draw_differently(engine):
    """Randomness is seeded after the memory image is restored."""
    code = """() => {
        const draws = Array.from({ length: 2000 }, Math.random);
        const fair = Math.abs(draws.reduce((a, b) => a + b) - 1000) < 150 && draws.every((d) => d >= 0 && d < 1);
        return fair && [draws[0], crypto.randomUUID(), crypto.getRandomValues(new BigUint64Array(1)).join()] }"""
    await engine.start(activity("draw", code))
    draws = [value for _ in range(5) for value in (await engine.call("draw"))["ok"]]
    assert len(set(draws)) == 15


async def test_a_throw_in_a_timer_or_a_microtask_ends_the_attempt(engine):
    code = "(how) => new Promise(() => globalThis[how](() => { throw how }))"
    await engine.start(activity("a", code, "how: string", max_retries=0))
    for how in "setTimeout", "queueMicrotask":
        assert await engine.call("a", how) == {"err": how}


async def test_a_function_that_never_fetches_loads_none_of_it(engine):
    worker = await engine.start(activity("plain", "() => 1"), activity("web", "() => typeof fetch"))
    await engine.call("plain"), await engine.call("web")
    heaps = {key[0]: loaded._image.heap for key, loaded in worker.context.sandbox._loaded.items()}
    assert [b"getSetCookie" in heaps[f"t:app/api.{name}"] for name in ("plain", "web")] == [
        False,
        True,
    ]
    assert worker.context.network._egress is None
