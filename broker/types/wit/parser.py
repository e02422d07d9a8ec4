"""Parses the text of a WIT package."""

import functools
from collections.abc import Mapping
from typing import Any

import lark

from broker.types.names import PRIMITIVES
from broker.types.wit.model import Use, WitError, WitInterface, WitSource, WitWorld, member, named
from sandbox.types import Signature, Type
from stele_core.text import quote

_GRAMMAR = r"""
file: ("package" package ";")? (_top | nested)*
nested: "package" package "{" _top* "}"
package: NAME ":" NAME ["@" VERSION]
_top: interface | world | alias
alias: "use" path ["as" NAME] ";"
path: NAME | NAME ":" NAME "/" NAME ["@" VERSION]

interface: "interface" NAME body
body: "{" (_definition | function)* "}"
_definition: use | typedef | resource
use: "use" path "." "{" _some{renamed} "}" ";"
renamed: NAME ["as" NAME]
typedef: "type" NAME "=" type ";" | "record" NAME record | "variant" NAME variant
       | "enum" NAME enum | "flags" NAME flags
record: "{" _some{field} "}"
variant: "{" _some{case} "}"
enum: "{" _some{NAME} "}"
flags: "{" _some{NAME} "}"
field: NAME ":" type
case: NAME ["(" type ")"]
resource: "resource" NAME (";" | "{" (function | static)* "}")
static: NAME ":" "static" signature ";" | "constructor" params ("->" type)? ";"
function: NAME ":" signature ";"
signature: "async"? "func" params ["->" type]
params: "(" _some{field}? ")"

world: "world" NAME "{" (_definition | imported | exported | include)* "}"
imported: "import" _extern
exported: "export" _extern
_extern: path ";" | function | inline
inline: NAME ":" "interface" body
include: "include" path (";" | "with" "{" _some{renamed} "}")

?type: NAME                                        -> named
     | "list" "<" type ">"                         -> list
     | "list" "<" type "," LENGTH ">"              -> array
     | "option" "<" type ">"                       -> option
     | "tuple" "<" _some{type} ">"                 -> tuple
     | "result" ["<" type ">"]                     -> result
     | "result" "<" (type | nothing) "," type ">"  -> result
     | "borrow" "<" type ">"                       -> borrow
     | "own" "<" type ">"                          -> own
     | "future" ("<" type ">")?                    -> future
     | "stream" ("<" type ">")?                    -> stream
     | "map" "<" type "," type ">"                 -> map
nothing: "_"
_some{item}: item ("," item)* ","?

NAME: /%?[A-Za-z][A-Za-z0-9]*(-[A-Za-z0-9]+)*/
VERSION.2: /\d+\.\d+\.\d+([-+][0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)*/
LENGTH: /\d+/
%ignore /\s+/
%ignore /\/\/[^\n]*/
%ignore /\/\*[\s\S]*?\*\//
%ignore /@(since|unstable|deprecated)\s*\([^()]*\)/
"""
_BUILT_IN = set(PRIMITIVES) - {"json"}

Node = Any  # a tree or a token, or None for a part that was left out


@functools.cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, start="file", parser="lalr", lexer="basic")


def read_source(texts: Mapping[str, str]) -> WitSource:
    """Parses one package. `texts` holds its files, by the paths to show in errors."""
    files = {path: _parse(path, text) for path, text in texts.items()}
    declared = {_package(n) for nodes in files.values() for n in nodes if n.data == "package"}
    if len(declared) != 1:
        what = f"the packages {', '.join(sorted(declared))}" if declared else "no package"
        raise WitError(
            f"{', '.join(texts)}: The WIT declares {what}. "
            "A folder holds one, named by a line such as `package shop:orders;`."
        )
    source = WitSource(declared.pop(), list(texts.values()))
    for path, nodes in files.items():
        try:
            _Scope(source, source.package, nodes).read()
        except WitError as error:
            raise WitError(f"{path}:{error}") from None
        except RecursionError:
            raise WitError(f"{path}: A type is nested too deeply. Flatten it.") from None
    return source


def _parse(path: str, text: str) -> list[Node]:
    try:
        return _parser().parse(text).children
    except lark.UnexpectedInput as error:
        at_end = isinstance(error, lark.UnexpectedToken) and error.token.type == "$END"
        rest = text[error.pos_in_stream :].partition("\n")[0]
        where = "ends too soon" if at_end else f"goes wrong at {quote(rest, 30)}"
        raise WitError(
            f"{path}:{error.line}: The WIT {where}. Look for a missing ; or bracket, a _ where "
            "names take -, or a keyword used as a name without a % before it."
        ) from None


