"""JavaScript that is ready to run: every module that it needs, and how imports find them."""

import posixpath
from collections.abc import Mapping
from typing import Literal

import msgspec
from msgspec import Struct

Runtime = Literal["activity", "workflow"]

# How an imported function is used. Each is a key of `binders` in js/workflow.js.
Manner = Literal["call", "submit", "await_next", "get", "invoke", "schedule", "stub"]
Bindings = dict[str, tuple[Manner, str]]  # export name -> (manner, function)

# Modules that the workflow runtime supplies, and the members of `obelisk` that each exports.
WORKFLOW_MODULES = {
    "obelisk:workflow@1.0.0": (
        "executionIdCurrent, executionIdGenerate, createJoinSet, sleep, randomU64, "
        "randomU64Inclusive, randomString, getResult, stub, ChildError, JoinSetExhaustedError"
    ),
    "obelisk:workflow-dynamic@1.0.0": "call, schedule, submit",
}


class Program(Struct):
    runtime: Runtime
    entry: str
    files: Mapping[str, str]  # path -> JavaScript
    memory_limit: int
    interfaces: Mapping[str, Bindings] = {}  # import specifier -> its functions

    def resolve(self, importer: str, specifier: str) -> str | None:
        """The name of the module that an import means, if the program has it."""
        if is_relative(specifier):
            return path if (path := join(importer, specifier)) in self.files else None
        built_in = self.runtime == "workflow" and specifier in WORKFLOW_MODULES
        return specifier if built_in or specifier in self.interfaces else None

    def source(self, name: str) -> str | None:
        if name in self.files:
            return self.files[name] + "\n"  # the loader takes an empty text for a missing one
        if name in WORKFLOW_MODULES:
            return (
                'import { api } from "stele:workflow";'
                f"export const {{ {WORKFLOW_MODULES[name]} }} = api;"
            )
        if name in self.interfaces:
            return _interface_source(self.interfaces[name])
        return None


def is_relative(specifier: str) -> bool:
    return specifier.startswith(("./", "../"))


def join(importer: str, specifier: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(importer), specifier))


def _interface_source(bindings: Bindings) -> str:
    lines = ['import { binders } from "stele:workflow";']
    for number, (name, (manner, function)) in enumerate(bindings.items()):
        # Exported under an alias, as a function may be named by a reserved word.
        target = msgspec.json.encode(function).decode()
        lines.append(f"const f{number} = binders.{manner}({target});")
        lines.append(f"export {{ f{number} as {name} }};")
    return "\n".join(lines)
