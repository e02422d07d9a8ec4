"""Removes from a workflow's modules the code that only activities and webhooks use.

A file may hold both a workflow and an API client. The workflow must not load the client, which
is large and reads variables as it is built. A top-level declaration is removed if it is exported
or mentioned, and nothing that the workflow can reach uses it. All other statements stay, and
so does whatever may change a variable that the workflow uses, such as `const a = register("a")`.
As an object can be changed through any alias, nearly every use of one counts as a change.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from broker.deploy.javascript.mutations import (
    Access,
    accesses,
    is_flat_collection,
    is_primitive,
)
from broker.deploy.javascript.tokens import Token, tokenize

ALL = "*"
_DECLARING = ("const", "let", "var", "function", "class")
_RUN_ELSEWHERE = ("activity", "webhook")

Span = tuple[int, int, str]  # the start and end of some text, and what replaces it


@dataclass
class _Statement:
    """A top-level statement. It is live if the workflow needs it."""

    tokens: list[Token]
    declares: str = ""  # set if it declares exactly one name
    is_exported: bool = False
    specifier: str = ""  # set if it imports or re-exports
    bindings: dict[str, str] = field(default_factory=dict)  # local name -> imported name
    is_live: bool = False

    @cached_property
    def initialiser(self) -> list[Token]:
        """The expression after a variable's `name =`, or nothing for any other statement."""
        tokens = self.tokens[self.is_exported :]
        return tokens[3:] if self.declares and tokens[0].text in ("const", "let", "var") else []

    @property
    def constant(self) -> list[Token]:
        """The initialiser, if the variable is a constant."""
        return self.initialiser if self.tokens[self.is_exported].text == "const" else []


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


class _Effects:
    """Finds the top-level variables that a statement may change, itself or through what it uses.

    Variables of one name in different modules count as one, which only keeps more code.
    """

    def __init__(
        self, modules: Mapping[str, _Module], imports: Mapping[str, Mapping[str, str]]
    ) -> None:
        self._modules = modules
        self._imports = imports
        self._declarations: dict[str, list[tuple[str, _Statement]]] = defaultdict(list)
        self._renamed: dict[str, set[str]] = defaultdict(set)  # by `export { a as b }`
        self._uses: dict[int, list[tuple[str, Access]]] = {}  # by statement
        for path, module in modules.items():
            for statement in module.statements:
                for name in _declared_names(statement):
                    self._declarations[name].append((path, statement))
                if [token.text for token in statement.tokens[:2]] == ["export", "{"]:
                    words = [token.text for token in statement.tokens]
                    for own, word, exported in zip(words, words[1:], words[2:], strict=False):
                        if word == "as":
                            self._renamed[exported].add(own)
        self._names = set(self._declarations)

    def changes_live_variable(self, path: str, statement: _Statement) -> bool:
        pending = [(path, statement)]
        seen: set[str] = set()
        while pending:
            for name, access in self._uses_in(*pending.pop()):
                declarations = self._declarations[name]
                live = (found for _, found in declarations if found.is_live)
                if any(self._may_change(found, access) for found in live):
                    return True
                if name not in seen:
                    seen.add(name)
                    pending += declarations
        return False

    def configures_live_package(self, path: str, statement: _Statement) -> bool:
        """Whether a declaration's value is a call into something that the workflow imports too.

        Such a call may change the package's own settings, as `Decimal.set(…)` does.
        """
        first = statement.initialiser[0].text if statement.initialiser else ""
        called = self._package_import(path, first)
        return called is not None and any(
            self._package_import(other, name) == called
            for other, module in self._modules.items()
            for live in module.statements
            if live.is_live and not live.specifier
            for name in _names_used(live.tokens)
        )

    def _package_import(self, path: str, name: str) -> tuple[str, str] | None:
        """Returns the package and the export that a name is imported from, if it is."""
        for source in self._modules[path].by_name.get(name, ()):
            is_package = source.specifier not in ("", "stele", *self._imports[path])
            if is_package and name in source.bindings:
                return source.specifier, source.bindings[name]
        return None

    def _may_change(self, declaration: _Statement, access: Access) -> bool:
        if access.is_assignment:
            return True
        if access.is_count or (declaration.declares and not _runs_on_load(declaration)):
            return False
        if not declaration.constant:
            return True
        if is_flat_collection(declaration.constant):
            return declaration.declares in self._not_only_read
        return not is_primitive(declaration.constant)

    @cached_property
    def _not_only_read(self) -> set[str]:
        """The variables of which any code does more than read members."""
        return {
            name
            for path, module in self._modules.items()
            for statement in module.statements
            if not statement.specifier
            for name, access in self._uses_in(path, statement)
            if not access.is_member_read
        }

    def _uses_in(self, path: str, statement: _Statement) -> list[tuple[str, Access]]:
        """Returns each use of a top-level variable in a statement's own tokens."""
        if id(statement) not in self._uses:
            uses = []
            for access in accesses(statement.tokens):
                if self._is_namespace(path, access.names[0]) and len(access.names) < 3:
                    access = access._replace(is_member_read=False)  # it names a whole variable
                uses += [(name, access) for name in self._resolve(path, access.names)]
            self._uses[id(statement)] = uses
        return self._uses[id(statement)]

    def _is_namespace(self, path: str, name: str) -> bool:
        sources = self._modules[path].by_name.get(name, [])
        return any(source.bindings.get(name) == ALL for source in sources)

    def _default_names(self, path: str) -> set[str]:
        """Returns the name in a module's `export default name`, if it has one."""
        exports = [found for at, found in self._declarations["default"] if at == path]
        return {statement.tokens[2].text for statement in exports}

    def _resolve(self, path: str, chain: list[str]) -> set[str]:
        """Returns the declared names that the start of `a.b.c` may mean in a module."""
        name = chain[0]
        sources = self._modules[path].by_name.get(name, []) if name else []
        source = next((found for found in sources if found.specifier), None)
        if source is None:
            return {name} if any(at == path for at, _ in self._declarations[name]) else set()
        if source.specifier not in self._imports[path]:
            return set()
        imported = source.bindings[name]
        names = set(chain[1:2]) if imported == ALL else {imported}
        if imported == "default":
            names |= self._default_names(self._imports[path][source.specifier])
        names = names.union(*(self._renamed[exported] for exported in names))
        # What has no declaration is a whole namespace, through which any variable can be reached.
        return names & self._names or self._names


