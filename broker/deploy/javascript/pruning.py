"""Removes from a workflow's modules the code that only activities and webhooks use.

A file may hold both a workflow and an API client. The workflow must not load the client, which
is large and reads variables as it is built. A top-level declaration is removed if it is exported
or mentioned, and nothing that the workflow can reach uses it. All other statements stay.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise

from broker.deploy.javascript.tokens import Token, tokenize

ALL = "*"
_DECLARING = ("const", "let", "var", "function", "class")
_RUN_ELSEWHERE = ("activity", "webhook")

Span = tuple[int, int, str]  # the start and end of some text, and what replaces it


@dataclass
class _Statement:
    tokens: list[Token]
    declares: str = ""  # set if it declares exactly one name
    is_exported: bool = False
    specifier: str = ""  # set if it imports or re-exports
    bindings: dict[str, str] = field(default_factory=dict)  # local name -> imported name
    is_live: bool = False


class _Module:
    """The top-level statements of a module that the transformer has printed."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.statements = [_classify(tokens) for tokens in _split(text)]
        self.mentioned: set[str] = set()
        self.by_name: dict[str, list[_Statement]] = defaultdict(list)
        for statement in self.statements:
            for name in [statement.declares, *statement.bindings]:
                self.by_name[name].append(statement)
            if not statement.specifier:
                self.mentioned |= _names_used(statement.tokens) - {statement.declares}
        self._bodies: list[Span] = []
        self._cut_bodies()

    def _cut_bodies(self) -> None:
        """Takes the last argument out of each call of `activity` and `webhook`."""
        callees = set()
        for statement in self.statements:
            for local, imported in statement.bindings.items():
                if statement.specifier == "stele" and imported in _RUN_ELSEWHERE:
                    callees.add(local)
                elif statement.specifier == "stele" and imported == ALL:
                    callees |= {f"{local}.{name}" for name in _RUN_ELSEWHERE}
        for statement in self.statements if callees else ():
            tokens = statement.tokens
            index = 1
            while index < len(tokens):
                # Inside a function, the name may be that of a local variable.
                is_call = tokens[index].text == "(" and tokens[index].depth == 0
                if is_call and _callee(tokens, index) in callees:
                    first, last = _last_argument(tokens, index)
                    if first < last and tokens[first].text != "...":
                        self._bodies.append((tokens[first].start, tokens[last - 1].end, "()=>{}"))
                        del tokens[first:last]
                index += 1

    def pruned(self) -> str:
        """The text without what is not live. What remains keeps its line."""
        spans = list(self._bodies)
        for statement in self.statements:
            if not statement.is_live:
                # An importer may still name the export, though it never reads it.
                stand_in = f"export var {statement.declares};" if statement.is_exported else ""
                spans.append((statement.tokens[0].start, statement.tokens[-1].end, stand_in))
        pieces = []
        position = 0
        for start, end, replacement in sorted(spans):
            if start >= position:
                blank = re.sub(r"[^\n]", " ", self.text[start:end])
                padding = re.sub(rf"^ {{0,{len(replacement)}}}", "", blank)
                pieces += [self.text[position:start], replacement, re.sub(r" +\n", "\n", padding)]
                position = end
        return "".join([*pieces, self.text[position:]])


def prune(
    entry: str, files: Mapping[str, str], imports: Mapping[str, Mapping[str, str]]
) -> tuple[dict[str, str], set[tuple[str, str]]]:
    """Returns the files that the entry still needs, and each importer and specifier that is left.

    `imports` gives, for each file, the path that each of its imports of another file means.
    """
    modules: dict[str, _Module] = {}
    kept: set[tuple[str, str]] = set()
    wanted = [(entry, ALL)]
    seen = set()

    def want(path: str, specifier: str, name: str) -> None:
        kept.add((path, specifier))
        if target := imports[path].get(specifier):
            wanted.append((target, name))

    def keep(path: str, pending: list[_Statement]) -> None:
        while pending:
            statement = pending.pop()
            if statement.is_live:
                continue
            statement.is_live = True
            if statement.specifier:
                want(path, statement.specifier, ALL if statement.is_exported else "")
                continue
            for specifier in dynamic_imports(statement.tokens):
                want(path, specifier, ALL)
            for name in _names_used(statement.tokens):
                for source in modules[path].by_name.get(name, ()):
                    pending.append(source)
                    if source.specifier:
                        want(path, source.specifier, source.bindings[name])

    while wanted:
        path, name = wanted.pop()
        if (path, name) in seen:
            continue
        seen.add((path, name))
        if path not in modules:
            module = modules[path] = _Module(files[path])
            keep(path, [found for found in module.statements if _is_root(found, module)])
        exports = [found for found in modules[path].statements if found.is_exported]
        keep(path, [found for found in exports if name in (ALL, found.declares)])
    return {path: module.pruned() for path, module in modules.items()}, kept


