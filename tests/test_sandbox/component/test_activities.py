"""Component activities: how they end, and what WASI gives them."""

import gzip
import time

from aiohttp import web

from sandbox.engine import shortage
from tests.support.apps import entry, ms, workflow
from tests.support.redis_server import free_port
from tests.test_sandbox.component.apps import FILES, MAY_BUILD, STEPS, component, result_of, steps

pytestmark = MAY_BUILD


async def test_a_failure_reaches_the_caller_inside_its_return_type(engine):
    caller = workflow(
        "caller",
        """(name, code) => {
          try { obelisk.call(name, [code]); } catch (e) { return [e.value ?? null, e.failureKind]; }
        }""",
        "name: string; code: string",
    )
    await engine.configure("memory_limit", "48MiB")
    await engine.start(steps(exec={"lock_expiry": ms(1500)}), caller, files=FILES)
    endings = {
        "os.abort()": "uncategorized",
        "while True: pass": "timed-out",
        "time.sleep(60)": "timed-out",
        "[bytearray(1 << 20) for _ in range(99)]": "uncategorized",
    }
    errors = {"run-bare": None, "run": "execution-failed", "run-variant": "execution_failed"}
    runs = {
        (name, code): await engine.client.submit("t:app/api.caller", [f"{STEPS}.{name}", code])
        for name in errors
        for code in endings
    }
    for (name, code), run in runs.items():
        assert await run.outcome(30) == {"ok": [errors[name], endings[code]]}, code


async def test_errors_and_traps_are_retried_unless_permanent(engine):
    await engine.start(steps(max_retries=2, retry_exp_backoff=ms(1)), files=FILES)
    for id, (name, code, error, attempts) in enumerate(
        [
            ("run", "raise Err('no')", "no", 3),
            ("run", "{}['key']", "KeyError: 'key'", 3),
            ("run-bare", "raise Err(None)", None, 3),
            ("run-bare", "1 / 0", None, 3),
            ("run-variant", "raise Err(types.Oops_Busy())", "busy", 3),
            ("run-variant", "raise Err(types.Oops_PermanentNo('x'))", {"permanent_no": "x"}, 1),
        ]
    ):
        assert (await engine.call(f"{STEPS}.{name}", code, id=str(id)))["err"] == error
        assert (await engine.status(str(id)))["attempts"] == attempts
    assert "KeyError: 'key'" in await engine.logs("1")
    assert any("ZeroDivisionError" in line for line in await engine.logs("3"))


async def test_an_activity_has_clocks_entropy_variables_and_logs_but_no_files_or_sockets(engine):
    variables = ["REGION", {"key": "MODE", "value": "test"}]
    await engine.start(steps(env_vars=variables), files=FILES, env={"REGION": "eu", "OTHER": "x"})
    code = """
        began = time.monotonic()
        time.sleep(0.02)
        print("out", "é"); print("err", file=sys.stderr); log.error("logged"); print(end="partial")
        refused = []
        for attempt in lambda: open("/etc/passwd"), lambda: os.listdir("/"), socket.socket:
            try:
                attempt()
            except OSError:
                refused.append(True)
        result = {
            "slept": time.monotonic() - began, "time": time.time(), "env": dict(os.environ),
            "random": [random.random(), os.urandom(70_000)[-16:].hex()], "refused": refused,
            "fresh": not hasattr(sys, "mark"),
        }
        sys.mark = True
    """
    began = time.time()
    first, second = [await result_of(engine, STEPS, code, id) for id in ("run", "again")]
    assert first["slept"] >= 0.02 and began - 1 < first["time"] <= time.time()
    assert all(a != b for a, b in zip(first["random"], second["random"], strict=True))
    assert first["refused"] == [True] * 3 and second["fresh"]
    expected = {"REGION": "eu", "MODE": "test", "STELE_EXECUTION_ID": "run", "STELE_ATTEMPT": "1"}
    assert expected.items() <= first["env"].items() and "OTHER" not in first["env"]
    lines = [(line.level, line.message) for line in await engine.read.logs("run")]
    assert sorted(lines) == [
        ("error", "logged"),
        ("info", "out é"),
        ("info", "partial"),
        ("warn", "err"),
    ]


async def test_an_err_passes_through_a_context_manager(engine):
    await engine.start(steps(), files=FILES)
    code = "@contextlib.contextmanager\ndef step(): yield\nwith step(): raise Err('declined')"
    assert await engine.call(f"{STEPS}.run", code) == {"err": "declined"}


async def test_a_number_that_json_cannot_hold_does_not_become_none(engine):
    await engine.start(steps(), files=FILES)
    assert await engine.call(f"{STEPS}.run-floats", "1.5, [2.5]") == {"ok": [1.5, [2.5]]}
    for code in "float('nan'), []", "float('inf'), []", "None, [float('-inf')]":
        outcome = await engine.call(f"{STEPS}.run-floats", code)
        assert "a NaN or an infinity" in outcome["execution_failed"]["reason"]


async def test_a_muted_stream_is_not_logged(engine):
    await engine.start(steps(forward_stdout="none"), files=FILES)
    await result_of(engine, STEPS, "print('a'); print('b', file=sys.stderr)", "run")
    assert await engine.logs() == ["b"]


