"""Builds a Python module into a component, with componentize-py.

The author writes interfaces and plain functions. The world is made from what the code imports.
"""

import hashlib
import importlib.metadata
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec

import sandbox
from broker.deploy.signatures import unfit
from broker.idl.extensions import extend, is_generated
from broker.idl.library import Library, host_packages
from broker.idl.model import Interface, package_of, short_name
from broker.idl.printer import print_packages, print_path
from broker.idl.reader import read_source
from broker.wit import Type, snake
from broker.wording import suggest
from journal.logs import log
from sandbox import cache

BUILD_SECONDS = 600
MOST_BYTES = 256 << 20  # of one module and all that it imports
HELPERS = Path(sandbox.__file__).with_name("python")

_IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.M)
_WIT_IMPORT = re.compile(
    rb"^[ \t]*(?:from|import) +wit_world\.imports(?:\.(\w+)| +import *(\([^)]*\)|.*))", re.M
)
_BOM = b"\xef\xbb\xbf"
_APP = """\
from stele_adapter import implement

globals().update(implement({module!r}, {textual}))
"""

Files = dict[str, bytes]


def interface_of(module: Path, library: Library) -> str:
    """A module implements the interface that it is named after."""
    exported = {snake(short_name(name)).lower(): name for name in library.exports()}
    if module.stem not in exported:
        names = ", ".join(f"{name}.py" for name in exported) or "any"
        raise ValueError(
            f"{module} must be named after the interface that it implements, and the WIT offers "
            f"{names}. Rename it, or declare `interface {module.stem.replace('_', '-')}`."
        )
    return exported[module.stem]


def build(
    module: Path, root: Path, library: Library, exported: str, stubs: Collection[str]
) -> bytes:
    """Cached, also because two builds of one source differ, and so would be two versions."""
    try:
        version = importlib.metadata.version("componentize-py")
    except importlib.metadata.PackageNotFoundError:
        raise ValueError(
            "Building Python needs componentize-py. Install Stele with its extra `python`, "
            "as in `pip install '.[python]'`."
        ) from None
    textual = sorted(
        snake(name).lower()
        for name, signature in library.signatures(exported).items()
        if signature.returns and signature.returns.of[1:] == (Type("string"),)
    )
    code = _gather(module, root)
    code["stele_app.py"] = _APP.format(module=module.stem, textual=textual).encode()
    wit, interfaces = _packages(library, stubs)
    modules = _module_names(interfaces)
    wit["world.wit"] = _world(exported, _imported(code, modules, module.parent))
    files = {f"app/{path}": text for path, text in code.items()}
    files |= {f"wit/{path}": text.encode() for path, text in wit.items()}
    options = [f"--import-interface-name={name}={it}" for it, name in modules.items()]
    options.append(f"--export-interface-name={exported}={module.stem}")

    recipe = msgspec.json.encode([version, options, files], order="deterministic")
    with cache.making(path := cache.locate(f"{hashlib.sha256(recipe).hexdigest()}.wasm")):
        if path and path.exists():
            cache.touch(path)
            return path.read_bytes()
        log.info("Building with componentize-py, which takes some seconds", module=str(module))
        wasm = _componentize(files, options, module)
        if path:
            cache.keep(path, wasm)
        return wasm


def _gather(module: Path, root: Path) -> Files:
    """The modules and packages that it leads to: those beside it, and our helpers."""
    files: Files = {}
    names, size = ["stele_adapter", module.stem], 0
    for name in names:  # which grows as it goes
        folder = HELPERS if (HELPERS / f"{name}.py").exists() else module.parent
        for path in sorted([folder / f"{name}.py", *(folder / name).rglob("*")]):
            if not path.is_file() or "__pycache__" in path.parts:
                continue
            if folder is not HELPERS and not path.resolve().is_relative_to(root.resolve()):
                raise ValueError(f"{path} leads outside {root}. Move it inside.")
            if (size := size + path.stat().st_size) > MOST_BYTES:
                raise ValueError(
                    f"{path} takes what {module.name} imports over the limit of "
                    f"{MOST_BYTES >> 20} MiB. Move large files out of {folder / name}."
                )
            content = files[path.relative_to(folder).as_posix()] = _read(path)
            if path.suffix == ".py":
                names += sorted(set(_top_level_imports(content)).difference(names))
    return files


