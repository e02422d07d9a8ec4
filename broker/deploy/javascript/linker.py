"""Follows a module's imports, so that a deployment holds every file and is known to link.

QuickJS itself does the parsing and the linking. None of the user's code runs. A program
that imports packages is then replaced by one bundle.
"""

import hashlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable

import msgspec

from broker.catalog.definitions import Function
from broker.deploy.javascript import bundler, pruning
from broker.deploy.javascript.sources import LinkError, Sources
from broker.deploy.javascript.tokens import tokenize
from broker.types.names import camel, parse_name
from broker.types.wit.extensions import EXT, SCHEDULE, STUB
from sandbox.guest import Faulted, Trapped
from sandbox.js import source_maps, typescript
from sandbox.js.program import BUILT_IN, PURE_GLOBALS, Bindings, Program, Runtime, is_relative
from sandbox.js.source_maps import SourceMap
from sandbox.loader import Sandbox
from stele_core.text import quote, suggest

# The root imports a module that throws, and then the entry. All are linked before any runs.
_ROOT = "check:root"
_HALT = "check:halt"
_ENTRY = "check:entry"
_PACKAGE = "check:packages of "  # and a path: stands in for the packages that the file imports
_PACKAGE_SPECIFIER = re.compile(r"(@[\w.-]+/)?\w[\w.-]*(/[^:\0]*)?")
_NODE_MODULE = re.compile(
    r"node:.*|(assert|buffer|child_process|crypto|dns|events|fs|https?|module|net|os|path|process"
    r"|querystring|readline|stream|timers|tls|url|util|vm|worker_threads|zlib)(/.*)?"
)
_NO_EXPORT = re.compile(r"Could not find export '(.*)' in module '(.*)'")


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
    """Adds a program's files and source maps to `sources` by digest. Returns path -> digest."""
    digests = {}
    maps = {path + source_maps.SUFFIX: text for path, text in program.source_maps.items()}
    for path, text in {**program.files, **maps}.items():
        digests[path] = hashlib.sha256(text.encode()).hexdigest()
        sources[digests[path]] = text.encode()
    return digests


def _package_stand_in(importer: str) -> str:
    """Returns a module that exports every name in a file's import statements."""
    clauses = re.findall(r"\b(?:import|export)\s*[\w$]*[\s,]*\{([^{}]*)\}\s*from", importer)
    names = {"default", *re.findall(r"[A-Za-z_$][\w$]*", " ".join(clauses))}
    return f"const value = 0; export {{ {', '.join(f'value as {name}' for name in names)} }};"


def _printed(path: str, code: str) -> str:
    """Returns a module as the transformer prints it, with one statement to a line."""
    if path.endswith(typescript.SUFFIXES):
        return code
    try:
        return typescript.strip_types(code)
    except typescript.TypeScriptError:
        return code


