"""How an attempt's end becomes an outcome; retries; slots."""

import asyncio

import pytest

from tests.support.apps import ADD, API, HANG, activity, ms, workflow
from tests.support.engine import until

BARE, TEXT = "result<u8>", "result<u8, string>"
CASES = "result<u8, variant { execution-failed, busy, permanent-error(string) }>"
FAILED = object()
MAPPED = {BARE: None, TEXT: "execution-failed", CASES: "execution_failed"}

# The function's body, its return type, its outcome, and an activity's attempts out of two.
TABLE = [
    ("return {a: 1}", "result", {"ok": None}, 1),
    ("return new Map()", "result", {"ok": None}, 1),
    ("return 7", TEXT, {"ok": 7}, 1),
    ("return Promise.resolve(7)", TEXT, {"ok": 7}, 1),
    ("return", "result<option<u8>>", {"ok": None}, 1),
    ("return new Date(0)", "result<string>", {"ok": "1970-01-01T00:00:00.000Z"}, 1),
    ("return {}", "result<record { a-b: option<u8> }>", {"ok": {"a_b": None}}, 1),
    ("return", TEXT, FAILED, 1),
    ("return '7'", BARE, FAILED, 1),
    ("return {ok: 7}", CASES, FAILED, 1),
    ("return NaN", TEXT, FAILED, 1),
    ("return 7n", TEXT, {"ok": 7}, 1),
    ("return Symbol()", TEXT, FAILED, 1),
    ("const a = []; a.push(a); return a", TEXT, FAILED, 1),
    ("throw '😀'[0] + '\\\\ud800'", TEXT, {"err": "\ufffd\\ud800"}, 2),
    ("throw '😀'[1]", TEXT, {"err": "\ufffd"}, 2),
    ("return new Promise(() => {})", TEXT, FAILED, 1),
    ("throw null", BARE, {"err": None}, 2),
    ("throw undefined", BARE, {"err": None}, 2),
    ("throw 'no'", TEXT, {"err": "no"}, 2),
    ("throw 'permanent'", TEXT, {"err": "permanent"}, 2),
    ("return Promise.reject(new RangeError('no'))", TEXT, {"err": "no"}, 2),
    ("null.x", TEXT, {"err": "cannot read property 'x' of null"}, 2),
    ("throw null", TEXT, FAILED, 1),
    ("throw 3", TEXT, FAILED, 1),
    ("throw {message: 'no'}", TEXT, FAILED, 1),
    ("throw 3n", TEXT, FAILED, 1),
    ("throw 'busy'", CASES, {"err": "busy"}, 2),
    ("throw {'permanent-error': 'x'}", CASES, {"err": {"permanent_error": "x"}}, 1),
    ("throw new Error('no')", CASES, FAILED, 1),
    ("const f = () => f() + 1; return f()", TEXT, FAILED, 2),
]


async def test_the_return_and_throw_table(engine):
    entries = []
    for n, (body, returns, *_) in enumerate(TABLE):
        code = f"() => {{ {body} }}"
        entries.append(activity(f"a{n}", code, "", returns, max_retries=1, retry_exp_backoff=ms(0)))
        entries.append(workflow(f"w{n}", code, "", returns))
    await engine.start(*entries)
    for n, (body, returns, expected, attempts) in enumerate(TABLE):
        for name in f"a{n}", f"w{n}":
            outcome = await engine.call(name, id=name)
            if expected is FAILED:
                assert outcome["err"] == MAPPED[returns], body
                assert outcome["execution_failed"]["kind"] == "uncategorized", body
            else:
                assert outcome == expected, body
        assert (await engine.status(f"a{n}"))["attempts"] == attempts, body
        assert await engine.events(f"w{n}", "attempt_failed") == []


async def test_a_throw_that_the_type_cannot_carry_is_a_permanent_failure_with_its_text(engine):
    code = "() => { throw new Error('card expired') }"
    await engine.start(activity("a", code, "", BARE), workflow("w", code, "", BARE))
    failure = {"kind": "uncategorized", "reason": "card expired"}
    assert await engine.call("a", id="run") == {"err": None, "execution_failed": failure}
    assert (await engine.status())["attempts"] == 1
    assert await engine.call("w", id="w") == {"err": None}
    assert "card expired" in (await engine.events("w"))[-1]["stack"]


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        ("throw new Error('boom'); export default () => 1", "failed to load: Error: boom"),
        ("export default 3", "no default export to call"),
        ("export const other = () => 1", "no default export to call"),
    ],
)
async def test_a_module_that_cannot_be_called_fails_without_a_retry(engine, module, cause):
    await engine.start(activity("a", module))
    assert cause in (await engine.call("a", id="run"))["execution_failed"]["reason"]
    assert (await engine.status())["attempts"] == 1


