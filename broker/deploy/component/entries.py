"""From the component entries of a manifest to functions, and then to their code.

Compiling and building block for seconds, so all of this belongs on a thread.
"""

import hashlib
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

import msgspec

from broker.catalog.definitions import Code, Component, Function
from broker.deploy.component import python_build
from broker.deploy.component.imports import Callables, Imports
from broker.deploy.component.signatures import give_signature, named_types, read_library, unfit
from broker.deploy.manifest import access, flow_control
from broker.deploy.manifest.reader import ComponentEntry, Entry, Manifest, parse_function_name
from broker.deploy.manifest.tables import DeployError
from sandbox.component import compiler
from sandbox.component.shape import Interface, Shape
from sandbox.engine.resources import Shortage
from stele_core.text import suggest

MAX_SIZE = 256 << 20
PIECE = 256 << 10  # Redis serves nobody else while it copies one


class Unit:
    """One entry's file. A Python module is built only when its code is wanted."""

    def __init__(self, entry: ComponentEntry, folder: Path) -> None:
        self.entry, self._folder, self._file = entry, folder, folder / entry.path
        self.warnings: list[str] = []
        self.entries: list[Entry] = []
        _check_file(self._file, folder)
        if entry.wit is None:
            self._wasm, self._shape = _load(_as_component(self._file), self._file)
            exports = self._shape.exports
        else:
            library = self._library = read_library(folder / entry.wit)
            name = self._exported = python_build.interface_of(self._file, library)
            exports = {name: Interface(library.signatures(name), named_types(library, name), [])}
        for name, interface in exports.items():
            self._read_export(name, interface)
        if not self.entries:
            raise ValueError(
                "\n".join([f"{self._file} exports nothing that can be deployed.", *self.warnings])
                if self.warnings
                else f"{self._file} exports no functions. Export an interface from its world."
            )

    def link(self, callables: Callables, problems: list[str]) -> dict[str, bytes]:
        """Give its functions their code. Returns the pieces to store, by digest."""
        entry = self.entry
        if entry.template.kind not in ("activity", "workflow"):
            return {}  # the file only gave signatures
        if entry.wit is not None:
            # An activity cannot use stubs, so one that comes or goes must not rebuild it.
            stubs = callables.stubs if entry.template.kind == "workflow" else set()
            variables = _variables_of(entry.template)
            built = python_build.build(
                self._file, self._folder, self._library, self._exported, stubs, variables
            )
            self._wasm, self._shape = _load(built, self._file)
        imports = Imports(entry, self._shape.imports, callables)
        problems += imports.problems
        pieces = [self._wasm[at : at + PIECE] for at in range(0, len(self._wasm), PIECE)]
        digests = [hashlib.sha256(piece).hexdigest() for piece in pieces]
        code = Code(
            entry=entry.path,
            files={str(number): digest for number, digest in enumerate(digests)},
            interfaces=imports.bindings,
            component=Component(
                digest=compiler.digest_of(self._wasm),
                with_json=imports.with_json,
                muted=entry.muted,
            ),
        )
        for exported in self.entries:
            exported.function.code = code
        return dict(zip(digests, pieces, strict=True))

    def _read_export(self, name: str, interface: Interface | None) -> None:
        if name == "exports" or name.startswith("wasi:"):
            return  # what componentize-py and Go's toolchain add for themselves
        if interface is None or ":" not in name:
            self._skip(name, "It is not in a named interface. Move it into one.")
            return
        for short, signature in interface.functions.items():
            if reason := unfit(full := f"{name}.{short}", signature):
                self._skip(full, reason)
                continue
            function = msgspec.structs.replace(self.entry.template, name=full)
            give_signature(function, signature)
            try:
                parse_function_name(full)
            except ValueError as error:
                raise ValueError(f"It exports {full}. {error}") from None
            if short.endswith("-cancellable"):
                if function.kind != "workflow":
                    raise ValueError(
                        f"It exports {full}, and only a workflow's name may end in -cancellable. "
                        "Drop the suffix."
                    )
                function.on_cancel = function.on_cancel or "stop"
            self.entries.append(Entry(function, self.entry.place, None, None, interface.types))

    def _skip(self, name: str, reason: str) -> None:
        self.warnings.append(f"{self._file}: Skipped {name}. {reason}")


