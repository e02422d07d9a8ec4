"""Stele's figures, each the median of three runs on a fresh Redis. See docs/performance.md."""

import argparse
import asyncio
import contextlib
import os
import statistics
import sys
import tempfile
import time

import bench_handlers
import bench_http
import bench_pages
import bench_python
import bench_scale
import bench_sharing
import peer
from aiohttp import web
from bench_commands import MIB, started, stele, timed

from journal.journal import open_journal
from journal.transitions import Pause
from stele import AsyncClient, Client
from stele.channel import find_url


@contextlib.contextmanager
def stock_worker(concurrency):
    """It runs a private Redis, with appendfsync always."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        started(*peer.worker_command(concurrency)) as worker,
        Client() as client,
    ):
        yield client, worker


def checked(client, op, first, n):
    began = time.perf_counter()
    values = peer.run(client, op, first, n)
    seconds = time.perf_counter() - began
    sums = [i + 55 if op == "chain" else 2 * i + 1 for i in range(first, first + n)]
    if values != ([sum(sums)] if op == "fanout" else sums):
        sys.exit(f"{op} gave wrong values.")
    return seconds


def rate(op, n, unit, each=1):
    def measure(client, _worker):
        checked(client, op, 0, n // 10)  # to warm up
        return {unit: n * each / checked(client, op, 0, n)}

    return measure


def latency(client, _worker):
    samples = []
    for first in range(110):
        time.sleep(0.01)
        samples.append(checked(client, "chain", first, 1))
    return {"ms": 1000 * statistics.median(samples[10:])}


def replay(client, _worker):
    """A workflow of serial steps that is out of memory, from being let go on until its end."""
    steps = 10_000
    execution = client.submit("bench:math/flows.long", [steps], id="long")

    async def measure():
        async with open_journal(find_url(None)) as journal:
            while not await journal.read.execution(f"long.o:{steps + 1}-ask_1"):
                await asyncio.sleep(0.1)
            await journal.send(Pause("long", True))
            client.stub("long", {"ok": ""}, join_set="ask")
            began = time.perf_counter()
            await journal.send(Pause("long", False))
            bench_scale.require(execution.result() == steps, "Wrong value.")
            return time.perf_counter() - began

    return {"events/s": steps / asyncio.run(measure())}


def show_help(_client, _worker):
    return {"ms": 1000 * statistics.median(timed(lambda: stele("--help")) for _ in range(9))}


def idle(client, worker):
    checked(client, "chain", 0, 1)
    time.sleep(3)
    before = sum(worker.cpu_times()[:2])
    time.sleep(10)
    busy = (sum(worker.cpu_times()[:2]) - before) / 10
    return {"MiB": worker.memory_info().rss / MIB, "% of a core": 100 * busy}


def idle_with_schedules(client, worker):
    bench_handlers.deploy_schedules("0 0 0 29 2 *")
    return idle(client, worker)


def http(_client, worker):
    """200 activities that each wait a second, on a worker that has not fetched before."""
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
            if [await execution.result() for execution in executions] != [200] * 200:
                sys.exit("http gave wrong values.")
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
    "handler": bench_handlers.handler,
    "ticks": bench_handlers.ticks,
    "idle-schedules": idle_with_schedules,
    "python-task": bench_python.task,
    "python-steps": bench_python.steps,
    **bench_sharing.WORKLOADS,
    **bench_http.WORKLOADS,
}
# Those take half an hour, and run only by name.
EVERY = WORKLOADS | bench_scale.WORKLOADS | bench_pages.WORKLOADS


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="|".join(EVERY))
    parser.add_argument("--concurrency", type=int, default=peer.CONCURRENCY)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(EVERY):
        parser.error(f"there is no workload {unknown.pop()}")
    os.environ.pop("STELE_REDIS_URL", None)
    for name in arguments.workloads or WORKLOADS:
        runs = []
        for _ in range(arguments.runs):
            with stock_worker(200 if name == "http" else arguments.concurrency) as running:
                runs.append(EVERY[name](*running))
        medians = {unit: statistics.median(run[unit] for run in runs) for unit in runs[0]}
        shown = (f"{value:,.{0 if value > 50 else 2}f} {unit}" for unit, value in medians.items())
        print(f"{name:15} {', '.join(shown)}", flush=True)


if __name__ == "__main__":
    main()