def _declared_names(statement: _Statement) -> set[str]:
    """The names that a statement declares. A default export declares `default`."""
    if statement.declares or statement.specifier:
        return {statement.declares} - {""}
    words = [token.text for token in statement.tokens]
    if words[:2] == ["export", "default"]:
        return {"default", *(words[3:4] if words[2] in _DECLARING else ())}
    if not {"const", "let", "var"} & set(words[:2]):
        return set()
    names = set()
    is_target = True  # as opposed to an initialiser
    for token in statement.tokens:
        if token.depth == 0 and token.text in ("=", ","):
            is_target = token.text == ","
        elif is_target and token.kind == "name":
            names.add(token.text)
    return names - {"export", *_DECLARING}


def _runs_on_load(statement: _Statement) -> bool:
    """Whether evaluating the module may run code of this statement."""
    outer = [token.text for token in statement.tokens if token.depth == 0]
    if "class" in outer:
        return any(token.text == "static" for token in statement.tokens)
    return not (statement.specifier or "function" in outer or "=>" in outer)


def prune(
    entry: str, files: Mapping[str, str], imports: Mapping[str, Mapping[str, str]]
) -> tuple[dict[str, str], set[tuple[str, str]]]:
    """Returns the files that the entry still needs, and each importer and specifier that is left.

    `imports` gives, for each file, the path that each of its imports of another file means.
    """
    modules = {path: _Module(text) for path, text in files.items()}
    effects = _Effects(modules, imports)
    loaded: set[str] = set()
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

    def keep_wanted() -> None:
        while wanted:
            path, name = wanted.pop()
            if (path, name) in seen:
                continue
            seen.add((path, name))
            module = modules[path]
            if path not in loaded:
                loaded.add(path)
                keep(path, [found for found in module.statements if _is_root(found, module)])
            exports = [found for found in module.statements if found.is_exported]
            keep(path, [found for found in exports if name in (ALL, found.declares)])

    def keep_imports_of(target: str) -> None:
        for path, statement in importers[target]:
            if not statement.is_live:
                keep(path, [statement])
                keep_imports_of(path)

    importers = _static_importers(entry, modules, imports)
    keep_wanted()
    while changing := [
        (path, statement)
        for path in {*importers, *loaded}
        for statement in modules[path].statements
        if not statement.is_live
        and _runs_on_load(statement)
        and (
            effects.changes_live_variable(path, statement)
            or effects.configures_live_package(path, statement)
        )
    ]:
        for path, statement in changing:
            keep(path, [statement])
            keep_imports_of(path)
        keep_wanted()
    return {path: modules[path].pruned() for path in files if path in loaded}, kept


def _static_importers(
    entry: str, modules: Mapping[str, _Module], imports: Mapping[str, Mapping[str, str]]
) -> dict[str, list[tuple[str, _Statement]]]:
    """Returns each file that loads with the entry, and the statements that import it."""
    importers: dict[str, list[tuple[str, _Statement]]] = defaultdict(list, {entry: []})
    pending = [entry]
    while pending:
        path = pending.pop()
        for statement in modules[path].statements:
            if target := imports[path].get(statement.specifier):
                if target not in importers:
                    pending.append(target)
                importers[target].append((path, statement))
    return importers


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
