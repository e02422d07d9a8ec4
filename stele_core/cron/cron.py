"""Computes when a cron expression ticks. Times are epoch milliseconds."""

import functools
import re
import time
from bisect import bisect_left
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

from stele_core import durations
from stele_core.cron import cron_fields as fields
from stele_core.text import quote, suggest

Dialect = Literal["standard", "spring"]

ONCE = "@once"
_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_FIELDS = "second, minute, hour, day of month, month and day of week"
_NAMES = "|".join([*fields.WEEKDAY.names, *fields.MONTH.names])
_FIELD = re.compile(rf"(?:[0-9*?,/#lw-]|{_NAMES}){{1,200}}")
_DAY_SECONDS = durations.DAY // durations.SECOND
_HORIZON_SECONDS = 50 * 366 * _DAY_SECONDS  # a leap day may take 40 years to fall on a Monday
_EPOCH = date(1970, 1, 1)


class Calendar:
    """The ticks of a cron expression in a time zone.

    Raises ValueError, with the cause and the remedy, for an invalid schedule. Its private
    methods count in seconds. A *local* time is what the zone's clocks read, counted as if in UTC.
    """

    def __init__(self, expression: str, dialect: Dialect, timezone: str) -> None:
        self._zone = parse_zone(timezone)
        spring = dialect == "spring"
        second, minute, hour, day, month, weekday = _split(expression, spring)
        try:
            self._seconds = fields.parse_numbers(second, fields.SECOND)
            self._minutes = fields.parse_numbers(minute, fields.MINUTE)
            self._hours = fields.parse_numbers(hour, fields.HOUR)
            self._is_day = fields.parse_days(day)
            self._months = fields.parse_numbers(month, fields.MONTH)
            self._is_weekday = fields.parse_weekdays(weekday, spring=spring)
        except ValueError as error:
            raise ValueError(
                f"{quote(expression)} has a field that is out of range or malformed. {error}"
            ) from None
        # Vixie cron looks only at the first character, so */2 counts as a star too.
        self._needs_both_days = spring or day[0] in "*?" or weekday[0] in "*?"
        self._is_interval = _is_interval(minute, self._minutes) or _is_interval(hour, self._hours)

    def after(self, start: int) -> Iterator[int]:
        """Yield the ticks after a time, in order."""
        tick: int | None = start // 1000
        while tick is not None and (tick := self._next(tick)) is not None:
            yield tick * 1000

    def _next(self, after: int) -> int | None:
        """Find the first tick after a time, searching one stretch of constant offset at a time."""
        horizon = after + _HORIZON_SECONDS
        earliest = after + 1
        stretch = after  # a time in the stretch that is being searched
        while True:
            offset = self._offset(stretch)
            if (local := self._first_local(earliest + offset, horizon)) is None:
                return None
            tick = local - offset
            if (change := self._clock_change(stretch, tick)) is not None:
                is_skipped = local < change + self._offset(change)
                if is_skipped and not self._is_interval:
                    return change
                earliest = change
                stretch = change
            elif self._is_interval or not datetime.fromtimestamp(tick, self._zone).fold:
                return tick
            else:  # a fixed time, which came once already before the clocks went back
                stretch = tick
                earliest = tick + 1

    def _first_local(self, earliest: int, horizon: int) -> int | None:
        """The first local time from `earliest` on that the fields match."""
        first_day, time_of_day = divmod(earliest, _DAY_SECONDS)
        for number in range(first_day, horizon // _DAY_SECONDS):
            if self._matches(_EPOCH + timedelta(days=number)):
                found = self._first_time_of_day(time_of_day if number == first_day else 0)
                if found is not None:
                    return number * _DAY_SECONDS + found
        return None

    def _matches(self, day: date) -> bool:
        if day.month not in self._months:
            return False
        if self._needs_both_days:
            return self._is_day(day) and self._is_weekday(day)
        return self._is_day(day) or self._is_weekday(day)

    def _first_time_of_day(self, earliest: int) -> int | None:
        hours = (hour * 3600 for hour in self._hours if hour >= earliest // 3600)
        minutes = (hour + minute * 60 for hour in hours for minute in self._minutes)
        times = (at + second for at in minutes if at + 60 > earliest for second in self._seconds)
        return next((at for at in times if at >= earliest), None)

    def _clock_change(self, start: int, end: int) -> int | None:
        """When the zone's offset first changes after `start`, if it does by `end`."""
        offset = self._offset(start)
        while start < end:
            later = min(start + _DAY_SECONDS, end)  # no zone changes twice in a day
            if self._offset(later) != offset:
                seconds = range(start, later + 1)
                return start + bisect_left(seconds, True, key=lambda at: self._offset(at) != offset)
            start = later
        return None

    def _offset(self, at: int) -> int:
        offset = datetime.fromtimestamp(at, self._zone).utcoffset() or timedelta()
        return int(offset.total_seconds())


def _split(expression: str, spring: bool) -> list[str]:
    """Split an expression into six fields, in lower case."""
    text = expression.strip().lower()
    parts = (text if spring else _MACROS.get(text, text)).split()
    if len(parts) == 5 and not spring:
        parts.insert(0, "0")
    if len(parts) != 6 or not all(map(_FIELD.fullmatch, parts)):
        others = "" if spring else f", the last five, or {', '.join([ONCE, *_MACROS])}"
        raise ValueError(
            f"{quote(expression)} must have six fields ({_FIELDS}){others}. "
            'For every quarter of an hour, write "0 */15 * * * *".'
        )
    return parts


def _is_interval(text: str, values: list[int]) -> bool:
    """Whether a field gives an interval, such as */5, and not fixed times of day.

    An interval keeps its pace when the clocks change. A fixed time fires once that day.
    """
    return len(values) > 1 and ("*" in text or "/" in text)


def is_zone(name: str) -> bool:
    # Check the list, because ZoneInfo would also accept other files in the zone database.
    return name == "UTC" or name in _zones()


def parse_zone(name: str) -> ZoneInfo:
    if not is_zone(name):
        hint = suggest(name, _zones()) or " Use a name such as Europe/Paris."
        raise ValueError(f"There is no time zone {quote(name)}.{hint}")
    return ZoneInfo(name)


@functools.cache
def _zones() -> set[str]:
    return available_timezones() - {"localtime"}


def check(expression: str, dialect: Dialect, timezone: str) -> None:
    """Raise ValueError if a schedule is malformed or can never tick."""
    now = int(time.time() * 1000)
    if expression == ONCE and dialect == "standard":
        parse_zone(timezone)
    elif next(Calendar(expression, dialect, timezone).after(now), None) is None:
        raise ValueError(
            f"{quote(expression)} can never fire: no date matches it. Correct the day."
        )


@functools.lru_cache(16_384)
def find_problem(expression: str, dialect: Dialect, timezone: str) -> str | None:
    """Return the message with which `check` would fail, or None."""
    try:
        check(expression, dialect, timezone)
    except ValueError as error:
        return str(error)
    return None
