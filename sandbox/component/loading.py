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
    """A compiled component whose every import parks, whichever WASI 0.2 it was built for."""

    def __init__(self, component: Component) -> None:
        self.component, self.shape = component, Shape(component)
        self.imports = {name: it for name, it in self.shape.imports.items() if it}
        self.linker = link(
            {name: (it.resources, it.functions) for name, it in self.imports.items()}
        )


class LoadedComponent:
    """One function of a component. Each run has a new instance."""

    def __init__(
        self, name: str, program: ComponentProgram, linked: LinkedComponent, cores: Cores
    ) -> None:
        self._linked, self._cores = linked, cores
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
        linked, limit = self._linked, self._plan.program.memory_limit
        fiber = ComponentFiber(linked.component, linked.linker, limit)
        return ComponentGuest(fiber, self._plan, Deadline(seconds), self._cores)

    def trim(self, before: float) -> None:
        """It keeps no idle instances."""


class ComponentLoader:
    """The components that some loaded function still uses, by digest."""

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
                linked = self._linked[program.digest] = await asyncio.to_thread(
                    LinkedComponent, component
                )
        return LoadedComponent(name, program, linked, self._cores)


def _import(program: ComponentProgram, interface: str, function: str, own: Signature) -> Import:
    name, key = f"{interface}.{function}", f"{interface.partition('@')[0]}.{function}"
    if binding := program.interfaces.get(interface, {}).get(function):
        # Cells are read by these types, so they must be the component's own in all but `json`.
        signature = it if (it := program.with_json.get(name)) and it.fits(own) else own
        style, target = getattr(WorkflowImports, binding[0]), binding[1]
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
