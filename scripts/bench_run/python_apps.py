"""Workloads of a Python app. The memory figures count the worker and all of its processes."""

import contextlib
import json
import shutil
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from scripts import peer
from scripts.bench_run.harness import (
    FREE_PORTS,
    KEYS,
    MIB,
    STELE,
    add_entries,
    connect,
    require,
    started,
    wait_for,
)

README_APP = Path(__file__).resolve().parents[2] / "examples/shop/jobs.py"
SAVES = 7
WAITS = 1000
SLEEPERS = 100_000
SECONDS_TO_SLEEP = 180  # in which they must all have started
SAMPLE_SECONDS = 0.2


@contextlib.contextmanager
def replacing(worker, *command):
    """Swap the stock worker for a command, as a private Redis stops when its last user exits."""
    with started(*command) as process:
        worker.terminate()
        worker.wait()
        yield process


def app_worker(worker, concurrency):
    shutil.copy(peer.APP / f"{peer.PYTHON_MODULE}.py", ".")
    return replacing(worker, *peer.worker_command(concurrency, python=True))


def family_mib(worker):
    """Add up the resident memory, which counts a shared page once for each process."""
    total = 0
    for process in worker, *worker.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total / MIB


def with_peak_mib(worker, work):
    """Return what `work` returns, and the most memory that was used while it ran."""
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        peak = family_mib(worker)
        while not working.done():
            time.sleep(SAMPLE_SECONDS)
            peak = max(peak, family_mib(worker))
        return working.result(), peak


def reload(client, worker):
    """Time the README's app under `stele dev`, from saving its file to a result of the new code."""
    source = README_APP.read_text()
    module = Path("jobs.py")
    module.write_text(source)
    samples = []
    with replacing(worker, STELE, "dev", "--app", "jobs:app", *FREE_PORTS):
        for price in range(SAVES):
            time.sleep(2)  # so that the last reload is over
            began = time.perf_counter()
            module.write_text(source.replace("return 1250", f"return {price}"))
            while client.call("shop.checkout", [["tea"]]) != f"paid {price}":
                require(time.perf_counter() - began < 30, "The new code never ran.")
                time.sleep(0.02)
            samples.append(time.perf_counter() - began)
    return {"s": statistics.median(samples)}


def waits(client, worker):
    """Time 1,000 async activities that each wait a second, on a worker's first use of them."""

    def wait_all():
        began = time.perf_counter()
        executions = client.submit_many("bench.wait", [[1]] * WAITS)
        require([execution.result() for execution in executions] == [1] * WAITS, "Wrong values.")
        return time.perf_counter() - began

    with app_worker(worker, WAITS) as serving:
        seconds, peak = with_peak_mib(serving, wait_all)
    return {"s": seconds, "MiB": peak}


def sleepers(_client, worker):
    """Measure 100,000 workflows that all sleep, and then all wake at the same time."""

    def sleep_all():
        due = int(time.time()) + SECONDS_TO_SLEEP
        add_entries(server, "bench.nap", json.dumps([due]), SLEEPERS)
        wait_for(lambda: server.zcard(KEYS.timers) >= SLEEPERS or time.time() > due)
        require(time.time() < due, "They were not all asleep in time.")
        wait_for(lambda: server.zcard(KEYS.ended) == SLEEPERS)
        return time.time() - due

    with app_worker(worker, peer.CONCURRENCY) as serving, connect() as server:
        seconds, peak = with_peak_mib(serving, sleep_all)
        outcomes = Counter(fields[b"outcome"] for _, fields in server.xrange(KEYS.results))
        require(outcomes == {b'{"ok":true}': SLEEPERS}, "Some woke early, or failed.")
    return {"MiB": peak, "s to wake": seconds}


WORKLOADS = {"app-reload": reload, "app-waits": waits}
SLOW_WORKLOADS = {"app-sleepers": sleepers}
