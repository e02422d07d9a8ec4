"""`${NAME}`, `${NAME:-default}` and `${NAME-default}` in a manifest's values."""

import re
from collections.abc import Callable

_OPENING = re.compile(r"\$\{([^{}]*?)(:-|-|(?=\}))")


class Unset(Exception):
    def __init__(self, name: str) -> None:
        self.name = name


def interpolate(template: str, lookup: Callable[[str], str | None]) -> str:
    """What is substituted is not scanned again."""
    pieces, done = [], 0
    while opening := _OPENING.search(template, done):
        if (end := _closing_brace(template, opening.end())) is None:
            break
        name, operator = opening.groups()
        value = lookup(name)
        if operator and (value is None or (operator == ":-" and not value)):
            value = interpolate(template[opening.end() : end], lookup)
        if value is None:
            raise Unset(name)
        pieces += [template[done : opening.start()], value]
        done = end + 1
    return "".join([*pieces, template[done:]])


def names_in(template: str) -> list[str]:
    """Every variable that it could read, those in defaults included."""
    return [
        opening[1]
        for opening in _OPENING.finditer(template)
        if _closing_brace(template, opening.end()) is not None
    ]


def _closing_brace(template: str, start: int) -> int | None:
    depth = 1
    for brace in re.compile(r"[{}]").finditer(template, start):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.start()
    return None
