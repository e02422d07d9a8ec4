"""Reads an app's source files, and turns each into JavaScript."""

import re
from functools import cached_property
from pathlib import Path

import msgspec

from broker.deploy.javascript import bundler
from broker.deploy.javascript.alignment import align
from broker.deploy.javascript.tokens import tokenize
from broker.deploy.javascript.tsconfig import Aliases
from broker.deploy.manifest.tables import read_text
from sandbox.js import typescript
from sandbox.js.source_maps import SourceMap
from stele_core.text import quote, suggest

_SUFFIXES = (".js", ".mjs", *typescript.SUFFIXES, ".json")
_COMMONJS = re.compile(r"^(?:export )?import +\w+ *= *require\(|^export *=", re.MULTILINE)


class LinkError(Exception):
    """A module cannot be read or linked. The message names the file and the remedy."""


class Sources:
    """Reads and caches an app's files, both as written and with TypeScript's types stripped."""

    def __init__(self, folder: Path, *, is_realm: bool = False) -> None:
        self.folder = folder
        self._is_realm = is_realm
        self.written: dict[str, str] = {}
        self.javascript: dict[str, str] = {}
        self._maps: dict[tuple[str, str], SourceMap] = {}
        self._bundles: dict[bytes, bundler.Bundle] = {}

    @cached_property
    def aliases(self) -> Aliases:
        try:
            return Aliases(self.folder)
        except ValueError as error:
            raise LinkError(str(error)) from None

    def source_map(self, path: str, code: str) -> SourceMap | None:
        """Returns the map of some code that was made from a file, unless it is the file's text."""
        written = self.written[path]
        if path.endswith(".json") or (code == written and not path.endswith(typescript.SUFFIXES)):
            return None
        if (path, code) not in self._maps:
            self._maps[path, code] = align(path, written, code)
        return self._maps[path, code]

    async def bundle(self, request: bundler.Request) -> bundler.Bundle:
        encoded = msgspec.json.encode(request, order="deterministic")
        if encoded not in self._bundles:
            try:
                self._bundles[encoded] = await bundler.bundle(
                    self.folder, encoded, is_realm=self._is_realm
                )
            except bundler.BundleError as error:
                raise LinkError(str(error)) from None
        return self._bundles[encoded]

    def read(self, path: str, wanted_at: str) -> str:
        """Returns a file as JavaScript. `wanted_at` says where its path was written, for errors."""
        if path in self.javascript:
            return self.javascript[path]
        file = self.folder / path
        if "\0" in path or not file.resolve().is_relative_to(self.folder.resolve()):
            raise LinkError(f"{wanted_at}: {quote(path)} is outside {self.folder}. Move it inside.")
        if not file.is_file():
            near = [other.name for other in file.parent.glob("*") if other.suffix in _SUFFIXES]
            hint = suggest(file.name, near) or " Create it, or correct the path."
            raise LinkError(f"{wanted_at}: There is no file {file}.{hint}")
        if file.suffix not in _SUFFIXES:
            raise LinkError(f"{wanted_at}: {file} must end in one of {', '.join(_SUFFIXES)}.")
        try:
            text = read_text(file)
        except ValueError as error:
            raise LinkError(f"{file} {error}") from None
        self.written[path] = text
        if "\0" in text:
            raise LinkError(f"{file} holds a NUL byte. Save it as UTF-8, and write NUL as \\0.")
        try:
            if file.suffix in typescript.SUFFIXES:
                text = typescript.strip_types(text)
        except typescript.TypeScriptError as error:
            raise LinkError(f"{file}:{error.line}: {error.reason}. Correct the syntax.") from None
        if file.suffix == ".json":
            text = _json_module(file, text)
        elif file.suffix in typescript.SUFFIXES and _COMMONJS.search(self.written[path]):
            _refuse_commonjs(file, self.written[path])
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
        if match is None:
            return str(self.folder / path)
        line = text.count("\n", 0, match.start()) + 1
        return f"{self.folder / path}:{line}"


def _json_module(file: Path, text: str) -> str:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError) as error:
        byte = re.search(r"byte (\d+)", str(error))
        line = text.encode()[: int(byte[1]) if byte else None].rstrip().count(b"\n") + 1
        raise LinkError(f"{file}:{line}: {error}. Correct the JSON.") from None
    return f"export default /* @__PURE__ */ JSON.parse({msgspec.json.encode(text).decode()});"


def _refuse_commonjs(file: Path, text: str) -> None:
    """Refuses `import a = require()` and `export =`, unless they lie in a comment or a string."""
    for token in tokenize(text):
        if token.kind == "name" and _COMMONJS.match(text, token.start):
            line = text.count("\n", 0, token.start) + 1
            raise LinkError(
                f"{file}:{line}: This is CommonJS. Use `import … from` and `export default`."
            )
