"""Function names and primitive types, which follow WIT."""

import re
from typing import NamedTuple

from sandbox.types import Type as Type
from sandbox.types import snake as snake

INTEGERS = {
    **{f"u{bits}": (0, 2**bits - 1) for bits in (8, 16, 32, 64)},
    **{f"s{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
}
PRIMITIVES = ("bool", *INTEGERS, "f32", "f64", "char", "string", "json")

JSON = Type("json")
STRING = Type("string")
JSON_RESULT = Type("result", (JSON, JSON))
JSON_OR_MESSAGE = Type("result", (JSON, STRING))  # its error is text

IDENTIFIER = r"[A-Za-z][A-Za-z0-9]*(?:-[A-Za-z0-9]+)*"
_NAME = re.compile(rf"({IDENTIFIER}:{IDENTIFIER})/({IDENTIFIER})(@[\w.+-]+)?\.({IDENTIFIER})", re.A)


class Name(NamedTuple):
    """A function's full name, such as `shop:orders/cart@1.2.0.add-item`, split into its parts."""

    package: str
    interface: str
    version: str  # with its @, or empty
    function: str

    def specifier(self, package_suffix: str = "") -> str:
        return f"{self.package}{package_suffix}/{self.interface}{self.version}"

    def shorthand(self) -> str:
        return f".../{self.interface}.{self.function}"


def parse_name(text: str) -> Name | None:
    match = _NAME.fullmatch(text)
    return Name(match[1], match[2], match[3] or "", match[4]) if match else None


def camel(name: str) -> str:
    """Converts a kebab-case name to the camelCase of a JavaScript import."""
    return re.sub(r"-(.)", lambda match: match[1].upper(), name)


def parse_label(text: str) -> str:
    """Checks the name of a manifest entry or a schedule, and returns it."""
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,150}", text):
        raise ValueError("It may hold up to 150 ASCII letters, digits, _, . and -.")
    return text
