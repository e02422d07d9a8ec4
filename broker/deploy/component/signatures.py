"""Reads function signatures from WIT, and decides which of them the engine can run."""

from collections.abc import Iterable
from pathlib import Path

from broker.catalog.definitions import Function, Param
from broker.deploy.manifest.tables import read_text
from broker.deploy.manifest.type_grammar import BadType, check_return_type
from broker.types.names import Name
from broker.types.wit.library import WitLibrary
from broker.types.wit.model import WitError, WitSource, named
from broker.types.wit.parser import read_source
from sandbox.types import Signature, Type
from stele_core.text import suggest

_UNSUPPORTED = {"future", "stream", "map", "fixed-length list", "errorcontext"}


def read_library(folder: Path) -> WitLibrary:
    """Reads the WIT package in a folder, and the packages under its deps/."""
    if not folder.is_dir():
        raise WitError(f"{folder} is not a folder. Name the one that holds the .wit files.")
    if not (root := sorted(folder.glob("*.wit"))):
        raise WitError(f"{folder} holds no .wit file. Write one there, or name another folder.")
    deps = [
        sorted(path.glob("*.wit")) if path.is_dir() else [path]
        for path in sorted(folder.glob("deps/*"))
        if path.is_dir() or path.suffix == ".wit"
    ]
    return WitLibrary(_read_files(paths) for paths in [root, *deps] if paths)


def _read_files(paths: Iterable[Path]) -> WitSource:
    texts = {}
    for path in paths:
        try:
            texts[str(path)] = read_text(path)
        except ValueError as error:
            raise WitError(f"{path} {error}") from None
    return read_source(texts)


def skip_reason(name: str, signature: Signature) -> str | None:
    """Returns why a function cannot be deployed, or None. Raises for an unsupported type."""
    kinds = signature.kinds()
    if unsupported := kinds & _UNSUPPORTED:
        raise WitError(
            f"{name} has a {min(unsupported)} in its signature, which a history cannot hold. "
            "Use a plain list or record."
        )
    if kinds & {"own", "borrow"} or "[" in name:
        return "It uses a resource, which cannot be stored. Pass plain values."
    if signature.returns is None:
        return 'Every function can fail, so give it the return type "result".'
    try:
        check_return_type(signature.returns)
    except BadType as error:
        return str(error)
    return None


def declared_signature(library: WitLibrary, name: Name) -> Signature:
    """Returns the signature that the WIT declares for a function, or raises `WitError`."""
    interface = name.specifier()
    exports = library.exports()
    if interface not in exports:
        hint = suggest(interface, exports) or f" Add `export {interface};` to its world."
        raise WitError(f"The WIT does not export {interface}.{hint}")
    if name.function not in (functions := library.interface(interface).functions):
        hint = suggest(name.function, functions) or " Declare it there."
        raise WitError(f"{interface} has no function {name.function}.{hint}")
    signature = library.signature(interface, name.function)
    if reason := skip_reason(name.function, signature):
        raise WitError(f"{name.function} cannot be deployed. {reason}")
    return signature


def named_types(library: WitLibrary, name: str) -> dict[str, Type]:
    interface = library.interface(name)
    return {
        type_name: library.resolve(interface, named(type_name))
        for type_name in (*interface.types, *interface.uses)
    }


def signature_of(function: Function) -> Signature:
    names = [param.name for param in function.params]
    types = [param.type for param in function.params]
    return Signature(tuple(names), tuple(types), function.returns)


def set_signature(function: Function, signature: Signature) -> None:
    assert signature.returns is not None
    pairs = zip(signature.names, signature.params, strict=True)
    function.params = [Param(name=name, type=type) for name, type in pairs]
    function.returns = signature.returns
