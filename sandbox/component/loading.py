"""Links a component once, and makes a guest of it for each run."""

import asyncio
import functools
from collections.abc import Callable
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

from wasmtime.component import Component

from sandbox.component import compiler
from sandbox.component.fiber import ComponentFiber, link
from sandbox.component.guest import CallPlan, ComponentGuest, Import
from sandbox.component.host_calls import HostError
from sandbox.component.http import HTTP
from sandbox.component.program import ComponentProgram
from sandbox.component.python import PYTHON
from sandbox.component.shape import Shape
from sandbox.component.wasi import ACTIVITY_WASI, WORKFLOW_WASI
from sandbox.component.workflow import WORKFLOW, WorkflowImports
from sandbox.engine.cores import Cores
from sandbox.guest import Deadline, Guest
from sandbox.types import Signature

_TABLES = {"activity": ACTIVITY_WASI | HTTP, "workflow": WORKFLOW_WASI}


class LinkedComponent:
    """A compiled component, and a linker made from its own list of imports.

    Linking by that list lets it use any 0.2.x version of WASI.
    """

    def __init__(self, component: Component) -> None:
        self.component = component
        self.shape = Shape(component)
        self.imports = {
            name: interface for name, interface in self.shape.imports.items() if interface
        }
        self.linker = link(
            {
                name: (interface.resources, interface.functions)
                for name, interface in self.imports.items()
            }
        )


class LoadedComponent:
    """One function of a component. Each run has a new instance."""

    def __init__(
        self, name: str, program: ComponentProgram, linked: LinkedComponent, cores: Cores
    ) -> None:
        self._linked = linked
        self._cores = cores
        interface, _, function = program.export.rpartition(".")
        exported = linked.shape.exports[interface]
        index = linked.component.get_export_index(
            function, linked.component.get_export_index(interface)
        )
        assert exported and index
        imports = [
            _import(program, interface, function, signature)
            for interface, imported in linked.imports.items()
            for function, signature in imported.functions.items()
        ]
        self._plan = CallPlan(name, program, index, exported.functions[function], imports)
        self.used = monotonic()

    def guest(self, seconds: float) -> Guest:
        self.used = monotonic()
        linked = self._linked
        limit = self._plan.program.memory_limit
        fiber = ComponentFiber(linked.component, linked.linker, limit)
        return ComponentGuest(fiber, self._plan, Deadline(seconds), self._cores)

    def trim(self, before: float) -> None:
        """Does nothing, since a component's instances are never reused."""


class ComponentLoader:
    """Compiles and links components, and shares each among the functions that it exports."""

    def __init__(self, cores: Cores) -> None:
        self._cores = cores
        self._linked: WeakValueDictionary[str, LinkedComponent] = WeakValueDictionary()
        self._linking: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def load(self, name: str, program: ComponentProgram) -> LoadedComponent:
        lock = self._linking.setdefault(program.digest, asyncio.Lock())
        async with lock:
            if (linked := self._linked.get(program.digest)) is None:
                component = await asyncio.to_thread(compiler.cached, program.digest)
                if component is None:
                    component = await asyncio.to_thread(compiler.compile, await program.read())
                linked = await asyncio.to_thread(LinkedComponent, component)
                self._linked[program.digest] = linked
        return LoadedComponent(name, program, linked, self._cores)


def _import(program: ComponentProgram, interface: str, function: str, own: Signature) -> Import:
    """Chooses the implementation of one imported function."""
    name = f"{interface}.{function}"
    key = f"{interface.partition('@')[0]}.{function}"
    if binding := program.interfaces.get(interface, {}).get(function):
        # Cells are read by these types, so they must be the component's own in all but `json`.
        with_json = program.with_json.get(name)
        signature = with_json if with_json and with_json.fits(own) else own
        style = getattr(WorkflowImports, binding[0])
        target = binding[1]
        return Import(
            name,
            signature,
            "workflow",
            lambda flow, *args: style(flow, target, own.returns, *args),
        )
    if program.runtime == "workflow" and key in WORKFLOW:
        return Import(name, own, "workflow", WORKFLOW[key])
    if key in PYTHON:
        return Import(name, own, "python", PYTHON[key])
    missing: Callable[..., Any] = functools.partial(_missing, name, program.runtime)
    return Import(name, own, "system", _TABLES[program.runtime].get(key, missing))


def _missing(name: str, runtime: str, *_: object) -> None:
    if runtime == "workflow":
        raise HostError(
            f"It called {name}, which a replay could not repeat. Wait with the engine's sleep, "
            "and do anything else in an activity."
        )
    raise HostError(f"It called {name}, which Stele lacks. An activity has no files or sockets.")
