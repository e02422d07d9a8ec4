"""Clocks and randomness are real, differ between runs and replay. No time is cut or clamped."""

import asyncio
import json
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest

from broker.deploy.component import python_build
from tests.support.engine import KEYS
from tests.test_sandbox.component.apps import (
    FILES,
    FLOW,
    MAY_BUILD,
    STEPS,
    both,
    raised_by,
    result_of,
    steps,
    value_of,
)

pytestmark = MAY_BUILD

DRAWS = """
    import secrets, sqlite3
    result = [
        uuid.uuid4().hex, secrets.token_hex(), os.urandom(16).hex(), random.random(),
        random.Random().random(), random.SystemRandom().random(), uuid.uuid1().node,
        *sqlite3.connect(":memory:").execute("select random(), hex(randomblob(8))").fetchone(),
    ]
"""


@pytest.mark.parametrize("interface", [FLOW, STEPS])
async def test_no_generator_repeats_between_executions(engine, interface):
    await engine.start(*both(), files=FILES)
    first, second = [await result_of(engine, interface, DRAWS) for _ in range(2)]
    assert len({*first, *second}) == 2 * len(first)


async def test_a_workflow_has_the_real_time_and_no_variables(engine):
    await engine.start(*both(), files=FILES, env={"HOME": "/home/worker"})
    code = """
        began = time.monotonic()
        sleep(milliseconds=20)
        result = [time.time(), datetime.now(UTC).timestamp(), time.monotonic() - began, os.getenv("HOME")]
    """
    began = time.time()
    *times, slept, home = await result_of(engine, FLOW, code, "run")
    assert all(began - 1 < each < time.time() + 1 for each in times)
    assert slept > 0.019 and home is None
    assert not await engine.events(kind="clock_read")


async def test_a_wait_that_is_not_the_engines_fails_a_workflow(engine):
    await engine.start(*both(), files=FILES)
    for code in "time.sleep(0.0001)", "import threading; threading.Event().wait(1)":
        failed = await engine.call(f"{FLOW}.run", code)
        assert "stele_workflow.sleep" in failed["execution_failed"]["reason"]
    assert await result_of(engine, FLOW, "time.sleep(0)") is None


async def test_an_activitys_timeout_really_waits(engine):
    await engine.start(steps(), files=FILES)
    code = """
        import threading
        began = time.monotonic()
        result = [threading.Event().wait(0.05), time.monotonic() - began >= 0.05]
    """
    assert await result_of(engine, STEPS, code) == [False, True]


async def test_a_duration_or_a_time_is_never_cut(engine):
    await engine.start(*both(), files=FILES)
    code = """
        s = join_set()
        for moment in timedelta(days=0.5), timedelta(microseconds=1500), timedelta(days=2_000_000):
            support.submit_delay(s, when(moment))
        support.submit_delay(s, when(datetime(2001, 9, 9, 1, 46, 40, 1, UTC)))
        support.submit_delay(s, wit_time.ScheduleAt_At(wit_time.Datetime(10**9, 1)))
        support.submit_delay(s, wit_time.ScheduleAt_In(wit_time.Duration_Seconds(2**32)))
    """
    await result_of(engine, FLOW, code, "run")
    events = (await engine.read.history("run")).events
    asked = [event.when.after or event.when.at for event in events if hasattr(event, "when")]
    assert asked == [43_200_000, 2, 2_000_000 * 86_400_000, 10**12 + 1, 10**12 + 1, 2**32 * 1000]


