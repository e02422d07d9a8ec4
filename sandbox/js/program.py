"""JavaScript that is ready to run: every module that it needs, and how imports find them."""

import posixpath
from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from sandbox.js.web_scripts import WEB_SCRIPTS

Runtime = Literal["activity", "workflow", "webhook", "handler"]

# How an imported function is used. Each is a key of `binders` in the runtime's script.
CallStyle = Literal["call", "submit", "await_next", "get", "invoke", "schedule", "stub"]
Bindings = dict[str, tuple[CallStyle, str]]  # export name -> (manner, function)

# The modules that each runtime supplies: which of its objects each comes from, and its exports.
BUILT_IN: dict[Runtime, dict[str, tuple[str, str]]] = {
    "activity": {},
    "workflow": {
        "obelisk:workflow@1.0.0": (
            "api",
            "executionIdCurrent, executionIdGenerate, createJoinSet, sleep, randomU64, "
            "randomU64Inclusive, randomString, getResult, stub, ChildError, JoinSetExhaustedError",
        ),
        "obelisk:workflow-dynamic@1.0.0": ("api", "call, schedule, submit"),
        "stele:process": ("process", "variables, externalTask, externalTaskSubmit"),
    },
    "webhook": {
        "obelisk:webhook@1.0.0": (
            "api",
            "executionIdCurrent, executionIdGenerate, getStatus, get, tryGet, ChildError",
        ),
        "obelisk:webhook-dynamic@1.0.0": ("api", "call, schedule"),
    },
    "handler": {"@embabel/realm-types": ("api", "defineRealm, defineHandler, defineSchedule")},
}

# What an app that declares its functions in code has instead, in every runtime.
APP_BUILT_IN = {
    "stele": (
        "api",
        "activity, workflow, webhook, call, sleep, receive, emit, setState, setTags, "
        "continueAsNew, current, CancelledError, Failed, PermanentError, Rejected, RetryAfter, "
        "ValidationError",
    )
}

DESCRIBER = "stele:app/describe"  # loaded only at a deploy, so that no image holds it
_ADAPTER = "stele:adapter"

# A bundle imports this in a runtime that lacks the web platform. Packages take these globals for
# granted, and some swallow the error: without URL, zod calls every URL invalid.
PURE_GLOBALS = "stele:pure-globals"
_PURE_SCRIPTS = {script: WEB_SCRIPTS[script] for script in ("text", "url", "clone")}


class ImageEnv(Struct, frozen=True):
    """What a module may know of `process.env` while its image is made."""

    shared: Mapping[str, str] = {}  # the variables that are the same in all of a worker's runs
    varying: Sequence[str] = ()  # the names of the others


