"""No error or unfinished work of a JavaScript guest is dropped in silence."""

import asyncio

from aiohttp import web

from tests.support.apps import ADD, API, HANG, activity, ms, realm, workflow

RUN = "(code) => eval(code)"  # one function serves every case
PAY = activity("pay", "() => { throw 'declined' }", max_retries=0)


async def start_every_kind(engine):
    await engine.start(
        activity("a", RUN, "code: string", max_retries=0),
        workflow("w", RUN, "code: string"),
        PAY,
        ADD,
        files=realm("export const h = ({ code }) => eval(code)", h={"output": {}}),
    )

    async def outcomes(code):
        handled = await engine.handle("ns.h", {"code": code})
        return [await engine.call("a", code), await engine.call("w", code), handled]

    return outcomes


async def test_an_unhandled_rejection_fails_the_run(engine):
    outcomes = await start_every_kind(engine)
    for code in (
        "Promise.reject('lost'); 1",
        "[1].forEach(async () => { await 0; throw new Error('lost') }); 1",
        "(async () => { Promise.resolve().then(() => { throw 'lost' }); return 1 })()",
        "queueMicrotask(() => { throw 'lost' }); 1",
        "new Promise(async () => { throw 'lost' })",
    ):
        assert await outcomes(code) == [{"err": "lost"}] * 3, code

    code = "[1, 2].forEach(async () => api.pay()); 'paid'"
    assert await engine.call("w", code, id="run") == {"err": "declined"}
    assert [line[:31] for line in await engine.logs()] == ["Unhandled rejection: ChildError"] * 2
    assert "nothing handled it" in (await engine.events())[-1]["stack"]


async def test_a_rejection_that_is_handled_however_late_is_no_failure(engine):
    outcomes = await start_every_kind(engine)
    code = """(async () => {
        const early = Promise.reject(1);
        async function* broken() { throw 2 }
        await 0;
        try { await early } catch {}
        try { for await (const _ of broken()); } catch {}
        try { await Promise.all([Promise.reject(3), Promise.reject(4)]) } catch {}
        await import("./absent.js").catch(() => {});
        return 1 })()"""
    assert await outcomes(code) == [{"ok": 1}] * 3


async def test_a_rejection_while_loading_fails_every_run(engine):
    code = "Promise.reject('lost'); export default () => 1"
    await engine.start(activity("a", code, max_retries=0))
    assert [await engine.call("a"), await engine.call("a")] == [{"err": "lost"}] * 2


async def test_a_workflows_pending_steps_are_finished(engine):
    await start_every_kind(engine)
    code = "[1, 2].forEach(async (n) => { await 0; api.add(n, n) }); 'done'"
    assert await engine.call("w", code, id="run") == {"ok": "done"}
    assert [event["params"] for event in await engine.events(kind="submitted")] == [[1, 1], [2, 2]]


async def test_an_activitys_pending_requests_are_finished_or_reported(engine, server):
    async def hang(_):
        await asyncio.Future()

    async def refuse(_):
        return web.Response(status=402)

    server.routes = {"/hang": hang, "/refuse": refuse}
    code = f"(code) => {{ const get = (path) => fetch('{server.url}' + path); return eval(code) }}"
    keys = {"allowed_host": server.allowed, "max_retries": 0}
    await engine.start(
        activity("a", code, "code: string", **keys),
        activity("brief", code, "code: string", exec={"lock_expiry": ms(1000)}, **keys),
    )
    both = "['/a', '/b'].forEach(async (path) => { await get(path); await get(path + 2) }); 1"
    assert await engine.call("a", both, id="both") == {"ok": 1}
    assert sorted(seen.path for seen in server.seen) == ["/a", "/a2", "/b", "/b2"]
    assert await engine.logs("both") == []

    checked = "get('/refuse').then((reply) => { throw `${reply.status}` }); 1"
    assert await engine.call("a", checked) == {"err": "402"}

    dropped = "still pending when the function ended, so Stele dropped"
    for id, name, code, what in (
        ("hung", "brief", "get('/hang'); 1", "1 request was"),
        ("raced", "a", "Promise.race([get('/hang'), 1])", "1 request was"),
        ("timers", "a", "setTimeout(get, 1e6); setInterval(get, 1e6); 1", "2 timers were"),
    ):
        assert await engine.call(name, code, id=id) == {"ok": 1}
        [line] = await engine.logs(id)
        assert line.startswith(f"{what} {dropped}")


