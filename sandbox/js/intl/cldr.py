"""Reads Babel's locale data, with corrections where it is not what ICU builds from the same CLDR.

Babel takes in unconfirmed drafts and variants, which ICU leaves out.
"""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from babel import Locale, localedata
from babel.dates import parse_pattern


def _skeletons(**patterns: str) -> dict[str, Any]:
    return {"datetime_skeletons": {name: parse_pattern(text) for name, text in patterns.items()}}


def _periods(am: str, pm: str) -> dict[str, Any]:
    return {"day_periods": {"format": {"abbreviated": {"am": am, "pm": pm}}}}


_CORRECTIONS: dict[str, dict[str, Any]] = {
    "de_AT": {"number_symbols": {"latn": {"group": "\xa0", "currencyGroup": "."}}},
    "en_AU": _skeletons(MMMMEd="E d MMMM"),
    "en_CA": _skeletons(Md="MM-dd", MEd="E, MM-dd", yM="y-MM", yMd="y-MM-dd", yMEd="E, y-MM-dd"),
    "en_IE": _periods("a.m.", "p.m."),
    "es": _periods("a.\xa0m.", "p.\xa0m."),
    "es_MX": {},
    "ko": _periods("오전", "오후"),
    "pt_PT": _periods("da manhã", "da tarde"),
}


class _Table(Mapping[Any, Any]):
    """Locale data whose aliases are resolved as they are read.

    Babel's own class stores what it resolves in tables that locales share, so that one language
    can get another's months.
    """

    def __init__(self, table: dict[Any, Any], root: dict[Any, Any]) -> None:
        self._table = table
        self._root = root

    def __getitem__(self, key: Any) -> Any:
        value = self._resolve(self._table[key])
        return _Table(value, self._root) if isinstance(value, dict) else value

    def __iter__(self) -> Iterator[Any]:
        return iter(self._table)

    def __len__(self) -> int:
        return len(self._table)

    def _resolve(self, value: Any) -> Any:
        if isinstance(value, localedata.Alias):
            target = self._root
            for key in value.keys:
                target = self._resolve(target[key])
            return target
        if isinstance(value, tuple):  # an alias, and what the locale adds to it
            alias, additions = value
            merged = dict(self._resolve(alias))
            localedata.merge(merged, additions)
            return merged
        return value


class _CorrectedLocale(Locale):
    @functools.cached_property
    def _data(self) -> Any:
        data = dict(localedata.load(str(self)))
        of_language = _CORRECTIONS.get(self.language, {})
        localedata.merge(data, _CORRECTIONS.get(str(self), of_language))
        return _Table(data, data)


@functools.cache
def load(tag: str) -> Locale:
    found = Locale.parse(tag, sep="-")
    return _CorrectedLocale(found.language, found.territory, found.script)
