"""The types of the values that cross into and out of a guest."""

from msgspec import Struct


class Type(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """`of` holds the inner types, with None for a side or a case that has none."""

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
    names: tuple[str, ...]  # of its parameters
    params: tuple[Type, ...]
    returns: Type | None

    def fits(self, other: "Signature") -> bool:
        """Whether a component cannot tell the two apart. The names of parameters do not count."""
        mine, theirs = (self.returns, *self.params), (other.returns, *other.params)
        return list(map(without_json, mine)) == list(map(without_json, theirs))

    def kinds(self) -> set[str]:
        """Of every type in it, however deep."""
        found, left = set(), [self.returns, *self.params]
        while left:
            if type := left.pop():
                found.add(type.kind)
                left += type.of
        return found

    def __str__(self) -> str:
        params = ", ".join(f"{n}: {type}" for n, type in zip(self.names, self.params, strict=True))
        return f"func({params}) -> {self.returns}" if self.returns else f"func({params})"


def without_json(type: Type | None) -> Type | None:
    """WIT has no `json`, so a component sees such a value as its text."""
    if type is None:
        return None
    kind = "string" if type.kind == "json" else type.kind
    return Type(kind, tuple(map(without_json, type.of)), type.names)


def snake(name: str) -> str:
    """How a WIT name is spelt in JSON and in JavaScript values."""
    return name.replace("-", "_")
