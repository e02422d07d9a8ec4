"""Workloads that measure one worker's throughput, latency and cost when idle."""

import asyncio
import statistics
import time

from aiohttp import web

from journal.journal import open_journal
from journal.model.transitions import Pause
from scripts import peer
from scripts.bench_run.harness import MIB, connect, cpu_seconds, require, stele, timed
from stele import AsyncClient
from stele.client.redis_url import find_url
from stele_core import ids


def checked(client, op, first, n):
    began = time.perf_counter()
    values = peer.run(client, op, first, n)
    seconds = time.perf_counter() - began
    sums = [i + 55 if op == "chain" else 2 * i + 1 for i in range(first, first + n)]
    require(values == ([sum(sums)] if op == "fanout" else sums), f"{op} gave wrong values.")
    return seconds


def redis_seconds():
    with connect() as server:
        used = server.info("cpu")
    return used["used_cpu_user"] + used["used_cpu_sys"]


def rate(op, n, unit, each=1):
    def measure(client, _worker):
        checked(client, op, 0, n // 10)  # to warm up
        before = redis_seconds()
        seconds = checked(client, op, 0, n)
        spent = redis_seconds() - before
        return {unit: n * each / seconds, "µs of Redis each": 1e6 * spent / (n * each)}

    return measure


def latency(client, _worker):
    samples = []
    for first in range(110):
        time.sleep(0.01)
        samples.append(checked(client, "chain", first, 1))
    return {"ms": 1000 * statistics.median(samples[10:])}


def replay(client, _worker):
    """Time how long an evicted workflow of many serial steps takes to replay and finish."""
    steps = 10_000
    execution = client.submit("bench:math/flows.long", [steps], id="long")

    async def measure():
        async with open_journal(find_url(None)) as journal:
            question = ids.child_member(ids.one_off_set(steps + 1, "ask"), 1)
            while not await journal.read.execution(ids.child_id("long", question)):
                await asyncio.sleep(0.1)
            await journal.first.send(Pause("long", True))
            client.stub("long", {"ok": ""}, join_set="ask")
            began = time.perf_counter()
            await journal.first.send(Pause("long", False))
            require(execution.result() == steps, "Wrong value.")
            return time.perf_counter() - began

    return {"events/s": steps / asyncio.run(measure())}


def show_help(_client, _worker):
    return {"ms": 1000 * statistics.median(timed(lambda: stele("--help")) for _ in range(9))}


def idle(client, worker):
    checked(client, "chain", 0, 1)
    time.sleep(3)
    before = cpu_seconds(worker)
    time.sleep(10)
    busy = (cpu_seconds(worker) - before) / 10
    return {"MiB": worker.memory_info().rss / MIB, "% of a core": 100 * busy}


def http(_client, worker):
    """Time 200 activities that each wait a second for HTTP, on a worker's first use of `fetch`."""
    peak = 0

    async def slow(_request):
        nonlocal peak
        await asyncio.sleep(1)
        peak = max(peak, worker.memory_info().rss)
        return web.Response()

    async def measure():
        loop = asyncio.get_running_loop()
        server = await loop.create_server(web.Server(slow), "127.0.0.1", 0, backlog=512)
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with AsyncClient() as client:
            began = time.perf_counter()
            executions = await client.submit_many("bench:web/api.get", [[url]] * 200)
            statuses = [await execution.result() for execution in executions]
            require(statuses == [200] * 200, "http gave wrong values.")
            return time.perf_counter() - began

    return {"s": asyncio.run(measure()), "MiB": peak / MIB}


WORKLOADS = {
    "tasks": rate("tasks", 50_000, "tasks/s"),
    "chain": rate("chain", 3000, "steps/s", each=10),
    "fanout": rate("fanout", 1000, "children/s"),
    "latency": latency,
    "replay": replay,
    "help": show_help,
    "idle": idle,
    "http": http,
}