async def test_waits_double_with_jitter_and_level_off(engine):
    await engine.start(
        activity(
            "flaky",
            "() => { throw `attempt ${process.env.STELE_ATTEMPT}` }",
            retry_exp_backoff={"minutes": 1},
            retry_max_backoff={"minutes": 5},
        )
    )
    await engine.submit("flaky")
    for attempt in range(1, 6):
        await engine.reach(state="scheduled", attempts=attempt)
        await engine.skip_time()
    assert await engine.outcome() == {"err": "attempt 6"}
    waits = [event["wait_ms"] / 60_000 for event in await engine.events(kind="attempt_failed")]
    assert all(w <= wait <= 1.1 * w for w, wait in zip([1, 2, 4, 5, 5], waits, strict=True))
    assert waits != [1, 2, 4, 5, 5]


@pytest.mark.parametrize("returns", MAPPED)
async def test_retry_after_names_the_next_wait_under_every_return_type(engine, returns):
    code = "() => { throw new RetryAfter(process.env.STELE_ATTEMPT * 3, 'slow down') }"
    await engine.start(activity("a", code, "", returns, max_retries=2))
    outcome = await engine.call("a", id="run")
    assert [event["wait_ms"] for event in await engine.events(kind="attempt_failed")] == [3, 6]
    assert "slow down" in (outcome["err"], outcome.get("execution_failed", {}).get("reason"))


async def test_the_last_attempt_alone_decides_and_the_caller_sees_no_other(engine):
    code = """() => {
        if (process.env.STELE_ATTEMPT === "1") for (;;);
        if (process.env.STELE_ATTEMPT === "2") throw "no";
        return process.env.STELE_EXECUTION_ID }"""
    flaky = activity("flaky", code, exec={"lock_expiry": ms(200)}, retry_exp_backoff=ms(1))
    await engine.start(flaky, workflow("flow", "() => api.flaky()"))
    assert await engine.call("flow", id="run") == {"ok": "run.o:1-flaky_1"}
    assert len(await engine.events(kind="response")) == 1


BAD = {
    "loop": ("() => { for (;;); }", "timed-out", "time limit of 0.3 s"),
    "builtin": ("() => { for (;;) /(a+)+b/.test('a'.repeat(64)) }", "timed-out", "lock_expiry"),
    "chatter": ("() => { for (;;) console.log('again') }", "timed-out", "time limit"),
    "jobs": ("async () => { for (;;) await 0 }", "timed-out", "time limit"),
    "wait": ("() => new Promise((r) => setTimeout(r, 1e6))", "timed-out", "time limit"),
    "hog": (
        "() => { for (const a = [];;) a.push(new ArrayBuffer(1e6)) }",
        "uncategorized",
        "32 MiB",
    ),
    "crumbs": ("() => { for (let a;;) a = { a } }", "uncategorized", "memory_limit"),
    "deep": ("function f() { return f() + 1 }", "uncategorized", "out of stack"),
    "nest": ("() => JSON.parse('['.repeat(1e5))", "uncategorized", "out of stack"),
    "wrong": ("() => 'seven'", "uncategorized", "must be a whole number"),
    "large": ("() => 'x'.repeat(2e4)", "value-too-large", "20,002 bytes, and the limit is 16 KiB"),
}


@pytest.mark.parametrize("name", BAD)
async def test_bad_code_fails_alone_and_its_caller_catches_the_mapped_error(engine, name):
    code, kind, cause = BAD[name]
    limit = {"lock_expiry": ms(300 if kind == "timed-out" else 30_000)}
    await engine.configure("memory_limit", "32MiB")
    await engine.configure("value_limit", "16KiB")
    catcher = "() => { try { api.bad() } catch (e) { return [e.value, e.failureKind] } }"
    await engine.start(
        ADD, activity("bad", code, "", TEXT, max_retries=0, exec=limit), workflow("flow", catcher)
    )
    for id in "first", "second":
        assert await engine.call("flow", id=id) == {"ok": ["execution-failed", kind]}
        assert cause in (await engine.outcome(f"{id}.o:1-bad_1"))["execution_failed"]["reason"]
        assert await engine.call("add", 1, 2) == {"ok": 3}


async def test_neighbours_run_while_endless_loops_fill_every_core(engine):
    worker = await engine.start(ADD, activity("spin", "() => { for (;;); }"), concurrency=512)
    cores = worker.context.sandbox.cores
    for n in range(cores._count):
        await engine.submit("spin", id=f"spin{n}")
    await until(cores.saturating_functions)
    await engine.submit("spin", id="one-too-many")
    for n in range(20):
        assert await engine.call("add", n, 1) == {"ok": n + 1}
    assert (await engine.status("spin0"))["state"] == "running"
    assert (await engine.status("one-too-many"))["state"] == "queued"


