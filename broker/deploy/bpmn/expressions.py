"""Parses FEEL, and the expressions of JUEL and Rhai, into one kind of tree."""

import functools
import re
from collections.abc import Callable
from typing import Any, cast

import lark

from broker.deploy.bpmn.graph import Expression, Operator, Term
from stele_core.text import quote

MAX_LENGTH = 10_000
MAX_DEPTH = 100

_COMMON = r"""
    ?sum: product | sum (PLUS | MINUS) product -> binary
    ?postfix: atom
        | postfix MEMBER -> member
        | postfix "[" start "]" -> index
    ?value: NUMBER -> number
        | STRING -> string
        | "true" -> true
        | "false" -> false
        | "null" -> null
        | NAME -> name
        | "(" start ")"
    PLUS: "+"
    MINUS: "-"
    NUMBER: /([0-9]+(\.[0-9]+)?|\.[0-9]+)([eE][+-]?[0-9]+)?/
    MEMBER: "." NAME
    %ignore /\s+/
"""
_FEEL = r"""
    ?start: either | "if" start "then" start "else" start -> choice
    ?either: both | either OR both -> binary
    ?both: comparison | both AND comparison -> binary
    ?comparison: sum | sum COMPARE sum -> binary
    ?product: unary | product TIMES unary -> binary
    ?unary: postfix | MINUS unary -> prefix
    ?atom: value
        | (NAME | IS_DEFINED) "(" _items? ")" -> call
        | "[" _items? "]" -> sequence
        | "{" (_entry ("," _entry)*)? "}" -> record
    _items: start ("," start)*
    _entry: (NAME | STRING) ":" start
    OR: "or"
    AND: "and"
    COMPARE: /<=|>=|!=|<|>|=/
    TIMES: /[*\/]/
    IS_DEFINED.2: /is\s+defined\b/
    NAME: /([^\W\d]\w*|`[^`]+`)/
    STRING: /"([^"\\]|\\.)*"/s
"""
_JUEL = r"""
    ?start: either | either "?" start ":" start -> choice
    ?either: both | either OR both -> binary
    ?both: equality | both AND equality -> binary
    ?equality: comparison | equality EQUALS comparison -> binary
    ?comparison: sum | sum COMPARE sum -> binary
    ?product: unary | product TIMES unary -> binary
    ?unary: postfix | (MINUS | NOT) unary -> prefix
    ?atom: value | _OPEN start "}"
    _OPEN: /[$#]\{/
    OR.2: /\|\||or\b/
    AND.2: /&&|and\b/
    EQUALS.3: /==|!=|(eq|ne)\b/
    COMPARE.2: /<=|>=|<|>|(lt|le|gt|ge)\b/
    NOT.2: /!|(not|empty)\b/
    TIMES: /[*\/%]/
    NAME: /[^\W\d]\w*/
    STRING: /"([^"\\]|\\.)*"|'([^'\\]|\\.)*'/s
"""
_SYNONYMS = {
    "=": "==",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "&&": "and",
    "||": "or",
    "!": "not",
}
_FUNCTIONS: dict[str, tuple[Operator, int]] = {  # each with its number of arguments
    "not": ("not", 1),
    "count": ("count", 1),
    "contains": ("contains", 2),
    "string": ("string", 1),
    "is defined": ("defined", 1),
}
_TESTS = {"==", "!=", "<", "<=", ">", ">=", "and", "or", "not", "contains", "defined"}
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "'": "'", "\\": "\\"}
_OPENING = re.compile(r"[$#]\{")
_BRACKETED = re.compile(r"""([$#]\{(?:[^}'"]|'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")*+\})""", re.S)


def parse_expression(text: str, *, feel: bool = False) -> Expression:
    """Parses text in a place where bare text is an expression. Raises `ValueError`."""
    text = text.strip()
    feel = feel or text.startswith("=")
    return _checked(text, feel, lambda: _parse(text.removeprefix("="), feel))


def parse_value(text: str) -> Expression:
    """Parses text in a place where bare text is a literal. Raises `ValueError`."""
    text = text.strip()
    if text.startswith("="):
        return parse_expression(text)
    if not _OPENING.search(text):
        return Expression(text=text, tree=Term("literal", value=text))
    return _checked(text, False, lambda: _parse_template(text))


def variable(name: str) -> Expression:
    """Returns the expression that reads one variable, whatever its name holds."""
    return Expression(text=name, tree=Term("name", value=name))


