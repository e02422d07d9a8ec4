"""What an attempt sees, and what is kept of it."""

import asyncio

import msgspec
import pytest

from sandbox.guest import Faulted, Threw
from tests.test_sandbox.process.calls import Call

pytestmark = pytest.mark.asyncio(loop_scope="module")

both_kinds = pytest.mark.parametrize("name", ["run", "run_async"])


def giving(name, expression):
    return f"result = {expression}" if name == "run" else f"return {expression}"


def error_of(result):
    assert isinstance(result, Threw), result
    return msgspec.json.decode(result.value)


@both_kinds
async def test_a_process_starts_once_and_loads_nothing_of_the_engine(app, name):
    engine = "[it for it in ('broker', 'journal', 'sandbox', 'workers') if it in sys.modules]"
    code = giving(name, f"[os.getpid(), events, {engine}]")
    first = await Call(app, name, code).value()
    assert first[1:] == [["connected", "connected async"], []]
    assert await Call(app, name, code).value() == first


@both_kinds
async def test_an_attempt_knows_its_execution(app, name):
    code = giving(name, "[stele.current().id, stele.current().attempt]")
    assert await Call(app, name, code, id="order-7", attempt=3).value() == ["order-7", 3]


@both_kinds
async def test_middleware_of_either_kind_wraps_an_activity_of_either_kind(app, name):
    call = Call(app, name, giving(name, "tenant.get()"), id="traced")
    assert await call.value() == "acme"
    assert call.lines == ["outer in", "inner out", "outer out"]
    assert await Call(app, name, giving(name, "tenant.get()")).value() is None


@both_kinds
async def test_middleware_sees_an_error_and_cannot_hide_it(app, name):
    call = Call(app, name, "raise KeyError('plan')", id="traced")
    assert error_of(await call)["type"] == "KeyError"
    assert call.lines == ["outer in", "inner saw KeyError('plan')", "outer out"]


async def test_a_def_activity_may_run_its_own_event_loop(app):
    code = "result = asyncio.run(asyncio.sleep(0, 5))"
    assert await Call(app, "run", code, id="traced").value() == 5


async def test_a_traceback_has_causes_and_source_and_only_the_apps_frames(app):
    call = Call(app, "fail")
    result = await call
    assert error_of(result) == {"type": "ValueError", "message": "no plan", "args": ["no plan"]}
    assert not result.permanent
    assert '{}["plan"]' in result.stack
    assert "direct cause" in result.stack
    assert all("jobs.py" in line for line in result.stack.splitlines() if "File " in line)
    assert call.log == []


async def test_a_failure_is_logged_in_the_apps_process_unless_it_is_declared(app):
    await Call(app, "run", "records.clear()")
    assert (await Call(app, "run", "raise Declined()")).permanent
    await Call(app, "fail", id="order-7")
    assert await Call(app, "run", "result = records").value() == [
        ["ERROR", "jobs.fail failed (execution order-7)", "ValueError('no plan')"]
    ]


async def test_retry_after_names_the_wait(app):
    result = await Call(app, "run", "raise stele.RetryAfter(1.5)")
    assert (result.cause, result.wait_ms, result.permanent) == ("retry_after", 1500, False)


@both_kinds
@pytest.mark.parametrize("error", ["SystemExit", "KeyboardInterrupt", "asyncio.CancelledError"])
async def test_a_base_exception_fails_only_its_attempt(app, name, error):
    pid = await Call(app, name, giving(name, "os.getpid()")).value()
    assert error_of(await Call(app, name, f"raise {error}()"))["type"] in error
    assert await Call(app, name, giving(name, "os.getpid()")).value() == pid


@pytest.mark.parametrize(
    "name, code, message",
    [
        ("run", "asyncio.sleep(0)", "never awaited"),
        ("run", "result = (it for it in [1])", "returned a generator"),
        ("run_async", "asyncio.sleep(0)", "never awaited"),
        ("run_async", "return asyncio.sleep(0)", "without awaiting"),
        ("run_async", "async def pay(): 1 / 0\nasyncio.create_task(pay())", "division by zero"),
        ("run_async", "async def pay(): sys.exit('bye')\nasyncio.create_task(pay())", "bye"),
    ],
)
async def test_work_that_never_ran_or_failed_unseen_fails_the_attempt(app, name, code, message):
    result = await Call(app, name, code)
    assert message in error_of(result)["message"]
    assert not [line for line in result.stack.splitlines() if '.py"' in line and "jobs" not in line]


@both_kinds
async def test_a_value_past_the_limit_stays_in_the_process(app, name):
    result = await Call(app, name, giving(name, "'x' * 60_000"))
    assert isinstance(result, Faulted)
    assert result.too_large
    assert "60,002 bytes, and the limit is 50,000 bytes" in result.reason


@both_kinds
async def test_what_it_prints_and_logs_is_kept_once(app, name):
    code = """
quiet = logging.getLogger("quiet")
quiet.propagate = False
quiet.addHandler(logging.StreamHandler())
logger.debug("not kept")
logger.info("charged %s", 5)
quiet.error("declined")
print("two", "words\\nand a line", "\\udc80")
print("careful", file=sys.stderr)
print("unfinished", end="")
"""
    call = Call(app, name, code)
    await call.value()
    assert call.log == [
        ("info", "charged 5"),
        ("error", "declined"),
        ("info", "two words"),
        ("info", "and a line \\udc80"),
        ("warn", "careful"),
        ("info", "unfinished"),
    ]


async def test_a_def_activitys_threads_belong_to_it(app):
    code = "it = threading.Thread(target=lambda: print(stele.current().id)); it.start(); it.join()"
    call = Call(app, "run", code, id="order-7")
    await call.value()
    assert call.lines == ["order-7"]


async def test_attempts_that_share_a_loop_keep_their_own_lines(app):
    code = """
print(stele.current().id, end=" ")
await asyncio.sleep(0)
print("printed")
await asyncio.get_running_loop().run_in_executor(None, lambda: logger.info(stele.current().id))
"""
    calls = [Call(app, "run_async", code, id=f"own-{number}") for number in range(50)]
    await asyncio.gather(*(call.value() for call in calls))
    assert [call.lines for call in calls] == [[f"own-{n} printed", f"own-{n}"] for n in range(50)]


async def test_a_flood_is_counted_and_not_sent(app):
    call = Call(
        app, "run", "logger.info('y' * 50_000)\nfor _ in range(2000): logger.info('x' * 80)"
    )
    await call.value()
    assert call.lines[0] == "y" * 1000 + "… (49,000 characters were dropped)"
    assert len(call.log) < 100
    assert len(call.log) + call.dropped == 2001


async def test_an_activity_may_fork_and_stop_what_it_forked(app):
    code = """
import multiprocessing
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map(print, ["from the fork"])
    pool.apply_async(time.sleep, [600])
result = "done"
"""
    assert await Call(app, "run", code).value() == "done"
