"""Keeps modules and time zones in memory, since a guest has no files once it is built.

Without this, an import inside a function would fail. The standard library makes many such imports,
and where it catches the error it gives a wrong result, as `email` does for a missing codec.
"""

import importlib.util
import io
import linecache
import os
import sys
import zlib
import zoneinfo
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

APP_FOLDER = __file__.removesuffix("stele_adapter/library.py")
_ZONES_FOLDER = f"{APP_FOLDER}stele_zones/"
_STANDARD_FOLDER = os.path.dirname(zoneinfo.__path__[0]) + "/"

# These need a screen, a terminal, processes or native code, and would only take up memory.
_UNUSABLE = {"_pyrepl", "ctypes", "curses", "ensurepip", "idlelib", "pydoc_data", "tkinter"}
_UNUSABLE |= {"turtle", "turtledemo", "venv"}

# These are often imported on first use, and compiling them would slow every run that does so.
_PRELOADED = [
    "_strptime",
    *(f"encodings.{codec}" for codec in ("ascii", "cp1252", "idna", "latin_1", "unicode_escape")),
    *(f"encodings.utf_{form}" for form in ("8_sig", "16", "16_be", "16_le", "32")),
]


class Library:
    """A finder and loader of modules, which comes after Python's own."""

    def __init__(self) -> None:
        self._paths: dict[str, str] = {}  # by module
        self._sources: dict[str, bytes] = {}  # compressed, by path
        self._compiled: dict[str, CodeType] = {}  # by path

    def add_folder(self, folder: str, names: set[str] | None = None) -> None:
        """Keeps the modules under a folder: all, or those with these top-level names."""
        for relative in _files_under(folder):
            name = relative.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            is_wanted = names is None or name.partition(".")[0] in names
            if relative.endswith(".py") and is_wanted:
                self.add_module(name, folder + relative)

    def add_module(self, name: str, path: str) -> None:
        """Keeps one module, unless the name is taken."""
        self._paths.setdefault(name, path)
        self._sources[path] = zlib.compress(_read(path))

    def compile_ahead(self, name: str) -> None:
        """Compiles a module now, so that no run has to."""
        if path := self._paths.get(name):
            self._compiled[path] = self._code(path)

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        path = self._paths.get(name)
        if path is None:
            is_namespace = any(module.startswith(f"{name}.") for module in self._paths)
            return ModuleSpec(name, None, is_package=True) if is_namespace else None
        loader: Any = self
        folders = [os.path.dirname(path)] if path.endswith("/__init__.py") else None
        spec = ModuleSpec(name, loader, origin=path)
        spec.submodule_search_locations = folders
        spec.has_location = True
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Leaves it to Python to make the empty module."""

    def exec_module(self, module: ModuleType) -> None:
        exec(self._code(str(module.__file__)), vars(module))

    def lines(self, path: str) -> list[str] | None:
        """Returns the lines of a file that is kept here."""
        if path not in self._sources:
            return None
        return importlib.util.decode_source(self._source(path)).splitlines(keepends=True)

    def _source(self, path: str) -> bytes:
        return zlib.decompress(self._sources[path])

    def _code(self, path: str) -> CodeType:
        if path in self._compiled:
            return self._compiled[path]
        return compile(self._source(path), path, "exec", dont_inherit=True)


def install() -> Library:
    """Keeps the standard library, the app's modules and the time zones. Call it at the build."""
    library = Library()
    library.add_folder(_STANDARD_FOLDER, set(sys.stdlib_module_names) - _UNUSABLE)
    library.add_folder(APP_FOLDER)
    sys.meta_path.append(library)
    for name in _PRELOADED:
        importlib.import_module(name)
    _serve_lines(library)
    _serve_zones()
    return library


def _serve_lines(library: Library) -> None:
    """Lets tracebacks and warnings show their lines of source."""
    read_file = linecache.updatecache

    def updatecache(filename: str, module_globals: Any = None) -> list[str]:
        lines = library.lines(filename)
        if lines is None:
            return read_file(filename, module_globals)
        linecache.cache[filename] = 0, None, lines, filename  # with no time, it is never stale
        return lines

    linecache.updatecache = updatecache


def _serve_zones() -> None:
    zones = {key: _read(_ZONES_FOLDER + key) for key in _files_under(_ZONES_FOLDER)}

    def load_tzdata(key: str) -> io.BytesIO:
        if key not in zones:
            raise zoneinfo.ZoneInfoNotFoundError(f"No time zone found with key {key}")
        return io.BytesIO(zones[key])

    # zoneinfo has no public way to supply zones other than files.
    vars(sys.modules["zoneinfo._common"])["load_tzdata"] = load_tzdata
    zoneinfo.available_timezones = lambda: set(zones)


def _files_under(folder: str) -> Iterator[str]:
    """Yields paths relative to `folder`, which ends in a slash."""
    for parent, children, files in os.walk(folder):
        children[:] = sorted(child for child in children if child != "__pycache__")
        for file in sorted(files):
            yield os.path.join(parent, file).removeprefix(folder)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
