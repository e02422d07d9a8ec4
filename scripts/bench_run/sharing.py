"""Workloads in which some work must not hold up the rest."""

import statistics
import time

from scripts.bench_run.harness import ADD, KEYS, connect, cpu_seconds, require, timed, wait_for

FIBONACCI, FOR_TENANT = "bench:math/api.fibonacci", "bench:web/api.for-tenant"


def heavy(client, worker):
    """Time quick calls while two other guests compute for seconds."""
    client.call(ADD, (1, 2)), client.call(FIBONACCI, (2,))
    before, began, quick = cpu_seconds(worker), time.perf_counter(), []
    executions = client.submit_many(FIBONACCI, [(37,)] * 2)
    with connect() as server:
        ended = server.xlen(KEYS.results)
        while server.xlen(KEYS.results) == ended + len(quick):
            quick.append(timed(lambda: client.call(ADD, (1, 2))))
            time.sleep(0.01)
    cores = (cpu_seconds(worker) - before) / (time.perf_counter() - began)
    require([execution.result() for execution in executions] == [24_157_817] * 2, "Wrong values.")
    return {"cores": cores, "ms p99": 1000 * statistics.quantiles(quick, n=100)[98]}


def tenants(client, _worker):
    """Time ten calls of one tenant, submitted while 20,000 of another's are queued."""
    client.submit_many(FOR_TENANT, [("large",)] * 20_000)
    with connect() as server:
        wait_for(lambda: not server.xlen(KEYS.invocations), 0.005)
        began = time.time()
        starts = [each.result() for each in client.submit_many(FOR_TENANT, [("small",)] * 10)]
        left = 20_010 - server.xlen(KEYS.results)
    return {"ms until the last has begun": max(starts) - 1000 * began, "still in line": left}


WORKLOADS = {"heavy": heavy, "tenants": tenants}
