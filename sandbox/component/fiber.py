"""Calls into a component that can be parked, resumed on any thread, or dropped.

Like sandbox/engine/fiber.py, this uses wasmtime's C bindings. Values are the addresses of
*cells* (`wasmtime_component_val_t`), which values.py reads and writes.
"""

import ctypes
import functools
import resource
import threading
from collections.abc import Iterable, Mapping
from typing import Any

import wasmtime
from wasmtime import _bindings as capi
from wasmtime.component import Component, ExportIndex, Linker, ResourceType

from sandbox.engine.fiber import BaseFiber, PollResult, WasmTrap, new_engine, polling

CELL = ctypes.sizeof(capi.wasmtime_component_val_t)
MAX_TABLE_ELEMENTS = 500_000
MAX_TABLES = 16

_HOSTED = 0  # one wasmtime type for all resources; the Python object's class tells them apart
_Any = ctypes.c_void_p
_Size = ctypes.c_size_t
_Value = capi.wasmtime_component_val_t
_Cell = ctypes.POINTER(_Value)
_Context = ctypes.POINTER(capi.wasmtime_context_t)
_Resource = ctypes.POINTER(capi.wasmtime_component_resource_any_t)
_NO_FINALIZER = ctypes.cast(0, ctypes.CFUNCTYPE(None, _Any))
_THIS_THREAD = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)

_starting = threading.Lock()


def engine() -> wasmtime.Engine:
    with _starting:  # a component works only with the very engine that loaded it
        return _engine()


@functools.cache
def _engine() -> wasmtime.Engine:
    config = wasmtime.Config()
    # A replay on another processor must compute the same bits.
    config.cranelift_nan_canonicalization = True
    config.wasm_relaxed_simd_deterministic = True
    config.wasm_threads = False
    capi.wasmtime_config_concurrency_support_set(config.ptr(), False)
    return new_engine(config)


def _park(number: int, context: int, _type: int, args: int, count: int, *rest: Any) -> None:
    fiber = polling.fiber
    # wasmtime frees the arguments as this returns, so take them and leave it plain booleans.
    fiber._args = (_Value * count)()
    ctypes.memmove(fiber._args, args, count * CELL)
    ctypes.memset(args, 0, count * CELL)
    fiber.called = number - 1
    fiber.args = ctypes.addressof(fiber._args)
    fiber._caller = context
    fiber._host_result = rest[0]
    fiber._park(rest[-1])


def _drop(_env: int, _context: int, handle: int) -> int:
    polling.fiber.dropped.append(handle)  # a destructor cannot park
    return 0


_PARK = ctypes.CFUNCTYPE(
    None, _Size, _Any, _Any, _Size, _Size, _Size, _Size, _Any, ctypes.POINTER(_Any)
)(_park)
_DROP = ctypes.CFUNCTYPE(_Size, _Any, _Any, ctypes.c_uint32)(_drop)


def _check(failure: Any) -> None:
    if failure:
        raise WasmTrap(str(wasmtime.WasmtimeError._from_ptr(failure)))


def link(interfaces: Mapping[str, tuple[Iterable[str], Iterable[str]]]) -> Linker:
    """Makes a linker from the resource names and function names of each imported interface.

    Every function parks the fiber, and is identified by its position among them all.
    """
    linker = Linker(engine())
    hosted = ResourceType.host(_HOSTED)
    count = 0
    park = ctypes.cast(_PARK, capi.wasmtime_component_func_async_callback_t)
    drop = ctypes.cast(_DROP, capi.wasmtime_component_resource_destructor_t)
    with linker.root() as root:
        for interface, (resources, functions) in interfaces.items():
            with root.add_instance(interface) as instance:
                for name in map(str.encode, resources):
                    _check(
                        capi.wasmtime_component_linker_instance_add_resource(
                            instance.ptr(), name, len(name), hosted.ptr(), drop, None, _NO_FINALIZER
                        )
                    )
                for name in map(str.encode, functions):
                    count += 1
                    _check(
                        capi.wasmtime_component_linker_instance_add_func_async(
                            instance.ptr(), name, len(name), park, count, _NO_FINALIZER
                        )
                    )
    return linker


