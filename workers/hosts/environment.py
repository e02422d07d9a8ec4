"""What this worker's variables give a function. Nothing here is ever stored."""

import re
from collections.abc import Mapping

import msgspec

from broker.catalog.definitions import AllowedHost, Function
from broker.catalog.variables import Unset, interpolate
from broker.types import values
from broker.types.names import Type, snake
from sandbox.guest import Faulted, GuestResult, Returned, Threw, Trapped
from sandbox.net import policy, proxies
from stele_core import ascii_json

_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')


class Access:
    """A function's variables, secrets and outbound rules. Unusable if it `lacks` anything."""

    def __init__(self, function: Function, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self.lacks = [name for name in function.secrets if name not in variables]
        self.secrets = {name: variables[name] for name in function.secrets if name in variables}
        self.env = {name: self._fill(template) or "" for name, template in function.env.items()}
        self.rules = [rule for host in function.allowed_hosts if (rule := self._rule(host))]
        self.lacks = list(dict.fromkeys(self.lacks))

        # A component's output is logged line by line, so each long line of a key counts too.
        texts = {
            text: name
            for name, value in self.secrets.items()
            for text in (value, *(it.strip() for it in value.splitlines() if len(it.strip()) >= 8))
            if text
        }
        longest_first = sorted(texts, key=len, reverse=True)  # in case one holds another
        self._names = [texts[text] for text in longest_first]
        self._any_secret = re.compile("|".join(f"({_spellings(it)})" for it in longest_first))

    def redact(self, text: str) -> str:
        """A guest can come by a secret's value: it may be exposed, or a server may echo it."""
        if not self._names:
            return text
        return self._any_secret.sub(
            lambda it: f"[secret {self._names[(it.lastindex or 1) - 1]}]", text
        )

    def redact_ending(self, guest_result: GuestResult, function: Function) -> GuestResult:
        """A result that fits its type is the author's own to give. No error may quote a secret."""
        if isinstance(guest_result, Threw):
            value = msgspec.Raw(self._redact_json(bytes(guest_result.value), function))
            return msgspec.structs.replace(
                guest_result, value=value, stack=self.redact(guest_result.stack)
            )
        if isinstance(guest_result, Faulted | Trapped):
            reason, stack = self.redact(guest_result.reason), self.redact(guest_result.stack)
            return msgspec.structs.replace(guest_result, reason=reason, stack=stack)
        if isinstance(guest_result, Returned):
            try:
                values.checker(function.returns.of[0], False)(values.decode(guest_result.value))
            except values.Mismatch:
                return Returned(self._redact_json(guest_result.value, function))
        return guest_result

    def _redact_json(self, value: bytes, function: Function) -> bytes:
        """String by string, sparing the type's own names, which may hold a short secret."""
        names = _names_in(function.returns)

        def redact_string(match: re.Match[bytes]) -> bytes:
            text = msgspec.json.decode(match[0])
            return match[0] if text in names else msgspec.json.encode(self.redact(text))

        try:
            return _JSON_STRING.sub(redact_string, value)
        except msgspec.DecodeError:
            return value  # it will be refused as invalid, without being quoted

    def _fill(self, template: str) -> str | None:
        try:
            return interpolate(template, self._variables.get)
        except Unset as unset:
            self.lacks.append(unset.name)
            return None

    def _rule(self, host: AllowedHost) -> policy.Rule | None:
        pattern, regex = self._fill(host.pattern), self._fill(host.url_regex or "")
        if pattern is None or regex is None:
            return None
        try:
            parsed = policy.parse_pattern(pattern)
            compiled = policy.compile_url_regex(regex) if regex else None
        except ValueError as error:
            self.lacks.append(f"a valid allowed_host for {host.pattern} ({error})")
            return None
        return policy.Rule(parsed, host.methods, compiled, host.secrets, host.replace_in)


def _spellings(value: str) -> str:
    """A pattern for the value, with any of its characters escaped as in a URL or in JSON."""

    def spell(character: str) -> str:
        if character.isascii() and character.isalnum():
            return character
        percent = "".join(f"%{byte:02x}" for byte in character.encode())
        units = character.encode("utf-16-be").hex(" ", 2).split()
        in_json = ascii_json.dumps(character)[1:-1]
        plain = {character, in_json, "+" if character == " " else character}
        escaped = percent + "|" + "".join(rf"\\{{1,7}}u{unit}" for unit in units)
        return rf"(?:(?i:{escaped})|\\{{0,7}}(?:{'|'.join(map(re.escape, sorted(plain)))}))"

    return "".join(map(spell, value))


def _names_in(type: Type | None) -> set[str]:
    if type is None:
        return set()
    return {*type.names, *map(snake, type.names)}.union(*map(_names_in, type.of))


class Environment:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = {
            name: proxies.without_credentials(name, value).encode(errors="replace").decode()
            for name, value in variables.items()
            if not name.startswith("STELE_")
        }
        self._known: dict[tuple[str, str], Access] = {}

    def access(self, function: Function) -> Access:
        key = function.name, function.version
        if key not in self._known:
            self._known[key] = Access(function, self._variables)
        return self._known[key]

    def review(self, functions: list[Function]) -> dict[str, list[str]]:
        """Forget all other functions, and say what these lack."""
        self._known.clear()
        return {f.name: lacks for f in functions if (lacks := self.access(f).lacks)}