def _name(token: Node) -> str:
    return str(token).removeprefix("%")


def _package(node: Node) -> str:
    namespace, name, version = node.children
    return f"{_name(namespace)}:{_name(name)}{f'@{version}' if version else ''}"


def _twice(token: Node) -> WitError:
    return WitError(f"{token.line}: {_name(token)} is declared twice. Rename one.")


def _distinct(tokens: list[Node]) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for token in tokens:
        if _name(token) in names:
            raise _twice(token)
        names[_name(token)] = None
    return tuple(names)


def _members(node: Node) -> tuple[tuple[str, ...], tuple[Type | None, ...]]:
    pairs = [child.children for child in node.children]
    return _distinct([name for name, _ in pairs]), tuple(_type(of) for _, of in pairs)


def _type(node: Node) -> Type | None:
    if node is None or node.data == "nothing":
        return None
    kind = str(node.data)
    parts = node.children
    match kind:
        case "named":
            return Type(str(parts[0])) if parts[0] in _BUILT_IN else named(_name(parts[0]))
        case "own":
            return _type(parts[0])
        case "array":
            return Type("fixed-length list")
        case "result":
            return Type(kind, (*map(_type, parts), None)[:2])
        case "record" | "variant":
            names, types = _members(node)
            return Type(kind, types, names)
        case "enum" | "flags":
            return Type(kind, (), _distinct(parts))
    return Type(kind, tuple(map(_type, parts)))


def _signature(node: Node) -> Signature:
    names, types = _members(node.children[0])
    return Signature(names, tuple(filter(None, types)), _type(node.children[1]))


class _Scope:
    """Reads one file's declarations into a package, resolving that file's `use` aliases."""

    def __init__(self, source: WitSource, package: str, nodes: list[Node]) -> None:
        self._source = source
        self._package = package
        self._nodes = nodes
        self._aliases: dict[str, str] = {}
        for path, alias in (node.children for node in nodes if node.data == "alias"):
            self._aliases[_name(alias or path.children[:3][-1])] = self._path(path)

    def read(self) -> None:
        source = self._source
        for node in self._nodes:
            first, *rest = node.children
            if node.data == "nested":
                _Scope(source, _package(first), rest).read()
            elif node.data in ("interface", "world"):
                name = member(self._package, _name(first))
                if name in source.interfaces or name in source.worlds:
                    raise _twice(first)
                if node.data == "world":
                    source.worlds[name] = self._world(name, rest)
                else:
                    source.interfaces[name] = self._interface(name, rest[0].children)

    def _path(self, node: Node) -> str:
        if len(node.children) == 1:
            name = _name(node.children[0])
            return self._aliases.get(name) or member(self._package, name)
        *names, version = node.children
        return "{}:{}/{}".format(*map(_name, names)) + (f"@{version}" if version else "")

    def _world(self, name: str, items: list[Node]) -> WitWorld:
        world = WitWorld(name)
        for item in items:
            if item.data in ("exported", "include") and item.children[0].data == "path":
                paths = world.exports if item.data == "exported" else world.includes
                paths.append(self._path(item.children[0]))
        return world

    def _interface(self, name: str, items: list[Node]) -> WitInterface:
        interface = WitInterface(name)

        def fresh(token: Node) -> str:
            if interface.declares(_name(token)):
                raise _twice(token)
            return _name(token)

        for item in items:
            first, *rest = item.children
            if item.data == "use":
                for there, here in (renamed.children for renamed in rest):
                    interface.uses[fresh(here or there)] = Use(self._path(first), _name(there))
            elif item.data == "function":
                interface.functions[fresh(first)] = _signature(rest[0])
            elif item.data == "resource":
                resource = fresh(first)
                interface.types[resource] = Type("own", (), (resource,))
                interface.functions |= _methods(resource, rest)
            elif defined := _type(rest[0]):
                interface.types[fresh(first)] = defined
        return interface


def _methods(resource: str, items: list[Node]) -> dict[str, Signature]:
    """Returns a resource's methods, under the names that a compiled component gives them."""
    methods = {}
    borrowed = Type("borrow", (named(resource),))
    for name, node in (item.children for item in items if item.data == "function"):
        own = _signature(node)
        methods[f"[method]{resource}.{_name(name)}"] = Signature(
            ("self", *own.names), (borrowed, *own.params), own.returns
        )
    return methods
