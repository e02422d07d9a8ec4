"""Chooses the CLDR pattern for a set of date and time fields, as UTS #35 describes."""

import functools
import re
from typing import NamedTuple

from sandbox.js.intl.locales import Tag, Unsupported

STYLES = ("full", "long", "medium", "short")
FIELD_OF = {
    letter: field
    for field, letters in {
        "era": "G", "year": "y", "month": "ML", "weekday": "Ec", "day": "d", "dayPeriod": "aB",
        "hour": "hHKk", "minute": "m", "second": "s", "fractionalSecond": "S",
        "timeZoneName": "zvO",
    }.items()
    for letter in letters
}  # fmt: skip
HOUR_LETTERS = {"h11": "K", "h12": "h", "h23": "H", "h24": "k"}

_DATE_FIELDS = {"era", "year", "month", "weekday", "day"}
_TOKEN = re.compile(r"'(?:[^']|'')*'|([a-zA-Z])\1*|[^a-zA-Z']+")
_MISSING_FIELD = 0x1000
# How a date is joined to its time, for each of STYLES in turn, as Babel leaves out CLDR's "atTime"
# patterns. A style with no entry has the locale's standard pattern.
_AT_TIME = {
    "cs": ["{1} 'v' {0}"] * 2,
    "da": ["{1} 'kl'. {0}"] * 2 + ["{1}, {0}"] * 2,
    "de": ["{1} 'um' {0}"] * 2,
    "el": ["{1} στις {0}"] * 2,
    "en": ["{1} 'at' {0}"] * 2,
    "fi": ["{1} 'klo' {0}"] * 4,
    "fr": ["{1} à {0}"] * 2,
    "hi": ["{1} को {0} बजे"] * 2,
    "id": ["{1} 'pukul' {0}"] * 2 + ["{1}, {0}"] * 2,
    "it": ["{1} 'alle ore' {0}"] * 2,
    "nb": ["{1} 'kl'. {0}"] * 2,
    "nl": ["{1} 'om' {0}"] * 2,
    "pl": ["{1} {0}"] * 2,
    "pt": ["{1} 'às' {0}"] * 2 + ["{1}, {0}"] * 2,
    "ro": ["{1} 'la' {0}"] * 2,
    "ru": ["{1} в {0}"] * 2,
    "sv": ["{1} 'kl'. {0}"] * 2,
    "uk": ["{1} \u043e {0}"] * 2,
    "vi": ["'lúc' {0} {1}"] * 2,
}

Skeleton = dict[str, str]  # by field, its letters: {"month": "MMM"}


class Token(NamedTuple):
    """A piece of a pattern: a field and its letters, or "literal" and its text."""

    field: str
    text: str


class _Candidate(NamedTuple):
    skeleton: Skeleton
    pattern: list[Token]
    is_declared: bool  # CLDR gives the skeleton, so the pattern's widths are deliberate


def tokenize(pattern: str) -> list[Token]:
    tokens = []
    for match in _TOKEN.finditer(pattern):
        text = match[0]
        if match[1]:
            tokens.append(Token(FIELD_OF.get(match[1], "unknown"), text))
        elif text.startswith("'"):
            tokens.append(Token("literal", text[1:-1].replace("''", "'") or "'"))
        else:
            tokens.append(Token("literal", text))
    return tokens


def skeleton_of(pattern: list[Token]) -> Skeleton:
    return {field: text for field, text in pattern if field != "literal" and text[0] != "a"}


def date_style(tag: Tag, style: str) -> list[Token]:
    return tokenize(tag.data.date_formats[style].pattern)


def time_style(tag: Tag, style: str) -> list[Token]:
    return tokenize(tag.data.time_formats[style].pattern)


def combine(tag: Tag, style: str, date: list[Token], time: list[Token]) -> list[Token]:
    at_time = dict(zip(STYLES, tag.look_up(_AT_TIME, ()), strict=False))
    template = at_time.get(style) or str(tag.data.datetime_formats[style])
    combined = []
    for piece in re.split(r"(\{[01]\})", template):
        combined += {"{0}": time, "{1}": date}.get(piece) or tokenize(piece)
    return combined


