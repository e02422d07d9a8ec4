"""What WIT declares. A type here may be `named`, and refer to another in its interface."""

from typing import NamedTuple

from msgspec import Struct

from sandbox.types import Signature, Type


class WitError(ValueError):
    pass


class Use(NamedTuple):
    interface: str
    name: str


class WitInterface(Struct):
    name: str  # in full: shop:orders/cart@1.2.0
    types: dict[str, Type] = {}
    uses: dict[str, Use] = {}  # by the name that each has here
    functions: dict[str, Signature] = {}

    def declares(self, name: str) -> bool:
        return name in self.types or name in self.uses or name in self.functions

    def free_name(self, wanted: str) -> str:
        count, name = 1, wanted
        while self.declares(name):
            count += 1
            name = f"{wanted}-n{count}"
        return name


class WitWorld(Struct):
    name: str
    exports: list[str] = []
    includes: list[str] = []


class WitSource(Struct):
    """The files of one folder, or one file by itself."""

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
