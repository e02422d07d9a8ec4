"""Tells whether the workflow is replaying events that were recorded under storage format 2.

Such events were made with no checks, and with zeros for entropy. A generator that was seeded with
those zeros gets a real seed as soon as they are used up.
"""

import random
from typing import Any

from wit_world.imports import stele_host

replaying = False

_default_seeded: dict[int, random.Random] = {}  # by id, as a subclass may not be hashable
_seed = random.Random.seed


def begin() -> None:
    """Call this as a workflow starts."""
    global replaying
    replaying = stele_host.replaying_format2()
    if replaying:
        shared: Any = random.seed.__self__  # type: ignore[attr-defined]
        _default_seeded[id(shared)] = shared
        random.Random.seed = _seed_and_note  # type: ignore[method-assign]
        random.seed = shared.seed


def update() -> None:
    """Call this after each engine call, while `replaying` is true."""
    global replaying
    replaying = stele_host.replaying_format2()
    if not replaying:
        seed = stele_host.seed()
        for number, generator in enumerate(_default_seeded.values()):
            _seed(generator, seed + number.to_bytes(8))
        _default_seeded.clear()


def _seed_and_note(self: random.Random, a: Any = None, version: int = 2) -> None:
    _seed(self, a, version)
    if replaying and a is None:
        _default_seeded[id(self)] = self
    else:
        _default_seeded.pop(id(self), None)
