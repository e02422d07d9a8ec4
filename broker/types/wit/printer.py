"""Writes WIT, and gives names to the types that WIT cannot write without one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from broker.types.names import PRIMITIVES
from broker.types.wit.model import WitInterface, named, package_of, short_name
from sandbox.types import Signature, Type

_NOMINAL = ("record", "variant", "enum", "flags")
_KEYWORDS = {
    *(*PRIMITIVES, *_NOMINAL, "list", "option", "result", "tuple", "map", "future", "stream"),
    *("package", "interface", "world", "import", "export", "include", "with", "use", "as", "from"),
    *("type", "resource", "own", "borrow", "func", "async", "static", "constructor"),
    "error-context",
} - {"json"}
_LEGAL = re.compile(r"([a-z][a-z0-9]*|[A-Z][A-Z0-9]*)(-([a-z0-9]+|[A-Z0-9]+))*")
_SEMVER = re.compile(r"\d+\.\d+\.\d+([-+][0-9A-Za-z.+-]+)?")
MAX_FLAGS = 32


def declare(
    name: str, functions: Mapping[str, Signature], types: Mapping[str, Type]
) -> WitInterface:
    """Builds an interface from signatures, and declares the types that WIT needs names for.

    A type takes its name from `types`, or else from where it is first used.
    """
    interface = WitInterface(name, functions=dict(functions))
    given = {type: name for name, type in reversed(list(types.items()))}
    declared: dict[Type, Type] = {}

    def refer(type: Type, place: str) -> Type:
        if type in declared:
            return declared[type]
        place = given.get(type, place) if type.kind in _NOMINAL else place
        labels = type.names or {"result": ("ok", "error")}.get(type.kind) or ["item"] * len(type.of)
        inner = (
            of and refer(of, f"{place}-{label}") for label, of in zip(labels, type.of, strict=False)
        )
        written = Type(type.kind, tuple(inner), type.names)
        if type.kind not in _NOMINAL:
            return written
        label = interface.free_name(place)
        interface.types[label] = written
        declared[type] = named(label)
        return declared[type]

    for function, signature in functions.items():
        pairs = zip(signature.names, signature.params, strict=True)
        params = tuple(refer(type, f"{function}-{param}") for param, type in pairs)
        returns = signature.returns and refer(signature.returns, function)
        interface.functions[function] = Signature(signature.names, params, returns)
    for label, type in types.items():  # further names of one structure
        if type in declared and not interface.declares(label):
            interface.types[label] = declared[type]
    return interface


def unprintable_reason(interface: str, function: str, signature: Signature) -> str | None:
    """Returns why a manifest's function cannot be written as WIT, or None."""
    path, _, version = interface.partition("@")
    if version and not _SEMVER.fullmatch(version):
        return f"the version {version} is not of the form 1.2.0"
    if not (package := path.partition("/")[0]).islower():
        return f"the package {package} has capitals"
    names = [*re.split("[:/]", path), function, *signature.names]
    left = [signature.returns, *signature.params]
    while left:
        if type := left.pop():
            if type.kind == "flags" and len(type.names) > MAX_FLAGS:
                return f"it has more than {MAX_FLAGS} flags"
            names += type.names
            left += type.of
    return next(
        (f"{name} is not in kebab-case" for name in names if not _LEGAL.fullmatch(name)), None
    )


def print_packages(interfaces: Iterable[WitInterface]) -> dict[str, str]:
    """Returns the WIT text of these interfaces, by package."""
    bodies = defaultdict(list)
    for interface in interfaces:
        bodies[package_of(interface.name)].append(_interface(interface))
    return {
        package: "\n".join([f"package {print_path(package)};\n", *parts])
        for package, parts in bodies.items()
    }


def print_path(name: str) -> str:
    path, at, version = name.partition("@")
    return re.sub(r"[^:/]+", lambda part: _escape(part[0]), path) + at + version


def _escape(name: str) -> str:
    return f"%{name}" if name in _KEYWORDS else name


def _interface(interface: WitInterface) -> str:
    used = defaultdict(list)
    for here, use in interface.uses.items():
        renamed = "" if here == use.name else f" as {_escape(here)}"
        near = package_of(use.interface) == package_of(interface.name)  # so it takes no package
        used[short_name(use.interface) if near else use.interface].append(
            _escape(use.name) + renamed
        )
    groups = (
        [f"use {print_path(path)}.{{{', '.join(names)}}};" for path, names in used.items()],
        [_definition(_escape(name), type) for name, type in interface.types.items()],
        [
            f"{_escape(name)}: {_function(signature)};"
            for name, signature in interface.functions.items()
        ],
    )
    body = "\n".join("".join(f"  {line}\n" for line in lines) for lines in groups if lines)
    return f"interface {_escape(short_name(interface.name))} {{\n{body}}}\n"


def _definition(name: str, type: Type) -> str:
    if type.kind not in _NOMINAL:
        return f"type {name} = {_type(type)};"
    form = "{}: {}" if type.kind == "record" else "{}({})"
    members = [
        form.format(_escape(label), _type(of)) if of else _escape(label)
        for label, of in zip(type.names, type.of or [None] * len(type.names), strict=True)
    ]
    return f"{type.kind} {name} {{ {', '.join(members)} }}"


def _function(signature: Signature) -> str:
    pairs = zip(signature.names, signature.params, strict=True)
    params = ", ".join(f"{_escape(name)}: {_type(type)}" for name, type in pairs)
    return f"func({params}) -> {_type(signature.returns)}"


def _type(type: Type | None) -> str:
    if type is None:
        return "_"
    if type.kind == "named":
        return _escape(type.names[0])
    inner = list(type.of)
    while inner and inner[-1] is None:  # the sides that a result lacks
        inner.pop()
    kind = "string" if type.kind == "json" else type.kind
    return f"{kind}<{', '.join(map(_type, inner))}>" if inner else kind
