"""A cron expression ticks when it says, in each dialect and through changes of clocks."""

import calendar
import itertools
import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from broker.catalog.definitions import CronSchedule
from broker.deploy.manifest.tables import DeployError
from broker.schedules.service import ScheduleService
from stele_core.cron import cron
from stele_core.text import moment
from tests.support.apps import ADD, API, realm
from tests.support.schedules import NEW_YORK, cron_entry, fire, started_ids, store_schedule, ticks

# Clocks that change by an hour, by half an hour, by two hours, at midnight, and by a whole day.
CHANGES = [
    ("America/New_York", "2027-03-14"),
    ("America/New_York", "2027-11-07"),
    ("Europe/Dublin", "2027-03-28"),
    ("Europe/Dublin", "2027-10-31"),
    ("Australia/Lord_Howe", "2027-04-04"),
    ("Australia/Lord_Howe", "2027-10-03"),
    ("Antarctica/Troll", "2027-03-28"),
    ("Antarctica/Troll", "2027-10-31"),
    ("America/Santiago", "2024-04-07"),
    ("America/Santiago", "2024-09-08"),
    ("America/Havana", "2024-11-03"),
    ("Pacific/Apia", "2011-12-30"),
]
MINUTE = timedelta(minutes=1)


@pytest.mark.parametrize(
    ("dialect", "days", "dates"),
    [
        ("standard", "*/1 * MON", "01-04 01-11"),
        ("standard", "*/2 * MON", "01-11 01-25 02-01"),
        ("standard", "13 * */1", "01-13 02-13"),
        ("standard", "1-31 * MON", "01-02 01-03"),
        ("standard", "* * */2", "01-02 01-03 01-05"),
        ("standard", "* * 7-0", "01-03 01-10"),
        ("standard", "* * FRI-MON/2", "01-03 01-08 01-10"),
        ("standard", "31W * *", "01-29 03-31 05-31"),
        ("spring", "30W * ?", "01-29 03-30"),
        ("spring", "L-29 * ?", "01-02 03-02 04-01"),
        ("spring", "? * 1#1,FRI", "01-04 01-08 01-15"),
    ],
)
def test_days(dialect, days, dates):
    found = ticks(f"0 0 0 {days}", "2027-01-01", len(dates.split()), dialect, shown="%m-%d")
    assert found == dates.split()


@pytest.mark.parametrize("dialect", ["standard", "spring"])
@pytest.mark.parametrize(
    ("expression", "field"),
    [
        ("*/61 * * * * *", "second"),
        ("0 */90 * * * *", "minute"),
        ("0 0-59/120 * * * *", "minute"),
        ("0 0 0/36 * * *", "hour"),
        ("0 0 0 */45 * *", "day of month"),
        ("0 0 0 1 */18 *", "month"),
        ("0 0 0 * * */14", "day of week"),
    ],
)
def test_a_step_longer_than_its_field_is_refused(expression, field, dialect):
    with pytest.raises(ValueError, match=f"A step in the {field} must be from 1 to"):
        cron.check(expression, dialect, "UTC")


def test_a_step_as_long_as_its_field_means_what_it_says():
    assert ticks("*/60 * * * *", "2027-01-01", 2) == ["01-01 01:00:00", "01-01 02:00:00"]
    daily = ticks("0 */24 * * *", "2024-09-07T12:00", 2, zone="America/Santiago")
    assert daily == ["09-08 01:00:00", "09-09 00:00:00"]  # that midnight is skipped


def test_an_interval_has_no_extra_tick_when_clocks_go_forward():
    found = ticks("0 30 */2 * * *", "2027-03-14", 2, zone=NEW_YORK, shown="%H:%M %Z")
    assert found == ["00:30 EST", "04:30 EDT"]


def plain_field(chance, low, high):
    """A field's text, and the numbers that it stands for."""
    first, last = sorted(chance.sample(range(low, high + 1), 2))
    step = chance.randint(1, 3)
    return chance.choice(
        [
            ("*", range(low, high + 1)),
            (f"*/{step}", range(low, high + 1, step)),
            (f"{first}", [first]),
            (f"{first},{last}", [first, last]),
            (f"{first}-{last}", range(first, last + 1)),
            (f"{first}-{last}/{step}", range(first, last + 1, step)),
            (f"{last}-{first}", [*range(last, high + 1), *range(low, first + 1)]),
        ]
    )


