"""Checks the times that a diagram writes as plain text."""

import re
from datetime import datetime

from broker.deploy.bpmn.graph import TimerKind
from stele_core.cron import cron
from stele_core.text import quote

_AMOUNT = r"[0-9]{1,12}(?:[.,][0-9]{1,9})?"
_DURATION = re.compile(
    rf"P(?=.)(?:[0-9]{{1,3}}Y)?(?:[0-9]{{1,4}}M)?(?:{_AMOUNT}W)?(?:{_AMOUNT}D)?"
    rf"(?:T(?=.)(?:{_AMOUNT}H)?(?:{_AMOUNT}M)?(?:{_AMOUNT}S)?)?"
)
_DATE = re.compile(
    r"([0-9]{4}-[0-9]{2}-[0-9]{2}(?:T[0-9]{2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,9})?)?"
    r"(Z|[+-][0-9]{2}:[0-9]{2})?)?)(\[[\w/+-]+\])?"
)
_CYCLE = re.compile(r"R[0-9]{0,9}/(?:(.+)/)?(P[^/]*)")


def is_cron(cycle: str) -> bool:
    return cycle.startswith("@") or " " in cycle


def cron_dialect(cycle: str) -> cron.Dialect:
    """Camunda reads six fields as Spring does."""
    return "spring" if len(cycle.split()) == 6 else "standard"


def check_time(kind: TimerKind, text: str) -> None:
    """Raises `ValueError` unless the text is a time of this kind."""
    if kind == "duration":
        _check_duration(text)
    elif kind == "date":
        _check_date(text)
    elif is_cron(text):
        _check_cron(text)
    else:
        _check_cycle(text)


def next_tick(cycle: str, after: int) -> int | None:
    """Returns when a cron cycle next fires, in UTC. Raises `ValueError` if it is not valid."""
    _check_cron(cycle)
    return next(cron.Calendar(cycle, cron_dialect(cycle), "UTC").after(after), None)


def _check_duration(text: str) -> None:
    if not _DURATION.fullmatch(text):
        raise ValueError(f"{quote(text)} is not an ISO 8601 duration. Write one like PT15M or P2D.")


def _check_date(text: str) -> None:
    advice = "Write one like 2030-01-31T09:00:00Z."
    match = _DATE.fullmatch(text)
    try:
        datetime.fromisoformat(match[1] if match else "")
    except ValueError:
        raise ValueError(f"{quote(text)} is not an ISO 8601 date. {advice}") from None
    if match and match[3] and not match[2]:
        raise ValueError(f"{quote(text)} names a time zone but no offset. {advice}")


def _check_cycle(text: str) -> None:
    if not (match := _CYCLE.fullmatch(text)):
        raise ValueError(f"{quote(text)} is not a cycle. Write one like R3/PT1H, or cron.")
    if match[1]:
        _check_date(match[1])
    _check_duration(match[2])
    if not re.search("[1-9]", match[2]):
        raise ValueError(f"The cycle {quote(text)} has no length. Give it one.")


def _check_cron(text: str) -> None:
    if text == cron.ONCE:
        raise ValueError(f"{cron.ONCE} is not a cycle. Write one like R3/PT1H, or cron.")
    cron.check(text, cron_dialect(text), "UTC")
    if "?" in text and re.search(r"(^|[,-])[0-9]", text.split()[-1]):
        raise ValueError(
            f"{quote(text)} gives a weekday by number, and Camunda 7 and 8 count those "
            "differently. Write its name, such as MON."
        )
