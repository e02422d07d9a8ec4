"""One instance of the QuickJS build that quickjs-rs ships. Only this file knows its exports."""

import functools
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import wasmtime

from sandbox.engine.fiber import PAGE, Fiber, WasmTrap, after_compiling, engine

GUEST_STACK = 1 << 20  # the C stack is the first MiB of memory, and holds nothing between calls
MAILBOX_SIZE = 4096

# Why the guest parked; see wat/bridge.wat.
REQUEST, COLLECT, IMPORTER, RESOLVE, LOAD = range(5)

_FUNCTIONS = 609  # the size of the build's table of functions
_TABLE_SECTION = 4
_EXPORT_SECTION = 7
_TABLE_EXPORT = b"\x09functions\x01\x00"  # table 0, by the name "functions"


class Image(NamedTuple):
    """A snapshot of an instance's memory above the stack, taken between two calls."""

    heap: bytes
    mailbox: int
    turn: int

    @property
    def pages(self) -> int:
        return (GUEST_STACK + len(self.heap)) // PAGE


class _Module(NamedTuple):
    compiled: wasmtime.Module
    imports: list[tuple[bytes, bytes]]


@functools.cache
def modules() -> tuple[_Module, ...]:
    """Compiles QuickJS's import stubs, QuickJS and the bridge. Slow until cached on disk."""
    # Found rather than imported: the package's own Python is a waste of a worker's start-up.
    package = find_spec("quickjs_rs")
    assert package is not None and package.origin is not None
    wat = files("sandbox.js") / "wat"
    build = _with_spare_function(Path(package.origin).with_name("_guest.wasm").read_bytes())
    sources = (wat / "imports.wat").read_bytes(), build, (wat / "bridge.wat").read_bytes()
    compiled = [wasmtime.Module(engine(), source) for source in sources]
    after_compiling()
    return tuple(
        _Module(module, [(i.module.encode(), (i.name or "").encode()) for i in module.imports])
        for module in compiled
    )


def _with_spare_function(wasm: bytes) -> bytes:
    """The build with its table of functions exported, and one slot longer.

    QuickJS tells of an unhandled rejection only through a C function pointer, and the build has
    no way to set one. wat/bridge.wat puts its own function in the new slot.
    """
    rewritten = bytearray(wasm[:8])
    position = 8
    while position < len(wasm):
        section = wasm[position]
        size, start = _read_leb128(wasm, position + 1)
        position = start + size
        content = wasm[start:position]
        if section == _TABLE_SECTION:
            assert content == _table_of(_FUNCTIONS), "the QuickJS build is not the pinned one"
            content = _table_of(_FUNCTIONS + 1)
        elif section == _EXPORT_SECTION:
            count, first = _read_leb128(content, 0)
            content = _leb128(count + 1) + content[first:] + _TABLE_EXPORT
        rewritten += bytes([section]) + _leb128(len(content)) + content
    return bytes(rewritten)


def _table_of(size: int) -> bytes:
    """A table section that declares one table of functions, whose size is fixed."""
    return b"\x01\x70\x01" + _leb128(size) * 2


def _leb128(number: int) -> bytes:
    low = number & 0x7F
    rest = number >> 7
    return bytes([low | 0x80]) + _leb128(rest) if rest else bytes([low])


def _read_leb128(data: bytes, position: int) -> tuple[int, int]:
    """The number at the position, and the position after it."""
    if data[position] < 0x80:
        return data[position], position + 1
    rest, end = _read_leb128(data, position + 1)
    return data[position] & 0x7F | rest << 7, end


class Instance:
    """An instance of QuickJS, and the exchange of messages with it.

    A message of up to `MAILBOX_SIZE` bytes is written to a fixed buffer, the mailbox. The guest
    allocates room for a longer one, and parks with `COLLECT` to have it copied there.
    """

    def __init__(self, memory_limit: int, pages: int = 0) -> None:
        fiber = Fiber(memory_limit)
        self.fiber = fiber
        imports, quickjs, bridge = modules()
        stand_ins = fiber.instantiate(imports.compiled, [])
        guest = fiber.instantiate(
            quickjs.compiled, [fiber.export(stand_ins, name) for _, name in quickjs.imports]
        )
        fiber.adopt_memory(fiber.export(guest, b"memory"), pages)
        self.pages = fiber.pages()
        self._stack_pointer = fiber.export(guest, b"__stack_pointer")
        spaces = {b"imports": stand_ins, b"guest": guest}
        linked = fiber.link(
            bridge.compiled,
            {
                (space, name): fiber.export(spaces[space], name)
                for space, name in bridge.imports
                if space in spaces
            },
        )
        self._boot = fiber.function(linked, b"boot", 1)
        self._run = fiber.function(linked, b"run", 3)
        self._mailbox = 0
        self._turn = 0
        self._reply = b""

    def boot(self, runtime: bytes) -> None:
        """Begin evaluating the runtime's module. Call `booted` when the call is done."""
        self._reply = runtime
        self.fiber.call(self._boot, [len(runtime)])

    def booted(self) -> None:
        self._mailbox, self._turn, self.pages = self.fiber.values

    def snapshot(self) -> Image:
        heap = self._range(GUEST_STACK, self.pages * PAGE - GUEST_STACK).tobytes()
        return Image(heap, self._mailbox, self._turn)

    def restore(self, image: Image) -> None:
        heap, self._mailbox, self._turn = image
        self.fiber.memory[GUEST_STACK : GUEST_STACK + len(heap)] = heap

    def run(self, message: bytes) -> None:
        self.fiber.call(self._run, [self._mailbox, self._turn, self._post(message)])

    def reply(self, message: bytes) -> None:
        self.fiber.resume(self._post(message))

    def parked(self) -> tuple[int, bytes]:
        """Returns why the guest parked, and its message. `COLLECT` is answered here."""
        kind, at, size, self.pages = self.fiber.values
        if kind != COLLECT:
            return kind, self._range(at, size).tobytes()
        self._range(at, len(self._reply))[:] = self._reply
        self.reply(b"")
        return kind, b""

    def result(self) -> bytes:
        at, size, self.pages = self.fiber.values
        self._reply = b""
        return self._range(at, size).tobytes()

    def overflowed(self) -> bool:
        """After a trap: whether the C stack had run past its end, which is address 0."""
        return not 4096 < self.fiber.read_global(self._stack_pointer) <= GUEST_STACK

    def _post(self, message: bytes) -> int:
        """Makes a message available to the guest, and returns its size."""
        self._reply = message
        size = len(message)
        # The mailbox was placed before any of the user's code ran, so it needs no check.
        if (at := self._mailbox) and size <= MAILBOX_SIZE:
            self.fiber.memory[at : at + size] = message
        return size

    def _range(self, at: int, size: int) -> memoryview:
        if at + size > self.pages * PAGE:
            raise WasmTrap("it named bytes outside its memory")
        return self.fiber.memory[at : at + size]
