"""Splits JavaScript or TypeScript into tokens, without comments."""

import re
from typing import Literal, NamedTuple

Kind = Literal["name", "number", "string", "template", "regex", "mark"]

_TOKEN = re.compile(
    r"""(?P<skip>\s+|//.*|/\*[\s\S]*?(?:\*/|\Z))
    |(?P<number>\.?\d[\w.]*)
    |(?P<name>\#?[\w$]+)
    |(?P<string>"(?:[^"\\\n]|\\[\s\S])*+"|'(?:[^'\\\n]|\\[\s\S])*+')
    |(?P<mark>\.\.\.|=>|\+\+|--|[\s\S])""",
    re.VERBOSE,
)
_TEMPLATE_PART = re.compile(r"[`}](?:[^`\\$]|\\[\s\S]|\$(?!\{))*+(?:`|\$\{)?")
_REGEX = re.compile(r"/(?:[^/\\\[\n]|\\.|\[(?:[^\]\\\n]|\\.)*+\])++/\w*")
_BEFORE_EXPRESSION = re.compile(r"return|typeof|case|in|of|void|delete|throw|yield|await|else|do")


class Token(NamedTuple):
    """A token, with its offset and the number of brackets around it."""

    kind: Kind
    text: str
    start: int
    depth: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def tokenize(source: str) -> list[Token]:
    """Returns the tokens. A template gives one for each stretch between its expressions."""
    tokens: list[Token] = []
    brackets: list[tuple[str, str]] = []  # each open one, and the token before it
    regex_allowed = True
    position = 0
    while match := _TOKEN.match(source, position):
        kind = match.lastgroup
        text = match[0]
        if kind == "skip":
            position = match.end()
            continue
        if text == "`" or (text == "}" and brackets and brackets[-1][0] == "${"):
            kind = "template"
            text = (_TEMPLATE_PART.match(source, position) or match)[0]
        elif text == "/" and regex_allowed and (regex := _REGEX.match(source, position)):
            kind = "regex"
            text = regex[0]

        previous = tokens[-1].text if tokens else ""
        opened_after = brackets.pop()[1] if text[0] in ")]}" and brackets else ""
        tokens.append(Token(kind, text, position, len(brackets)))  # type: ignore[arg-type]
        position += len(text)
        if kind == "template" and text.endswith("${"):
            brackets.append(("${", ""))
            regex_allowed = True
        elif kind == "mark":
            if text in ("(", "[", "{"):
                brackets.append((text, previous))
            if text == ")":
                regex_allowed = opened_after in ("if", "while", "for")
            elif text != "!":  # which changes nothing, whether it negates or asserts a type
                regex_allowed = text not in ("]", "++", "--")
        else:
            regex_allowed = previous != "." and bool(_BEFORE_EXPRESSION.fullmatch(text))
    return tokens
