"""Calendars, and the ticks that they fire."""

import asyncio
import itertools
import json
import pickle
import random
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from broker.catalog.definitions import CronSchedule
from broker.deploy.manifest.tables import DeployError
from broker.executions.rejection import Rejection
from broker.schedules.scheduler import Scheduler
from broker.schedules.service import ScheduleService
from stele_core.cron import cron
from tests.support.apps import ADD, API, HANG, realm, write_app
from tests.support.engine import KEYS, until
from tests.support.schedules import NEW_YORK, cron_entry, fire, started_ids, ticks


def test_seconds_come_first():
    """In a cron expression of six fields, the first is the seconds."""
    assert ticks("*/30 * * * * *", "2027-01-01", 2) == ["01-01 00:00:30", "01-01 00:01:00"]
    assert ticks("*/30 * * * *", "2027-01-01", 2) == ["01-01 00:30:00", "01-01 01:00:00"]
    assert ticks("@weekly", "2027-01-01", 1) == ["01-03 00:00:00"]


@pytest.mark.parametrize(
    ("dialect", "days", "dates"),
    [
        ("standard", "13 * FRI", "01-08 01-13"),
        ("standard", "15W * MON", "01-04 01-11 01-15 01-18"),
        ("standard", "1 * MON#2", "01-11 02-01 02-08"),
        ("standard", "* * MON-1", "01-04 01-11"),
        ("standard", "09-9 JAN-JAN,3 ?", "01-09 03-09 01-09"),
        ("spring", "13 * FRI", "08-13 10-13"),
        ("spring", "? * 7", "01-03 01-10"),
        ("spring", "? JAN-MAR/2 sat-sun", "01-02 01-03"),
        ("spring", "? * */3", "01-03 01-04 01-07"),
        ("spring", "L * ?", "01-31 02-28"),
        ("spring", "L-3 * ?", "01-28 02-25"),
        ("spring", "LW * ?", "01-29 02-26 03-31"),
        ("spring", "2W 5,8 ?", "05-03 08-02"),
        ("spring", "? * 5L", "01-29 02-26"),
        ("spring", "? * SUNL", "01-31 02-28"),
        ("spring", "? * FRI#2", "01-08 02-12"),
    ],
)
def test_each_dialects_days(dialect, days, dates):
    found = ticks(f"0 0 0 {days}", "2027-01-01", len(dates.split()), dialect, shown="%m-%d")
    assert found == dates.split()


@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        ("0 30 2 * * *", "2027-03-13T12:00", ["14 03:00 EDT", "15 02:30 EDT"]),
        ("0 30 1 * * *", "2027-11-06T12:00", ["07 01:30 EDT", "08 01:30 EST"]),
        ("0 0 * * * *", "2027-03-14T00:30", ["14 01:00 EST", "14 03:00 EDT", "14 04:00 EDT"]),
        ("0 */30 * * * *", "2027-11-07T01:10", ["07 01:30 EDT", "07 01:00 EST", "07 01:30 EST", "07 02:00 EST"]),
    ],
)  # fmt: skip
def test_both_clock_changes(expression, start, expected):
    """Daylight saving neither skips nor repeats a fixed time, and intervals keep their pace."""
    assert ticks(expression, start, len(expected), zone=NEW_YORK, shown="%d %H:%M %Z") == expected


@pytest.mark.parametrize(
    "zone", [NEW_YORK, "Europe/Dublin", "Australia/Lord_Howe", "America/Santiago"]
)
@pytest.mark.parametrize("time", ["0 0 0", "0 45 1", "0 15 2", "0 30 23"])
def test_a_fixed_time_runs_once_each_day_of_a_year_even_if_asked_one_tick_at_a_time(zone, time):
    calendar, days = cron.Calendar(f"{time} * * *", "spring", zone), []
    now = int(datetime(2027, 1, 1, tzinfo=ZoneInfo(zone)).timestamp() * 1000) - 1
    for _ in range(365):
        now = next(calendar.after(now))
        days.append(datetime.fromtimestamp(now // 1000, ZoneInfo(zone)).timetuple().tm_yday)
    assert days == list(range(1, 366))


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("0 0 30 2 *", "can never fire"),
        ("0 0 0 31 4,6 ?", "can never fire"),
        ("61 * * * * *", "out of range"),
        ("*/0 * * * *", "out of range or malformed"),
        ("* * * *", "six fields"),
        ("R * * * * *", "six fields"),
        ("0 0 0 * * * 2030", "six fields"),
        ("@often", "@hourly"),
    ],
)
def test_a_bad_schedule_is_refused(expression, cause):
    with pytest.raises(ValueError, match=cause):
        cron.check(expression, "standard", "UTC")


