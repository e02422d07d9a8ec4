"""From a method and a path to what serves them, for the API and for webhooks alike."""

from collections.abc import Collection, Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class _Route(NamedTuple, Generic[T]):
    methods: Collection[str]
    segments: list[str]
    target: T


class Router(Generic[T]):
    """A path is made of literals, `:name` for one segment, and a last `*` for all the rest."""

    def __init__(self, routes: Iterable[tuple[Collection[str], str, T]]) -> None:
        """No methods means any. Of two routes that rank alike, the earlier wins."""
        split = (_Route(methods, (path or "/*").split("/"), to) for methods, path, to in routes)
        self._routes = sorted(split, key=_rank)

    @classmethod
    def of(cls, targets: Mapping[str, T]) -> "Router[T]":
        """From targets by "METHOD /path"."""
        return cls((key.split()[:1], key.split()[1], to) for key, to in targets.items())

    def find(self, method: str, path: str) -> tuple[T, dict[str, str]] | None:
        """The target, and the named segments as they were written."""
        given = path.split("/")
        for methods, segments, target in self._routes:
            if (not methods or method in methods) and (
                named := _match(segments, given)
            ) is not None:
                return target, named
        return None

    def methods(self, path: str) -> list[str]:
        """Those that routes name for this path."""
        given = path.split("/")
        matching = (route for route in self._routes if _match(route.segments, given) is not None)
        return sorted({method for route in matching for method in route.methods})


def _rank(route: _Route[T]) -> tuple[bool, list[int]]:
    """Routes that name a method come first. Then a literal beats `:name`, which beats `*`."""
    return not route.methods, [2 if s == "*" else s.startswith(":") for s in route.segments]


def _match(segments: list[str], given: list[str]) -> dict[str, str] | None:
    if len(given) != len(segments) and (segments[-1] != "*" or len(given) < len(segments)):
        return None
    named = {}
    for segment, text in zip(segments, given, strict=False):
        if segment.startswith(":") and text:
            named[segment[1:]] = text
        elif segment not in (text, "*"):
            return None
    return named
