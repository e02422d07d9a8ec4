"""Finds time zones, and names them."""

import functools
import re
import zoneinfo
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from babel.core import get_global

from sandbox.js.intl.locales import Tag, Unsupported

_OFFSET = re.compile(r"([+-])([01]\d|2[0-3])(?::?([0-5]\d))?", re.ASCII)
_UTC_NAMES = re.compile(r"(Etc/)?(UTC|UCT|GMT([+-]?0)?|Greenwich|Universal|Zulu)")
_NO_NAME = "∅∅∅"
# What Babel leaves out of CLDR's format of an offset: the minus sign, and the separator.
_OFFSET_SIGNS = {
    "da": "-.", "fi": "-.", "id": "-.", "fr": "\u2212:", "sv": "\u2212:",
}  # fmt: skip


@functools.cache
def _names() -> dict[str, str]:
    names = zoneinfo.available_timezones() - {"localtime", "Factory"}
    return {name.lower(): name for name in names}


def find(text: str) -> tuple[str, tzinfo]:
    """Returns a zone's canonical name, and the zone."""
    if text == "UTC":
        return text, UTC
    if offset := _OFFSET.fullmatch(text):
        sign, hours, minutes = offset.groups("00")
        size = timedelta(hours=int(hours), minutes=int(minutes))
        return f"{sign}{hours}:{minutes}", timezone(-size if sign == "-" else size)
    name = _names().get(text.lower())
    if name is None:
        raise Unsupported(f'the time zone "{text}". Give a name such as "Europe/Paris"')
    if _UTC_NAMES.fullmatch(name):
        return "UTC", UTC
    return get_global("zone_aliases").get(name, name), zoneinfo.ZoneInfo(name)


def display_name(tag: Tag, zone: str, local: datetime, letters: str, is_named: bool) -> str:
    """Returns the text for z, zzzz, O or OOOO. `is_named` is whether CLDR's names cover the time."""
    is_long = len(letters) == 4
    # Babel's French abbreviations are drafts, which only Canada has confirmed.
    has_names = is_long or tag.language != "fr" or (tag.region == "CA" and bool(local.utcoffset()))
    if letters[0] == "z" and has_names:
        width = "long" if is_long else "short"
        variant = "daylight" if _is_summer(local) else "standard"
        own = tag.data.time_zones.get("Etc/UTC" if zone == "UTC" else zone, {})
        name = own.get(width, {}).get(variant)
        if name is None and is_named:
            shared = tag.data.meta_zones.get(get_global("meta_zones").get(zone), {})
            name = shared.get(width, {}).get(variant)
            if name and name != _NO_NAME:
                _require_current_offset(zone, local)
        if name and name != _NO_NAME:
            return str(name)
    return _offset_name(tag, local, is_long)


def _offsets(local: datetime, year: int) -> list[timedelta]:
    days = (datetime(year, month, 1, tzinfo=local.tzinfo) for month in (1, 7))
    return [day.utcoffset() or timedelta() for day in days]


def _is_summer(local: datetime) -> bool:
    # Ireland's law calls its winter the exception, so there `dst` is negative in winter.
    winter = datetime(local.year, 1, 1, tzinfo=local.tzinfo).dst() or timedelta()
    saving = local.dst() or timedelta()
    return saving > min(winter, timedelta())


def _require_current_offset(zone: str, local: datetime) -> None:
    """Babel has only a zone's present name, which is wrong for a time before the zone moved."""
    standard = min(_offsets(local, 2100))
    if local.utcoffset() != standard + timedelta(hours=_is_summer(local)):
        raise Unsupported(
            f"the name of {zone} in {local.year}, when its offset was another. "
            'Use timeZoneName: "shortOffset"'
        )


def _offset_name(tag: Tag, local: datetime, is_long: bool) -> str:
    template: str = tag.data.zone_formats["gmt"]
    offset = int((local.utcoffset() or timedelta()).total_seconds())
    if offset == 0:
        return template.replace("%s", "")
    minus, separator = tag.look_up(_OFFSET_SIGNS, "-:")
    minutes, seconds = divmod(abs(offset), 60)
    hours, minutes = divmod(minutes, 60)
    pieces = [f"{hours:02}" if is_long else str(hours)]
    if is_long or minutes or seconds:
        pieces.append(f"{minutes:02}")
    if seconds:
        pieces.append(f"{seconds:02}")
    return template % ((minus if offset < 0 else "+") + separator.join(pieces))
