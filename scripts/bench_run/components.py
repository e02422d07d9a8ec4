"""Workloads whose guests are Python components."""

import statistics
import time
from pathlib import Path

from scripts.bench_run.harness import require, stele

APP = Path(__file__).resolve().with_name("python-app")


def deploy():
    """Deploy the Python app beside the worker's own. Only a machine's first deploy compiles it."""
    stele("deploy", APP)


def timed(client, function, params, expected):
    began = time.perf_counter()
    value = client.submit(f"bench:python/{function}", params).result()
    require(value == expected, f"{function} gave a wrong value.")
    return time.perf_counter() - began


def task(client, _worker):
    """Time one trivial activity, from the client's submit to its result."""
    deploy()
    samples = [timed(client, "sums.add", (n, 1), n + 1) for n in range(220)]
    return {"ms": 1000 * statistics.median(samples[20:])}


def steps(client, _worker):
    """Time one workflow that calls activities one after another."""

    def rate(n, in_python):
        timed(client, "flows.chain", (10, in_python), 45)  # to warm up
        return n / timed(client, "flows.chain", (n, in_python), sum(range(n)))

    deploy()
    return {
        "steps/s calling JavaScript": rate(3000, False),
        "steps/s calling Python": rate(500, True),
    }


WORKLOADS = {"python-task": task, "python-steps": steps}
