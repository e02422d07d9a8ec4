"""Resolves type names across a set of WIT packages."""

import functools
from collections.abc import Iterable
from importlib.resources import files

from broker.types.wit.model import WitError, WitInterface, WitSource, WitWorld, named, package_of
from broker.types.wit.parser import read_source
from sandbox.types import Signature, Type
from stele_core.text import suggest

MAX_DEPTH = 64
MAX_SIZE = 20_000  # types within one type, as a few aliases can double it many times

LOG = "obelisk:log@1.0.0"
TYPES = "obelisk:types@5.0.0"
WORKFLOW = "obelisk:workflow@6.0.0"


@functools.cache
def host_packages() -> dict[str, WitSource]:
    found = sorted((files("broker.types.wit") / "packages").iterdir(), key=str)
    sources = [read_source({file.name: file.read_text(encoding="utf-8")}) for file in found]
    return {source.package: source for source in sources}


class WitLibrary:
    """A root WIT package, given first, with its dependencies and the host's packages."""

    def __init__(self, sources: Iterable[WitSource] = ()) -> None:
        self.sources = list(sources)
        self.interfaces: dict[str, WitInterface] = {}
        self._worlds: dict[str, WitWorld] = {}
        for source in *self.sources, *host_packages().values():
            self.interfaces |= source.interfaces
            self._worlds |= source.worlds
        self._remaining = MAX_SIZE

    def interface(self, name: str) -> WitInterface:
        if name not in self.interfaces:
            raise _missing("interface", name, self.interfaces)
        return self.interfaces[name]

    def exports(self) -> list[str]:
        """Returns the interfaces that the root's world exports, or with no world all the root's."""
        root = self.sources[0]
        worlds = [name for name in root.worlds if package_of(name) == root.package]
        if len(worlds) > 1:
            raise WitError(f"The WIT has the worlds {', '.join(worlds)}. Keep one in this folder.")
        if not worlds:
            return list(root.interfaces)
        for name in worlds:  # a work list: the loop appends to it
            if name not in self._worlds:
                raise _missing("world", name, self._worlds)
            worlds += [
                included for included in self._worlds[name].includes if included not in worlds
            ]
        return list(
            dict.fromkeys(export for name in worlds for export in self._worlds[name].exports)
        )

    def signatures(self, name: str) -> dict[str, Signature]:
        return {
            function: self.signature(name, function) for function in self.interface(name).functions
        }

    def signature(self, name: str, function: str) -> Signature:
        interface = self.interface(name)
        written = interface.functions[function]
        params = tuple(self.resolve(interface, param) for param in written.params)
        returns = written.returns and self.resolve(interface, written.returns)
        return Signature(written.names, params, returns)

    def resolve(self, interface: WitInterface, type: Type) -> Type:
        """Returns a type with every named type in it replaced by its definition."""
        self._remaining = MAX_SIZE
        return self._expand(interface, type, 0)

    def _expand(self, interface: WitInterface, type: Type, depth: int) -> Type:
        self._remaining -= 1
        # Each level may take two steps, as one goes through a name.
        if depth > 2 * MAX_DEPTH or self._remaining < 0:
            raise WitError(
                f"A type of {interface.name} contains itself, or passes the limits of {MAX_DEPTH} "
                f"levels and {MAX_SIZE:,} parts. WIT has no recursive types, so flatten it."
            )
        if type.kind != "named":
            inner = tuple(of and self._expand(interface, of, depth + 1) for of in type.of)
            if type.kind == "borrow" and inner and inner[0]:
                return Type("borrow", (), inner[0].names)
            return Type(type.kind, inner, type.names)
        [name] = type.names
        if use := interface.uses.get(name):
            return self._expand(self.interface(use.interface), named(use.name), depth + 1)
        if name not in interface.types:
            hint = suggest(name, [*interface.types, *interface.uses]) or " Declare it, or `use` it."
            raise WitError(f"{interface.name} has no type {name}.{hint}")
        return self._expand(interface, interface.types[name], depth + 1)


def _missing(what: str, name: str, known: Iterable[str]) -> WitError:
    hint = suggest(name, known) or " Put its package under deps/."
    return WitError(f"The WIT has no {what} {name}.{hint}")
