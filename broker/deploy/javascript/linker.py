"""Follows a module's imports, so that a deployment holds every file and is known to link.

QuickJS itself does the parsing and the linking. None of the user's code runs.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from broker.catalog.definitions import Function
from broker.deploy.manifest.tables import read_text
from broker.types.names import camel, parse_name
from broker.types.wit.extensions import EXT, SCHEDULE, STUB
from sandbox.guest import Faulted, Trapped
from sandbox.js import typescript
from sandbox.js.program import BUILT_IN, Bindings, Program, Runtime, is_relative
from sandbox.loader import Sandbox
from stele_core.text import quote, suggest

# The root imports a module that throws, and then the entry. All are linked before any runs.
_ROOT = "check:root"
_HALT = "check:halt"
_ENTRY = "check:entry"
_SUFFIXES = (".js", ".mjs", *typescript.SUFFIXES)
_NO_EXPORT = re.compile(r"Could not find export '(.*)' in module '(.*)'")


class LinkError(Exception):
    """A module cannot be read or linked. The message names the file and the remedy."""


def interfaces_of(functions: Iterable[Function]) -> dict[str, Bindings]:
    """Returns the importable modules, by specifier, through which a workflow calls functions."""
    found: dict[str, Bindings] = defaultdict(dict)
    for function in functions:
        if not (name := parse_name(function.name)):
            continue
        export = camel(name.function)
        target = function.name
        found[name.specifier()][export] = "call", target
        found[name.specifier(EXT)] |= {
            f"{export}Submit": ("submit", target),
            f"{export}AwaitNext": ("await_next", target),
            f"{export}Get": ("get", target),
            f"{export}Invoke": ("invoke", target),
        }
        if function.kind == "stub":
            found[name.specifier(STUB)][f"{export}Stub"] = "stub", target
        else:
            found[name.specifier(SCHEDULE)][f"{export}Schedule"] = "schedule", target
    return dict(found)


def add_sources(program: Program, sources: dict[str, bytes]) -> dict[str, str]:
    """Adds a program's files to `sources` by digest. Returns their digests by path."""
    digests = {}
    for path, text in program.files.items():
        digests[path] = hashlib.sha256(text.encode()).hexdigest()
        sources[digests[path]] = text.encode()
    return digests


