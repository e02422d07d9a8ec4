"""Reads the import aliases of an app's tsconfig.json: `paths` and `baseUrl`."""

import os
import re
from pathlib import Path

import msgspec
from msgspec import Struct

from broker.deploy.manifest.tables import read_text

_STRING = r'("(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(rf"{_STRING}|//.*|/\*[\s\S]*?\*/")
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")


class _Options(Struct, rename="camel"):
    base_url: str | None = None
    paths: dict[str, list[str]] | None = None


class _Config(Struct, rename="camel"):
    extends: str | list[str] = []
    compiler_options: _Options = msgspec.field(default_factory=_Options)


class Aliases:
    """The aliases of the tsconfig.json that is nearest to a folder.

    Raises `ValueError`, with a whole message, if that file is invalid.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._base: Path | None = None
        self._paths: dict[str, list[str]] = {}
        self._paths_folder = self._folder
        files = (parent / "tsconfig.json" for parent in (self._folder, *self._folder.parents))
        if file := next(filter(Path.is_file, files), None):
            self._read(file, ())

    def targets(self, specifier: str) -> list[str]:
        """Returns the paths, from the app's folder, that a bare import may stand for."""
        base = self._base or self._paths_folder
        found = [base / target for target in self._substitute(specifier)]
        if self._base:
            found.append(self._base / specifier)
        return [os.path.relpath(path, self._folder) for path in found]

    def _substitute(self, specifier: str) -> list[str]:
        if specifier in self._paths:
            return self._paths[specifier]
        for pattern in sorted(self._paths, key=lambda pattern: -pattern.find("*")):
            prefix, star, suffix = pattern.partition("*")
            if star and specifier.startswith(prefix) and specifier.endswith(suffix):
                middle = specifier.removeprefix(prefix).removesuffix(suffix)
                return [target.replace("*", middle) for target in self._paths[pattern]]
        return []

    def _read(self, file: Path, extended_by: tuple[Path, ...]) -> None:
        config = _parse(file)
        for name in [config.extends] if isinstance(config.extends, str) else config.extends:
            parent = (file.parent / f"{name.removesuffix('.json')}.json").resolve()
            if parent.is_file() and parent not in extended_by:
                self._read(parent, (*extended_by, file))
        options = config.compiler_options
        if options.base_url is not None:
            self._base = file.parent / options.base_url
        if options.paths is not None:
            self._paths = options.paths
            self._paths_folder = file.parent


def _parse(file: Path) -> _Config:
    def keep_string(match: re.Match[str]) -> str:
        return match[1] or ""

    try:
        text = _TRAILING_COMMA.sub(keep_string, _COMMENT.sub(keep_string, read_text(file)))
        return msgspec.json.decode(text.strip() or "{}", type=_Config)
    except msgspec.DecodeError as error:
        raise ValueError(f"{file} is not valid: {error}. Correct it.") from None
    except ValueError as error:
        raise ValueError(f"{file} {error}") from None
