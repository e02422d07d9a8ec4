"""Finds time zones, and names them."""

import functools
import re
import zoneinfo
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from babel.core import get_global

from sandbox.js.intl.locales import Tag, Unsupported

_OFFSET = re.compile(r"([+-])([01]\d|2[0-3])(?::?([0-5]\d))?", re.ASCII)
_UTC_NAMES = re.compile(r"(Etc/)?(UTC|UCT|GMT([+-]?0)?|Greenwich|Universal|Zulu)")
_NAMES_YEAR = 2025  # when the names in Babel's data were current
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
    """Returns the text for z, zzzz, O or OOOO. `is_named` is whether CLDR covers the time."""
    is_long = len(letters) == 4
    # Babel's French abbreviations are drafts, which only Canada has confirmed.
    has_short_names = tag.language != "fr" or (tag.region == "CA" and bool(local.utcoffset()))
    name = None
    if letters[0] == "z" and (is_long or has_short_names):
        name = _find_name(tag, zone, local, "long" if is_long else "short", is_named)
    return name or _offset_name(tag, local, is_long)


def _find_name(tag: Tag, zone: str, local: datetime, width: str, is_named: bool) -> str | None:
    variant = "daylight" if _is_summer(local) else "standard"
    own = tag.data.time_zones.get("Etc/UTC" if zone == "UTC" else zone, {})
    if name := own.get(width, {}).get(variant):
        return None if name == _NO_NAME else str(name)
    shared = tag.data.meta_zones.get(get_global("meta_zones").get(zone), {})
    name = shared.get(width, {}).get(variant)
    if not (is_named and name) or name == _NO_NAME:
        return None
    if _has_named_offset(local):
        return str(name)
    if local.year >= _NAMES_YEAR:  # the zone has moved since, so CLDR has no name for it
        return None
    raise Unsupported(
        f"the name of {zone} in {local.year}, when its offset was another. "
        'Use timeZoneName: "shortOffset"'
    )


def _is_summer(local: datetime) -> bool:
    # Ireland's law calls its winter the exception, so there `dst` is negative in winter.
    winter = datetime(local.year, 1, 1, tzinfo=local.tzinfo).dst() or timedelta()
    saving = local.dst() or timedelta()
    return saving > min(winter, timedelta())


def _has_named_offset(local: datetime) -> bool:
    """Babel has one name for each zone, which is wrong for a time when it had another offset."""
    days = (datetime(_NAMES_YEAR, month, 1, tzinfo=local.tzinfo) for month in (1, 7))
    winter, summer = sorted(day.utcoffset() or timedelta() for day in days)
    if _is_summer(local):
        return local.utcoffset() == (summer if summer > winter else winter + timedelta(hours=1))
    return local.utcoffset() == winter


def _offset_name(tag: Tag, local: datetime, is_long: bool) -> str:
    template: str = tag.data.zone_formats["gmt"]
    offset = int((local.utcoffset() or timedelta()).total_seconds())
    if offset == 0:
        return template.replace("%s", "")
    signs: str = tag.look_up(_OFFSET_SIGNS, "-:")
    minus, separator = signs[0], signs[1]
    minutes, seconds = divmod(abs(offset), 60)
    hours, minutes = divmod(minutes, 60)
    pieces = [f"{hours:02}" if is_long else str(hours)]
    if is_long or minutes or seconds:
        pieces.append(f"{minutes:02}")
    if seconds:
        pieces.append(f"{seconds:02}")
    return template % ((minus if offset < 0 else "+") + separator.join(pieces))
