"""The entries of the index by which a message or a signal finds the workflows that wait for it.

An entry is "<channel> <key> <id>". The channel is a digest of a kind and a name, and the key is a
digest too. A run with a business key also has an entry whose channel includes that.
"""

import hashlib

import msgspec

_NO_KEY = "-"


def _digest(*parts: str | None) -> str:
    return hashlib.blake2b(msgspec.json.encode(parts), digest_size=12).hexdigest()


def entries_for(kind: str, name: str, key: str | None, business_key: str | None) -> list[str]:
    """Returns a wait's entries, without the workflow's id."""
    ending = _NO_KEY if key is None else _digest(key)
    scopes = dict.fromkeys((None, business_key))
    return [f"{_digest(kind, name, scope)} {ending} " for scope in scopes]


def prefixes_for(
    kind: str, name: str, key: str | None = None, business_key: str | None = None
) -> list[str]:
    """Returns how the entries that match a message begin. A missing key matches any."""
    channel = _digest(kind, name, business_key)
    if key is None:
        return [f"{channel} "]
    return [f"{channel} {_digest(key)} ", f"{channel} {_NO_KEY} "]


def workflow_of(entry: str) -> str:
    return entry.split(" ", 2)[2]