async def test_http_goes_through_the_policy_and_gets_its_secrets(engine, server):
    async def mirror(request):
        body = gzip.compress(await request.read())
        return web.Response(body=body, status=201, headers={"Content-Encoding": "gzip", "X-A": "b"})

    server.routes["/mirror"] = mirror
    closed = f"http://127.0.0.1:{free_port()}"
    allowed = [
        {"pattern": server.url, "methods": ["PUT"], "secrets": ["KEY"], "replace_in": ["headers"]},
        {"pattern": closed, "methods": "*"},
    ]
    await engine.start(steps(allowed_host=allowed), files=FILES, env={"KEY": "sk-live"})
    code = f"""
        body, key = bytes(range(256)) * 1000, os.environ["KEY"]
        got = fetch("{server.url}/mirror?q=1", method="PUT", headers={{"Key": key}}, body=body)
        result = [got.status, got.headers["x-a"], got.body == body, key[:15]]
        result.append("content-encoding" in got.headers)
        for url in "{server.url}/mirror", "{closed}", "no-host":
            try:
                fetch(url)
            except ConnectionError as error:
                result.append(str(error))
    """
    *fetched, denied, failed, invalid = await result_of(engine, STEPS, code, "run")
    assert fetched == [201, "b", True, "OBELISK_SECRET_", False]
    assert (denied, invalid) == ("HttpRequestDenied", "HttpRequestUriInvalid")
    assert "connection was refused" in failed
    [seen] = server.seen
    assert (seen.headers["key"], seen.query) == ("sk-live", {"q": "1"})
    assert "allowed_host" in (await engine.logs())[0]


async def test_headers_and_text_arrive_as_they_were_sent(engine, server):
    async def reply(request):
        headers = [("Set-Cookie", "a=1, x"), ("Set-Cookie", "b=2"), ("ETag", '"é"')]
        headers.append(("Content-Type", "text/plain; charset=windows-1251"))
        return web.Response(body="Счёт".encode("cp1251"), headers=headers)

    server.routes["/page"] = reply
    await engine.start(steps(allowed_host=server.allowed), files=FILES)
    code = f"""
        got = fetch("{server.url}/page")
        fetch("{server.url}/page", headers={{"If-None-Match": got.headers["ETag"]}})
        result = [got.headers.get_all("set-cookie"), got.headers.get("Set-Cookie"), got.text]
    """
    assert await result_of(engine, STEPS, code) == [["a=1, x", "b=2"], "a=1, x, b=2", "Счёт"]
    assert server.seen[1].headers["if-none-match"] == '"é"'
    code = f"fetch('{server.url}/page', headers={{'Name': 'Счёт'}})"
    assert "Name has a character outside" in (await engine.call(f"{STEPS}.run", code))["err"]


async def test_a_request_waits_for_its_body_and_several_run_at_once(engine, server):
    await engine.start(steps(allowed_host=server.allowed), files=FILES)
    code = f"""
        def begin(text):
            request = http.OutgoingRequest(http.Fields.from_list([("a", b"1"), ("A", b"2")]))
            request.set_method(http.Method_Other("POST"))
            request.set_scheme(http.Scheme_Other("http"))
            request.set_authority("127.0.0.1:{server.port}")
            body = request.body()
            pending = handler.handle(request, None)
            assert pending.get() is None
            with body.write() as stream:
                stream.write(text)
            http.OutgoingBody.finish(body, None)
            return pending

        result = []
        for pending in [begin(b"one"), begin(b"two")]:
            while (got := pending.get()) is None:  # never blocking must work too
                pass
            result.append(got.value.value.status())
    """
    assert await result_of(engine, STEPS, code) == [200, 200]
    assert {(seen.body, seen.headers["a"]) for seen in server.seen} == {
        (b"one", "1, 2"),
        (b"two", "1, 2"),
    }


async def test_what_a_guest_makes_the_worker_hold_is_limited(engine):
    await engine.start(steps(), files=FILES)
    failed = await engine.call(f"{STEPS}.run", "log.info('x' * 9_000_000)")
    assert "over 8 MiB" in failed["execution_failed"]["reason"]

    await engine.configure("memory_limit", "32MiB")
    hoard = "held = [http.Fields.from_list([('a', b'')] * 10_000) for _ in range(27)]"
    failed = await engine.call(f"{STEPS}.run", hoard)
    assert "requests and responses hold over 32 MiB" in failed["execution_failed"]["reason"]
    assert await result_of(engine, STEPS, hoard.replace(" for ", " and 1 for ")) is None


async def test_an_abort_for_want_of_the_systems_memory_is_not_an_attempt(engine, monkeypatch):
    refusals = [shortage.Shortage("The system refuses this process more memory.")]

    def require_memory(size):
        if refusals:
            raise refusals.pop()

    monkeypatch.setattr(shortage, "require_memory", require_memory)
    declared = entry("activity_wasm", location="a.wasm", max_retries=0)
    await engine.start(declared, files={"a.wasm": component("unreachable")})
    assert "It aborted" in (await engine.call(".../api.go", id="run"))["execution_failed"]["reason"]
    assert not refusals and (await engine.status())["attempts"] == 1


async def test_traps_are_explained(engine):
    bodies = {"stack": "call $go", "divide by zero": "(i32.div_u (i32.const 1) (i32.const 0))"}
    files = {
        f"{n}.wasm": component(each, function=f"go{n}") for n, each in enumerate(bodies.values())
    }
    await engine.start(
        *(entry("activity_wasm", location=file, max_retries=0) for file in files), files=files
    )
    for number, words in enumerate(bodies):
        assert words in (await engine.call(f".../api.go{number}"))["execution_failed"]["reason"]


async def test_a_printed_secret_of_several_lines_is_redacted(engine):
    key = "-----BEGIN KEY-----\nAAAAhiddenAAAA\n-----END KEY-----\n"
    await engine.start(steps(exposed_secrets=["KEY"]), files=FILES, env={"KEY": key})
    await result_of(engine, STEPS, "print(os.environ['KEY'])", "run")
    assert await engine.logs() == ["[secret KEY]"] * 3
