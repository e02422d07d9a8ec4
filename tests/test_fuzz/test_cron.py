"""A schedule that is accepted must never fail later: dispatchers work out its ticks."""

from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

from stele_core.cron import cron
from tests.test_fuzz.fuzzer import trying

SAMPLES = [
    *("0 */15 * * * *", "30 2 * * mon-fri", "0 30 1,2 * 3,10 sun", "0 0 0 L * ?", "@daily"),
    *("0 0 12 LW * *", "0 0 0 L-3 * *", "0 0 9 ? * 5L", "0 0 9 * * 1#2", "0 0 0 15W * *"),
    *("5-50/7 0 0 29 feb *", "0 0 22-2 * nov-feb */2", "* * * * * *"),
]
WORDS = [*"*?,/#lw-", *map(str, range(33)), "sun", "sat", "jan", "dec", "59", "60"]
# Clocks that change by an hour, by half an hour, and at midnight.
ZONES = "UTC", "Europe/Paris", "America/New_York", "Australia/Lord_Howe", "America/Santiago"
RANGES = (0, 59), (0, 59), (0, 23), (1, 31), (1, 12), (1, 7)


def start_in(fuzz, zone):
    """In epoch milliseconds. Mostly just before the zone's clocks change."""
    time = datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=fuzz.randrange(10**8))
    for _ in range(fuzz.choice([0, 400, 400])):
        today, tomorrow = (each.astimezone(ZoneInfo(zone)) for each in (time, time + timedelta(1)))
        if today.utcoffset() != tomorrow.utcoffset():
            break
        time += timedelta(1)
    return int(time.timestamp() * 1000) + fuzz.randrange(1000)


def test_a_schedule_is_refused_or_ticks_onwards_for_good(fuzz):
    accepted = 0
    for _ in fuzz.rounds(600):
        text, dialect = fuzz.text(fuzz.choice(SAMPLES), WORDS), fuzz.choice(["standard", "spring"])
        start = start_in(fuzz, zone := fuzz.choice(ZONES))
        with trying(given := (text, dialect, zone, start), ValueError):
            cron.check(text, dialect, zone)
            accepted += 1
            try:
                ticks = list(islice(cron.Calendar(text, dialect, zone).after(start), 8))
            except ValueError as error:
                raise AssertionError(f"{given} was accepted, and then: {error}") from None
            assert len(ticks) == 8
            assert all(earlier < later for earlier, later in pairwise([start, *ticks]))
    assert accepted


def field(fuzz, low, high):
    """Its text, and the numbers that it stands for."""
    first, last = sorted(fuzz.sample(range(low, high + 1), 2))
    step = fuzz.randint(2, 6)
    return fuzz.choice(
        [
            ("*", range(low, high + 1)),
            (f"{first}", [first]),
            (f"{first},{last}", [first, last]),
            (f"{first}-{last}", range(first, last + 1)),
            (f"{first}-{last}/{step}", range(first, last + 1, step)),
            (f"*/{step}", range(low, high + 1, step)),
        ]
    )


def counted_out(numbers, start):
    """The ticks in UTC when both kinds of day must match, by trying every day for 40 years."""
    seconds, minutes, hours, days, months, weekdays = numbers
    for number in range(start // 86_400_000, start // 86_400_000 + 40 * 365):
        day = datetime.fromtimestamp(number * 86_400, UTC)
        if day.day in days and day.month in months and day.isoweekday() in weekdays:
            times = (3600 * h + 60 * m + s for h in hours for m in minutes for s in seconds)
            ticks = (1000 * (number * 86_400 + time) for time in times)
            yield from (tick for tick in ticks if tick > start)


def test_plain_fields_tick_when_counting_through_the_calendar_says(fuzz):
    for _ in fuzz.rounds(150):
        texts, numbers = zip(*(field(fuzz, *bounds) for bounds in RANGES), strict=True)
        with trying((text := " ".join(texts), start := start_in(fuzz, "UTC"))):
            expected = list(islice(counted_out(numbers, start), 4))
            ticks = cron.Calendar(text, "spring", "UTC").after(start)
            assert list(islice(ticks, len(expected))) == expected
