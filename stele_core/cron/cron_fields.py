"""Parses the fields of a cron expression. A field that is not valid raises ValueError."""

import calendar
import re
from collections.abc import Callable
from datetime import date
from typing import NamedTuple

from stele_core.text import quote

DayRule = Callable[[date], bool]

_RANGE = re.compile(r"(?:\*|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/(?P<step>[0-9]+))?", re.ASCII)


class Field(NamedTuple):
    """The range and the value names of one field of a cron expression."""

    name: str
    lowest: int
    highest: int
    names: tuple[str, ...] = ()  # of the values, from the lowest

    @property
    def size(self) -> int:
        return self.highest - self.lowest + 1


SECOND = Field("second", 0, 59)
MINUTE = Field("minute", 0, 59)
HOUR = Field("hour", 0, 23)
DAY = Field("day of month", 1, 31)
MONTH = Field(
    "month",
    1,
    12,
    ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"),
)
WEEKDAY = Field("day of week", 0, 6, ("sun", "mon", "tue", "wed", "thu", "fri", "sat"))
SUNDAY = 7  # as well as 0


def parse_numbers(text: str, field: Field) -> list[int]:
    """The values that a list of numbers, names, ranges and steps stands for, in order."""
    return sorted({number for item in text.split(",") for number in _expand(item, field)})


def parse_days(text: str) -> DayRule:
    """Parses the day of month, with its `L`, `L-3`, `LW` and `15W`."""
    rules = [_day_rule(item) for item in ("*" if text == "?" else text).split(",")]
    return lambda day: any(rule(day) for rule in rules)


def parse_weekdays(text: str, *, spring: bool) -> DayRule:
    """Parses the day of week, with its `5L` and `FRI#2`."""
    rules = [_weekday_rule(item, spring) for item in ("*" if text == "?" else text).split(",")]
    return lambda day: any(rule(day) for rule in rules)


def _day_rule(item: str) -> DayRule:
    if item == "lw":
        return lambda day: day.day == _nearest_weekday(day, _month_length(day))
    if match := re.fullmatch(r"l(?:-([0-9]+))?", item):
        back = _number(match[1] or "0", Field("number of days before the last", 0, 30))
        return lambda day: day.day == _month_length(day) - back
    if match := re.fullmatch(r"([0-9]+)w|w([0-9]+)", item):
        wanted = _number(match[1] or match[2], DAY)
        return lambda day: day.day == _nearest_weekday(day, wanted)
    days = _expand(re.sub(r"(?<=[0-9]-)l(?=/|$)", str(DAY.highest), item), DAY)
    return lambda day: day.day in days


def _weekday_rule(item: str, spring: bool) -> DayRule:
    def weekdays(text: str) -> set[int]:
        if spring:  # whose week runs from Monday to Sunday
            text = re.sub(r"^\*/", f"1-{SUNDAY}/", text)
            text = re.sub(r"^(\w+)/", rf"\1-{SUNDAY}/", text)
        return {number or SUNDAY for number in _expand(text, WEEKDAY)}

    if match := re.fullmatch(r"l(.+)|(.+?)#?l", item):
        lasts = weekdays(match[1] or match[2])
        return lambda day: day.isoweekday() in lasts and day.day + 7 > _month_length(day)
    if match := re.fullmatch(r"(.+)#([0-9]+)", item):
        nths = weekdays(match[1])
        week = _number(match[2], Field("week after #", 1, 5))
        return lambda day: day.isoweekday() in nths and (day.day + 6) // 7 == week
    plain = weekdays(item)
    return lambda day: day.isoweekday() in plain


def _expand(item: str, field: Field) -> set[int]:
    if not (match := _RANGE.fullmatch(item)):
        raise ValueError(_bad_value(item, field))
    step = int(match["step"] or 1)
    if not 1 <= step <= field.size:
        raise ValueError(_bad_step(step, field))
    first = _number(match["first"], field) if match["first"] else field.lowest
    if match["last"]:
        last = _number(match["last"], field)
    elif match["first"] and not match["step"]:
        last = first
    else:
        last = field.highest
    if last < first:  # the range wraps, as 22-2 does
        last += field.size
    return {
        (number - field.lowest) % field.size + field.lowest
        for number in range(first, last + 1, step)
    }


def _number(text: str, field: Field) -> int:
    if text in field.names:
        return field.lowest + field.names.index(text)
    highest = SUNDAY if field is WEEKDAY else field.highest
    if text.isdigit() and field.lowest <= int(text) <= highest:
        return int(text)
    raise ValueError(_bad_value(text, field))


def _bad_value(text: str, field: Field) -> str:
    names = f", or {field.names[0].upper()} to {field.names[-1].upper()}" if field.names else ""
    return f"The {field.name} takes {field.lowest} to {field.highest}{names}, not {quote(text)}."


def _bad_step(step: int, field: Field) -> str:
    problem = f"A step in the {field.name} must be from 1 to {field.size}, and is {step}."
    if step == 0:
        return problem
    advice = "A step counts only within its field, so use a larger field, or several schedules."
    example = ' Every 90 minutes is "0 0 0-21/3 * * *" with "0 30 1-22/3 * * *".'
    return f"{problem} {advice}{example if field is MINUTE else ''}"


def _month_length(day: date) -> int:
    return calendar.monthrange(day.year, day.month)[1]


def _nearest_weekday(month: date, wanted: int) -> int | None:
    """The Monday to Friday of a month that is nearest to one of its days, if it has that day."""
    length = _month_length(month)
    if wanted > length:
        return None
    weekday = month.replace(day=wanted).weekday()
    if weekday == calendar.SATURDAY:
        return wanted - 1 if wanted > 1 else wanted + 2
    if weekday == calendar.SUNDAY:
        return wanted + 1 if wanted < length else wanted - 2
    return wanted
