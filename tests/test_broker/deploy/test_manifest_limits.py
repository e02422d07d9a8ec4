"""A manifest's durations, counts and limits are kept as written, or the deploy says why not."""

import json
import random

import pytest

from broker.deploy.manifest import flow_control
from broker.deploy.manifest.reader import read_manifest
from broker.deploy.manifest.tables import DeployError
from tests.support.apps import ADD, API, activity, entry, workflow, write_app
from tests.support.engine import engine_at, until
from tests.support.schedules import fire, started_ids

UNITS = {"milliseconds": 1, "seconds": 1000, "minutes": 60_000, "hours": 3_600_000}
MAX_MS = 365_000 * 86_400_000
DURATIONS = {
    "exec.lock_expiry": lambda function: function.time_limit_ms,
    "exec.rate_limit.per": lambda function: function.rate.per_ms,
    "retention": lambda function: function.retention_ms,
    "retry_exp_backoff": lambda function: function.backoff_ms,
    "retry_max_backoff": lambda function: function.max_backoff_ms,
}
LIMITS = [
    {"instance_limiter": 1},
    {"instance_limiter": 1, "limit_key": "tenant"},
    {"rate_limit": {"count": 1, "per": {"seconds": 1}}},
]


def read(folder, lines):
    write_app(folder, activity("f", "() => 1") + lines)
    return read_manifest(folder / "deployment.toml").entries[0].function


@pytest.mark.parametrize("key", DURATIONS)
def test_a_duration_in_any_unit_is_exact_or_refused_by_name(tmp_path, key):
    chance = random.Random(key)
    extra = "exec.rate_limit.count = 1\n" if "rate_limit" in key else ""
    for unit, ms in (UNITS | {"days": 86_400_000, "weeks": 604_800_000}).items():
        longest = MAX_MS // ms
        for amount in 1, longest, chance.randint(1, longest):
            lines = f"{extra}{key}.{unit} = {amount}"
            if unit in UNITS or (unit == "days" and key in ("retention", "exec.rate_limit.per")):
                assert DURATIONS[key](read(tmp_path, lines)) == amount * ms
            else:
                with pytest.raises(DeployError, match=f"{key}: It must be"):
                    read(tmp_path, lines)
        for amount in longest + 1, 2**63 - 1, 2**64 + 1, -1, 0.5, 1.5, "inf", "nan", "true", '"5"':
            with pytest.raises(DeployError, match=f"{key}: It must be"):
                read(tmp_path, f"{extra}{key}.{unit} = {amount}")


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("retention.days = 365001", "retention: It must be at most 365,000 days"),
        ("retention = { hours = 1, minutes = 30 }", "retention: It must be"),
        ("max_retries = 4294967296", "max_retries: It must be a whole number, at most 4,294,967,295"),
        ("max_retries = 2.5", "max_retries: It must be a whole number"),
        ("exec.instance_limiter = 1.5", "exec.instance_limiter: It must be a whole number"),
        ("exec.rate_limit = { count = 0.5, per.seconds = 1 }", "count: It must be a whole number"),
        ("retry_exp_backoff.hours = 2\nretry_max_backoff.hours = 1", "shorter than retry_exp_backoff"),
    ],
)  # fmt: skip
def test_a_number_that_cannot_be_kept_is_refused(tmp_path, lines, cause):
    with pytest.raises(DeployError, match=cause):
        read(tmp_path, lines)


async def test_the_longest_durations_are_kept_when_a_function_runs(engine):
    longest = {"milliseconds": MAX_MS}
    limits = {"lock_expiry": longest, "rate_limit": {"count": 5, "per": longest}}
    code = (
        "async (fails) => { await new Promise((go) => setTimeout(go, 1)); if (fails) throw 'no' }"
    )
    keys = {"exec": limits, "retention": longest, "retry_exp_backoff": longest}
    await engine.start(activity("f", code, "fails: bool", "result<_, string>", **keys))
    assert await engine.call("f", False) == {"ok": None}
    await engine.submit("f", True)
    [failed] = await until(lambda: engine.events("run", "attempt_failed"))
    assert MAX_MS <= failed["wait_ms"] <= 1.1 * MAX_MS
    waiting = await engine.read.execution("run")
    assert waiting.created <= waiting.due - failed["wait_ms"] <= await engine.read.time()


async def test_a_limit_on_a_schedule_is_reported_as_having_no_effect(engine):
    keys = {"name": "job", "ffqn": f"{API}.add", "params": "[1, 2]", "schedule": "@daily"}
    built = await engine.deploy(ADD, entry("cron", **keys, exec={"instance_limiter": 1}))
    [warning] = built.warnings
    assert "exec.instance_limiter does not limit the runs that a schedule starts" in warning


async def test_a_schedules_params_arrive_exactly(engine):
    params = [2**64 - 1, -(2**63), {"id": 1234567890123456789, "price": 0.1, "text": "é\U0001f600"}]
    take = activity("take", "() => 1", "a: u64; b: s64; c: json")
    keys = {"name": "job", "ffqn": f"{API}.take", "params": json.dumps(params), "schedule": "@once"}
    await engine.deploy(take, entry("cron", **keys))
    await fire(engine)
    [created] = await engine.read.created(await started_ids(engine))
    assert json.loads(bytes(created.params)) == params


@pytest.fixture
async def sharded(url, tmp_path, log):
    async with engine_at(f"{url}?shards=3", tmp_path) as engine:
        yield engine


@pytest.mark.parametrize("limit", LIMITS)
async def test_shards_refuse_a_limit_until_it_is_asked_for_on_each(sharded, limit):
    for declare in activity, workflow:
        with pytest.raises(DeployError, match="a limit of 1 would let 3 through") as raised:
            await sharded.deploy(declare("f", "() => 1", "tenant: string", exec=limit))
        assert "exec.limit_per_shard = true" in raised.value.message
    assert (await sharded.registry.refresh()).functions == {}

    each = limit | {"limit_per_shard": True}
    await sharded.deploy(activity("f", "() => 1", "tenant: string", exec=each))
    assert list(sharded.registry.catalog.functions) == [f"{API}.f"]


async def test_shards_take_what_is_no_limit(sharded):
    turns = {"instance_limiter": "unlimited", "limit_key": "tenant"}
    assert not (
        await sharded.deploy(activity("f", "() => 1", "tenant: string", exec=turns))
    ).warnings


async def test_a_limit_that_shards_already_store_still_runs(sharded, monkeypatch):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(flow_control, "multiplied_limits", lambda *_: [])
        await sharded.deploy(activity("f", "() => 1", exec={"instance_limiter": 1}))
    await sharded.deploy(ADD, app="other")
    await sharded.worker()
    assert await sharded.call("f") == {"ok": 1}