async def test_a_duration_in_any_unit_is_kept_exactly(engine):
    await engine.start(*both(), files=FILES)
    draw = random.Random(13)
    units = {"Milliseconds": 1, "Seconds": 1000, "Minutes": 60_000, "Hours": 3_600_000}
    units["Days"] = 86_400_000
    cases = [
        (unit, draw.randrange(10**14 // ms >> n)) for unit, ms in units.items() for n in (0, 9, 18)
    ]
    code = f"""
        s = join_set()
        for unit, amount in {cases}:
            duration = getattr(wit_time, "Duration_" + unit)(amount)
            support.submit_delay(s, wit_time.ScheduleAt_In(duration))
    """
    await result_of(engine, FLOW, code, "run")
    events = (await engine.read.history("run")).events
    asked = [event.when.after for event in events if hasattr(event, "when")]
    assert asked == [amount * units[unit] for unit, amount in cases]


async def test_a_duration_or_a_time_that_cannot_be_kept_is_refused(engine):
    await engine.start(*both(), files=FILES)
    cases = {
        "sleep(seconds=-1)": "ValueError: The duration is negative (-1 s)",
        "sleep(datetime(1969, 1, 1))": "ValueError: 1969-01-01T00:00:00 is before 1970",
        "sleep(timedelta(days=1), hours=2)": "TypeError: sleep() was given both",
        "sleep(None)": "TypeError: The time to wait for is None",
        "when(None)": "TypeError: The time to wait for is None",
        "sleep(5)": "TypeError: 5 is no timedelta or datetime",
    }
    for start, error in zip(cases.values(), await raised_by(engine, FLOW, cases), strict=True):
        assert error.startswith(start)
    for code in (
        "sleep(days=2_920_000)",
        "support.sleep(wit_time.ScheduleAt_In(wit_time.Duration_Seconds(2**64 - 1)), None)",
        "support.sleep(wit_time.ScheduleAt_At(wit_time.Datetime(1_900_000_000_000, 0)), None)",
    ):
        assert "9999" in (await engine.call(f"{FLOW}.run", code))["execution_failed"]["reason"]
    for seconds in 0.001, 3600, 20300131:
        failed = await engine.call(f"{FLOW}.run", f"sleep(datetime.fromtimestamp({seconds}, UTC))")
        assert "early 1970s" in failed["execution_failed"]["reason"]


async def test_a_top_level_that_would_freeze_a_value_runs_in_each_run(engine):
    await engine.start(steps(env_vars=[{"key": "READ_EARLY", "value": "x"}]), files=FILES)
    code = "result = [READ_EARLY, EARLY_TIME, EARLY_ID, EARLY_GENERATOR.random()]"
    began = time.time()
    first, second = [await result_of(engine, STEPS, code) for _ in range(2)]
    assert first[0] == "x" and first[1] > began - 1
    assert len({*first[2:], *second[2:]}) == 4


@pytest.mark.parametrize(
    ("line", "is_deferred"),
    [
        ("uuid.uuid4()", True),
        ("secrets.token_hex()", True),
        ("random.Random()", True),
        ("random.choice('ab')", True),
        ("random.seed(7)", True),
        ("time.time()", True),
        ("datetime.datetime.now()", True),
        ("datetime.date.today()", True),
        ("os.getenv('REGION')", True),
        ("dict(os.environ)", True),
        ("os.getenv('NEVER_GIVEN')", False),
        ("random.Random(7).random(), random.SystemRandom(), datetime.date(2030, 1, 1)", False),
    ],
)
def test_what_leaves_a_top_level_to_each_run(tmp_path, line, is_deferred):
    findings = findings_of(tmp_path, line)
    assert python_build._must_defer(findings, ["REGION"], tmp_path / "steps.py") is is_deferred


def test_a_top_level_that_needs_both_the_build_and_the_run_is_refused(tmp_path):
    findings = findings_of(tmp_path, "open(__file__).close()\nKEY = uuid.uuid4()")
    with pytest.raises(ValueError, match=r"steps\.py:3: .* steps\.py:2 reads a file"):
        python_build._must_defer(findings, [], tmp_path / "steps.py")


WATCH = """
import json, runpy, secrets, sys, uuid
from sandbox.component.python_runtime.stele_adapter.top_level import Watcher

watcher = Watcher(f"{sys.argv[1]}/")
with watcher.watching():
    runpy.run_path(f"{sys.argv[1]}/steps.py")
print(json.dumps([watcher.varies, watcher.reads_files, watcher.variables]))
"""


def findings_of(folder, code):
    (folder / "steps.py").write_text(f"import datetime, os, random, secrets, time, uuid\n{code}")
    # In a new process, as in a build: tests of Python apps replace this one's clocks.
    found = subprocess.check_output([sys.executable, "-c", WATCH, folder])
    return python_build.Findings(*json.loads(found))


async def test_a_format_2_run_replays_as_recorded_and_then_gets_real_values(engine):
    """The stored run is one that commit 272af95 recorded, up to the answer to its first stub."""
    stored = json.loads(Path(__file__).with_name("format_2_run.json").read_text())
    [code] = json.loads(stored["history"][0])["params"]
    dispatcher = await engine.start(*both(), files=FILES, concurrency=0)
    ids = "run", "other"
    for id in ids:
        await engine.submit(f"{FLOW}.run", code, id=id)
        await engine.redis.delete(KEYS.history + id)
        await engine.redis.rpush(KEYS.history + id, *stored["history"])
        await engine.redis.rpush(KEYS.responses + id, *stored["responses"])
    await dispatcher.stop()
    began = time.time()
    await engine.worker()

    async def finish(id):
        await engine.reach(f"{id}.o:8-ask_1", state="waiting")
        await engine.evicted(id)
        await engine.answer(f"{id}.o:8-ask_1", {"ok": "yes"})
        result = value_of(await engine.outcome(id))
        assert await engine.outcome(f"{id}.o:7-wrap_1") == {"ok": {"value": result["new"]}}
        return result

    first, second = await asyncio.gather(*map(finish, ids))
    for result in first, second:
        assert result["old"] == ["00000000-0000-4000-8000-000000000000", 0, 0.31409123173544795]
        assert (result["coerced"], result["failed"]) == (True, "no")
        assert began - 1 < result["new"][1] < time.time() + 1
    assert first["new"][0] != second["new"][0] and first["new"][2] != second["new"][2]