async def test_a_handlers_pending_calls_are_finished(engine):
    code = f"""export function h({{ name, params }}, ctx) {{
        ctx.call(`{API}.${{name}}`, params).then(ctx.log);
        return {{}} }}"""
    files = realm(code, h={"calls": [f"{API}.add", f"{API}.pay"]})
    await engine.start(ADD, PAY, HANG, files=files)
    assert await engine.handle("ns.h", {"name": "add", "params": [1, 2]}, "run") == {"ok": {}}
    assert await engine.logs() == ["3"]
    assert await engine.handle("ns.h", {"name": "pay", "params": []}) == {"err": "declined"}


async def test_a_workflow_cannot_race_its_blocking_calls(engine):
    await start_every_kind(engine)
    for name in "race", "any", "allSettled":
        outcome = await engine.call("w", f"Promise.{name}([api.add(1, 1)])", id=name)
        assert outcome["err"].startswith(f"Promise.{name} cannot") and "join set" in outcome["err"]
        assert await engine.events(name, "submitted") == []
    assert await engine.call("w", "Promise.all([api.add(1, 1), api.add(2, 2)])") == {"ok": [2, 4]}


async def test_an_errors_causes_are_in_its_outcome(engine):
    outcomes = await start_every_kind(engine)
    for thrown, text in {
        "new TypeError()": "TypeError",
        "new Error('a', { cause: { code: 7 } })": 'a (caused by {"code":7})',
        "new Error('a', { cause: new RangeError('b', { cause: 'c' }) })": (
            "a (caused by RangeError: b (caused by c))"
        ),
        "new AggregateError([new Error('a'), 'b'])": "AggregateError (caused by Error: a; b)",
        "((it) => it.cause = it)(new Error('a'))": "a (caused by [Circular])",
    }.items():
        assert await outcomes(f"throw {thrown}") == [{"err": text}] * 3
    rejected = await engine.call("a", "Promise.any([Promise.reject('a'), Promise.reject('b')])")
    assert rejected["err"].endswith("(caused by a; b)")


async def test_an_error_with_a_cause_still_names_a_variants_case(engine):
    code = "() => { throw new Error('busy', { cause: new Error('429') }) }"
    returns = "result<u8, variant { execution-failed, busy }>"
    await engine.start(activity("a", code, "", returns, max_retries=0))
    assert await engine.call("a", id="run") == {"err": "busy"}
    assert "Caused by Error: 429" in (await engine.events())[-1]["stack"]


async def test_a_log_line_shows_what_json_would_blank(engine):
    lines = {
        "{ a: [1, 'b', null] }, 'c'": '{"a":[1,"b",null]} c',
        "new Map([['a', new Set([1n])]])": 'Map [["a",Set [1]]]',
        "[NaN, undefined, /a/, new Date(NaN), isNaN]": (
            "[NaN,undefined,/a/,Invalid Date,[Function isNaN]]"
        ),
        "{ error: new Error('a', { cause: 'b' }) }": '{"error":Error: a (caused by b)}',
        "Object.assign(new Error(), { code: 7 })": 'Error {"code":7}',
        "((it) => it.self = it)({})": '{"self":[Circular]}',
        "new Proxy({}, { get() { throw 1 } })": "[object]",
    }
    code = "".join(f"console.log({values});" for values in lines)
    await engine.start(activity("a", f"() => {{ {code} }}"))
    await engine.call("a", id="run")
    assert await engine.logs() == list(lines.values())
