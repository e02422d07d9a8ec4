"""Language tags, and the locales whose results have been compared with Node's."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from babel import Locale

from sandbox.js.intl import cldr

Options = Mapping[str, Any]
Part = tuple[str, str]  # a type, and its text

DEFAULT = "en-US"
# Each language, and the regions that may follow it.
SUPPORTED = {
    "cs": "CZ", "da": "DK", "de": "DE AT CH", "el": "GR", "en": "US GB AU CA IE IN NZ SG",
    "es": "ES MX", "fi": "FI", "fr": "FR BE CA CH", "hi": "IN", "hu": "HU", "id": "ID",
    "it": "IT", "ja": "JP", "ko": "KR", "nb": "NO", "nl": "NL BE", "pl": "PL", "pt": "BR PT",
    "ro": "RO", "ru": "RU", "sv": "SE", "tr": "TR", "uk": "UA", "vi": "VN", "zh": "CN",
}  # fmt: skip

_TAG = re.compile(
    r"([a-z]{2,3})(?:-([a-z]{4}))?(?:-([a-z]{2}|\d{3}))?((?:-[a-z\d]{1,8})*)", re.ASCII
)
_KEYWORDS = re.compile(r"(?:-u(?:-ca-gregory|-nu-latn|-hc-(h11|h12|h23|h24))+)?")


class Unsupported(Exception):
    """Names something that cannot be formatted as Node formats it."""


class Tag(NamedTuple):
    """A language tag, in its canonical case."""

    language: str
    script: str
    region: str
    extensions: str

    @property
    def base(self) -> str:
        return "-".join(filter(None, (self.language, self.script, self.region)))

    @property
    def name(self) -> str:
        return self.base + self.extensions

    @property
    def is_supported(self) -> bool:
        if self.language not in SUPPORTED or not _KEYWORDS.fullmatch(self.extensions):
            return False
        if self.script:
            return self.base in ("zh-Hans", "zh-Hans-CN")
        return not self.region or self.region in SUPPORTED[self.language].split()

    @property
    def hour_cycle(self) -> str | None:
        keywords = _KEYWORDS.fullmatch(self.extensions)
        return keywords[1] if keywords else None

    @property
    def data(self) -> Locale:
        return cldr.load(self.base)

    def look_up(self, table: Mapping[str, Any], default: Any) -> Any:
        """Returns a table's entry for this locale, or else for its language."""
        return table.get(self.base, table.get(self.language, default))


def parse(text: str) -> Tag:
    match = _TAG.fullmatch(text.lower())
    if match is None:
        raise Unsupported(f'"{text}", which is not a language tag such as "en-GB"')
    language, script, region, extensions = match.groups("")
    return Tag(language, script.title(), region.upper(), extensions)


def choose(requested: list[str]) -> Tag:
    """Returns the first locale. A later one is no fallback, as Node would use the first."""
    tag = parse(requested[0] if requested else DEFAULT)
    if tag.is_supported:
        return tag
    if tag.language in SUPPORTED:
        regions = SUPPORTED[tag.language].split()
        known = ", ".join([tag.language, *(f"{tag.language}-{region}" for region in regions)])
    else:
        known = ", ".join(SUPPORTED)
    raise Unsupported(f'the locale "{tag.name}". Use one of {known}')


def join_literals(parts: list[Part]) -> list[Part]:
    """Drops empty parts, and makes one of literals that are next to each other."""
    joined: list[Part] = []
    for kind, text in parts:
        if kind == "literal" and joined and joined[-1][0] == "literal":
            joined[-1] = (kind, joined[-1][1] + text)
        elif text:
            joined.append((kind, text))
    return joined