def _read(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}.") from None
    return content.removeprefix(_BOM) if path.suffix == ".py" else content


def _top_level_imports(code: bytes) -> Iterator[str]:
    # By pattern, since the guest's Python may be newer than the one that runs this.
    for package, listed in _IMPORT.findall(_unwrapped(code)):
        yield from _first_words(package or listed)


def _unwrapped(code: bytes) -> bytes:
    return re.sub(rb"(#.*)|\\\r?\n", lambda match: match[1] or b" ", code)


def _first_words(listed: bytes) -> list[str]:
    items = re.sub(rb"#.*", b"", listed).split(b",")
    return [word[0].decode() for item in items if (word := re.search(rb"\w+", item))]


def _packages(library: Library, stubs: Collection[str]) -> tuple[dict[str, str], list[str]]:
    """The files under deps/, and the interfaces in them."""
    own = [
        source
        for source in library.sources
        if source.package not in host_packages() and not is_generated(source.package)
    ]
    sources = [*own, *host_packages().values()]
    if not any(source.package.startswith("wasi:") for source in own):
        texts = [{path.name: path.read_text("utf-8")} for path in sorted(HELPERS.glob("*.wit"))]
        sources += map(read_source, texts)
    generated: list[Interface] = []
    for name, interface in (item for source in own for item in source.interfaces.items()):
        if not name.startswith("wasi:"):
            fit = [f for f, it in library.signatures(name).items() if not unfit(f, it)]
            generated += [extension.interface for extension in extend(interface, fit, stubs)]
    folders = [source.texts for source in sources]
    folders += [[text] for text in print_packages(generated).values()]
    files = {
        f"deps/{number}/{count}.wit": text
        for number, texts in enumerate(folders)
        for count, text in enumerate(texts)
    }
    return files, [*(n for s in sources for n in s.interfaces), *(it.name for it in generated)]


def _module_names(interfaces: list[str]) -> dict[str, str]:
    """`steps`, `steps_ext` and so on. A name that is taken gets its package in front."""

    def spell(interface: str, in_full: bool) -> str:
        package, _, suffix = package_of(interface).partition("@")[0].partition("-obelisk-")
        words = [package] * in_full + [short_name(interface), suffix]
        return re.sub(r"\W", "_", "_".join(filter(None, words))).lower()

    claims = Counter(spell(name, False) for name in interfaces if not name.startswith("wasi:"))

    def needs_package(name: str) -> bool:
        contested = claims[spell(name, False)] > 1 and package_of(name) not in host_packages()
        return contested or name.startswith("wasi:")

    return {spell(name, needs_package(name)): name for name in interfaces}


def _imported(code: Files, modules: dict[str, str], folder: Path) -> list[str]:
    found = set()
    for path, text in code.items():
        for dotted, listed in _WIT_IMPORT.findall(_unwrapped(text)) if path.endswith(".py") else ():
            for name in _first_words(dotted or listed):
                if name not in modules:
                    hint = suggest(name, modules) or " Declare that interface in the WIT."
                    raise ValueError(f"{folder / path}: wit_world.imports has no {name}.{hint}")
                found.add(modules[name])
    return sorted(found)


def _world(exported: str, imported: list[str]) -> str:
    items = "".join(f"  import {print_path(name)};\n" for name in imported)
    return f"package stele:guest;\n\nworld guest {{\n{items}  export {print_path(exported)};\n}}\n"


def _componentize(files: Files, options: list[str], module: Path) -> bytes:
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
        return (folder / "index.wasm").read_bytes()


def _explain(output: str, files: Files, module: Path) -> str:
    """One line of Python's or componentize-py's, at the last place in the author's files."""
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
    mend = "Correct the code."
    if "ModuleNotFoundError" in cause:
        mend = "Only the standard library and modules beside it can be imported. Copy packages in."
    elif "KeyError" in cause and 'File "<frozen os>"' in output:
        mend = "The top level runs at the build, with no variables. Read it inside a function."
    return f"{places[-1] if places else module}: {cause.strip().rstrip('.')}. {mend}"