@pytest.fixture
def schedules(engine):
    return ScheduleService(engine.journal, engine.registry)


async def test_missed_ticks_collapse_into_one_and_are_counted(engine, schedules):
    await engine.deploy(ADD, cron_entry("* * * * *"))
    await fire(engine, overdue_minutes=1440)
    [id] = await started_ids(engine)
    [view] = await schedules.list()
    assert view["missed"] == (await engine.events(id))[0]["missed"] in (1440, 1441)
    assert (view["fired"], view["last"]) == (1, id)
    assert id.startswith("job@20") and view["next"][0] > id.removeprefix("job@")


@pytest.mark.parametrize(("overlap", "fired", "skipped"), [("skip", 1, 1), ("allow", 2, 0)])
async def test_a_tick_is_skipped_while_the_last_still_runs(
    engine, schedules, overlap, fired, skipped
):
    await engine.deploy(HANG, cron_entry("0 0 1 1 *", "hang", overlap=overlap))
    for minutes in 9, 8:
        await fire(engine, minutes)
    view = await schedules.show("job")
    assert (len(await started_ids(engine)), view["skipped"]) == (fired, skipped)
    await engine.cancel(view["last"])
    await fire(engine, 7)
    assert len(await started_ids(engine)) == fired + 1


async def test_only_once_fires_on_deploy_and_never_again(engine, schedules):
    app = ADD, cron_entry("@once"), cron_entry("@yearly", name="yearly")
    for pause in True, False:
        await engine.deploy(*app)
        await fire(engine)
        await schedules.pause("job", pause)
    await fire(engine)
    assert [id.partition("@")[0] for id in await started_ids(engine)] == ["job"]
    assert (await schedules.show("job"))["state"] == "done"
    await engine.deploy(ADD, cron_entry("@once", params="[3, 4]"))
    await engine.worker()
    await until(lambda: engine.redis.zrange(KEYS.ended, 1, 1))


async def test_once_waits_for_its_handlers_approval(engine, schedules):
    app = cron_entry("@once").replace(f"{API}.add", "ns.a").replace('"[1, 2]"', '"{}"')
    files = realm("export const a = () => ({})", a={})
    with pytest.raises(DeployError, match="must be an object"):
        await engine.deploy(app.replace('"{}"', '"[]"'), files=files)
    await engine.deploy(app, files=files)
    await fire(engine)
    assert (await schedules.show("job"))["state"] == "waiting"
    await engine.deploy(app, files=files, approve=["all"])
    await fire(engine)
    assert len(await started_ids(engine)) == 1


async def test_editing_a_schedule_does_not_forget_the_tick_that_still_runs(engine, schedules):
    for minutes, times in (9, "0 0 1 1 *"), (8, "0 0 2 1 *"):
        await engine.deploy(HANG, cron_entry(times, "hang"))
        await fire(engine, minutes)
    assert len(await started_ids(engine)) == (await schedules.show("job"))["skipped"] == 1


async def test_ticks_collapse_though_redis_stalls_after_one_is_made_ready(engine, schedules):
    await engine.deploy(ADD, cron_entry("* * * * *", overlap="allow"))
    now = await engine.read.time()
    due = now - now % 60_000 - 5 * 60_000
    await engine.redis.hset(KEYS.progress, "job", json.dumps({"next": due}))
    await Scheduler(engine.journal, engine.registry).fire(due)
    view = await schedules.show("job")
    assert view["fired"] == 1 and view["missed"] >= 5


def test_a_day_that_never_comes_is_not_searched_for_for_ever():
    with pytest.raises(ValueError, match="can never fire"):
        cron.check("0 0 0 LW * SAT,SUN", "spring", "UTC")


async def test_adding_a_paused_schedule_again_does_not_resume_it(engine, schedules):
    await engine.deploy(ADD)
    fields = {"name": "job", "function": f"{API}.add", "params": "[1, 2]"}
    await schedules.add(CronSchedule(cron="@daily", **fields))
    await schedules.pause("job", True)
    await schedules.add(CronSchedule(cron="@hourly", **fields))
    shown = await schedules.show("job")
    assert (shown["cron"], shown["state"]) == ("@hourly", "paused")