class Linker:
    """Links one entry module. Afterwards, `program` holds all the code that it imports."""

    def __init__(
        self,
        runtime: Runtime,
        path: str,
        place: str,
        sources: Sources,
        available: dict[str, Bindings],
        *,
        is_app: bool = False,
    ) -> None:
        """`place` says where the entry's path was written, for errors."""
        self._sources = sources
        self._available = available
        self._files: dict[str, str] = {}
        self._interfaces: dict[str, Bindings] = {}
        self._error: LinkError | None = None
        self._importers: dict[str, list[str]] = defaultdict(list)
        self._imports: dict[str, dict[str, str]] = defaultdict(dict)  # importer, specifier -> path
        self._packages: set[tuple[str, str]] = set()  # importers and specifiers
        self._is_bundled = False
        self._root = ""
        self.paths: list[str] = []  # of the app's own files that the entry imports
        self._files[path] = sources.read(path, place)
        self.program = Program(runtime, path, self._files, 0, self._interfaces, is_app=is_app)

    async def link(self, sandbox: Sandbox) -> bool:
        """Returns whether the entry has a default export."""
        has_default = await self._check(sandbox, f'import _ from "{_ENTRY}";') is None
        if not has_default:
            await self._require_linkable(sandbox)
        self.paths = sorted(self._files)
        if self.program.runtime == "workflow" and (self._packages or "stele" in self._importers):
            self._prune()
        if self._packages:
            return await self._bundle(sandbox)
        maps = {}
        for path, code in self._files.items():
            if source_map := self._sources.source_map(path, code):
                maps[path] = msgspec.json.encode(source_map).decode()
            self._files[path] = self._without_aliases(path, code)
        self.program.source_maps = maps
        return has_default

    def _prune(self) -> None:
        printed = {path: _printed(path, code) for path, code in self._files.items()}
        files, kept = pruning.prune(self.program.entry, printed, self._imports)
        self._files.clear()
        self._files.update(files)
        self._packages &= kept

    async def _bundle(self, sandbox: Sandbox) -> bool:
        """Replaces the files with their bundle. Returns whether it has a default export."""
        program = self.program
        sources = self._sources
        modules = {
            path: bundler.Module(
                code, self._imports[path], sources.source_map(path, code), sources.written[path]
            )
            for path, code in self._files.items()
        }
        supplied = {*program.built_in, *self._importers} - {*self.paths}
        external = sorted(name for name in supplied if ":" not in name)
        has_env = program.runtime in ("activity", "webhook")
        prelude = "" if has_env or program.is_app else f'import "{PURE_GLOBALS}";'
        request = bundler.Request(program.entry, modules, external, has_env, prelude)
        bundle = await sources.bundle(request)
        self._files.clear()
        self._files[program.entry] = bundle.code
        self._is_bundled = True
        self._packages.clear()
        program.source_maps = {
            program.entry: msgspec.json.encode(bundle.map, order="deterministic").decode()
        }
        # Parsing a bundle is slow, and the deploy goes on to evaluate an app's.
        if not program.is_app:
            await self._require_linkable(sandbox)
        return "default" in bundle.exports

    def _without_aliases(self, path: str, code: str) -> str:
        """Makes each import of a tsconfig.json alias relative, as workers know no aliases."""
        aliases = {name: to for name, to in self._imports[path].items() if not is_relative(name)}
        tokens = tokenize(code) if aliases else []
        for index in reversed(range(1, len(tokens))):
            token = tokens[index]
            keyword = tokens[index - (2 if tokens[index - 1].text == "(" else 1)].text
            target = aliases.get(token.text[1:-1]) if token.kind == "string" else None
            if target and keyword in ("from", "import"):
                relative = "./" + "../" * path.count("/") + target
                literal = msgspec.json.encode(relative).decode()
                code = code[: token.start] + literal + code[token.end :]
        return code

    async def _require_linkable(self, sandbox: Sandbox) -> None:
        if problem := await self._check(sandbox, f'import "{_ENTRY}";'):
            raise problem

    async def _check(self, sandbox: Sandbox, statement: str) -> LinkError | None:
        self._root = f'import "{_HALT}"; {statement}'
        self._error = None
        guest_result = await sandbox.check(self.program.script, self, _ROOT)
        assert isinstance(guest_result, Faulted | Trapped)
        if isinstance(guest_result, Faulted) and guest_result.load_error == _HALT:
            return None
        missing = _NO_EXPORT.search(guest_result.reason)
        if missing and self._packages and self._may_export_anything(missing[2]):
            return self._error  # it may come from a package, so the bundler decides
        return self._error or LinkError(self._explain(guest_result))

    def _may_export_anything(self, module: str) -> bool:
        return module.startswith(_PACKAGE) or any(
            path.startswith(module) and re.search(r"export\s*\*", code)
            for path, code in self._files.items()
        )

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
        if name.startswith(_PACKAGE):
            return _package_stand_in(self._files[name.removeprefix(_PACKAGE)])
        if name in self._files and not self._is_bundled:
            return f"{self._files[name]}\n{self._dynamic_imports(name)}"
        return own.get(name) or self.program.source(name)

    def _dynamic_imports(self, path: str) -> str:
        """Returns a static import for each `import("…")` of a file or a package that exists."""
        code = self._files[path]
        if not re.search(r"""\bimport\s*\(\s*["']""", code):
            return ""
        return "".join(
            f";import {msgspec.json.encode(specifier).decode()};"
            for specifier in pruning.dynamic_imports(tokenize(code))
            if self._find_file(path, specifier) or self._is_installed(path, specifier)
        )

    def _find_file(self, importer: str, specifier: str) -> str | None:
        """Returns the file of the app that an import means, if there is one."""
        if is_relative(specifier):
            paths = self.program.candidates(importer, specifier)
        elif ":" in specifier or self.program.resolve(importer, specifier):
            return None
        else:
            targets = self._sources.aliases.targets(specifier)
            paths = [path for to in targets for path in self.program.candidates("", f"./{to}")]
        return next((path for path in paths if (self._sources.folder / path).is_file()), None)

    def _is_installed(self, importer: str, specifier: str) -> bool:
        if not _PACKAGE_SPECIFIER.fullmatch(specifier) or self._is_bundled:
            return False
        folder = self._sources.folder / posixpath.dirname(importer)
        return bundler.find_package(folder, specifier) is not None

    def _follow(self, importer: str, specifier: str) -> str:
        place = self._sources.place(importer, rf"""["']{re.escape(specifier)}["']""")
        path = self._find_file(importer, specifier)
        if path or is_relative(specifier):
            path = path or self.program.candidates(importer, specifier)[0]
            self._files[path] = self._sources.read(path, place)
            self._imports[importer][specifier] = path
            return path
        runtime = self.program.runtime
        bindings = self._available.get(specifier, {})
        if runtime == "webhook" and {how for how, _ in bindings.values()} - {"call", "schedule"}:
            raise LinkError(f"{place}: A webhook has no join sets or stubs. Call a workflow.")
        if runtime in ("workflow", "webhook") and bindings:
            self._interfaces[specifier] = self._available[specifier]
        if name := self.program.resolve(importer, specifier):
            return name
        if self._is_installed(importer, specifier):
            self._packages.add((importer, specifier))
            return _PACKAGE + importer
        raise LinkError(f"{place}: Cannot import {quote(specifier)}. {self._advice(specifier)}")

    def _advice(self, specifier: str) -> str:
        """Says what to do about an import that means nothing."""
        runtime = self.program.runtime
        if _NODE_MODULE.fullmatch(specifier):
            advice = "The sandbox is not Node. Use a web API, or a package that runs in browsers."
        elif specifier == "stele":
            advice = "Only stele.app.ts and the files that it imports can."
        elif _PACKAGE_SPECIFIER.fullmatch(specifier):
            advice = (
                f"Run `npm install {bundler.package_name(specifier)}` in {self._sources.folder}. "
                "If it is a file of the app, start its path with ./."
            )
        elif not re.match(r"(?!https?:)[\w-]+:", specifier):
            advice = "Import a file of the app (./like-this.js), a tsconfig.json path or a package."
        elif self.program.is_app:
            advice = 'To call a function of a manifest, import { call } from "stele".'
        elif runtime == "activity":
            advice = "An activity cannot call functions. Call it from a workflow."
        elif runtime == "handler":
            advice = "A handler calls functions with ctx.call, and lists them under calls."
        else:
            hint = suggest(specifier, [*self._available, *BUILT_IN[runtime]])
            hint = hint or " Declare one, or deploy its app first."
            advice = f"No function has that interface.{hint}"
        return advice

    def _explain(self, guest_result: Faulted | Trapped) -> str:
        reason = guest_result.reason
        if isinstance(guest_result, Faulted) and guest_result.load_error is not None:
            reason = guest_result.load_error
        if missing := _NO_EXPORT.search(reason):
            return self._explain_missing_export(*missing.groups())
        stack = guest_result.stack if isinstance(guest_result, Faulted) else ""
        at = re.search(r"at (.+?):(\d+):(\d+)", stack)
        if not (at and at[1] in self._files):
            entry = self._sources.folder / self.program.entry
            return f"{entry}: {reason.rstrip('.')}. Correct the code."
        path = at[1]
        line = int(at[2])
        code = self._files[path]
        is_decorated = re.search(r"(?:^|\s)@[\w$(]", "".join(code.split("\n")[line - 1 : line]))
        if self._is_bundled:
            source_map: SourceMap | None = source_maps.decode(self.program.source_maps[path])
        else:
            source_map = self._sources.source_map(path, code)
        if source_map and (place := source_map.find(line, int(at[3]))):
            path, line, _ = place
        advice = "Correct the code."
        if is_decorated:
            reason = "The sandbox cannot run decorators"
            advice = "Call the decorator as a function."
        return f"{self._sources.folder / path}:{line}: {reason.rstrip('.')}. {advice}"

    def _explain_missing_export(self, export: str, module: str) -> str:
        # QuickJS cuts long names short.
        module = next((name for name in self._importers if name.startswith(module)), module)
        word = rf"\b{re.escape(export)}\b" if export != "default" else r"\bimport\s+\w"
        importers = self._importers[module] or [self.program.entry]
        mentioning = (path for path in importers if re.search(word, self._files[path]))
        importer = next(mentioning, importers[0])
        if module in self._interfaces:
            exports = list(self._interfaces[module])
        else:
            exports = re.findall(r"\w+", self.program.source(module) or "")
        hint = suggest(export, set(exports) - {export}) or " Export it, or correct the import."
        return f"{self._sources.place(importer, word)}: {module} exports no {export}.{hint}"
