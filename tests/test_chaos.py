"""Short runs of scripts/chaos. test_chaos_checker.py shows that its checker can fail."""

import os
import re
import subprocess
import sys
from collections import Counter

import pytest

from scripts.chaos_run import expected, plan
from scripts.chaos_run.evidence import Evidence
from scripts.chaos_run.run import Observer, Settings, run
from tests.support.shell import ROOT

# Every kind, each as brief as will do. A worker must be paused for longer than a lease.
FAULTS = [
    plan.Fault("pause", "worker-2", 6.5),
    plan.Fault("lose primary", "redis-1", 0.1),
    plan.Fault("kill children", "worker-1", 0),
    plan.Fault("redeploy", "manifest", 0),
    plan.Fault("new code", "worker-3", 0),
    plan.Fault("drop replies", "worker-1", 0.5),
    plan.Fault("redeploy", "promises", 0),
    plan.Fault("delay requests", "dispatcher-1", 0.5),
    plan.Fault("redeploy", "processes", 0),
    plan.Fault("planned failover", "redis-0", 0),
    plan.Fault("kill", "worker-1", 0.1),
    plan.Fault("pause", "redis-1", 0.3),
    plan.Fault("retry", "operator", 0),
    plan.Fault("kill", "redis-0", 0.1),
    plan.Fault("terminate", "worker-2", 0.1),
    plan.Fault("lose replica", "redis-1", 0.1),
]
SENTINEL_SEED = 6


class Collector(Observer):
    def __init__(self):
        self.faults, self.evidence = [], Evidence()

    def struck(self, fault):
        self.faults.append(fault)

    def checked(self, evidence, violations):
        self.evidence.add(evidence)


@pytest.mark.timeout(600)
async def test_a_fleet_keeps_its_promises_through_every_kind_of_fault(tmp_path):
    """The seed sends jobs of each app both before its redeploy and after the last fault."""
    seen = Collector()
    done, violations = await run(tmp_path, Settings(646, 2000, FAULTS, audit_seconds=2), seen)

    assert violations == []
    assert sorted(seen.faults) == sorted(FAULTS)
    assert {fault.kind for fault in FAULTS} == {fault.kind for fault in plan.faults(1, 100)}
    records = seen.evidence.records
    assert done["executions"] == len(records) >= 2000
    assert done["executions"] > done["  on the second shard"] > 0
    assert all(done[f"  of the {app} app"] > 0 for app in plan.APPS)
    assert done["leases taken back"] > 0 and done["children killed"] > 0
    assert done["failovers"] >= 2 and done["retried"] > 0 and done["deadlines missed"] > 0
    assert done["messages received"] > done["messages rejected"] > 0
    assert done["continued as new"] > 0
    assert len(seen.evidence.payments) > 0
    for api in plan.API, plan.PYTHON_API, plan.PROMISES_API, plan.PROCESS_API:
        starts = [record.events[0] for record in records.values() if not record.parent]
        versions = {(start["function"], start["version"]) for start in starts}
        counts = Counter(function for function, _ in versions if function.startswith(api))
        assert max(counts.values()) > 1, f"{api} ran only one version"

    # With real histories at hand: no function's rule takes just any outcome, or any other value.
    for record in records.values():
        true = record.outcome
        doctored = [{"err": "doctored"}]
        if record.all("submitted", "receiving"):
            doctored += [{"ok": value} for value in near_misses(true.get("ok"))]
        for outcome in doctored:
            record.events[-1]["outcome"] = outcome
            assert not expected.is_right(record, records), (record.id, outcome)
        record.events[-1]["outcome"] = true


def near_misses(value):
    """Yields the value with one of its parts changed, for each part."""
    if isinstance(value, dict):
        for name, part in value.items():
            yield from (value | {name: miss} for miss in near_misses(part))
    elif isinstance(value, list) and value:
        yield value[1:]
        yield from ([*value[:-1], miss] for miss in near_misses(value[-1]))
    else:
        yield -7


@pytest.mark.timeout(600)
def test_the_command_fails_over_under_a_sentinel_and_cleans_up(tmp_path):
    [fault] = plan.faults(SENTINEL_SEED, 1)
    assert fault.kind == "planned failover"
    options = f"--seed {SENTINEL_SEED} --executions 50 --faults 1 --topology sentinel".split()
    command = sys.executable, "-m", "scripts.chaos_run", *options
    env = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^failovers +[1-9]", done.stdout, re.MULTILINE)
    assert done.stdout.split()[-2:] == ["violations", "0"]
    assert list(tmp_path.glob("stele-chaos-*")) == []


def test_a_seed_decides_the_jobs_and_the_faults():
    def planned(seed):
        return list(plan.jobs(seed, 200)), plan.faults(seed, 40)

    assert planned(1) == planned(1)
    assert all(one != other for one, other in zip(planned(1), planned(2), strict=True))
