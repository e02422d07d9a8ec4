"""Real workers under a small memory budget, or under the system's own limits."""

import asyncio
import resource
import sys
import threading
from pathlib import Path

import pytest

from broker.types import offloading, values
from tests.support.apps import ADD, API, ASK, activity, realm, workflow
from tests.support.engine import until
from tests.support.shell import BIN

MIB = 1 << 20
HEALTHY = workflow("healthy", "() => api.add(1, 2)")
SLEEP = "await new Promise((done) => setTimeout(done, 50))"

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="It needs /proc and Linux's limits.")


def fill(mib):
    return f"const held = new Uint8Array({mib} << 20).fill(1)"


def peak(process):
    """The most that the process has held, apart from its files."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    kib = {line.split(":")[0]: int(line.split()[1]) for line in lines if line.endswith(" kB")}
    return (kib["VmHWM"] - kib["RssFile"]) << 10


async def submit_all(engine, name, count):
    """Queue them before any worker runs, so that they are leased together."""
    ids = [f"{name}{number}" for number in range(count)]
    function = name if name.startswith("ns.") else f"{API}.{name}"
    for id in ids:
        await engine.client.submit(function, {} if name.startswith("ns.") else [], id=id)
    return ids


async def start_worker(engine, shell, *options, ulimit=None):
    await engine.context.sandbox.warm()  # so that the worker does not count the compiler's memory
    script = f'ulimit {ulimit} && exec "$@"' if ulimit else 'exec "$@"'
    process = shell.spawn("sh", "-c", script, "sh", BIN / "python", "-m", "workers", *options)
    return await asyncio.to_thread(shell.ready, process)


async def assert_no_setbacks(engine, ids):
    for id in ids:
        kinds = {event["event"] for event in await engine.events(id)}
        assert not kinds & {"attempt_failed", "abandoned"}


@on_linux
async def test_large_waiting_workflows_stay_within_the_budget(engine, shell):
    code = f"() => {{ {fill(24)}; return api.ask() + held[0] }}"
    await engine.deploy(ADD, ASK, HEALTHY, workflow("heavy", code))
    ids = await submit_all(engine, "heavy", 20)
    worker = await start_worker(engine, shell, "--concurrency", "1", "--memory-budget", "320MiB")
    assert await engine.call("healthy") == {"ok": 3}
    for id in ids:
        await engine.reach(id, state="waiting")
    for id in ids:
        await engine.answer(id, {"ok": 1}, "ask")
    assert [await engine.outcome(id) for id in ids] == [{"ok": 2}] * len(ids)
    assert peak(worker) < 320 * MIB
    await assert_no_setbacks(engine, ids)


@on_linux
@pytest.mark.parametrize(
    "steps", [(fill(40), SLEEP), (SLEEP, fill(40), SLEEP)], ids=["at once", "later"]
)
async def test_activities_that_grow_take_turns_and_never_fail(engine, shell, steps):
    code = f"async () => {{ {'; '.join(steps)}; return held[0] }}"
    await engine.deploy(ADD, HEALTHY, activity("heavy", code, max_retries=0))
    ids = await submit_all(engine, "heavy", 16)
    worker = await start_worker(engine, shell, "--concurrency", "32", "--memory-budget", "320MiB")
    assert await engine.call("healthy") == {"ok": 3}
    assert [await engine.outcome(id) for id in ids] == [{"ok": 1}] * len(ids)
    assert peak(worker) < 320 * MIB


@on_linux
async def test_activities_that_grow_step_by_step_do_not_all_pass_the_budget(engine, shell):
    code = """async () => {
        const held = [];
        while (held.push(new Uint8Array(16 << 20).fill(1)) < 4) await new Promise((done) => setTimeout(done, 1));
        return held.length }"""
    await engine.deploy(activity("heavy", code, max_retries=0))
    ids = await submit_all(engine, "heavy", 10)
    worker = await start_worker(engine, shell, "--concurrency", "16", "--memory-budget", "320MiB")
    assert [await engine.outcome(id) for id in ids] == [{"ok": 4}] * len(ids)
    assert peak(worker) < 320 * MIB


@on_linux
async def test_many_functions_with_large_modules_stay_within_the_budget(engine, shell):
    code = f"{fill(24)}; export default () => held[0]"
    names = [f"f{request}" for request in "abcdefghijkl"]
    await engine.deploy(*(activity(name, code) for name in names))
    ids = [id for name in names for id in await submit_all(engine, name, 1)]
    worker = await start_worker(engine, shell, "--concurrency", "16", "--memory-budget", "320MiB")
    assert [await engine.outcome(id) for id in ids] == [{"ok": 1}] * len(ids)
    assert peak(worker) < 320 * MIB


async def test_large_params_and_results_are_checked_off_the_loop(engine, monkeypatch):
    decode, threads = values.decode, set()

    def noting_thread(text):
        if len(text) > offloading.MAX_INLINE_SIZE:
            threads.add(threading.current_thread())
        return decode(text)

    monkeypatch.setattr(values, "decode", noting_thread)
    echo = activity("echo", "(list) => list", "list: list<u8>", "result<list<u8>, string>")
    flow = workflow("flow", "(list) => api.echo(list).concat(api.ask())", "list: list<u8>")
    await engine.start(ASK, echo, flow)
    large = [1] * 30_000
    await engine.submit("flow", large)
    await engine.answer("run", {"ok": large}, "ask")
    assert await engine.outcome() == {"ok": large + large}
    assert threads and threading.current_thread() not in threads


async def test_a_run_larger_than_the_budget_runs_alone_and_small_ones_go_on(engine, shell):
    hog = f"async () => {{ {fill(150)}; console.log('full'); await new Promise((done) => setTimeout(done, 1e6)) }}"
    await engine.deploy(ADD, HEALTHY, activity("hog", hog, exec={"lock_expiry": {"seconds": 100}}))
    await submit_all(engine, "hog", 4)
    worker = await start_worker(engine, shell, "--concurrency", "4", "--memory-budget", "128MiB")
    await until(lambda: engine.logs("hog0"))
    for _ in range(3):
        assert await engine.call("healthy") == {"ok": 3}
    assert [(await engine.status(f"hog{number}"))["state"] for number in (1, 2, 3)] == [
        "queued"
    ] * 3
    worker.kill()  # as it would wait for the first to end


async def test_large_handlers_that_wait_for_large_children_finish(engine, shell):
    code = f"""export const outer = async (_, ctx) => {{ {fill(40)}; return held[0] + await ctx.call('ns.inner') }};
        export const inner = () => {{ {fill(40)}; return held[0] }}"""
    files = realm(code, outer={"output": {}, "calls": ["ns.inner"]}, inner={"output": {}})
    await engine.deploy(files=files, approve=["all"])
    ids = await submit_all(engine, "ns.outer", 6)
    await start_worker(engine, shell, "--memory-budget", "128MiB")
    assert [await engine.outcome(id) for id in ids] == [{"ok": 2}] * len(ids)


@on_linux
async def test_a_small_address_space_fails_nothing(engine, shell):
    await engine.deploy(ADD, ASK, HEALTHY, workflow("flow", "() => api.add(api.ask(), 1)"))
    ids = await submit_all(engine, "flow", 30)
    await start_worker(engine, shell, "--concurrency", "64", ulimit=f"-v {110 << 20}")
    for id in ids:
        await until(lambda id=id: engine.read.execution(id))
        await engine.answer(id, {"ok": 1}, "ask")
    assert await engine.call("healthy") == {"ok": 3}
    assert [await engine.outcome(id) for id in ids] == [{"ok": 2}] * len(ids)
    await assert_no_setbacks(engine, ids)


@on_linux
async def test_an_mmap_that_fails_uses_no_attempt(engine, shell):
    await engine.deploy(activity("once", "() => 1", max_retries=0))
    worker = await start_worker(engine, shell, ulimit="-Sn 256")
    assert resource.prlimit(worker.pid, resource.RLIMIT_NOFILE)[0] > 256
    before = resource.prlimit(worker.pid, resource.RLIMIT_AS)
    resource.prlimit(worker.pid, resource.RLIMIT_AS, (3 << 30, before[1]))
    await engine.submit("once")
    assert "no room for more of a function" in await asyncio.to_thread(worker.stderr.readline)
    resource.prlimit(worker.pid, resource.RLIMIT_AS, before)
    assert await engine.outcome() == {"ok": 1}
    await assert_no_setbacks(engine, ["run"])


@on_linux
def test_a_worker_that_can_have_no_sandbox_says_so(shell):
    script = f'ulimit -v {8 << 20} && exec "$@"'
    done = shell.run("sh", "-c", script, "sh", BIN / "python", "-m", "workers", status=1)
    assert "Raise `ulimit -v`" in done.stderr


def test_a_budget_with_no_unit_is_refused(shell):
    done = shell.run(BIN / "python", "-m", "workers", "--memory-budget", "512", status=1)
    assert '--memory-budget cannot be "512"' in done.stderr
