"""Finds the Redis that a client uses when it is given no URL."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from time import monotonic, sleep

from stele.errors import Unreachable

PRIVATE_URL = Path(".stele/url")
# A program that was started together with the first worker waits until then for its private Redis.
_START_DEADLINE = monotonic() + 10

_refusals: list[str] = []  # why the default may not be used now


class _DefaultUrl(str):
    """A URL that was found, and not given."""


def find_url(given: str | None) -> str:
    """Return the given URL, or else STELE_REDIS_URL, or else this folder's private Redis."""
    if given:
        return given
    while not (url := os.environ.get("STELE_REDIS_URL") or _private_url()):
        _check_default_allowed()
        if monotonic() > _START_DEADLINE:
            raise Unreachable(
                "There is no Redis to use. Pass its URL, set STELE_REDIS_URL, or run "
                "`python -m workers` in this folder."
            )
        sleep(0.05)
    return _DefaultUrl(url)


def may_be_starting(server: str) -> bool:
    """Whether this server is the folder's private Redis, and may not be listening yet."""
    return monotonic() < _START_DEADLINE and server in _private_url()


@contextlib.contextmanager
def refusing_default(reason: str) -> Iterator[None]:
    """Within the block, a client that was given no URL raises with this reason."""
    _refusals.append(reason)
    try:
        yield
    finally:
        _refusals.remove(reason)


def check_allowed(url: str) -> None:
    """Raises if the URL is the default, and that is refused now."""
    if isinstance(url, _DefaultUrl):
        _check_default_allowed()


def _check_default_allowed() -> None:
    if _refusals:
        raise Unreachable(_refusals[-1])


def _private_url() -> str:
    try:
        return PRIVATE_URL.read_text(encoding="utf-8-sig").strip()
    except OSError:
        return ""