class ComponentFiber(BaseFiber):
    """A fiber that runs one instance of a component."""

    def __init__(self, component: Component, linker: Linker, memory_limit: int) -> None:
        """Begins to instantiate. Nothing runs until `poll`."""
        super().__init__(engine())
        self._borrowed = component, linker
        self._result = _Value()
        self._args: Any = ()
        self._wrapped: list[Any] = []
        self._store.set_limits(memory_limit, MAX_TABLE_ELEMENTS, tables=MAX_TABLES, memories=1)
        self._yield_at_ticks()
        self._instance = capi.wasmtime_component_instance_t()
        self._caller = 0
        self._host_result = 0
        # While it is parked: the import's number, and its cells.
        self.called = 0
        self.args = 0
        self.result = ctypes.addressof(self._result)
        self.dropped: list[int] = []
        # wasmtime does not say how large a component's memory is, so count the pages it touches.
        self.touched_bytes = 0
        self._future = capi.wasmtime_component_linker_instantiate_async(
            *(linker.ptr(), self._context, component.ptr()),
            *(ctypes.byref(self._instance), ctypes.byref(self._error)),
        )

    def call(self, export: ExportIndex, args: int, count: int) -> None:
        """Begin a call that has one result. The cells must last until it ends."""
        self._function = capi.wasmtime_component_func_t()
        function = ctypes.byref(self._function)
        found = capi.wasmtime_component_instance_get_func(
            ctypes.byref(self._instance), self._context, export.ptr(), function
        )
        assert found
        self._future = capi.wasmtime_component_func_call_async(
            *(function, self._context, ctypes.cast(args or self.result, _Cell), count),
            *(ctypes.byref(self._result), 1, ctypes.byref(self._error)),
        )

    def resume(self, result: int | None) -> None:
        """Give the parked host call a copy of its result. Nothing runs until `poll`."""
        if result is not None:
            capi.wasmtime_component_val_clone(
                ctypes.cast(result, _Cell), ctypes.cast(self._host_result, _Cell)
            )
        self._free_host_call()
        self._unpark()

    def wrap(self, handle: int) -> int:
        """Converts our handle to a wasmtime resource for a cell. Call it only while parked."""
        hosted = capi.wasmtime_component_resource_host_new(True, handle, _HOSTED)
        wrapped = _Resource()
        failure = capi.wasmtime_component_resource_host_to_any(
            ctypes.cast(self._caller, _Context), hosted, ctypes.byref(wrapped)
        )
        capi.wasmtime_component_resource_host_delete(hosted)
        _check(failure)
        self._wrapped.append(wrapped)
        return ctypes.addressof(wrapped.contents)

    def unwrap(self, wrapped: int) -> int:
        """Converts a cell's resource to our handle, and ends a borrow.

        Call it only while parked.
        """
        hosted = ctypes.POINTER(capi.wasmtime_component_resource_host_t)()
        _check(
            capi.wasmtime_component_resource_any_to_host(
                *(ctypes.cast(self._caller, _Context), ctypes.cast(wrapped, _Resource)),
                ctypes.byref(hosted),
            )
        )
        handle = int(capi.wasmtime_component_resource_host_rep(hosted))
        capi.wasmtime_component_resource_host_delete(hosted)
        return handle

    def poll(self) -> PollResult:
        faults = resource.getrusage(_THIS_THREAD).ru_minflt
        try:
            return super().poll()
        finally:
            faults = resource.getrusage(_THIS_THREAD).ru_minflt - faults
            self.touched_bytes += faults * resource.getpagesize()

    def _free_host_call(self) -> None:
        args = self._args
        self._args = ()
        for value in args:
            capi.wasmtime_component_val_delete(ctypes.byref(value))
        while self._wrapped:
            capi.wasmtime_component_resource_any_delete(self._wrapped.pop())

    def _release(self) -> None:
        self._free_host_call()
        capi.wasmtime_component_val_delete(ctypes.byref(self._result))
        ctypes.memset(self.result, 0, CELL)  # so that closing twice frees nothing twice
