"""Collects the files of a Python component, and finds what they import, without running them."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

import sandbox
from stele_core.text import suggest

MAX_BYTES = 256 << 20  # of one module and all that it imports
HELPERS = Path(sandbox.__file__).with_name("component") / "python_runtime"

_HELPER_NAMES = ("stele_adapter", "stele_http", "stele_workflow")
_IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.M)
_WIT_IMPORT = re.compile(
    rb"^[ \t]*(?:from|import) +wit_world\.imports(?:\.(\w+)| +import *(\([^)]*\)|.*))", re.M
)

Files = dict[str, bytes]


def collect_modules(module: Path, root: Path) -> Files:
    """Returns the files of a module and of the local modules and helpers that it imports."""
    files: Files = {}
    names = ["stele_adapter", module.stem]
    size = 0
    for name in names:  # a work list: the loop appends to it
        folder = HELPERS if name in _HELPER_NAMES else module.parent
        for path in sorted([folder / f"{name}.py", *(folder / name).rglob("*")]):
            if not path.is_file() or "__pycache__" in path.parts:
                continue
            if folder is not HELPERS and not path.resolve().is_relative_to(root.resolve()):
                raise ValueError(f"{path} leads outside {root}. Move it inside.")
            size += path.stat().st_size
            if size > MAX_BYTES:
                raise ValueError(
                    f"{path} takes what {module.name} imports over the limit of "
                    f"{MAX_BYTES >> 20} MiB. Move large files out of {folder / name}."
                )
            content = _read(path)
            files[path.relative_to(folder).as_posix()] = content
            if path.suffix == ".py":
                names += sorted(set(_top_level_imports(content)).difference(names))
    return files


def _read(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}.") from None
    return content.removeprefix(codecs.BOM_UTF8) if path.suffix == ".py" else content


def _top_level_imports(code: bytes) -> Iterator[str]:
    # By pattern, since the guest's Python may be newer than the one that runs this.
    for package, listed in _IMPORT.findall(_join_continued_lines(code)):
        yield from _first_words(package or listed)


def _join_continued_lines(code: bytes) -> bytes:
    return re.sub(rb"(#.*)|\\\r?\n", lambda match: match[1] or b" ", code)


def _first_words(listed: bytes) -> list[str]:
    items = re.sub(rb"#.*", b"", listed).split(b",")
    return [word[0].decode() for item in items if (word := re.search(rb"\w+", item))]


def imported_interfaces(code: Files, modules: dict[str, str], folder: Path) -> list[str]:
    """Returns the WIT interfaces that the code imports from `wit_world.imports`."""
    found = set()
    for path, text in code.items():
        if not path.endswith(".py"):
            continue
        for dotted, listed in _WIT_IMPORT.findall(_join_continued_lines(text)):
            for name in _first_words(dotted or listed):
                if name not in modules:
                    hint = suggest(name, modules) or " Declare that interface in the WIT."
                    raise ValueError(f"{folder / path}: wit_world.imports has no {name}.{hint}")
                found.add(modules[name])
    return sorted(found)
