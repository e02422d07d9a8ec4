"""Expands `${NAME}`, `${NAME:-default}` and `${NAME-default}` in a manifest's values."""

import re
from collections.abc import Callable

_OPENING = re.compile(r"\$\{([^{}]*?)(:-|-|(?=\}))")


class UnsetVariable(Exception):
    """A template needs a variable that is not set and has no default."""

    def __init__(self, name: str) -> None:
        self.name = name


def interpolate(template: str, lookup: Callable[[str], str | None]) -> str:
    """Fill in the variables of a template. Substituted text is not expanded again."""
    closing = _closing_braces(template)
    pieces = []
    done = 0
    limits = [len(template)]  # where the template ends, and each default that we are inside
    while limits:
        opening = _OPENING.search(template, done, limits[-1])
        if opening is None or (end := closing.get(opening.start() + 1)) is None:
            pieces.append(template[done : limits[-1]])
            done = limits.pop() + 1
            continue
        pieces.append(template[done : opening.start()])
        name, operator = opening.groups()
        value = lookup(name)
        if operator and (value is None or (operator == ":-" and not value)):
            limits.append(end)
            done = opening.end()
        elif value is None:
            raise UnsetVariable(name)
        else:
            pieces.append(value)
            done = end + 1
    return "".join(pieces)


def names_in(template: str) -> list[str]:
    """Return every variable that a template could read, including those in defaults."""
    closing = _closing_braces(template)
    return [opening[1] for opening in _OPENING.finditer(template) if opening.start() + 1 in closing]


def _closing_braces(template: str) -> dict[int, int]:
    """Map the index of each opening brace to that of its closing brace, if it has one."""
    closing = {}
    unclosed = []
    for brace in re.finditer(r"[{}]", template):
        if brace[0] == "{":
            unclosed.append(brace.start())
        elif unclosed:
            closing[unclosed.pop()] = brace.start()
    return closing
