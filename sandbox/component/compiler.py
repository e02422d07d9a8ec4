"""Compiles a component once for each machine. All of this blocks, so it belongs on a thread."""

import functools
import hashlib
import platform
import re
from importlib.metadata import version
from pathlib import Path

import wasmtime
from wasmtime.component import Component

from sandbox.component.fiber import engine
from sandbox.engine import disk_cache, shortage
from sandbox.engine.fiber import after_compiling

HEADER = b"\0asm\x0d\0\x01\0"
CORE_HEADER = b"\0asm\x01\0\0\0"


class InvalidComponent(Exception):
    """wasmtime refused to compile the file. The message is its reason."""


def digest_of(wasm: bytes) -> str:
    return hashlib.sha256(wasm).hexdigest()


def cached(digest: str) -> Component | None:
    """Returns the compiled component from the disk cache, if it is there."""
    if (path := _path(digest)) is None:
        return None
    try:
        component = Component.deserialize_file(engine(), str(path))
    except wasmtime.WasmtimeError:
        return None  # absent, or compiled for other settings or another processor
    disk_cache.touch(path)
    return component


def compile(wasm: bytes) -> Component:
    digest = digest_of(wasm)
    with disk_cache.lock_entry(path := _path(digest)):
        if component := cached(digest):
            return component
        try:
            component = Component(engine(), wasm)
        except wasmtime.WasmtimeError as error:
            if shortage.is_shortage_message(str(error)):
                raise shortage.Shortage(root_cause(str(error))) from None
            raise InvalidComponent(root_cause(str(error))) from None
        after_compiling()
        if path:
            disk_cache.store(path, component.serialize())
        # Mapped from the file, its pages are shared with the machine's other workers.
        return cached(digest) or component


def root_cause(message: str) -> str:
    """Returns the innermost cause in a wasmtime error, which is its last line."""
    return re.sub(r"^\s*(\d+: )?(wasm trap: )?", "", message.strip().splitlines()[-1]).rstrip(".")


def _path(digest: str) -> Path | None:
    return disk_cache.locate(f"{digest}-{_compiler()}.compiled")


@functools.cache
def _compiler() -> str:
    return f"{platform.machine()}-{version('wasmtime')}"