def ticks_by_watching_the_clock(readings, minutes, hours, is_fixed):
    """A fixed time runs when the clock first reaches or passes it."""
    furthest = readings[0][1]
    for at, reading in readings[1:]:
        if is_fixed:
            passed = [furthest + MINUTE * (n + 1) for n in range((reading - furthest) // MINUTE)]
            furthest = max(furthest, reading)
        else:
            passed = [reading]
        if any(each.minute in minutes and each.hour in hours for each in passed):
            yield at


@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_times_of_day_agree_with_watching_the_clock_through_a_change(zone, day):
    chance = random.Random(zone + day)
    begin = datetime.fromisoformat(day).replace(tzinfo=UTC) - timedelta(days=1)
    instants = [begin + MINUTE * n for n in range(48 * 60)]
    local = [each.astimezone(ZoneInfo(zone)) for each in instants]
    assert local[0].utcoffset() != local[-1].utcoffset()
    readings = [(int(each.timestamp() * 1000), each.replace(tzinfo=None, fold=0)) for each in local]

    for _ in range(15):
        minute, minutes = plain_field(chance, 0, 59)
        near_changes = [(str(hour), [hour]) for hour in (23, 0, 1, 2)]
        hour, hours = chance.choice([plain_field(chance, 0, 23), chance.choice(near_changes)])
        paced = [text for text, all in ((minute, minutes), (hour, hours)) if len(all) > 1]
        is_fixed = not set("".join(paced)) & set("*/")
        expected = list(ticks_by_watching_the_clock(readings, minutes, hours, is_fixed))

        expression = f"0 {minute} {hour} * * *"
        times = cron.Calendar(expression, chance.choice(["standard", "spring"]), zone)
        found = itertools.takewhile(lambda at: at <= readings[-1][0], times.after(readings[0][0]))
        assert list(found) == expected, expression
        for at, _ in readings[:: chance.randint(20, 40)]:
            if later := [tick for tick in expected if tick >= at > readings[0][0]]:
                assert next(times.after(at - 1)) == later[0], (expression, at)


def day_field(chance):
    """A day of month, and a function that picks its days from those of a month."""

    def working(days):
        return [day for day in days if day.weekday() < 5]

    def nearest(days):
        return sorted(working(days), key=lambda day: abs(day.day - n))[: n <= len(days)]

    n = chance.choice([1, 2, 15, 29, 30])
    text, numbers = plain_field(chance, 1, 31)
    plain = text, lambda days: [day for day in days if day.day in numbers]
    special = [
        ("L", lambda days: days[-1:]),
        (f"L-{n}", lambda days: days[::-1][n : n + 1]),
        ("LW", lambda days: working(days)[-1:]),
        (f"{n}W", nearest),
        ("?", lambda days: days),
    ]
    return chance.choice([plain, chance.choice(special)])


def weekday_field(chance, dialect):
    def those(days, numbers):
        return [day for day in days if day.isoweekday() % 7 in [each % 7 for each in numbers]]

    n, week = chance.randint(0, 7), chance.randint(1, 5)
    text, numbers = plain_field(chance, *((1, 7) if dialect == "spring" else (0, 6)))
    plain = text, lambda days: those(days, numbers)
    special = [
        (f"{n}L", lambda days: those(days, [n])[-1:]),
        (f"{n}#{week}", lambda days: those(days, [n])[week - 1 : week]),
        ("?", lambda days: days),
    ]
    return chance.choice([plain, chance.choice(special)])


@pytest.mark.parametrize("dialect", ["standard", "spring"])
def test_days_agree_with_going_through_a_leap_year(dialect):
    chance = random.Random(dialect)
    start, end = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp() * 1000) for year in (2028, 2029))
    for _ in range(100):
        (day, pick_days), (weekday, pick_weekdays) = (
            day_field(chance),
            weekday_field(chance, dialect),
        )
        month, months = plain_field(chance, 1, 12)
        both = dialect == "spring" or day[0] in "*?" or weekday[0] in "*?"
        expected = []
        for number in sorted(months):
            length = calendar.monthrange(2028, number)[1]
            days = [datetime(2028, number, n + 1, 9, tzinfo=UTC) for n in range(length)]
            by_day, by_weekday = set(pick_days(days)), set(pick_weekdays(days))
            expected += sorted(by_day & by_weekday if both else by_day | by_weekday)

        expression = f"0 0 9 {day} {month} {weekday}"
        found = cron.Calendar(expression, dialect, "UTC").after(start)
        in_year = list(itertools.takewhile(lambda at: at < end, found))
        assert in_year == [each.timestamp() * 1000 for each in expected], expression


async def test_a_handlers_schedule_is_checked_in_its_own_zone(engine):
    skipped_hour = {"schedule": "0 */5 2 ? 3 SUN#2", "timezone": NEW_YORK}
    with pytest.raises(DeployError, match="can never fire"):
        await engine.deploy(files=realm("export const a = () => ({})", a=skipped_hour))


async def test_a_stored_schedule_that_is_no_longer_valid_says_so_and_harms_nothing(engine):
    schedules = ScheduleService(engine.journal, engine.registry)
    await engine.deploy(ADD, cron_entry("0 0 1 1 *"))
    await store_schedule(engine, "old", "*/90 * * * *", await engine.read.time() - 60_000)
    await fire(engine, 1)
    assert [id.partition("@")[0] for id in await started_ids(engine)] == ["job"]

    await engine.deploy(ADD)
    for paused in True, False:
        await schedules.pause("old", paused)
        [view] = await schedules.list()
        assert (view["state"], view["next"]) == ("invalid", [])
        assert "A step in the minute must be from 1 to 60, and is 90" in view["problem"]

    await schedules.add(
        CronSchedule(name="old", function=f"{API}.add", cron="@daily", params="[1, 2]")
    )
    view = await schedules.show("old")
    assert (view["state"], view["problem"]) == ("active", None)


async def test_a_coming_tick_that_was_stored_under_another_reading_is_corrected(engine):
    await engine.deploy(ADD)
    now = await engine.read.time()
    tuesday = next(cron.Calendar("0 9 * * TUE", "standard", "UTC").after(now + 60_000))
    await store_schedule(engine, "weekly", "0 9 */1 * MON", tuesday)
    await fire(engine)
    view = await ScheduleService(engine.journal, engine.registry).show("weekly")
    assert view["next"][0] == moment(next(cron.Calendar("0 9 * * 1", "standard", "UTC").after(now)))
