"""Workloads of handlers and schedules."""

import json
import time
from datetime import datetime
from pathlib import Path

from scripts.bench_run.basics import idle
from scripts.bench_run.harness import REALM, require, stele

SCHEDULES = 1000


def handler(client, _worker):
    """Run the `tasks` workload on a handler that has an input and an output schema."""
    stele("deploy", REALM, "--approve", "all")
    for n in 5000, 50_000:  # the first warms up
        began = time.perf_counter()
        executions = client.submit_many("math.add", [{"a": i, "b": i + 1} for i in range(n)])
        sums = [execution.result() for execution in executions]
        require(sums == list(range(1, 2 * n, 2)), "handler gave wrong values.")
    return {"calls/s": n / (time.perf_counter() - began)}


def deploy_schedules(cron):
    entries = [
        '[[activity_js]]\nffqn = "bench:time/api.now"\nreturn_type = "result<u64>"\n'
        'content = "export default () => Date.now()"',
        *(
            f'[[cron]]\nname = "s{n}"\nffqn = "bench:time/api.now"\nschedule = "{cron}"'
            for n in range(SCHEDULES)
        ),
    ]
    Path("schedules.toml").write_text("\n".join(entries))
    stele("deploy", "schedules.toml")


def ticks(client, _worker):
    """Measure how late the last of 1,000 schedules starts, when all are due at once."""
    deploy_schedules("*/5 * * * * *")
    time.sleep(17)
    listed = json.loads(stele("execution", "list", "--json", "--limit", "9999"))
    require(len(listed) >= 3 * SCHEDULES, "Ticks went missing.")
    ids = [execution["id"] for execution in listed]
    dues = [datetime.fromisoformat(id.partition("@")[2]).timestamp() for id in ids]
    starts = [execution.result() for execution in [client.execution(id) for id in ids]]
    return {"ms late at most": max(at - 1000 * due for at, due in zip(starts, dues, strict=True))}


def idle_with_schedules(client, worker):
    deploy_schedules("0 0 0 29 2 *")
    return idle(client, worker)


WORKLOADS = {"handler": handler, "ticks": ticks, "idle-schedules": idle_with_schedules}
