"""Routing by method and path, for the API, the web UI and webhooks."""

from collections.abc import Collection, Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")


class _Route(NamedTuple, Generic[T]):
    methods: Collection[str]
    segments: list[str]
    target: T


class Router(Generic[T]):
    """Finds the target for a method and a path.

    A route's path is made of literals, `:name` for one segment, and a last `*` for all the rest.
    """

    def __init__(self, routes: Iterable[tuple[Collection[str], str, T]]) -> None:
        """A route that lists no methods takes any. Of two that rank alike, the earlier wins."""
        split = (
            _Route(methods, (path or "/*").split("/"), target) for methods, path, target in routes
        )
        self._routes = sorted(split, key=_rank)

    @classmethod
    def of(cls, targets: Mapping[str, T]) -> "Router[T]":
        """Build a router from targets keyed by "METHOD /path"."""
        return cls((key.split()[:1], key.split()[1], target) for key, target in targets.items())

    def find(self, method: str, path: str) -> tuple[T, dict[str, str]] | None:
        """Return the target and the path parameters, still percent-encoded, or None."""
        given = path.split("/")
        for methods, segments, target in self._routes:
            if (not methods or method in methods) and (
                named := _match(segments, given)
            ) is not None:
                return target, named
        return None

    def methods(self, path: str) -> list[str]:
        """Return the methods that the routes for this path list."""
        given = path.split("/")
        matching = (route for route in self._routes if _match(route.segments, given) is not None)
        return sorted({method for route in matching for method in route.methods})


def _rank(route: _Route[T]) -> tuple[bool, list[int]]:
    """Routes that name a method come first. Then a literal beats `:name`, which beats `*`."""
    return not route.methods, [
        2 if segment == "*" else segment.startswith(":") for segment in route.segments
    ]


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
