"""Stele as one of the peers in a benchmark, on the Redis at STELE_REDIS_URL.

The client reads lines of {op, first, n}, and answers each with {start, end, values}.
"""

import argparse
import functools
import importlib
import json
import os
import sys
import time
from pathlib import Path

APP = Path(__file__).resolve().with_name("bench-app")
PYTHON_MODULE = "bench_jobs"  # in that folder
CONCURRENCY = 256


def worker_command(concurrency, python=False):
    """The command of a worker. For the Python app, run it in a folder that holds its module."""
    code = ["--app", f"{PYTHON_MODULE}:app"] if python else ["--deploy", APP]
    return [sys.executable, "-m", "workers", "--concurrency", str(concurrency), *code]


def run(stele, op, first, n):
    inputs = range(first, first + n)
    if op == "tasks":
        executions = stele.submit_many("bench:math/api.add", [(i, i + 1) for i in inputs])
    elif op == "chain":
        executions = stele.submit_many("bench:math/flows.chain", [(i,) for i in inputs])
    else:
        executions = [stele.submit("bench:math/flows.fanout", (first, n))]
    return [execution.result() for execution in executions]


def run_python(jobs, op, first, n):
    inputs = range(first, first + n)
    if op == "tasks":
        runs = jobs.add.start_many([(i, i + 1) for i in inputs])
    elif op == "chain":
        runs = jobs.chain.start_many([(i,) for i in inputs])
    else:
        runs = [jobs.fanout.start(first, n)]
    return [started.result() for started in runs]


def answer_orders(perform):
    from stele.errors import Rejected  # imported here so that the worker does not load it

    while True:
        try:
            perform("tasks", 0, 1)
            break
        except Rejected:  # not deployed yet
            time.sleep(0.02)
    for line in sys.stdin:
        order = json.loads(line)
        start = time.time()
        values = perform(**order)
        print(json.dumps({"start": start, "end": time.time(), "values": values}), flush=True)


def client(python):
    if python:
        sys.path.insert(0, str(APP))
        answer_orders(functools.partial(run_python, importlib.import_module(PYTHON_MODULE)))
        return
    from stele import Client

    with Client() as stele:
        answer_orders(functools.partial(run, stele))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", action="store_true", help="use a Python app, not JavaScript")
    parser.add_argument("--concurrency", type=int, default=CONCURRENCY, metavar="N")
    parser.add_argument("role", choices=["worker", "client"])
    options = parser.parse_args()
    if "STELE_REDIS_URL" not in os.environ:
        parser.error("set STELE_REDIS_URL to the Redis that the worker and the client share")
    if options.role == "client":
        client(options.python)
    else:
        os.chdir(APP)
        os.execv(sys.executable, worker_command(options.concurrency, options.python))


if __name__ == "__main__":
    main()
