"""The types of the values that cross into and out of a guest."""

from msgspec import Struct


class Type(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """A WIT type. `of` holds its inner types, with None for a case that has no payload."""

    kind: str
    of: tuple["Type | None", ...] = ()
    names: tuple[str, ...] = ()  # of fields, cases or flags, in kebab-case

    def __str__(self) -> str:
        if self.kind == "result":
            ok, err = self.of
            return f"result<{ok or '_'}, {err}>" if err else f"result<{ok}>" if ok else "result"
        if self.kind == "record":
            members = [f"{name}: {of}" for name, of in zip(self.names, self.of, strict=True)]
        elif self.kind == "variant":
            pairs = zip(self.names, self.of, strict=True)
            members = [f"{name}({of})" if of else name for name, of in pairs]
        else:
            members = list(self.names)
        if members:
            return f"{self.kind} {{ {', '.join(members)} }}"
        return f"{self.kind}<{', '.join(map(str, self.of))}>" if self.of else self.kind


class Signature(Struct, frozen=True):
    """A function's parameters and return type."""

    names: tuple[str, ...]  # of its parameters
    params: tuple[Type, ...]
    returns: Type | None

    def fits(self, other: "Signature") -> bool:
        """Whether the two have the same WIT types. Parameter names are ignored."""
        mine = (self.returns, *self.params)
        theirs = (other.returns, *other.params)
        return list(map(without_json, mine)) == list(map(without_json, theirs))

    def kinds(self) -> set[str]:
        """Returns the kind of every type in the signature, at any depth."""
        found = set()
        left = [self.returns, *self.params]
        while left:
            if type := left.pop():
                found.add(type.kind)
                left += type.of
        return found

    def __str__(self) -> str:
        params = ", ".join(f"{n}: {type}" for n, type in zip(self.names, self.params, strict=True))
        return f"func({params}) -> {self.returns}" if self.returns else f"func({params})"


def without_json(type: Type | None) -> Type | None:
    """Replaces `json` with `string`, which is how a component sees such a value."""
    if type is None:
        return None
    kind = "string" if type.kind == "json" else type.kind
    return Type(kind, tuple(map(without_json, type.of)), type.names)


def snake(name: str) -> str:
    """Converts a WIT name to the snake_case that JSON values use."""
    return name.replace("-", "_")
