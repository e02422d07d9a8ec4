"""Stele as one of the peers in a benchmark: `peer.py worker`, or `peer.py client`.

The client reads lines of {op, first, n}, and answers each with {start, end, values}.
"""

import json
import os
import sys
import time
from pathlib import Path

APP = Path(__file__).resolve().with_name("bench-app")
CONCURRENCY = 256


def worker_command(concurrency):
    return [sys.executable, "-m", "workers", "--concurrency", str(concurrency), "--deploy", APP]


def worker():
    os.execv(sys.executable, worker_command(CONCURRENCY))


def run(stele, op, first, n):
    inputs = range(first, first + n)
    if op == "tasks":
        executions = stele.submit_many("bench:math/api.add", [(i, i + 1) for i in inputs])
    elif op == "chain":
        executions = stele.submit_many("bench:math/flows.chain", [(i,) for i in inputs])
    else:
        executions = [stele.submit("bench:math/flows.fanout", (first, n))]
    return [execution.result() for execution in executions]


def client():
    from stele import Client  # imported here so that the worker does not load it
    from stele.errors import Rejected

    with Client() as stele:
        while True:
            try:
                run(stele, "tasks", 0, 1)
                break
            except Rejected:  # not deployed yet
                time.sleep(0.02)
        for line in sys.stdin:
            order = json.loads(line)
            start = time.time()
            values = run(stele, **order)
            print(json.dumps({"start": start, "end": time.time(), "values": values}), flush=True)


if __name__ == "__main__":
    {"worker": worker, "client": client}[sys.argv[1]]()
