"""Builds a Python module into a component, with componentize-py.

The author writes interfaces and plain functions. The world is made from what the code imports.
"""

import functools
import hashlib
import importlib.metadata
import importlib.resources
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

import msgspec

from broker.deploy.component.python_sources import (
    HELPERS,
    Files,
    collect_modules,
    imported_interfaces,
)
from broker.deploy.component.signatures import skip_reason
from broker.types.names import snake
from broker.types.wit.extensions import extend, is_generated
from broker.types.wit.library import WitLibrary, host_packages
from broker.types.wit.model import WitInterface, package_of, short_name
from broker.types.wit.parser import read_source
from broker.types.wit.printer import print_packages, print_path
from broker.types.wit.python_types import Describer
from sandbox.component.python import PYTHON_HOST
from sandbox.engine import disk_cache
from stele_core.logs import log

BUILD_SECONDS = 600

_APP = b"""\
from stele_adapter.exports import implement

globals().update(implement())
"""


class Findings(msgspec.Struct):
    """What an app's top level did during the build. Each location is `file:line`."""

    varies: str | None = None  # where it read a clock or drew random numbers
    reads_files: str | None = None
    variables: dict[str, str] = {}  # where it read each one, or with `*` where it listed them
    modules: list[str] = []  # those that it imported


class Built(msgspec.Struct):
    """The cached result of one run of componentize-py."""

    wasm: bytes
    findings: Findings


def interface_of(module: Path, library: WitLibrary) -> str:
    """Returns the exported interface that a module implements, which is the one of its name."""
    exported = {snake(short_name(name)).lower(): name for name in library.exports()}
    if module.stem not in exported:
        names = ", ".join(f"{name}.py" for name in exported) or "any"
        raise ValueError(
            f"{module} must be named after the interface that it implements, and the WIT offers "
            f"{names}. Rename it, or declare `interface {module.stem.replace('_', '-')}`."
        )
    return exported[module.stem]


def build(
    module: Path,
    root: Path,
    library: WitLibrary,
    exported: str,
    stubs: Collection[str],
    variables: Collection[str],
) -> bytes:
    """Returns the component. `variables` names those that its runs will have."""
    code = collect_modules(module, root)
    wit, interfaces = _packages(library, stubs)
    modules = _module_names(list(interfaces))
    imported = imported_interfaces(code, modules, module.parent)
    wit["world.wit"] = _world(exported, imported)
    files = {f"app/{path}": text for path, text in code.items()}
    files["app/stele_app.py"] = _APP
    files |= {f"app/stele_zones/{key}": data for key, data in _time_zones().items()}
    files |= {f"wit/{path}": text.encode() for path, text in wit.items()}
    options = [f"--import-interface-name={name}={alias}" for alias, name in modules.items()]
    options.append(f"--export-interface-name={exported}={module.stem}")

    plan = _plan(module.stem, interfaces, modules, exported, imported)
    built = _build_once(files, plan, options, module)
    if _must_defer(built.findings, variables, module):
        built = _build_once(files, plan | {"deferred": built.findings.modules}, options, module)
    return built.wasm


def _plan(
    stem: str,
    interfaces: dict[str, WitInterface],
    modules: dict[str, str],
    exported: str,
    imported: list[str],
) -> dict[str, Any]:
    """Returns what the guest's stele_adapter/exports.py needs to know about the app."""
    python_modules = {name: [f"wit_world.imports.{alias}"] for alias, name in modules.items()}
    python_modules[exported].append(f"wit_world.exports.{stem}")
    describer = Describer(interfaces, python_modules)
    return {
        "module": stem,
        "exports": describer.functions(exported),
        "imports": {
            alias: describer.functions(name)
            for alias, name in modules.items()
            if name in imported and name != PYTHON_HOST and not name.startswith("wasi:")
        },
        "deferred": None,
    }


def _must_defer(findings: Findings, variables: Collection[str], module: Path) -> bool:
    """Whether the top level must run anew in each run, since a snapshot of it would be wrong."""
    places = [
        place
        for name, place in findings.variables.items()
        if name in variables or (name == "*" and variables)
    ]
    place = findings.varies or next(iter(places), None)
    if place and findings.reads_files:
        what = "uses the clock or random numbers" if findings.varies else "reads a variable"
        raise ValueError(
            f"{module.parent / place}: The top level {what}, which must be done in each run. But "
            f"{findings.reads_files} reads a file, which can be done only at the build. "
            "Move the first of these into a function."
        )
    return place is not None


def _build_once(files: Files, plan: dict[str, Any], options: list[str], module: Path) -> Built:
    """Builds a component, or returns it from the disk cache.

    Two builds of one source differ, so without the cache each deploy would be a new version.
    """
    try:
        version = importlib.metadata.version("componentize-py")
    except importlib.metadata.PackageNotFoundError:
        raise ValueError(
            "Building Python needs componentize-py. Install Stele with its extra `python`, "
            "as in `pip install --prefer-binary '.[python]'`."
        ) from None
    files = files | {"app/stele_plan.json": msgspec.json.encode(plan)}
    recipe = msgspec.json.encode([version, options, files], order="deterministic")
    path = disk_cache.locate(f"{hashlib.sha256(recipe).hexdigest()}.built")
    with disk_cache.lock_entry(path):
        if path and path.exists():
            disk_cache.touch(path)
            return msgspec.msgpack.decode(path.read_bytes(), type=Built)
        log.info("Building with componentize-py, which takes some seconds", module=str(module))
        built = _componentize(files, options, module)
        if path:
            disk_cache.store(path, msgspec.msgpack.encode(built))
        return built


