"""Parses the filters that select executions, whichever interface they came through."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import get_args

from broker.executions.rejection import Rejection
from broker.executions.times import UnreadableTime, parse_duration, parse_time
from journal.model.events import FailureKind
from journal.read.listing import OPEN, Filter
from stele_core.execution_options import MAX_TAGS, InvalidOption, parse_tag
from stele_core.text import quote, suggest

UNFINISHED = "unfinished"
OUTCOMES = ("ok", "err", *get_args(FailureKind), "not_approved", UNFINISHED)
MAX_GLOB_LENGTH = 400

_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_CAUSE = re.compile(r"[0-9a-f]{16}")


class InvalidFilter(Rejection):
    """A filter that cannot be read. `field` is its name, as in the API's query."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__("invalid_request", message)
        self.field = field


def parse(
    now: int,
    functions: Sequence[str],
    outcome: str | None,
    since: str | None,
    until: str | None,
    tags: Sequence[str] = (),
    ended_since: str | None = None,
    ended_until: str | None = None,
    cause: str | None = None,
) -> Filter:
    """Build a `Filter`. `now` is Redis's time, and an empty text counts as left out."""

    def moment(field: str, text: str | None) -> int | None:
        with _reading(field):
            return _moment(text.strip(), now) if text else None

    with _reading("function"):
        patterns = tuple(glob(text) for text in functions if text.strip())
    with _reading("tag"):
        pairs = tuple(f"{name}={value}" for name, value in _tag_pairs(tags))
    if cause and not _CAUSE.fullmatch(cause):
        message = f"There is no cause {quote(cause)}. Follow a link from the page of failures."
        raise InvalidFilter("cause", message)
    return Filter(
        patterns,
        _outcomes(outcome),
        moment("since", since),
        moment("until", until),
        pairs,
        moment("ended_since", ended_since),
        moment("ended_until", ended_until),
        cause or None,
    )


@contextlib.contextmanager
def _reading(field: str) -> Iterator[None]:
    try:
        yield
    except Rejection as rejection:
        raise InvalidFilter(field, rejection.message) from None


def _outcomes(text: str | None) -> tuple[str, ...]:
    kind = (text or "").replace("-", "_")
    if kind and kind not in OUTCOMES:
        hint = suggest(kind, OUTCOMES) or f" The outcomes are {', '.join(OUTCOMES)}."
        raise InvalidFilter("outcome", f"There is no outcome {quote(text)}.{hint}")
    if kind == UNFINISHED:
        return (OPEN,)
    return (kind,) if kind else ()


def parse_tags(texts: Sequence[str]) -> dict[str, str]:
    """Parse the tags of a new execution, each given as `name=value`."""
    tags: dict[str, str] = {}
    for name, value in _tag_pairs(texts):
        if tags.setdefault(name, value) != value:
            raise Rejection("invalid_request", f"The tag {quote(name)} has two values. Give one.")
    return tags


def _tag_pairs(texts: Sequence[str]) -> list[tuple[str, str]]:
    if len(texts) > MAX_TAGS:
        raise Rejection(
            "invalid_request", f"There are {len(texts):,} tags. Give at most {MAX_TAGS}."
        )
    try:
        return [parse_tag(text) for text in dict.fromkeys(texts)]
    except InvalidOption as error:
        raise Rejection("invalid_request", str(error)) from None


def glob(text: str) -> str:
    """Check a function glob, and expand a leading `.../` as an invocation does."""
    text = text.strip()
    if len(text) > MAX_GLOB_LENGTH:
        message = f"A function's glob may have {MAX_GLOB_LENGTH} characters. Shorten it with *."
        raise Rejection("invalid_request", message)
    return f"*{text[3:]}" if text.startswith(".../") else text


def _moment(text: str, now: int) -> int:
    """Parse a filter's time. Times before 1970 become 0, which selects the same executions."""
    if (ago := parse_duration(text)) is not None:
        return max(0, now - ago)
    try:
        return max(0, parse_time(f"{text}T00:00:00Z" if _DATE.fullmatch(text) else text, now))
    except UnreadableTime:
        raise Rejection(
            "invalid_request",
            f"The time {quote(text)} must be how long ago (90s, 15m, 2h, 7d), a date in UTC, "
            "RFC 3339 with an offset (2030-01-31T09:00:00Z), or epoch milliseconds.",
        ) from None
