"""Tells from its tokens which variables some JavaScript changes."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from broker.deploy.javascript.tokens import Token

_ASSIGNMENT = re.compile(r"\+\+|--|(\*\*|<<|>>>?|&&|\|\||\?\?|[-+*/%&|^])?=(?![=>])")
_CHANGING_METHOD = re.compile(
    r"add|append|clear|copyWithin|delete|fill|pop|push|reverse|set\w*|shift|sort|splice|unshift"
)
_CHANGING_FUNCTION = re.compile(r"assign|definePropert(y|ies)|freeze|set")


class Access(NamedTuple):
    """One use of a name, with the properties that follow it."""

    names: list[str]  # such as ["tools", "push"]
    is_change: bool
    is_method_call: bool
    passed_to: str  # the function of which it is a whole argument, if any


def accesses(tokens: list[Token]) -> Iterator[Access]:
    """Yields each use of a name that is not a property or a declaration."""
    callees: dict[int, str] = {}  # by depth, the word before the latest open bracket
    for index, token in enumerate(tokens):
        before = tokens[index - 1].text if index else ""
        if token.text in ("(", "[", "{"):
            callees[token.depth + 1] = before if token.text == "(" else ""
        if token.kind != "name" or before in (".", "const", "let", "var"):
            continue
        names, end = _member_chain(tokens, index)
        after = "".join(following.text for following in tokens[end : end + 4])
        is_argument = before in ("(", ",") and after[:1] in (")", ",")
        passed_to = callees.get(token.depth, "") if is_argument else ""
        is_method_call = len(names) > 1 and after.startswith("(")
        is_change = bool(
            before in ("++", "--", "delete")
            or _ASSIGNMENT.match(after)
            or (is_method_call and _CHANGING_METHOD.fullmatch(names[-1]))
            or (before == "(" and _CHANGING_FUNCTION.fullmatch(passed_to))
        )
        yield Access(names, is_change, is_method_call, passed_to)


def _member_chain(tokens: list[Token], start: int) -> tuple[list[str], int]:
    """Reads `a.b[c]?.d`, and returns its names outside brackets and the index after it."""
    names = [tokens[start].text]
    index = start + 1
    while index + 1 < len(tokens):
        token, following = tokens[index : index + 2]
        if token.text == "." and following.kind == "name":
            names.append(following.text)
            index += 2
        elif token.text == "?" and following.text == ".":
            index += 1
        elif token.text == "[":
            index += 1
            while index < len(tokens) and tokens[index].depth > token.depth:
                index += 1
            index += 1
        else:
            break
    return names, index


def changes_a_parameter(tokens: list[Token]) -> bool:
    """Whether a function's declaration changes what it is given."""
    start = next((index for index, token in enumerate(tokens) if token.text == "("), len(tokens))
    ends = (index for index in range(start + 1, len(tokens)) if tokens[index].depth == 0)
    end = next(ends, start)
    parameters = {token.text for token in tokens[start:end]}
    return any(use.is_change and use.names[0] in parameters for use in accesses(tokens[end:]))