async def test_a_pause_outlasts_a_deploy_and_its_ticks_are_not_made_up(engine, schedules):
    await engine.deploy(ADD, cron_entry("0 0 1 1 *"))
    await schedules.pause("job", True)
    await engine.deploy(ADD, HANG, cron_entry("0 0 1 1 *"))
    await fire(engine, 5)
    await schedules.pause("job", False)
    await fire(engine)
    assert await started_ids(engine) == []
    assert len((await schedules.show("job"))["next"]) == 3

    assert await engine.redis.zcard(KEYS.ticks) == 1
    await engine.deploy(ADD)
    await fire(engine)
    assert await engine.redis.keys("*:tick*") == await engine.redis.keys(KEYS.progress) == []


async def test_a_tick_whose_function_is_gone_says_so_and_the_schedule_goes_on(engine, schedules):
    await engine.deploy(ADD)
    await schedules.add(
        CronSchedule(name="job", function=".../api.add", cron="@daily", params='{"a":1,"b":2}')
    )
    await engine.deploy(HANG)
    assert "is not deployed" in (await schedules.problems())["job"]
    await fire(engine, 1)
    view = await schedules.show("job")
    assert "is not deployed" in view["problem"] and view["next"] and await started_ids(engine) == []


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (cron_entry("0 0 30 2 *"), "can never fire"),
        (cron_entry("@daily", "ad"), "Did you mean t:app/api.add?"),
        (cron_entry("@daily", params="[1]"), "Expected 2 params"),
        (cron_entry("@daily", timezone="CEST"), "no time zone"),
        (cron_entry("@daily", overlap="queue"), "skip, allow"),
        (cron_entry("@daily") * 2, "used by 2 entries"),
    ],
)
async def test_a_bad_cron_entry_stops_the_deploy(engine, manifest, cause):
    with pytest.raises(DeployError) as raised:
        await engine.deploy(ADD, manifest)
    assert cause in raised.value.message and "deployment.toml" in raised.value.message


async def test_a_name_belongs_to_one_origin(engine, schedules):
    await engine.deploy(ADD, cron_entry("@daily"))
    with pytest.raises(Rejection, match="comes from the app app"):
        await schedules.remove("job")
    with pytest.raises(Rejection, match="already comes from"):
        await engine.deploy(cron_entry("@daily"), app="other")


async def test_three_dispatchers_killed_at_random_start_each_tick_exactly_once(engine, monkeypatch):
    monkeypatch.delattr("rq.serializers.DefaultSerializer.loads")
    for name in "loads", "load", "Unpickler":
        monkeypatch.delattr(pickle, name)
    every_second = {"schedule": "* * * * * *", "overlap": "allow"}
    files = realm("export const a = () => ({})", a=every_second)
    await engine.deploy(
        ADD,
        *(cron_entry(name=f"job{n}", **every_second) for n in range(5)),
        files=files,
        approve=["all"],
    )
    await engine.worker(dispatcher=False)
    dispatchers, chance = [await engine.worker(0) for _ in range(3)], random.Random(4)
    while await engine.redis.zcard(KEYS.ended) < 6 * 5:
        await asyncio.sleep(chance.random() / 5)  # the moment of a death, not a wait for anything
        await dispatchers.pop(chance.randrange(3)).crash()
        dispatchers.append(await engine.worker(0))

    for name, group in itertools.groupby(
        await started_ids(engine), lambda id: id.partition("@")[0]
    ):
        created = await engine.read.created(list(group))
        for tick, following in itertools.pairwise(created):
            assert following.start_at == tick.start_at + 1000 * (1 + tick.missed), name
            assert tick.at >= tick.start_at
    assert name == "ns.a" and len(created) >= 3


def test_the_commands(shell):
    shell.worker("--deploy", write_app(shell.folder / "app", ADD))
    add = "schedule", "add", "nightly", "30 2 * * *", ".../api.add"
    assert "Expected 2 params" in shell.stele(*add, status=1).stderr
    assert shell.stele(*add, "[1, 2]", "--timezone", "Asia/Tokyo").stdout.count("T17:30:00Z") == 3
    assert "paused" in shell.stele("schedule", "pause", "nightly").stdout
    assert "Asia/Tokyo" in shell.stele("schedule", "list").stdout
    assert "next at" in shell.stele("schedule", "resume", "nightly").stdout
    assert "Did you mean nightly?" in shell.stele("schedule", "remove", "nighty", status=1).stderr
    shell.stele("schedule", "remove", "nightly")
    assert shell.json("schedule", "list") == []
