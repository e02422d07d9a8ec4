"""Gives a workflow's code random values that repeat on replay and differ between runs.

A library may draw a value only on its first use in a process, which a replay may or may not be.
So each function outside the workflow's own package draws from a stream of its own.
"""

import hashlib
import os
import random
import sys
import uuid
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any

from stele.app.workflow.active import thread
from stele.app.workflow.errors import package_of
from stele.app.workflow.patching import Patcher

if TYPE_CHECKING:
    from stele.app.workflow.run import WorkflowLoop

_OWN_STREAM = ""
_GO_BETWEENS = {"random", "secrets", "uuid", "os"}
_OUR_FOLDER = os.path.dirname(__file__)
_UUID_GLOBALS = "_last_timestamp", "_last_timestamp_v6", "_last_timestamp_v7"


class Entropy:
    """The random state of one run, which is created when the run first needs it."""

    def __init__(self, seed: str, package: str) -> None:
        self._key = hashlib.sha256(seed.encode()).digest()
        self._package = package
        self._draws: dict[str, int] = {}  # by stream
        self._generators: dict[str, random.Random] = {}  # by stream
        self._is_seeded = False
        self.uuid_state: dict[str, Any] = dict.fromkeys(_UUID_GLOBALS)
        self.uuid_state["_node"] = int.from_bytes(self._derive("node", 6)) | 1 << 40

    def urandom(self, size: int) -> bytes:
        if size < 0:
            raise ValueError("negative argument not allowed")
        stream = self._calling_stream()
        draw = self._draws.get(stream, 0)
        self._draws[stream] = draw + 1
        return self._derive(f"bytes {draw} {stream}", size)

    def generator(self, is_seeding: bool = False) -> random.Random:
        """Returns what the caller gets in place of the `random` module's shared generator."""
        stream = _OWN_STREAM if self._is_seeded else self._calling_stream()
        if is_seeding and stream == _OWN_STREAM:
            self._is_seeded = True  # a workflow that sets the seed means it for libraries too
        if stream not in self._generators:
            self._generators[stream] = random.Random(self._derive(f"random {stream}", 32))
        return self._generators[stream]

    def _derive(self, label: str, size: int) -> bytes:
        # Runs in flight depend on these values, so neither this nor the labels may change.
        return hashlib.shake_256(self._key + label.encode()).digest(size)

    def _calling_stream(self) -> str:
        frame = sys._getframe(1)
        while frame.f_back is not None and (
            package_of(frame) in _GO_BETWEENS or frame.f_code.co_filename.startswith(_OUR_FOLDER)
        ):
            frame = frame.f_back
        package = package_of(frame)
        if package == self._package:
            return _OWN_STREAM
        if package == "stele":  # a model's default, as a value is decoded
            return package
        # Python 3.12 stopped giving a comprehension a frame of its own.
        while frame.f_code.co_name.endswith("comp>") and frame.f_back is not None:
            frame = frame.f_back
        return f"{package} {frame.f_code.co_name}"


def install(patcher: Patcher) -> None:
    patcher.replace(os, "urandom", lambda run, size: run.entropy.urandom(size))
    patcher.replace(os, "getrandom", lambda run, size, flags=0: run.entropy.urandom(size))
    for name in random.__all__:
        if not isinstance(getattr(random, name), type):
            patcher.replace(random, name, _generator_method(name))
    for name in "uuid1", "uuid6", "uuid7":
        if hasattr(uuid, name):
            patcher.replace(uuid, name, _with_own_uuid_state(getattr(uuid, name)))
    _patch_default_seed()


def _generator_method(name: str) -> Callable[..., Any]:
    is_seeding = name in ("seed", "setstate")

    def call(run: "WorkflowLoop", /, *args: Any, **kwargs: Any) -> Any:
        return getattr(run.entropy.generator(is_seeding), name)(*args, **kwargs)

    return call


def _with_own_uuid_state(function: Callable[..., uuid.UUID]) -> Callable[..., uuid.UUID]:
    """These functions keep the machine's address and their last value in the module's globals."""

    def call(run: "WorkflowLoop", /, *args: Any, **kwargs: Any) -> uuid.UUID:
        state = run.entropy.uuid_state
        names = {**vars(uuid), "_generate_time_safe": None, "_UuidCreate": None, **state}
        names["getnode"] = lambda: state["_node"]
        copy = FunctionType(function.__code__, names, None, function.__defaults__)
        value: uuid.UUID = copy(*args, **kwargs)
        state.update({name: names[name] for name in names if name.startswith("_last_")})
        return value

    return call


def _patch_default_seed() -> None:
    """`random.Random()` would seed itself from the system in C."""
    original = random.Random.seed

    def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        if a is None and thread.run is not None:
            a = thread.run.entropy.urandom(32)
        original(self, a, version)

    random.Random.seed = seed  # type: ignore[method-assign]