async def test_a_worker_takes_no_more_than_its_free_slots(engine):
    """Extra work would wait in its buffer while other workers sat idle."""
    first = await engine.start(HANG, concurrency=3)
    await engine.client.submit_many(f"{API}.hang", [()] * 10)

    async def waiting(count):
        return [backlog.waiting for backlog in await engine.read.backlogs()] == [count]

    await until(lambda: waiting(7))
    second = await engine.worker(5)
    await until(lambda: waiting(2))
    await until(lambda: (len(first.worker.runs), len(second.worker.runs)) == (3, 5))


async def test_hand_offs_do_not_starve_work_that_is_waiting(engine):
    await engine.deploy(
        ADD, activity("other", "() => 1"), workflow("flow", "() => { for (;;) api.add(1, 1) }")
    )
    await engine.worker(1)
    await engine.submit("flow")
    assert await engine.call("other") == {"ok": 1}
    assert (await engine.status())["state"] != "finished"


async def test_a_line_is_served_in_order(engine):
    await engine.deploy(ADD)
    await engine.worker(0)
    executions = await engine.client.submit_many(f"{API}.add", [(n, 0) for n in range(50)])
    await until(lambda: engine.read.execution(executions[-1].id))
    await engine.worker(1)
    await executions[-1].result()
    results = await engine.redis.xrange("{stele}:results")
    assert [fields["id"] for _, fields in results] == [execution.id for execution in executions]


async def test_only_leaves_other_functions_to_other_workers(engine):
    await engine.start(ADD, activity("add-more", "() => 1"), only=["t:*.a?d"])
    await engine.submit("add-more")
    assert await engine.call("add", 1, 2) == {"ok": 3}
    assert (await engine.status())["state"] == "queued"
    await engine.worker(only=["nothing", "*add-more"])
    assert await engine.outcome() == {"ok": 1}


async def test_instance_limiter_holds_across_workers_and_a_dead_worker_leaks_no_permit(engine):
    code = "async () => { const from = Date.now(); await new Promise((r) => setTimeout(r, 20)); return [from, Date.now()] }"
    first = await engine.start(activity("one", code, exec={"instance_limiter": 1}))
    await engine.submit("one")
    await first.crash()
    await engine.lapse_leases()
    await asyncio.gather(engine.worker(), engine.worker())
    executions = await engine.client.submit_many(f"{API}.one", [()] * 8)
    times = [time for span in sorted([await e.result() for e in executions]) for time in span]
    assert times == sorted(times)


async def test_console_lines_are_stored_with_their_level_and_attempt(engine):
    code = """() => {
        console.trace("hidden");
        console.log("%s", { a: [1] }, 2n, undefined, new TypeError("x"));
        console.error("bad");
        if (process.env.STELE_ATTEMPT === "1") throw "again" }"""
    quiet = activity("quiet", code, max_retries=0, logs_store_min_level="warn")
    await engine.start(activity("loud", code, retry_exp_backoff=ms(0)), quiet)
    await engine.call("loud", id="run")
    said = [("info", '%s {"a":[1]} 2 undefined TypeError: x'), ("error", "bad")]
    lines = [(line.attempt, line.level, line.message) for line in await engine.read.logs("run")]
    assert lines == [(attempt, *line) for attempt in (1, 2) for line in said]
    await engine.call("quiet", id="quiet")
    assert await engine.logs("quiet") == ["bad"]


async def test_logs_past_the_limit_are_counted_and_a_long_attempts_show_early(engine):
    await engine.start(
        activity("flood", "() => { for (let n = 0; n < 300; n++) console.log('x'.repeat(1000)) }"),
        activity(
            "slow", "() => { console.log('begun'); return new Promise((r) => setTimeout(r, 1e6)) }"
        ),
    )
    await engine.call("flood", id="flood")
    *kept, last = await engine.logs("flood")
    assert 240 < len(kept) < 263 and last.startswith(f"{300 - len(kept)} lines were dropped")
    await engine.submit("slow")
    assert await until(engine.logs) == ["begun"]


async def test_a_result_that_outgrows_the_limit_as_its_fields_are_filled_in_is_refused(engine):
    wide = f"list<record {{ {', '.join(f'field-{n}: option<u8>' for n in range(200))} }}>"
    await engine.start(activity("wide", "(n) => Array(n).fill({})", "n: u32", f"result<{wide}>"))
    assert len((await engine.call("wide", 2))["ok"][1]) == 200
    failure = (await engine.call("wide", 1_000_000))["execution_failed"]
    assert failure["kind"] == "value_too_large" and "filled in" in failure["reason"]
