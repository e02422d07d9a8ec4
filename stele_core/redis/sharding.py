"""Decides which shard stores an execution, and names the hash tag of each shard's keys."""

from zlib import crc32

from stele_core import ids

MAX_SHARDS = 64


def key_prefix(namespace: str | None) -> str:
    """Return what every key of an engine starts with.

    A namespace comes before "stele", or the default engine's pattern `{stele*` would match it. It
    is inside the hash tag, so that a cluster spreads engines over its nodes.
    """
    return f"{{ns:{namespace}:stele" if namespace else "{stele"


def tag_of(shard: int, namespace: str | None = None) -> str:
    """Return the hash tag that starts each key of a shard."""
    suffix = f".{shard}" if shard else ""
    return f"{key_prefix(namespace)}{suffix}}}"


def shard_of(id: str, shards: int) -> int:
    """Return the shard that stores an execution or a delay. A whole tree shares one shard."""
    if shards == 1:
        return 0
    return crc32(ids.root_of(id).encode()) % shards


def shard_of_debounce(key: str, shards: int) -> int:
    """Return the shard that stores every execution with this debounce key."""
    return crc32(key.encode()) % shards


def debounced_id(key: str, shards: int) -> str:
    """Return a new random id that belongs on the shard of a debounce key."""
    shard = shard_of_debounce(key, shards)
    return next(id for id in iter(ids.generate, None) if shard_of(id, shards) == shard)
