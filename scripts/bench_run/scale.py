"""Workloads that take many executions, several workers or a long time."""

import asyncio
import contextlib
import json
import signal
import time
from collections import Counter
from pathlib import Path

from aiohttp import web

from journal.model.records import decode_execution
from scripts import peer
from scripts.bench_run.harness import (
    ADD,
    KEYS,
    MIB,
    STELE,
    add_entries,
    connect,
    require,
    started,
    stele,
    wait_for,
)
from stele import AsyncClient

WAIT = "bench:web/api.wait"


def another_worker(concurrency=peer.CONCURRENCY):
    return started(*peer.worker_command(concurrency))


@contextlib.contextmanager
def replace_with_dispatcher(worker):
    """Swap the worker for a dispatcher, as a private Redis stops when its last user exits."""
    with started(STELE, "dispatcher"):
        worker.terminate()
        worker.wait()
        yield


@contextlib.asynccontextmanager
async def witness(seconds):
    """Run an HTTP server that counts the requests to each path, and answers slowly."""
    seen = Counter()

    async def answer(request):
        seen[request.path] += 1
        await asyncio.sleep(seconds)
        return web.Response()

    server = await asyncio.get_running_loop().create_server(
        web.Server(answer), "127.0.0.1", 0, backlog=1024
    )
    async with server, AsyncClient() as client:
        yield client, f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", seen


def killed(_client, worker):
    """Kill a worker that has 200 activities, and time how soon all have restarted on another."""

    async def measure():
        async with witness(2) as (client, url, seen):
            runs = await client.submit_many(
                "bench:web/api.get", [[f"{url}/{n}"] for n in range(200)]
            )
            while len(seen) < 200:
                await asyncio.sleep(0.01)
            worker.kill()
            second.send_signal(signal.SIGCONT)
            began = time.perf_counter()
            while seen.total() < 400:
                await asyncio.sleep(0.01)
            seconds = time.perf_counter() - began
            require([await run.result() for run in runs] == [200] * 200, "Wrong values.")
            return seconds

    with another_worker() as second:
        second.send_signal(signal.SIGSTOP)  # until the first has taken everything
        return {"s": asyncio.run(measure())}


def terminated(_client, worker):
    """Send SIGTERM to one of two workers while they run 5,000 activities."""

    async def measure():
        async with witness(0.2) as (client, url, seen):
            params = [[f"{url}/{n}"] for n in range(5000)]
            runs = await client.submit_many("bench:web/api.get", params)
            await runs[1000].result()
            worker.terminate()
            require([await run.result() for run in runs] == [200] * 5000, "Wrong values.")
            return [run.id for run in runs], seen.total() - len(seen)

    with another_worker(), connect() as server:
        ids, repeated = asyncio.run(measure())
        used = sum(decode_execution(id, server.get(KEYS.execution + id)).attempt - 1 for id in ids)
    return {"run twice": repeated, "attempts used": used}


def sleepers(_client, worker):
    """Measure 100,000 workflows that all sleep, and then all wake at the same time."""
    count, peak = 100_000, 0

    def reached(key):
        nonlocal peak
        peak = max(peak, worker.memory_info().rss)
        return server.zcard(key) == count

    with connect() as server:
        due = time.time() + 150
        add_entries(server, "bench:web/flows.nap", json.dumps([int(due * 1000)]), count)
        wait_for(lambda: reached(KEYS.timers) or time.time() > due)
        require(time.time() < due, "They were not all asleep in time.")
        wait_for(lambda: reached(KEYS.ended))
        outcomes = Counter(fields[b"outcome"] for _, fields in server.xrange(KEYS.results))
        require(outcomes == {b'{"ok":true}': count}, "Some woke early, or failed.")
    return {"MiB": peak / MIB, "s to wake": time.time() - due}