class Program(Struct):
    """A JavaScript function's modules, its memory limit and the bindings of its imports."""

    runtime: Runtime
    entry: str
    files: Mapping[str, str]  # path -> JavaScript
    memory_limit: int
    interfaces: Mapping[str, Bindings] = {}  # import specifier -> its functions
    adapter: str = ""  # the source of the module that `wrap_entry` generates
    ignores_result: bool = False  # its type has no ok side, so it may return anything
    source_maps: Mapping[str, str] = {}  # path -> its `SourceMap` as JSON, if it was generated
    env: ImageEnv = ImageEnv()
    is_app: bool = False  # its entry is a stele.app.ts
    is_process: bool = False  # it interprets a BPMN graph

    @classmethod
    def of_process(cls, graph: str, memory_limit: int) -> "Program":
        """Returns the workflow that interprets a graph, which is given as JSON."""
        program = cls("workflow", _ADAPTER, {}, memory_limit, is_process=True)
        program.adapter = (
            f'import {{ bind }} from "stele:{program.script}";'
            f"export default bind({msgspec.json.encode(graph).decode()});"
        )
        return program

    @property
    def script(self) -> str:
        """The name of the script that supplies its runtime."""
        if self.is_process:
            return "bpmn/workflow"
        return f"app/{self.runtime}" if self.is_app else self.runtime

    @property
    def built_in(self) -> dict[str, tuple[str, str]]:
        return APP_BUILT_IN if self.is_app else BUILT_IN[self.runtime]

    def wrap_app_entry(self, adapt: Literal["bind", "describe"], settings: object) -> None:
        """As `wrap_entry`, but `adapt` is given a function that imports the entry."""
        load = f"() => import({msgspec.json.encode(f'./{self.entry}').decode()})"
        module = DESCRIBER if adapt == "describe" else f"stele:{self.script}"
        self.adapter = (
            f'import {{ {adapt} }} from "{module}";'
            f"export default await {adapt}({load}, {msgspec.json.encode(settings).decode()});"
        )
        self.entry = _ADAPTER

    def wrap_entry(self, adapt: Literal["serve", "bind", "survey", "plain"], *args: object) -> None:
        """Replaces the entry with a module whose default export is `adapt(entry, ...args)`.

        `adapt` names a function that the runtime's script exports.
        """
        self.adapter = (
            f'import {{ {adapt} }} from "stele:{self.runtime}";'
            f"import * as entry from {msgspec.json.encode(f'./{self.entry}').decode()};"
            f"export default {adapt}(entry, ...{msgspec.json.encode(args).decode()});"
        )
        self.entry = _ADAPTER

    def resolve(self, importer: str, specifier: str) -> str | None:
        """The name of the module that an import means, if the program has it."""
        if is_relative(specifier):
            return next((p for p in self.candidates(importer, specifier) if p in self.files), None)
        if specifier == f"stele:{self.script}" and importer not in self.files:
            return specifier  # only for the modules that we generate
        if PURE_GLOBALS in (importer, specifier):
            return specifier
        if (importer, specifier) == (_ADAPTER, DESCRIBER) or importer == DESCRIBER:
            return specifier
        known = specifier in self.built_in or specifier in self.interfaces
        return specifier if known else None

    def candidates(self, importer: str, specifier: str) -> list[str]:
        """Returns the paths that a relative import may mean, in the order to try them."""
        path = posixpath.normpath(posixpath.join(posixpath.dirname(importer), specifier))
        typed = f"{path[:-4]}.mts" if path.endswith(".mjs") else f"{path.removesuffix('.js')}.ts"
        folder = "" if path == "." else f"{path}/"
        indexes = [f"{folder}index.ts", f"{folder}index.js"]
        if posixpath.basename(specifier) in ("", ".", ".."):
            return indexes
        return [path, typed, f"{path}.js", *indexes]

    def source(self, name: str) -> str | None:
        if name == _ADAPTER:
            return self.adapter
        if name == PURE_GLOBALS:
            scripts = msgspec.json.encode(_PURE_SCRIPTS).decode()
            return f'import {{ defineLazily }} from "stele:builtins"; defineLazily({scripts});'
        if name in self.files:
            return self.files[name] + "\n"  # the loader takes an empty text for a missing one
        if name in self.built_in:
            holder, exports = self.built_in[name]
            return (
                f'import {{ {holder} }} from "stele:{self.script}";'
                f"export const {{ {exports} }} = {holder};"
            )
        if name in self.interfaces:
            return _interface_source(self.runtime, self.interfaces[name])
        return None


def is_relative(specifier: str) -> bool:
    return specifier.startswith(("./", "../")) or specifier in (".", "..")


def _interface_source(runtime: Runtime, bindings: Bindings) -> str:
    lines = [f'import {{ binders }} from "stele:{runtime}";']
    for number, (name, (style, function)) in enumerate(bindings.items()):
        # Exported under an alias, as a function may be named by a reserved word.
        target = msgspec.json.encode(function).decode()
        lines.append(f"const f{number} = binders.{style}({target});")
        lines.append(f"export {{ f{number} as {name} }};")
    return "\n".join(lines)