def dynamic_imports(tokens: list[Token]) -> list[str]:
    """Returns the specifier of each `import("…")`."""
    return [
        argument.text[1:-1]
        for keyword, bracket, argument in zip(tokens, tokens[1:], tokens[2:], strict=False)
        if keyword.text == "import" and bracket.text == "(" and argument.kind == "string"
    ]


def _is_root(statement: _Statement, module: _Module) -> bool:
    if statement.declares:
        # A name that nothing mentions was declared for the effect of its initialiser.
        return not statement.is_exported and statement.declares not in module.mentioned
    return not statement.bindings


def _split(text: str) -> list[list[Token]]:
    statements: list[list[Token]] = []
    for token in tokenize(text):
        last = statements[-1][-1] if statements else None
        if last is None or (
            last.depth == 0 and last.text in (";", "}") and "\n" in text[last.end : token.start]
        ):
            statements.append([])
        statements[-1].append(token)
    return statements


def _classify(tokens: list[Token]) -> _Statement:
    words = [token.text for token in tokens]
    is_exported = words[0] == "export"
    strings = [token for token in tokens if token.kind == "string" and token.depth == 0]
    if words[0] == "import" and words[1:2] not in (["("], ["."]) and strings:
        clause = tokens[1 : max(tokens.index(strings[0]) - 1, 1)]
        return _Statement(tokens, specifier=strings[0].text[1:-1], bindings=_bindings(clause))
    if is_exported and words[1:2] in (["*"], ["{"]) and strings:
        return _Statement(tokens, is_exported=True, specifier=strings[0].text[1:-1])
    head = [token for token in tokens[is_exported:5] if token.text not in ("async", "*")]
    has_several = any(token.text == "," and token.depth == 0 for token in tokens)
    if len(head) > 1 and head[0].text in _DECLARING and head[1].kind == "name" and not has_several:
        return _Statement(tokens, declares=head[1].text, is_exported=is_exported)
    return _Statement(tokens)


def _bindings(clause: list[Token]) -> dict[str, str]:
    """Reads what lies between `import` and `from`."""
    bindings = {}
    group: list[Token] = []
    for token in [*clause, Token("mark", ",", 0, 0)]:
        if token.text not in ("{", "}", ","):
            group.append(token)
        elif group:
            is_default = len(group) == 1 and group[0].depth == 0
            bindings[group[-1].text] = "default" if is_default else group[0].text.strip('"')
            group = []
    return bindings


def _names_used(tokens: list[Token]) -> set[str]:
    """Every name but those of properties. A local variable counts, which only keeps more code."""
    words = ["", *(token.text for token in tokens), ""]
    return {
        token.text
        for before, token, after in zip(words, tokens, words[2:], strict=False)
        if token.kind == "name" and before != "." and not (before in ("{", ",") and after == ":")
    }


def _callee(tokens: list[Token], bracket: int) -> str:
    is_member = bracket >= 3 and tokens[bracket - 2].text == "."
    return "".join(token.text for token in tokens[bracket - (3 if is_member else 1) : bracket])


def _last_argument(tokens: list[Token], bracket: int) -> tuple[int, int]:
    """The range of the tokens of a top-level call's last argument."""
    first = bracket + 1
    for index, (token, following) in enumerate(pairwise(tokens[bracket:]), bracket):
        if token.text == "," and token.depth == 1:
            first = index + 1
        if following.depth == 0:
            return first, index + 1
    return first, first