class ComponentBuilder:
    def __init__(self, manifest: Manifest) -> None:
        self._units: list[Unit] = []
        problems = []
        for declared in manifest.components:
            try:
                self._units.append(Unit(declared, manifest.folder))
            except ValueError as error:
                problems.append(f"{declared.place}: {error}")
        for unit in self._units:
            if problem := flow_control.missing_key([entry.function for entry in unit.entries]):
                problems.append(f"{unit.entry.place}: exec.limit_key: {problem}")
        self.entries = [entry for unit in self._units for entry in unit.entries]
        self.warnings = [warning for unit in self._units for warning in unit.warnings]
        for declared in manifest.components:
            self.warnings += [f"{declared.place}: {it}" for it in access.doubts(declared.template)]
        places = {entry.function.name: entry.place for entry in manifest.entries}
        for entry in self.entries:
            if earlier := places.get(name := entry.function.name):
                problems.append(f"{entry.place}: It exports {name}, as does {earlier}. Keep one.")
            places[name] = entry.place
        if problems:
            raise DeployError(problems)

    def link(self, callable: Mapping[str, Function], problems: list[str]) -> dict[str, bytes]:
        if not self._units:
            return {}
        callables = Callables(callable.values())
        pieces: dict[str, bytes] = {}
        for unit in self._units:
            try:
                pieces |= unit.link(callables, problems)
            except ValueError as error:
                problems.append(f"{unit.entry.place}: {error}")
        return pieces


def _variables_of(function: Function) -> list[str]:
    """Returns the names of the environment variables that a function's runs are given."""
    if function.kind != "activity":
        return []
    return [*function.env, *function.secrets, "STELE_EXECUTION_ID", "STELE_ATTEMPT"]


def _check_file(file: Path, folder: Path) -> None:
    if not file.resolve().is_relative_to(folder.resolve()):
        raise ValueError(f"{file} leads outside {folder}. Move it inside.")
    if not file.is_file():
        near = [other.name for other in file.parent.glob(f"*{file.suffix}")]
        hint = suggest(file.name, near) or " Build it first, or correct the location."
        raise ValueError(f"There is no file {file}.{hint}")
    if (size := file.stat().st_size) > MAX_SIZE:
        raise ValueError(
            f"{file} is {size:,} bytes, and the limit is {MAX_SIZE >> 20} MiB. "
            "Build it for release, without debug information."
        )


def _as_component(file: Path) -> bytes:
    try:
        wasm = file.read_bytes()
    except OSError as error:
        raise ValueError(f"{file} cannot be read: {error.strerror}.") from None
    if wasm.startswith(compiler.HEADER):
        return wasm
    if not wasm.startswith(compiler.CORE_HEADER):
        raise ValueError(f"{file} is not WebAssembly. Give a built component, or a .py file.")
    mend = "Wrap it with `wasm-tools component new`"
    if (tool := shutil.which("wasm-tools")) is None:
        raise ValueError(f"{file} is a core module, not a component. {mend}, or put that on PATH.")
    done = subprocess.run([tool, "component", "new", file.resolve()], capture_output=True)
    if done.returncode:
        cause = compiler.root_cause(done.stderr.decode(errors="replace") or "it gave no reason")
        raise ValueError(
            f"{file} is a core module that cannot be made a component: {cause}. "
            f"{mend} and the adapter that it needs."
        )
    return done.stdout


def _load(wasm: bytes, file: Path) -> tuple[bytes, Shape]:
    try:
        return wasm, Shape(compiler.compile(wasm))
    except Shortage as shortage:
        raise ValueError(
            f"{file} cannot be compiled here: {shortage}. Free some memory, or raise `ulimit -v`."
        ) from None
    except compiler.Invalid as invalid:
        cut_short = "end-of-file" in str(invalid) or "out of bounds" in str(invalid)
        mend = (
            "It may have been cut short, so copy or build it again."
            if cut_short
            else "Build it for WASI 0.2, with no threads, async functions, streams or maps."
        )
        raise ValueError(f"{file} is not a component that can run: {invalid}. {mend}") from None
