"""Parses the types in a manifest, such as `list<u32>`."""

import functools
import re
from typing import Any

import lark

from broker.types.names import PRIMITIVES, Type
from stele_core.text import quote, suggest

MAX_DEPTH = 64
MAX_LENGTH = 65_536

_GRAMMAR = r"""
?type: NAME                                             -> primitive
     | "list" "<" type ">"                              -> list
     | "option" "<" type ">"                            -> option
     | "tuple" "<" type ("," type)* ">"                 -> tuple
     | "result" ["<" type ">"]                          -> result
     | "result" "<" (type | nothing) "," type ">"       -> result
     | "record" "{" field ("," field)* "}"              -> record
     | "variant" "{" case ("," case)* "}"               -> variant
     | "enum" "{" NAME ("," NAME)* "}"                  -> enum
     | "flags" "{" NAME ("," NAME)* "}"                 -> flags
nothing: "_"
field: NAME ":" type
case: NAME ["(" type ")"]
NAME: /[A-Za-z0-9][A-Za-z0-9_-]*/
%ignore /\s+/
"""
_COMPOUNDS = ("list", "option", "tuple", "result", "record", "variant", "enum", "flags")
_FROM_OTHER_LANGUAGES = {
    **{f"i{bits}": f"s{bits}" for bits in (8, 16, 32, 64)},
    "int": "s64",
    "integer": "s64",
    "number": "f64",
    "float": "f64",
    "str": "string",
    "boolean": "bool",
    "any": "json",
    "object": "json",
    "array": "list<…>",
}


class BadType(ValueError):
    """A type is malformed, or is not allowed where it is used."""


class _Builder(lark.Transformer[lark.Token, Type]):
    """Makes a `Type` of each rule of the grammar."""

    def primitive(self, parts: list[lark.Token]) -> Type:
        if (name := str(parts[0])) in PRIMITIVES:
            return Type(name)
        if name in _FROM_OTHER_LANGUAGES:
            raise BadType(f"There is no type {name}. Did you mean {_FROM_OTHER_LANGUAGES[name]}?")
        hint = suggest(name.lower(), PRIMITIVES + _COMPOUNDS)
        raise BadType(f"There is no type {name}.{hint or f' Use one of {_ALL}.'}")

    def nothing(self, _: object) -> None:
        return None

    def __default__(self, data: str, children: Any, meta: object) -> Any:
        if data in ("field", "case"):
            return tuple(children)
        if data in ("record", "variant"):
            names, types = zip(*children, strict=True)
            return Type(str(data), types, _names(names))
        if data in ("enum", "flags"):
            return Type(str(data), (), _names(children))
        if data == "result":
            return Type("result", (*children, None)[:2])
        if data in _COMPOUNDS:
            return Type(str(data), tuple(children))
        return lark.Tree(data, children)  # a repetition, which lark splices into its parent


_ALL = ", ".join(PRIMITIVES + _COMPOUNDS)


def _names(tokens: Any) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for name in map(str, tokens):
        if "_" in name:
            raise BadType(f"Write {name} as {name.replace('_', '-')}. Values use the _ spelling.")
        if name in names:
            raise BadType(f"The name {name} appears twice. Remove one.")
        names[name] = None
    return tuple(names)


@functools.cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, start="type", parser="lalr", transformer=_Builder())


def parse_type(text: str) -> Type:
    if len(text) > MAX_LENGTH:
        raise BadType(f"It has {len(text):,} characters, and the limit is {MAX_LENGTH:,}.")
    depth = 0
    for bracket in re.findall(r"[<{>}]", text):
        depth += 1 if bracket in "<{" else -1
        if depth > MAX_DEPTH:
            raise BadType(f"It is nested more than {MAX_DEPTH} levels deep, which is the limit.")
    try:
        parsed: Any = _parser().parse(text)
    except lark.UnexpectedInput as error:
        at_end = isinstance(error, lark.UnexpectedToken) and error.token.type == "$END"
        where = (
            "ends too soon" if at_end else f"goes wrong at {quote(text[error.pos_in_stream :], 30)}"
        )
        raise BadType(
            f"The type {quote(text)} {where}. Types look like list<u32>, option<string> or "
            "record { id: string, count: u8 }, with no trailing commas."
        ) from None
    assert isinstance(parsed, Type)
    return parsed


def parse_return_type(text: str) -> Type:
    return check_return_type(parse_type(text))


def check_return_type(parsed: Type) -> Type:
    if parsed.kind != "result":
        raise BadType(f'Every function can fail, so write "result<{parsed}, string>".')
    error = parsed.of[1]
    if error is None or error.kind == "string":
        return parsed
    cases = dict(zip(error.names, error.of, strict=True)) if error.kind == "variant" else {}
    if "execution-failed" not in cases or cases["execution-failed"] is not None:
        raise BadType(
            "The error type must be string, or a variant with the case execution-failed "
            "(with no payload), so that a timeout or a trap can be reported in it."
        )
    return parsed
