"""A workflow's random values."""

import random
import string

from workers.replay.commands import Random

_entropy = random.SystemRandom()
_MAX_STRING_LENGTH = 65_535


def problem(command: Random) -> str | None:
    """Returns why the range of a command is invalid, if it is."""
    if command.kind in ("fraction", "id"):
        return None
    limit = _MAX_STRING_LENGTH if command.kind == "string" else 2**65
    if 0 <= command.low < _end(command) <= limit:
        return None
    return (
        f"A random {'length' if command.kind == 'string' else 'number'} was asked for from "
        f"{command.low} to {command.high}, a range that is empty, negative or too large."
    )


def draw(command: Random) -> int | float | str:
    """Returns a new random value, which the caller must record."""
    if command.kind == "fraction":
        return _entropy.random()
    number = _entropy.randrange(command.low, _end(command))
    if command.kind == "string":
        return "".join(_entropy.choices(string.ascii_letters + string.digits, k=number))
    return number


def _end(command: Random) -> int:
    return command.high + (command.kind == "inclusive")