@functools.cache
def _time_zones() -> Files:
    package = importlib.resources.files("tzdata")
    keys = package.joinpath("zones").read_text("utf-8").split()
    return {key: package.joinpath(f"zoneinfo/{key}").read_bytes() for key in keys}


def _packages(
    library: WitLibrary, stubs: Collection[str]
) -> tuple[dict[str, str], dict[str, WitInterface]]:
    """Returns the WIT files to put under deps/, and the interfaces that they declare."""
    own = [
        source
        for source in library.sources
        if source.package not in host_packages() and not is_generated(source.package)
    ]
    sources = [*own, *host_packages().values()]
    has_wasi = any(source.package.startswith("wasi:") for source in own)
    for path in sorted(HELPERS.glob("stele-*.wit" if has_wasi else "*.wit")):
        sources.append(read_source({path.name: path.read_text("utf-8")}))
    generated: list[WitInterface] = []
    for name, interface in (item for source in own for item in source.interfaces.items()):
        if not name.startswith("wasi:"):
            usable = [
                function
                for function, signature in library.signatures(name).items()
                if not skip_reason(function, signature)
            ]
            generated += [extension.interface for extension in extend(interface, usable, stubs)]
    folders = [source.texts for source in sources]
    folders += [[text] for text in print_packages(generated).values()]
    files = {
        f"deps/{number}/{count}.wit": text
        for number, texts in enumerate(folders)
        for count, text in enumerate(texts)
    }
    declared = {
        name: interface for source in sources for name, interface in source.interfaces.items()
    }
    return files, declared | {interface.name: interface for interface in generated}


def _module_names(interfaces: list[str]) -> dict[str, str]:
    """Maps Python module names, such as `steps_ext`, to interfaces.

    An ambiguous name is prefixed with its package.
    """

    def spell(interface: str, in_full: bool) -> str:
        package, _, suffix = package_of(interface).partition("@")[0].partition("-obelisk-")
        words = [package if in_full else "", short_name(interface), suffix]
        return re.sub(r"\W", "_", "_".join(filter(None, words))).lower()

    counts = Counter(spell(name, False) for name in interfaces if not name.startswith("wasi:"))

    def needs_package(name: str) -> bool:
        is_ambiguous = counts[spell(name, False)] > 1 and package_of(name) not in host_packages()
        return is_ambiguous or name.startswith("wasi:")

    return {spell(name, needs_package(name)): name for name in interfaces}


def _world(exported: str, imported: list[str]) -> str:
    items = "".join(f"  import {print_path(name)};\n" for name in imported)
    return f"package stele:guest;\n\nworld guest {{\n{items}  export {print_path(exported)};\n}}\n"


def _componentize(files: Files, options: list[str], module: Path) -> Built:
    with tempfile.TemporaryDirectory(prefix="stele-build-") as name:
        folder = Path(name)
        for path, content in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
        # An empty environment, so that the result depends on nothing but `files`.
        (folder / "venv/lib/site-packages").mkdir(parents=True)
        command = [
            *(sys.executable, "-P", "-c", "from componentize_py import script; script()"),
            *("--quiet", "-d", "wit", *options, "componentize", "stele_app", "-p", "app"),
        ]
        try:
            done = subprocess.run(
                command,
                cwd=folder,
                env=os.environ | {"VIRTUAL_ENV": str(folder / "venv"), "RUST_BACKTRACE": "0"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=BUILD_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise ValueError(
                f"{module} took over {BUILD_SECONDS} s to build. Its top level runs then, "
                "so move any long work into a function."
            ) from None
        if done.returncode:
            raise ValueError(_explain(done.stderr.decode(errors="replace"), files, module))
        report = folder / "app/stele_findings.json"  # absent if the top level did not run
        findings = report.read_bytes() if report.exists() else b"{}"
        wasm = (folder / "index.wasm").read_bytes()
        return Built(wasm, msgspec.json.decode(findings, type=Findings))


def _explain(output: str, files: Files, module: Path) -> str:
    """Reduces a failed build's output to one line, located in the author's files."""
    if "while parsing WIT" in output:
        cause = re.sub(r"^\s*(\d+: )?(wit/\S+ )?", "", output.strip().splitlines()[-1])
        return f"componentize-py refuses the WIT of {module}: {cause}. Correct the WIT."
    places = [
        f"{module.parent / path}:{line}"
        for path, line in re.findall(r'File "/0/(.+?)", line (\d+)', output)
        if f"app/{path}" in files and not path.startswith("stele_")
    ]
    raised = re.findall(r"^\s*((?:\w+\.)*\w*(?:Error|Exception|Exit)\b.*)", output, re.M)
    cause = (raised or output.strip().splitlines() or ["componentize-py gave no reason"])[-1]
    advice = "Correct the code."
    if "ModuleNotFoundError" in cause:
        advice = (
            "Only the standard library and modules beside it can be imported. Copy packages in."
        )
    elif "KeyError" in cause and 'File "<frozen os>"' in output:
        advice = "The top level runs at the build, with no variables. Read it inside a function."
    return f"{places[-1] if places else module}: {cause.strip().rstrip('.')}. {advice}"