def _checked(text: str, feel: bool, parse: Callable[[], Term]) -> Expression:
    try:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"It is longer than {MAX_LENGTH:,} characters. Shorten it.")
        tree = parse()
        _check_tree(tree, feel)
    except ValueError as error:
        raise ValueError(f"The expression {quote(text)} is not supported. {error}") from None
    return Expression(text=text, tree=tree, feel=feel)


def _check_tree(tree: Term, feel: bool) -> None:
    level = [tree]
    for _ in range(MAX_DEPTH):
        if feel and any(term.op == "index" and term.args[1].op in _TESTS for term in level):
            raise ValueError("It filters a list. Do that in a JavaScript script task.")
        level = [argument for term in level for argument in term.args]
        if not level:
            return
    raise ValueError(f"It is nested more than {MAX_DEPTH} deep. Split it.")


def _parse_template(text: str) -> Term:
    parts = []
    for number, piece in enumerate(_BRACKETED.split(text)):
        if number % 2:
            parts.append(_parse(piece, feel=False))
        elif _OPENING.search(piece):
            raise ValueError("A bracket or a quote is never closed. Close it.")
        elif piece:
            parts.append(Term("literal", value=piece))
    return parts[0] if len(parts) == 1 else Term("template", parts)


def _parse(text: str, feel: bool) -> Term:
    try:
        return cast(Term, _parser(feel).parse(text))
    except lark.UnexpectedInput as error:
        if isinstance(error, lark.UnexpectedToken) and error.token.type == "$END":
            raise ValueError("It ends too early. Complete it.") from None
        rest = text[error.pos_in_stream :]
        advice = "Correct it, or compute the value in a JavaScript script task."
        if rest.startswith("="):
            advice = "FEEL compares with =, and the others with ==. FEEL starts with =."
        raise ValueError(f"It cannot be read from {quote(rest, 30)} on. {advice}") from None


@functools.cache
def _parser(feel: bool) -> lark.Lark:
    # The basic lexer reads whole words, so that "a order" is never taken for "a or der".
    grammar = (_FEEL if feel else _JUEL) + _COMMON
    return lark.Lark(grammar, parser="lalr", lexer="basic", transformer=_TreeBuilder())


def _unquote(token: str) -> str:
    def unescape(match: re.Match[str]) -> str:
        escape = match[1]
        return chr(int(escape[1:], 16)) if len(escape) > 1 else _ESCAPES.get(escape, match[0])

    text = re.sub(r"\\(u[0-9a-fA-F]{4}|.)", unescape, token[1:-1], flags=re.S)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _operator(token: str) -> Operator:
    return cast(Operator, _SYNONYMS.get(token, str(token)))


@lark.v_args(inline=True)
class _TreeBuilder(lark.Transformer[lark.Token, Term]):
    """Makes a term of each rule of the grammars."""

    def number(self, token: str) -> Term:
        value = float(token)
        if value == float("inf") or (token.isdigit() and value >= 2**53):
            raise ValueError(f"{quote(str(token), 30)} is too large to be exact. Write it as text.")
        return Term("literal", value=int(value) if token.isdigit() else value)

    def string(self, token: str) -> Term:
        return Term("literal", value=_unquote(token))

    def true(self) -> Term:
        return Term("literal", value=True)

    def false(self) -> Term:
        return Term("literal", value=False)

    def null(self) -> Term:
        return Term("literal")

    def name(self, token: str) -> Term:
        return Term("name", value=str(token).strip("`"))

    def member(self, owner: Term, token: str) -> Term:
        return Term("member", [owner], token[1:].strip("`"))

    def index(self, owner: Term, position: Term) -> Term:
        return Term("index", [owner, position])

    def binary(self, left: Term, token: str, right: Term) -> Term:
        return Term(_operator(token), [left, right])

    def prefix(self, token: str, operand: Term) -> Term:
        return Term("negate" if token == "-" else _operator(token), [operand])

    def choice(self, *parts: Term) -> Term:
        return Term("if", list(parts))

    def sequence(self, *items: Term) -> Term:
        return Term("list", list(items))

    def record(self, *parts: Any) -> Term:
        keys = [_unquote(key) if key.type == "STRING" else key[:].strip("`") for key in parts[::2]]
        return Term("object", list(parts[1::2]), keys)

    def call(self, token: str, *arguments: Term) -> Term:
        name = " ".join(token.split())
        if name not in _FUNCTIONS:
            raise ValueError(f"It calls {quote(name)}. The functions are {', '.join(_FUNCTIONS)}.")
        operator, count = _FUNCTIONS[name]
        if len(arguments) != count:
            raise ValueError(f"It gives {name}() {len(arguments)} arguments. Give {count}.")
        return Term(operator, list(arguments))
