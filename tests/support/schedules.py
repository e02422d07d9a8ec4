"""Declaring schedules, and firing their ticks without a dispatcher."""

import itertools
import json
from datetime import datetime
from zoneinfo import ZoneInfo

import msgspec

from broker.catalog.definitions import CronSchedule
from broker.schedules.scheduler import Scheduler
from journal.read.listing import Filter
from stele_core.cron import cron
from tests.support.apps import API
from tests.support.engine import KEYS

NEW_YORK = "America/New_York"


def ticks(expression, start, count, dialect="standard", zone="UTC", shown="%m-%d %H:%M:%S"):
    begin = int(datetime.fromisoformat(start).replace(tzinfo=ZoneInfo(zone)).timestamp() * 1000)
    times = itertools.islice(cron.Calendar(expression, dialect, zone).after(begin), count)
    return [datetime.fromtimestamp(time // 1000, ZoneInfo(zone)).strftime(shown) for time in times]


def cron_entry(schedule, function="add", name="job", **keys):
    keys = {"name": name, "ffqn": f"{API}.{function}", "schedule": schedule, **keys}
    if function == "add":
        keys.setdefault("params", "[1, 2]")
    return "[[cron]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


async def fire(engine, overdue_minutes=None, name="job"):
    """One pass of a dispatcher, after putting the next tick some whole minutes in the past."""
    now = await engine.read.time()
    if overdue_minutes is not None:
        progress = json.loads(await engine.redis.hget(KEYS.progress, name))
        progress["next"] = now - now % 60_000 - 60_000 * overdue_minutes
        await engine.redis.hset(KEYS.progress, name, json.dumps(progress))
    owner = vars(engine).setdefault("keeper", Scheduler(engine.journal, engine.registry))
    owner._reconciled = -1, 0  # as it does every half minute
    await owner.fire(now)


async def started_ids(engine):
    return sorted([execution.id async for execution in engine.journal.listing.each(Filter())])


async def store_schedule(engine, name, expression, due):
    """Put a schedule in Redis unchecked, with its coming tick, as another release would."""
    schedule = CronSchedule(
        name=name, function=f"{API}.add", cron=expression, params="[1, 2]", origin="hand"
    )
    await engine.redis.hset(KEYS.schedules, name, msgspec.json.encode(schedule))
    await engine.redis.hset(KEYS.progress, name, json.dumps({"next": due}))
    await engine.redis.hincrby(KEYS.meta, "revision", 1)
    await engine.registry.refresh()
