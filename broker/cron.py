"""When a schedule ticks. Times are epoch milliseconds."""

import calendar
import functools
import heapq
import itertools
import re
import time
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

from broker.wording import quote, suggest

Dialect = Literal["standard", "spring"]

ONCE = "@once"
_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAMES = "|".join([*_WEEKDAYS, *_MONTHS])
# croniter also takes R and H, which would give each dispatcher a different time.
_FIELD = re.compile(rf"(?:[0-9*?,/#lw-]|{_NAMES}){{1,200}}")
_EQUAL_ENDS = re.compile(r"(?<![^,])(\w+)-\1(?:/[0-9]+)?(?![^,])")  # croniter would wrap around
_HORIZON = 50  # years
_FIELDS = "second, minute, hour, day of month, month and day of week"


class Calendar:
    """Raises ValueError, with the cause and the mend, for a schedule that is not valid."""

    def __init__(self, expression: str, dialect: Dialect, timezone: str) -> None:
        self._zone, self._both_days = parse_zone(timezone), dialect == "spring"
        text = expression.strip().lower()
        fields = (text if self._both_days else _MACROS.get(text, text)).split()
        if len(fields) == 5 and not self._both_days:
            fields.insert(0, "0")
        if len(fields) != 6 or not all(map(_FIELD.fullmatch, fields)):
            others = "" if self._both_days else f", the last five, or {', '.join([ONCE, *_MACROS])}"
            raise ValueError(
                f"{quote(expression)} must have six fields ({_FIELDS}){others}. "
                'For every quarter of an hour, write "0 */15 * * * *".'
            )
        # An interval keeps its pace when the clocks go back, but a fixed time comes only once.
        self._is_fixed = not re.search(r"[*/]", fields[1] + fields[2])
        fields[4] = _numbered(fields[4], _MONTHS, 1)
        fields[5] = _numbered(fields[5], _WEEKDAYS, 0)
        fields = [_EQUAL_ENDS.sub(r"\1", re.sub(r"\b0+(?=[0-9])", "", field)) for field in fields]
        self._from_end: int | Literal["weekday"] | None = None
        if self._both_days:
            fields[3], fields[5] = self._spring_day(fields[3]), _spring_weekday(fields[5])
        self._written, self._alternatives = expression, [fields]
        if not self._both_days and not {fields[3], fields[5]} & {"*", "?"}:
            # croniter's own "either day" goes wrong with W and #.
            self._alternatives = [[*fields[:5], "*"], [*fields[:3], "*", *fields[4:]]]

    def after(self, start: int) -> Iterator[int]:
        ticks = heapq.merge(*(self._matches(" ".join(it), start) for it in self._alternatives))
        return (tick for tick, _ in itertools.groupby(ticks))

    def _matches(self, expression: str, start: int) -> Iterator[int]:
        from croniter import CroniterBadDateError, CroniterError, croniter

        try:
            ticks = croniter(
                expression,
                datetime.fromtimestamp(start // 1000, self._zone),
                second_at_beginning=True,
                day_or=False,
            )
            while True:
                tick: datetime = ticks.get_next(datetime)
                if not self._is_wanted_day(tick.date()):
                    if tick.year > time.gmtime(start // 1000).tm_year + _HORIZON:
                        return
                    ticks.set_current(tick.replace(hour=23, minute=59, second=59))
                elif (due := int(tick.timestamp()) * 1000) > start and not self._is_repeat(due):
                    yield (start := due)
        except CroniterBadDateError:
            return
        except (CroniterError, ValueError, IndexError, KeyError):
            raise ValueError(
                f"{quote(self._written)} has a field that is out of range or malformed. "
                f"The fields are {_FIELDS}."
            ) from None

    def _is_repeat(self, due: int) -> bool:
        return self._is_fixed and datetime.fromtimestamp(due // 1000, self._zone).fold == 1

    def _spring_day(self, field: str) -> str:
        """croniter knows neither `LW` nor `L-3`, so take the days that may be and sift them."""
        if field == "lw":
            self._from_end = "weekday"
        elif (match := re.fullmatch(r"l-([0-9]{1,2})", field)) and int(match[1]) < 28:
            self._from_end = int(match[1])
        if self._from_end == "weekday":
            return "26-31"
        return field if self._from_end is None else f"{28 - self._from_end}-{31 - self._from_end}"

    def _is_wanted_day(self, day: date) -> bool:
        if self._from_end is None:
            return True
        last = day.replace(day=calendar.monthrange(day.year, day.month)[1])
        back = max(0, last.weekday() - 4) if self._from_end == "weekday" else self._from_end
        return day == last - timedelta(days=back)


def _numbered(field: str, names: tuple[str, ...], first: int) -> str:
    return re.sub("|".join(names), lambda name: str(first + names.index(name[0])), field)


def _spring_weekday(field: str) -> str:
    """Spring writes the last Friday as `5L`, and counts its steps from Monday."""
    parts = []
    for part in field.split(","):
        if match := re.fullmatch(r"([0-7])l", part):
            part = f"l{match[1]}"
        elif match := re.fullmatch(r"(\*|[1-7])/([1-7])", part):
            first = int(match[1].replace("*", "1"))
            part = ",".join(str(day % 7) for day in range(first, 8, int(match[2])))
        parts.append(part)
    return ",".join(parts)


def parse_zone(name: str) -> ZoneInfo:
    # By the list, as ZoneInfo would also read whatever else lies in this machine's database.
    if name != "UTC" and name not in _zones():
        hint = suggest(name, _zones()) or " Use a name such as Europe/Paris."
        raise ValueError(f"There is no time zone {quote(name)}.{hint}")
    return ZoneInfo(name)


@functools.cache
def _zones() -> set[str]:
    return available_timezones() - {"localtime"}


def check(expression: str, dialect: Dialect, timezone: str) -> None:
    now = int(time.time() * 1000)
    if expression == ONCE and dialect == "standard":
        parse_zone(timezone)
    elif next(Calendar(expression, dialect, timezone).after(now), None) is None:
        raise ValueError(
            f"{quote(expression)} can never fire: no date matches it. Correct the day."
        )
