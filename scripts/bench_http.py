"""The workloads of bench.py that use `stele serve`. As a script, this is their Python worker."""

import asyncio
import contextlib
import resource
import statistics
import sys
import time
from pathlib import Path

import redis
from bench_commands import STELE, started, stele

from stele import AsyncClient
from stele.channel import find_url
from stele.external import TaskClient, Worker

POLLS, POLL_SECONDS = 1000, 20
TASKS, CONCURRENCY = 10_000, 64


@contextlib.contextmanager
def stock_server():
    """On the private Redis of the current folder, with one topic deployed."""
    Path("topics").mkdir()
    Path("topics/deployment.toml").write_text('[[external_task]]\ntopic = "add"\n')
    stele("deploy", "topics")
    ports = "--port", "0", "--webhook-port", "0", "--url-file", "urls"
    with started(STELE, "serve", *ports) as server:
        yield Path("urls").read_text().split()[0], server


def idle_polls(_client, _worker):
    """1,000 pollers with nothing to do, over one whole period in which each polls again."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * POLLS), hard))

    def connections():
        with redis.Redis.from_url(find_url(None), protocol=2) as client:
            return len(client.client_list())

    async def poll(tasks, number):
        # The first polls end evenly over a period, as those of unrelated workers would.
        timeout_ms = 3000 + number * POLL_SECONDS * 1000 // POLLS
        while True:
            await tasks.fetch_and_lock(f"w{number}", "add", request_timeout_ms=timeout_ms)
            timeout_ms = POLL_SECONDS * 1000

    async def measure(url, server):
        async with TaskClient(url) as tasks:
            pollers = [asyncio.create_task(poll(tasks, number)) for number in range(POLLS)]
            await asyncio.sleep(3)
            before = sum(server.cpu_times()[:2])
            await asyncio.sleep(POLL_SECONDS)
            busy = (sum(server.cpu_times()[:2]) - before) / POLL_SECONDS
            count = connections()
            if sum(poller.cancel() for poller in pollers) < POLLS:
                sys.exit("A poller failed.")
            await asyncio.wait(pollers)
        return busy, count

    others = connections()
    with stock_server() as served:
        busy, count = asyncio.run(measure(*served))
    return {"% of a core": 100 * busy, "Redis connections": count - others}


def task_latency(_client, _worker):
    """From a client's submit to the reply that a waiting poller gets."""

    async def measure(url):
        samples = []
        async with AsyncClient() as client, TaskClient(url) as tasks:
            for number in range(210):
                polling = asyncio.create_task(tasks.fetch_and_lock("w", "add"))
                await asyncio.sleep(0.02)
                began = time.perf_counter()
                await client.submit("topic:add", {"n": number})
                [task] = await polling
                samples.append(time.perf_counter() - began)
                if task.variables != {"n": number}:
                    sys.exit("A poller got the wrong task.")
                await tasks.complete_task(task)
        return statistics.median(samples[10:])

    with stock_server() as (url, _):
        return {"ms": 1000 * asyncio.run(measure(url))}


def python_tasks(client, _worker):
    """One Python worker with a plain function, from the first submit to the last outcome."""

    def timed(count):
        began = time.perf_counter()
        executions = client.submit_many("topic:add", [{"a": n, "b": 1} for n in range(count)])
        if [execution.result()["sum"] for execution in executions] != list(range(1, count + 1)):
            sys.exit("The Python worker gave wrong values.")
        return time.perf_counter() - began

    with stock_server() as (url, _), started(sys.executable, __file__, url):
        timed(TASKS // 10)  # to warm up
        return {"tasks/s": TASKS / timed(TASKS)}


WORKLOADS = {"polls": idle_polls, "pickup": task_latency, "python": python_tasks}

if __name__ == "__main__":
    worker = Worker(sys.argv[1], concurrency=CONCURRENCY)
    worker.topic("add")(lambda task: {"sum": task.variables["a"] + task.variables["b"]})
    worker.run()
