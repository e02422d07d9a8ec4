"""`Intl.DateTimeFormat`, in the Gregorian calendar."""

import functools
from datetime import UTC, datetime, timedelta
from typing import Any

from babel.dates import get_period_id

from sandbox.js.intl import date_patterns, time_zones
from sandbox.js.intl.date_patterns import HOUR_LETTERS, Token
from sandbox.js.intl.locales import Options, Part, Tag, Unsupported, join_literals

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_MS = 31_556_952_000
_CYCLE_YEARS = 400  # after which the calendar repeats, weekdays included
_WIDTHS = {"numeric": 1, "2-digit": 2, "short": 3, "long": 4, "narrow": 5}
_LETTERS = {
    "weekday": "E", "era": "G", "year": "y", "month": "M", "day": "d",
    "hour": "H", "minute": "m", "second": "s",
}  # fmt: skip
_ZONE_LETTERS = {"short": "z", "long": "zzzz", "shortOffset": "O", "longOffset": "OOOO"}


class DateTimeFormat:
    """A locale's pattern for some options, with a time zone."""

    def __init__(self, tag: Tag, options: Options) -> None:
        self._tag = tag
        self._zone_name, self._zone = time_zones.find(options.get("timeZone", "UTC"))
        self._usual_cycle = _cycle_of(date_patterns.time_style(tag, "short"))
        self._cycle = self._choose_cycle(options)
        styles = {name: options[name] for name in ("dateStyle", "timeStyle") if name in options}
        if styles:
            pattern = self._style_pattern(options.get("dateStyle"), options.get("timeStyle"))
        else:
            pattern = date_patterns.best_pattern(tag, self._skeleton(options))
        hour = HOUR_LETTERS[self._cycle]
        self._pattern = [
            Token(field, hour * len(text) if field == "hour" else text) for field, text in pattern
        ]
        self.resolved = self._describe() | (styles or self._describe_fields())

    def format(self, value: str) -> list[Part]:
        """Formats a time that is given in milliseconds since the epoch."""
        ms = int(value)
        # `datetime` knows the years 1 to 9999, so any other is moved by whole cycles.
        year = 1970 + ms // _YEAR_MS
        cycles = (year - min(max(year, 800), 9000)) // _CYCLE_YEARS
        moved = _EPOCH + timedelta(milliseconds=ms - cycles * _CYCLE_YEARS * _YEAR_MS)
        local = moved.astimezone(self._zone)
        year = local.year + cycles * _CYCLE_YEARS
        return join_literals(
            [(token.field, self._text(token, local, year)) for token in self._pattern]
        )

    def _choose_cycle(self, options: Options) -> str:
        if "hour12" not in options:
            return options.get("hourCycle") or self._tag.hour_cycle or self._usual_cycle
        if not options["hour12"]:
            return "h23"
        return "h11" if self._tag.language == "ja" else "h12"

    @property
    def _hour_letter(self) -> str:
        return "h" if self._cycle in ("h11", "h12") else "H"

    def _skeleton(self, options: Options) -> date_patterns.Skeleton:
        if "era" in options and self._tag.language not in ("en", "de", "ja"):
            raise Unsupported(f'the option era in the locale "{self._tag.name}"')
        letters = _LETTERS | {"hour": self._hour_letter}
        skeleton = {}
        for field, letter in letters.items():
            if field in options:
                is_short = options[field] == "short" and field != "month"
                skeleton[field] = letter * (1 if is_short else _WIDTHS[options[field]])
        if "fractionalSecondDigits" in options:
            skeleton["fractionalSecond"] = "S" * min(options["fractionalSecondDigits"], 3)
        if style := options.get("timeZoneName"):
            if style not in _ZONE_LETTERS:
                raise Unsupported(f'timeZoneName: "{style}". Use "short" or "long"')
            skeleton["timeZoneName"] = _ZONE_LETTERS[style]
        return skeleton

    def _style_pattern(self, date_style: str | None, time_style: str | None) -> list[Token]:
        tag = self._tag
        date = date_patterns.date_style(tag, date_style) if date_style else []
        if time_style is None:
            return date
        time = date_patterns.time_style(tag, time_style)
        if self._hour_letter != HOUR_LETTERS[self._usual_cycle]:
            skeleton = date_patterns.skeleton_of(date + time)
            skeleton.pop("dayPeriod", None)
            skeleton["hour"] = self._hour_letter * len(skeleton["hour"])
            return date_patterns.best_pattern(tag, skeleton)
        return date_patterns.combine(tag, date_style, date, time) if date_style else time

    def _describe(self) -> dict[str, Any]:
        resolved: dict[str, Any] = {
            "locale": self._tag.name,
            "calendar": "gregory",
            "numberingSystem": "latn",
            "timeZone": self._zone_name,
        }
        if any(token.field == "hour" for token in self._pattern):
            resolved |= {"hourCycle": self._cycle, "hour12": self._hour_letter == "h"}
        return resolved

    def _describe_fields(self) -> dict[str, Any]:
        skeleton = date_patterns.skeleton_of(self._pattern)
        names = {width: name for name, width in _WIDTHS.items()}
        fields: dict[str, Any] = {}
        for field in _LETTERS:
            if field in skeleton:
                least = 3 if field in ("weekday", "era") else 1
                fields[field] = names[max(len(skeleton[field]), least)]
        if "fractionalSecond" in skeleton:
            fields["fractionalSecondDigits"] = len(skeleton["fractionalSecond"])
        for style, letters in _ZONE_LETTERS.items():
            if skeleton.get("timeZoneName") == letters:
                fields["timeZoneName"] = style
        return fields

    def _text(self, token: Token, local: datetime, year: int) -> str:
        field, letters = token
        data = self._tag.data
        width = {4: "wide", 5: "narrow"}.get(len(letters), "abbreviated")
        context = "stand-alone" if letters[:1] in ("L", "c") else "format"
        match field:
            case "literal":
                return letters
            case "era":
                return str(data.eras[width][int(year > 0)])
            case "month" if len(letters) > 2:
                return str(data.months[context][width][local.month])
            case "weekday":
                return str(data.days[context][width][local.weekday()])
            case "dayPeriod":
                periods = data.day_periods["format"][width]
                period = "am" if local.hour < 12 else "pm"
                if letters[0] == "B":
                    period = get_period_id(local.time().replace(minute=30), locale=data)
                return str(periods[period])
            case "fractionalSecond":
                return f"{local.microsecond:06}"[: len(letters)]
            case "timeZoneName":
                is_named = local >= _EPOCH and 1969 <= year <= 9999
                return time_zones.display_name(self._tag, self._zone_name, local, letters, is_named)
            case "year":
                of_era = year if year > 0 else 1 - year
                number = of_era % 100 if len(letters) == 2 else of_era
            case "hour":
                hour = local.hour
                number = {"K": hour % 12, "h": hour % 12 or 12, "H": hour, "k": hour or 24}[
                    letters[0]
                ]
            case _:
                number = getattr(local, field)
        return str(number).zfill(len(letters))


def _cycle_of(pattern: list[Token]) -> str:
    return "h12" if date_patterns.skeleton_of(pattern)["hour"][0] in "hK" else "h23"


@functools.lru_cache(512)
def date_time_format(tag: Tag, options: tuple[tuple[str, Any], ...]) -> DateTimeFormat:
    return DateTimeFormat(tag, dict(options))
