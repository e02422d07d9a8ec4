"""Turns a manifest's component entries into functions, and builds and links their code.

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
from broker.deploy.component.imports import CallableInterfaces, ImportCheck
from broker.deploy.component.signatures import named_types, read_library, set_signature, skip_reason
from broker.deploy.manifest import access, flow_control
from broker.deploy.manifest.reader import ComponentEntry, Entry, Manifest, parse_function_name
from broker.deploy.manifest.tables import DeployError
from sandbox.component import compiler
from sandbox.component.shape import Interface, Shape
from sandbox.engine.shortage import Shortage
from stele_core.text import suggest

MAX_SIZE = 256 << 20
CHUNK_SIZE = 256 << 10  # small, since Redis blocks while it copies a value


class ComponentSource:
    """The .wasm or .py file of one manifest entry, and the functions that it exports.

    A Python module is not built until `link`.
    """

    def __init__(self, entry: ComponentEntry, folder: Path) -> None:
        self.entry = entry
        self._folder = folder
        self._file = folder / entry.path
        self.warnings: list[str] = []
        self.entries: list[Entry] = []
        _check_file(self._file, folder)
        if entry.wit is None:
            self._wasm, self._shape = _load(_as_component(self._file), self._file)
            exports = self._shape.exports
        else:
            library = read_library(folder / entry.wit)
            self._library = library
            name = python_build.interface_of(self._file, library)
            self._exported = name
            exports = {name: Interface(library.signatures(name), named_types(library, name), [])}
        for name, interface in exports.items():
            self._read_export(name, interface)
        if not self.entries and self.warnings:
            problem = f"{self._file} exports nothing that can be deployed."
            raise ValueError("\n".join([problem, *self.warnings]))
        if not self.entries:
            raise ValueError(
                f"{self._file} exports no functions. Export an interface from its world."
            )

    def link(self, callables: CallableInterfaces, problems: list[str]) -> dict[str, bytes]:
        """Sets the code of each exported function. Returns the chunks to store, by digest."""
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
        imports = ImportCheck(entry, self._shape.imports, callables)
        problems += imports.problems
        chunks = [self._wasm[at : at + CHUNK_SIZE] for at in range(0, len(self._wasm), CHUNK_SIZE)]
        digests = [hashlib.sha256(chunk).hexdigest() for chunk in chunks]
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
        return dict(zip(digests, chunks, strict=True))

    def _read_export(self, name: str, interface: Interface | None) -> None:
        if name == "exports" or name.startswith("wasi:"):
            return  # componentize-py and Go's toolchain add these for their own use
        if interface is None or ":" not in name:
            self._skip(name, "It is not in a named interface. Move it into one.")
            return
        for short, signature in interface.functions.items():
            full = f"{name}.{short}"
            if reason := skip_reason(full, signature):
                self._skip(full, reason)
                continue
            function = msgspec.structs.replace(self.entry.template, name=full)
            set_signature(function, signature)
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
    """Reads the exports of every component in a manifest, and later links their imports."""

    def __init__(self, manifest: Manifest) -> None:
        self._sources: list[ComponentSource] = []
        problems = []
        for declared in manifest.components:
            try:
                self._sources.append(ComponentSource(declared, manifest.folder))
            except ValueError as error:
                problems.append(f"{declared.place}: {error}")
        for source in self._sources:
            if problem := flow_control.missing_key([entry.function for entry in source.entries]):
                problems.append(f"{source.entry.place}: exec.limit_key: {problem}")
        self.entries = [entry for source in self._sources for entry in source.entries]
        self.warnings = [warning for source in self._sources for warning in source.warnings]
        for declared in manifest.components:
            self.warnings += [
                f"{declared.place}: {warning}"
                for warning in access.find_warnings(declared.template)
            ]
        places = {entry.function.name: entry.place for entry in manifest.entries}
        for entry in self.entries:
            name = entry.function.name
            if earlier := places.get(name):
                problems.append(f"{entry.place}: It exports {name}, as does {earlier}. Keep one.")
            places[name] = entry.place
        if problems:
            raise DeployError(problems)

    def link(
        self, callable_functions: Mapping[str, Function], problems: list[str]
    ) -> dict[str, bytes]:
        """Links each component, adding to `problems`. Returns the chunks to store, by digest."""
        if not self._sources:
            return {}
        callables = CallableInterfaces(callable_functions.values())
        chunks: dict[str, bytes] = {}
        for source in self._sources:
            try:
                chunks |= source.link(callables, problems)
            except ValueError as error:
                problems.append(f"{source.entry.place}: {error}")
        return chunks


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
    """Reads a .wasm file, and wraps it as a component if it is a core module."""
    try:
        wasm = file.read_bytes()
    except OSError as error:
        raise ValueError(f"{file} cannot be read: {error.strerror}.") from None
    if wasm.startswith(compiler.HEADER):
        return wasm
    if not wasm.startswith(compiler.CORE_HEADER):
        raise ValueError(f"{file} is not WebAssembly. Give a built component, or a .py file.")
    advice = "Wrap it with `wasm-tools component new`"
    if (tool := shutil.which("wasm-tools")) is None:
        raise ValueError(
            f"{file} is a core module, not a component. {advice}, or put that on PATH."
        )
    done = subprocess.run([tool, "component", "new", file.resolve()], capture_output=True)
    if done.returncode:
        cause = compiler.root_cause(done.stderr.decode(errors="replace") or "it gave no reason")
        raise ValueError(
            f"{file} is a core module that cannot be made a component: {cause}. "
            f"{advice} and the adapter that it needs."
        )
    return done.stdout


def _load(wasm: bytes, file: Path) -> tuple[bytes, Shape]:
    try:
        return wasm, Shape(compiler.compile(wasm))
    except Shortage as shortage:
        raise ValueError(
            f"{file} cannot be compiled here: {shortage}. Free some memory, or raise `ulimit -v`."
        ) from None
    except compiler.InvalidComponent as invalid:
        cut_short = "end-of-file" in str(invalid) or "out of bounds" in str(invalid)
        advice = (
            "It may have been cut short, so copy or build it again."
            if cut_short
            else "Build it for WASI 0.2, with no threads, async functions, streams or maps."
        )
        raise ValueError(f"{file} is not a component that can run: {invalid}. {advice}") from None
