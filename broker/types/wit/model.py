"""The declarations of parsed WIT. A type of kind `named` refers to another in its interface."""

from typing import NamedTuple

from msgspec import Struct

from sandbox.types import Signature, Type


class WitError(ValueError):
    """WIT is malformed, or declares something that Stele cannot use."""


class Use(NamedTuple):
    """A type that a `use` statement imports from another interface."""

    interface: str
    name: str


class WitInterface(Struct):
    """The types and functions of one WIT interface."""

    name: str  # in full: shop:orders/cart@1.2.0
    types: dict[str, Type] = {}
    uses: dict[str, Use] = {}  # by the name that each has here
    functions: dict[str, Signature] = {}

    def declares(self, name: str) -> bool:
        return name in self.types or name in self.uses or name in self.functions

    def free_name(self, wanted: str) -> str:
        count = 1
        name = wanted
        while self.declares(name):
            count += 1
            name = f"{wanted}-n{count}"
        return name


class WitWorld(Struct):
    """The interfaces that a WIT world exports, and the worlds that it includes."""

    name: str
    exports: list[str] = []
    includes: list[str] = []


class WitSource(Struct):
    """A parsed WIT package, from one folder or one file."""

    package: str  # shop:orders@1.2.0
    texts: list[str]
    interfaces: dict[str, WitInterface] = {}
    worlds: dict[str, WitWorld] = {}


def named(name: str) -> Type:
    return Type("named", (), (name,))


def member(package: str, name: str) -> str:
    """The full name of an interface or a world."""
    stem, at, version = package.partition("@")
    return f"{stem}/{name}{at}{version}"


def package_of(interface: str) -> str:
    path, at, version = interface.partition("@")
    return f"{path.partition('/')[0]}{at}{version}"


def short_name(interface: str) -> str:
    return interface.partition("@")[0].rpartition("/")[2]
