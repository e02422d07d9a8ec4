"""WebAssembly calls that can be parked, resumed on any thread, or dropped.

wasmtime's Python wrapper has no async calls, so this file uses its C bindings. Only
component/fiber.py does too.
"""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, Protocol

import wasmtime
from wasmtime import _bindings as capi

PAGE = 1 << 16
NATIVE_STACK = 8 << 20

# A wasmtime_val_t, read as words: its kind (0 for i32) comes first and its i32 third.
_WORDS = ctypes.sizeof(capi.wasmtime_val_t) // 4
_PAYLOAD = 2
_MOST_VALUES = 4
_Values = ctypes.c_uint32 * (_WORDS * _MOST_VALUES)
_Words = ctypes.POINTER(ctypes.c_uint32)

Extern = capi.wasmtime_extern_t


class Poll(Enum):
    DONE = "done"
    PARKED = "parked"  # it called the host, and `Fiber.values` holds the arguments
    SLICED = "sliced"  # an epoch tick interrupted it


class Fault(Exception):
    """The call trapped. Its store must not run anything again."""


class Pollable(Protocol):
    def poll(self) -> Poll: ...

    def close(self) -> None: ...


engines: list[wasmtime.Engine] = []  # those whose epochs must tick


def new_engine(config: wasmtime.Config) -> wasmtime.Engine:
    config.epoch_interruption = True
    config.max_wasm_stack = NATIVE_STACK - (1 << 20)  # the rest is for our callbacks
    capi.wasmtime_config_async_stack_size_set(config.ptr(), NATIVE_STACK)
    engines.append(made := wasmtime.Engine(config))
    return made


@functools.cache
def engine() -> wasmtime.Engine:
    config = wasmtime.Config()
    with contextlib.suppress(wasmtime.WasmtimeError):  # with no home to write to, compile each time
        config.cache = True
    config.memory_may_move = False  # `Fiber.base` is kept across calls
    return new_engine(config)


class _Polling(threading.local):
    fiber: "Fiber"


_polling = _Polling()
_linking = threading.Lock()


def _is_resumed(_env: int) -> bool:
    return not _polling.fiber._parked


def _park(_env: int, _caller: int, args: Any, count: int, results: Any, *rest: Any) -> None:
    fiber = _polling.fiber
    fiber.values = args[_PAYLOAD : count * _WORDS : _WORDS]
    fiber._host_results = results
    fiber._parked = True
    rest[-1][0] = _IS_RESUMED_ADDRESS


# Declared with plain words, which Python reads far faster than the bindings' structures.
_Any, _Size = ctypes.c_void_p, ctypes.c_size_t
_IS_RESUMED = ctypes.CFUNCTYPE(ctypes.c_bool, _Any)(_is_resumed)
_IS_RESUMED_ADDRESS = ctypes.cast(_IS_RESUMED, _Any).value
_PARK = ctypes.CFUNCTYPE(
    None, _Any, _Any, _Words, _Size, _Words, _Size, _Any, ctypes.POINTER(_Any)
)(_park)


@functools.cache
def _linker() -> wasmtime.Linker:
    """Defines the one host function once: wasmtime-py's table of them is not thread-safe."""
    linker = wasmtime.Linker(engine())
    linker.allow_shadowing = True
    i32 = wasmtime.ValType.i32
    signature = wasmtime.FuncType([i32() for _ in range(_MOST_VALUES)], [i32()])
    capi.wasmtime_linker_define_async_func(
        *(linker.ptr(), b"host", 4, b"park", 4, signature.ptr()),
        ctypes.cast(_PARK, capi.wasmtime_func_async_callback_t),
        None,
        ctypes.cast(0, ctypes.CFUNCTYPE(None, _Any)),
    )
    return linker