def best_pattern(tag: Tag, wanted: Skeleton) -> list[Token]:
    date = {field: text for field, text in wanted.items() if field in _DATE_FIELDS}
    time = {field: text for field, text in wanted.items() if field not in _DATE_FIELDS}
    if not (date and time) or _closest(tag, wanted).skeleton.keys() == wanted.keys():
        return _complete_pattern(tag, wanted)
    month_width = len(date.get("month", ""))
    if month_width == 4:
        style = "full" if "weekday" in date else "long"
    else:
        style = "medium" if month_width == 3 else "short"
    return combine(tag, style, _complete_pattern(tag, date), _complete_pattern(tag, time))


def _complete_pattern(tag: Tag, wanted: Skeleton) -> list[Token]:
    candidate = _closest(tag, wanted)
    pattern = [_adjust(token, candidate, wanted) for token in candidate.pattern]
    missing = wanted.keys() - candidate.skeleton.keys()
    if "fractionalSecond" in missing and "second" in candidate.skeleton:
        missing.remove("fractionalSecond")
        after = [token.field for token in pattern].index("second") + 1
        point = Token("literal", tag.data.number_symbols["latn"]["decimal"])
        pattern[after:after] = [point, Token("fractionalSecond", wanted["fractionalSecond"])]
    if missing == {"timeZoneName"}:
        zone, space = Token("timeZoneName", wanted["timeZoneName"]), Token("literal", " ")
        return [zone, *pattern] if tag.language == "zh" else [*pattern, space, zone]
    if missing:
        raise Unsupported(f"the fields {', '.join(wanted)} together. Add those between them")
    return pattern


def _adjust(token: Token, candidate: _Candidate, wanted: Skeleton) -> Token:
    """Gives a field the width that was asked for, unless the locale has its own view."""
    field, text = token
    if field not in wanted or field in ("minute", "second"):
        return token
    if field == "timeZoneName":
        return Token(field, wanted[field])
    declared = candidate.skeleton[field]
    is_same_width = len(declared) == len(wanted[field])
    if candidate.is_declared and (is_same_width or _is_numeric(text) != _is_numeric(declared)):
        return token
    width = max(len(wanted[field]), 3) if field == "weekday" else len(wanted[field])
    return Token(field, text[0] * width)


def _is_numeric(letters: str) -> bool:
    return len(letters) < 3 if letters[0] in "ML" else letters[0] in "ydhHKkmsS"


def _rank(letters: str) -> int:
    """Places a field's forms on a line, on which similar ones are close."""
    variant = 0x10 * {"L": 1, "c": 2, "K": 1, "H": 10, "k": 11, "v": 2, "O": 1, "B": 3}.get(
        letters[0], 0
    )
    if _is_numeric(letters):
        return 0x100 + variant + len(letters)
    return -variant - {4: 0x104, 5: 0x101}.get(len(letters), 0x103)


def _closest(tag: Tag, wanted: Skeleton) -> _Candidate:
    def distance(candidate: _Candidate) -> int:
        has = candidate.skeleton
        return sum(
            abs(_rank(letters) - _rank(has[field])) if field in has else _MISSING_FIELD
            for field, letters in wanted.items()
        )

    fitting = (one for one in _candidates(tag) if one.skeleton.keys() <= wanted.keys())
    return min(fitting, key=distance)


@functools.lru_cache(128)
def _candidates(tag: Tag) -> list[_Candidate]:
    patterns = [tokenize(letter) for letter in "GyMEdHmsSv"]
    patterns += [style(tag, name) for name in STYLES for style in (time_style, date_style)]
    found: dict[frozenset[tuple[str, str]], _Candidate] = {}
    shapes = set()
    for pattern in patterns:
        skeleton = skeleton_of(pattern)
        # Of the patterns that differ only in how they pad numbers, ICU keeps the first.
        shape = frozenset(text[0] if _is_numeric(text) else text for text in skeleton.values())
        if shape not in shapes:
            shapes.add(shape)
            found[frozenset(skeleton.items())] = _Candidate(skeleton, pattern, False)
    for letters, declared in sorted(tag.data.datetime_skeletons.items()):
        if "ddd" not in letters and "yy" not in letters.replace("yyyy", ""):
            skeleton = skeleton_of(tokenize(letters))
            candidate = _Candidate(skeleton, tokenize(declared.pattern), True)
            found[frozenset(skeleton.items())] = candidate
    return list(found.values())