def wide_fanout(client, _worker):
    def timed(n):
        began = time.perf_counter()
        require(peer.run(client, "fanout", 0, n) == [n * n], "Wrong sum.")
        return time.perf_counter() - began

    with another_worker():
        timed(1000)
        small, large = timed(10_000), timed(100_000)
    return {"s for 10,000": small, "s for 100,000": large, "times": large / small}


def backlog(_client, worker):
    """Measure throughput on a backlog of 100,000, then of 1,000,000 with 2,000 more functions."""

    def rate(waiting):
        goal = int(server.hget(KEYS.meta, "roots") or 0) + waiting
        while (left := goal - int(server.hget(KEYS.meta, "roots") or 0)) > 0:
            add_entries(server, ADD, "[1, 2]", min(left, 50_000))
            wait_for(lambda: not server.xlen(KEYS.invocations))
        with another_worker():
            first, began = server.zcard(KEYS.ended), time.perf_counter()
            wait_for(lambda: server.zcard(KEYS.ended) == goal)
            return (goal - first) / (time.perf_counter() - began)

    entry = '[[activity_js]]\nffqn = "bench:many/api.f{0}"\ncontent = "export default () => {0}"\n'
    Path("many").mkdir()
    Path("many/deployment.toml").write_text("".join(map(entry.format, range(2000))))
    with replace_with_dispatcher(worker), connect() as server:
        usual = rate(100_000)
        server.slowlog_reset()
        server.config_set("slowlog-max-len", 100_000)
        stele("deploy", "many")
        loaded = rate(1_000_000)
        slowest = max((each["duration"] for each in server.slowlog_get(100_000)), default=10_000)
    return {"tasks/s": loaded, "% of usual": 100 * loaded / usual, "ms longest": slowest / 1000}


def soak(client, worker):
    """Run workflows for ten minutes, and compare peak memory in minutes 3-4 and 9-10.

    Finished executions are kept for ten seconds, so memory should not grow.
    """
    for name in "retention", "results_retention":
        stele("config", "set", name, "10s")
    began, samples = time.monotonic(), []
    with connect() as server:
        while (minute := (time.monotonic() - began) / 60) < 10:
            require(peer.run(client, "chain", 0, 500) == list(range(55, 555)), "Wrong values.")
            samples.append((minute, worker.memory_info().rss, server.info()["used_memory"]))
    figures = {"steps/s": len(samples) * 5000 / 600}
    for when, start in ("early", 2), ("late", 8):
        window = [sample for sample in samples if start <= sample[0] < start + 2]
        figures[f"MiB worker {when}"] = max(sample[1] for sample in window) / MIB
        figures[f"MiB Redis {when}"] = max(sample[2] for sample in window) / MIB
    return figures


def linear(client, worker):
    """Measure the throughput of 100 ms activities on 1, 2 and 4 workers with 32 slots each."""

    def rate(workers):
        with contextlib.ExitStack() as stack:
            for _ in range(workers):
                stack.enter_context(another_worker(32))
            for count in 64 * workers, 1600 * workers:  # the first warms up
                began = time.perf_counter()
                for run in client.submit_many(WAIT, [[100]] * count):
                    run.result()
            return count / (time.perf_counter() - began)

    with replace_with_dispatcher(worker):
        one, two, four = map(rate, (1, 2, 4))
    return {"/s on 1": one, "% of linear on 2": 50 * two / one, "% on 4": 25 * four / one}


def footprint(client, _worker):
    """Measure the memory that Redis uses for finished executions with small values."""
    figures = {}
    with connect() as server:
        for op, count, steps in ("tasks", 20_000, 1), ("chain", 2000, 10):
            before = server.info()["used_memory"]
            peer.run(client, op, 0, count)
            used = server.info()["used_memory"] - before
            figures[f"bytes a {'task' if steps == 1 else 'step'}"] = used / count / steps
    return figures


WORKLOADS = {
    "killed": killed,
    "terminated": terminated,
    "sleepers": sleepers,
    "wide-fanout": wide_fanout,
    "backlog": backlog,
    "soak": soak,
    "linear": linear,
    "footprint": footprint,
}