class Fiber:
    """A store, and the one call that is in progress on it."""

    def __init__(self, memory_limit: int) -> None:
        self._future: Any = None
        self._store = wasmtime.Store(engine())
        self._store.set_limits(memory_size=memory_limit, memories=1)
        self._context = self._store._context()
        self._trap = ctypes.POINTER(capi.wasm_trap_t)()
        self._error = ctypes.POINTER(capi.wasmtime_error_t)()
        self._faults = ctypes.byref(self._trap), ctypes.byref(self._error)
        self._args, self._results = _Values(), _Values()
        self._vals = [
            ctypes.cast(values, ctypes.POINTER(capi.wasmtime_val_t))
            for values in (self._args, self._results)
        ]
        self._host_results: Any = None
        self._parked = False
        self.values: list[int] = []

    def instantiate(self, module: wasmtime.Module, imports: Sequence[Extern]) -> Any:
        """Only before `link`, and for a module with no start function."""
        instance = capi.wasmtime_instance_t()
        failure = capi.wasmtime_instance_new(
            *(self._context, module.ptr(), (Extern * len(imports))(*imports), len(imports)),
            *(ctypes.byref(instance), self._faults[0]),
        )
        if failure:
            raise wasmtime.WasmtimeError._from_ptr(failure)
        return instance

    def link(self, module: wasmtime.Module, imports: Mapping[tuple[bytes, bytes], Extern]) -> Any:
        """Instantiate the module that imports `host.park`. The store is async from here on."""
        instance = capi.wasmtime_instance_t()
        self._store.set_epoch_deadline(1)
        capi.wasmtime_context_epoch_deadline_async_yield_and_update(self._context, 1)
        with _linking:
            linker = _linker().ptr()
            for (space, name), item in imports.items():
                capi.wasmtime_linker_define(
                    linker, self._context, space, len(space), name, len(name), ctypes.byref(item)
                )
            self._future = capi.wasmtime_linker_instantiate_async(
                linker, self._context, module.ptr(), ctypes.byref(instance), *self._faults
            )
            while self.poll() is not Poll.DONE:
                pass
        return instance

    def export(self, instance: Any, name: bytes) -> Extern:
        item = Extern()
        if not capi.wasmtime_instance_export_get(
            self._context, ctypes.byref(instance), name, len(name), ctypes.byref(item)
        ):
            raise LookupError(f"the module exports no {name.decode()}")
        return item

    def function(self, instance: Any, name: bytes) -> Any:
        return ctypes.byref(self.export(instance, name).of.func)

    def adopt_memory(self, memory: Extern, pages: int) -> None:
        """Grow the memory to at least `pages`, and set `base` to its address."""
        self._memory = ctypes.byref(memory.of.memory)
        if (missing := pages - self.pages()) > 0:
            before = ctypes.byref(ctypes.c_uint64())
            if failure := capi.wasmtime_memory_grow(self._context, self._memory, missing, before):
                raise wasmtime.WasmtimeError._from_ptr(failure)
        self.base = ctypes.addressof(
            capi.wasmtime_memory_data(self._context, self._memory).contents
        )

    def pages(self) -> int:
        """Not while a call is in progress: the call has borrowed the store."""
        return int(capi.wasmtime_memory_size(self._context, self._memory))

    def read_global(self, item: Extern) -> int:
        capi.wasmtime_global_get(self._context, ctypes.byref(item.of.global_), self._vals[1])
        return int(self._results[_PAYLOAD])

    def call(self, function: Any, *args: int) -> None:
        """Begin a call that takes i32s and returns three. Nothing runs until `poll`."""
        self._args[_PAYLOAD : len(args) * _WORDS : _WORDS] = list(args)
        self._future = capi.wasmtime_func_call_async(
            self._context, function, self._vals[0], len(args), self._vals[1], 3, *self._faults
        )

    def resume(self, result: int) -> None:
        """Give the parked host call its result. Nothing runs until `poll`."""
        self._host_results[0], self._host_results[_PAYLOAD] = 0, result
        self._parked = False

    def poll(self) -> Poll:
        """Run, without the GIL, until the call ends, calls the host or meets an epoch tick."""
        _polling.fiber = self
        if not capi.wasmtime_call_future_poll(self._future):
            return Poll.PARKED if self._parked else Poll.SLICED
        self._drop_call()
        if self._trap:
            raise Fault(wasmtime.Trap._from_ptr(self._trap).message)
        if self._error:
            raise Fault(str(wasmtime.WasmtimeError._from_ptr(self._error)))
        self.values = self._results[_PAYLOAD : 3 * _WORDS : _WORDS]
        return Poll.DONE

    def _drop_call(self) -> None:
        if self._future is not None:
            capi.wasmtime_call_future_delete(self._future)
            self._future = None

    def close(self) -> None:
        self._drop_call()  # first, as the call borrows the store
        self._store.close()

    __del__ = close