class Sources:
    """Reads and caches an app's files, both as written and with TypeScript's types stripped."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.written: dict[str, str] = {}
        self.javascript: dict[str, str] = {}

    def read(self, path: str, wanted_at: str) -> str:
        if path in self.javascript:
            return self.javascript[path]
        file = self.folder / path
        if "\0" in path or not file.resolve().is_relative_to(self.folder.resolve()):
            raise LinkError(f"{wanted_at}: {quote(path)} is outside {self.folder}. Move it inside.")
        if not file.is_file():
            near = [other.name for other in file.parent.glob("*") if other.suffix in _SUFFIXES]
            hint = suggest(file.name, near) or " Give its exact name, with the extension."
            raise LinkError(f"{wanted_at}: There is no file {file}.{hint}")
        if file.suffix not in _SUFFIXES:
            raise LinkError(f"{wanted_at}: {file} must end in one of {', '.join(_SUFFIXES)}.")
        try:
            text = read_text(file)
            self.written[path] = text
        except ValueError as error:
            raise LinkError(f"{file} {error}") from None
        if "\0" in text:
            raise LinkError(f"{file} holds a NUL byte. Save it as UTF-8, and write NUL as \\0.")
        try:
            if file.suffix in typescript.SUFFIXES:
                text = typescript.strip_types(text)
        except typescript.TypeScriptError as error:
            raise LinkError(f"{file}:{error.line}: {error.reason}. Correct the syntax.") from None
        self.javascript[path] = text
        return text

    def add_inline(self, function: str, content: str) -> str:
        path = f"(content of {function.replace('/', ' ')})"
        self.written[path] = content
        self.javascript[path] = content
        return path

    def place(self, path: str, pattern: str) -> str:
        """Returns `file:line` for the first match of a pattern, to use in an error."""
        text = self.written[path]
        match = re.search(pattern, text)
        line = f":{text.count(chr(10), 0, match.start()) + 1}" if match else ""
        return f"{self.folder / path}{line}"


class Linker:
    """Links one entry module. Afterwards, `program` holds every file that it imports."""

    def __init__(
        self,
        runtime: Runtime,
        path: str,
        place: str,
        sources: Sources,
        available: dict[str, Bindings],
    ) -> None:
        """`place` says where the entry's path was written, for errors."""
        self._sources = sources
        self._available = available
        self._files: dict[str, str] = {}
        self._interfaces: dict[str, Bindings] = {}
        self._error: LinkError | None = None
        self._importers: dict[str, list[str]] = defaultdict(list)
        self._root = ""
        self._files[path] = sources.read(path, place)
        self.program = Program(runtime, path, self._files, 0, self._interfaces)

    async def link(self, sandbox: Sandbox) -> bool:
        """Returns whether the entry has a default export."""
        if await self._check(sandbox, f'import _ from "{_ENTRY}";') is None:
            return True
        if problem := await self._check(sandbox, f'import "{_ENTRY}";'):
            raise problem
        return False

    async def _check(self, sandbox: Sandbox, statement: str) -> LinkError | None:
        self._root = f'import "{_HALT}"; {statement}'
        self._error = None
        guest_result = await sandbox.check(self.program.runtime, self, _ROOT)
        assert isinstance(guest_result, Faulted | Trapped)
        if isinstance(guest_result, Faulted) and guest_result.load_error == _HALT:
            return None
        return self._error or LinkError(self._explain(guest_result))

    def resolve(self, importer: str, specifier: str) -> str | None:
        if importer == _ROOT:
            return self.program.entry if specifier == _ENTRY else specifier
        if importer not in self._files:
            return self.program.resolve(importer, specifier)
        try:
            name = self._follow(importer, specifier)
        except LinkError as error:
            self._error = self._error or error
            return None
        self._importers[name].append(importer)
        return name

    def source(self, name: str) -> str | None:
        own = {_ROOT: self._root, _HALT: f'throw "{_HALT}";'}
        return own.get(name) or self.program.source(name)

    def _follow(self, importer: str, specifier: str) -> str:
        place = self._sources.place(importer, rf"""["']{re.escape(specifier)}["']""")
        if is_relative(specifier):
            paths = self.program.candidates(importer, specifier)
            path = next(
                (candidate for candidate in paths if (self._sources.folder / candidate).is_file()),
                paths[0],
            )
            self._files[path] = self._sources.read(path, place)
            return path
        runtime = self.program.runtime
        bindings = self._available.get(specifier, {})
        if runtime == "webhook" and {how for how, _ in bindings.values()} - {"call", "schedule"}:
            raise LinkError(f"{place}: A webhook has no join sets or stubs. Call a workflow.")
        if runtime in ("workflow", "webhook") and bindings:
            self._interfaces[specifier] = self._available[specifier]
        if name := self.program.resolve(importer, specifier):
            return name
        if not re.match(r"(?!node:|https?:)[\w-]+:", specifier):
            advice = (
                "Only files of the app (./like-this.js) can be imported, so bundle packages in."
            )
        elif runtime == "activity":
            advice = "An activity cannot call functions. Call it from a workflow."
        elif runtime == "handler":
            advice = "A handler calls functions with ctx.call, and lists them under calls."
        else:
            hint = suggest(specifier, [*self._available, *BUILT_IN[runtime]])
            advice = (
                f"No function has that interface.{hint or ' Declare one, or deploy its app first.'}"
            )
        raise LinkError(f"{place}: Cannot import {quote(specifier)}. {advice}")

    def _explain(self, guest_result: Faulted | Trapped) -> str:
        reason = guest_result.reason
        if isinstance(guest_result, Faulted) and guest_result.load_error is not None:
            reason = guest_result.load_error
        if missing := _NO_EXPORT.search(reason):
            return self._explain_missing_export(*missing.groups())
        at = (
            re.search(r"at (.+?):(\d+)", guest_result.stack)
            if isinstance(guest_result, Faulted)
            else None
        )
        path = at[1] if at and at[1] in self._files else self.program.entry
        # Stripping types moves lines, so a TypeScript file's number would mislead.
        line = f":{at[2]}" if at and not path.endswith(typescript.SUFFIXES) else ""
        return f"{self._sources.folder / path}{line}: {reason.rstrip('.')}. Correct the code."

    def _explain_missing_export(self, export: str, module: str) -> str:
        # QuickJS cuts long names short.
        module = next((name for name in self._importers if name.startswith(module)), module)
        word = rf"\b{re.escape(export)}\b" if export != "default" else r"\bimport\s+\w"
        importers = self._importers[module] or [self.program.entry]
        importer = next((p for p in importers if re.search(word, self._files[p])), importers[0])
        if module in self._interfaces:
            exports = list(self._interfaces[module])
        else:
            exports = re.findall(r"\w+", self.program.source(module) or "")
        hint = suggest(export, set(exports) - {export}) or " Export it, or correct the import."
        return f"{self._sources.place(importer, word)}: {module} exports no {export}.{hint}"
