"""Checks a component's imports against the host's packages and the deployed functions."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from broker.catalog.definitions import Function
from broker.deploy.component.signatures import signature_of
from broker.deploy.manifest.reader import ComponentEntry
from broker.types.names import parse_name
from broker.types.wit.extensions import extend
from broker.types.wit.library import LOG, WitLibrary, host_packages
from broker.types.wit.model import package_of
from broker.types.wit.printer import declare
from sandbox.component.python import PYTHON_HOST
from sandbox.component.shape import Interface
from sandbox.js.program import Bindings
from sandbox.types import Signature
from stele_core.text import suggest

_WASI = re.compile(r"wasi:(cli|clocks|filesystem|http|io|random|sockets)/[\w-]+(@.*)?")
_WASI_VERSION = re.compile(r"@0\.2\.\d+")


class CallableInterfaces:
    """The WIT interfaces, generated ones included, through which a workflow can call functions."""

    def __init__(self, functions: Iterable[Function]) -> None:
        self.library = WitLibrary()
        self.bindings: dict[str, Bindings] = {}
        self.stubs: set[str] = set()
        signatures: dict[str, dict[str, Signature]] = defaultdict(dict)
        for function in functions:
            if name := parse_name(function.name):
                signatures[name.specifier()][name.function] = signature_of(function)
            if function.kind == "stub":
                self.stubs.add(function.name)
        for specifier, members in signatures.items():
            original = declare(specifier, members, {})
            self.library.interfaces[specifier] = original
            self.bindings[specifier] = {
                member: ("call", f"{specifier}.{member}") for member in members
            }
            for interface, bindings in extend(original, members, self.stubs):
                self.library.interfaces[interface.name] = interface
                self.bindings[interface.name] = bindings


class ImportCheck:
    """Checks and binds the imports of one component. `bindings` is valid if `problems` is empty."""

    def __init__(
        self,
        entry: ComponentEntry,
        imports: Mapping[str, Interface | None],
        callables: CallableInterfaces,
    ) -> None:
        self._entry = entry
        self._callables = callables
        self._kind = entry.template.kind
        self.bindings: dict[str, Bindings] = {}
        self.with_json: dict[str, Signature] = {}
        self.problems: list[str] = []
        for name, interface in imports.items():
            if interface is None:
                self._refuse(f"{name}, which is not an interface. Move it into one.")
            elif name.startswith("wasi:"):
                self._check_wasi(name)
            elif name == PYTHON_HOST:
                pass  # our own adapter imports it, in every Python guest
            elif name.startswith("obelisk:") and name not in callables.bindings:
                self._check_host(name, interface)
            elif interface.functions or interface.resources:  # types alone need no binding
                self._bind(name, interface)

    def _refuse(self, what: str) -> None:
        self.problems.append(f"{self._entry.place}: It imports {what}")

    def _check_wasi(self, name: str) -> None:
        match = _WASI.fullmatch(name)
        if not match:
            self._refuse(f"{name}, which Stele does not provide. Build it without that.")
        elif not _WASI_VERSION.fullmatch(match[2] or ""):
            self._refuse(
                f"another version of WASI than 0.2. Build it for {name.split('@')[0]}@0.2."
            )
        elif self._kind == "workflow" and match[1] == "http":
            self._refuse("wasi:http, which a replay could not repeat. Do HTTP in an activity.")
        elif self._kind == "workflow" and not self._entry.stub_wasi:
            self._refuse(
                "WASI, most of which a replay could not repeat. Build it without WASI, or set "
                "stub_wasi = true to give it clocks and randomness that replay."
            )

    def _check_host(self, name: str, interface: Interface) -> None:
        package = package_of(name)
        library = self._callables.library
        advice = (
            f"Run `stele generate wit-support {self._kind} wit/deps --force`, and build it again."
        )
        unversioned = {full.partition("@")[0]: full for full in host_packages()}
        ours = unversioned.get(package.partition("@")[0])
        if ours and ours != package:
            self._refuse(f"{package}, and Stele has {ours}. {advice}")
        elif name not in library.interfaces:
            self._refuse(f"{name}, which Stele does not provide. {advice}")
        elif self._kind == "activity" and package != LOG and interface.functions:
            self._refuse(f"{name}, which only a workflow can use. Make it a [[workflow_wasm]].")
        else:
            provided = library.signatures(name)
            for function, signature in interface.functions.items():
                if function not in provided or not provided[function].fits(signature):
                    self._refuse(f"{name}.{function} as {signature}, which Stele lacks. {advice}")

    def _bind(self, name: str, interface: Interface) -> None:
        callables = self._callables
        if self._kind == "activity":
            return self._refuse(f"{name}, but an activity cannot call functions. Use a workflow.")
        if name not in callables.bindings:
            hint = suggest(name, callables.bindings) or " Declare one, or deploy its app first."
            return self._refuse(f"{name}, and no function has that interface.{hint}")
        available = callables.bindings[name]
        self.bindings[name] = {}
        for function, signature in interface.functions.items():
            if function not in available:
                hint = suggest(function, available) or " Declare it, or take it out of the WIT."
                self._refuse(f"{name}.{function}, and there is no such function.{hint}")
                continue
            actual = callables.library.signature(name, function)
            if not actual.fits(signature):
                self._refuse(
                    f"{name}.{function} as {signature}, but that is {actual}. Bring its WIT up to "
                    "date, as `stele generate wit-deps` does, and build it again."
                )
            self.bindings[name][function] = available[function]
            if "json" in actual.kinds():
                self.with_json[f"{name}.{function}"] = actual
        return None
