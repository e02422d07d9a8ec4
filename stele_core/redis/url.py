"""Parses a Redis URL, with the options and the lists of hosts that Stele adds to its syntax."""

import re
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from stele_core.redis.primaries import Node
from stele_core.redis.sharding import MAX_SHARDS

INVALID_URL = (
    "The Redis address is not valid. Write it as redis://[:password@]host[:port], with any special "
    "character in the password percent-encoded. For Sentinel, write "
    f"redis+sentinel://host:port,host:port/service. Any ?shards= is from 1 to {MAX_SHARDS}."
)
# A name has no colon, brace or wildcard, so no namespace's key pattern matches another's keys.
_NAMESPACE = re.compile(r"[A-Za-z0-9_-]{1,64}")


class RedisUrl(NamedTuple):
    """The parts of a Redis URL."""

    name: str  # its hosts or its socket, with no password
    nodes: list[Node]
    service: str | None  # the name by which the sentinels know the primary
    sentinel_password: str | None
    namespace: str | None
    shards: int
    plain: str  # the URL of its first node, as redis-py can read it


def parse_url(url: str) -> RedisUrl:
    """Return the parts of a URL, or raise a ValueError that says how to write one."""
    namespace = _namespace_in(url)
    try:
        return _parse(url, namespace)
    except ValueError:
        raise ValueError(INVALID_URL) from None


def _parse(url: str, namespace: str | None) -> RedisUrl:
    parts = urlsplit(url)
    # A password with a bare / or # in it is misread as a host or a path.
    if "@" in parts.path + parts.query + parts.fragment:
        raise ValueError
    query = dict(parse_qsl(parts.query))
    query.pop("namespace", None)
    shards = int(query.pop("shards", 1))
    sentinel_password = query.pop("sentinel_password", None)
    scheme = parts.scheme.removesuffix("+sentinel")
    path = parts.path
    service = None
    if scheme != parts.scheme:
        _, quoted_service, *database = path.split("/")
        service = unquote(quoted_service)
        path = "/".join(["", *database])
    if not 1 <= shards <= MAX_SHARDS or service == "":
        raise ValueError
    user, at, hosts = parts.netloc.rpartition("@")
    default_port = 26379 if service else 6379
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    return RedisUrl(
        name=hosts or parts.path,
        nodes=[(host.hostname or "localhost", host.port or default_port) for host in addresses],
        service=service,
        sentinel_password=sentinel_password,
        namespace=namespace,
        shards=shards,
        plain=f"{scheme}://{user}{at}{hosts.partition(',')[0]}{path}?{urlencode(query)}",
    )


def _namespace_in(url: str) -> str | None:
    """Return the namespace that a URL names, or raise a ValueError that says what is wrong."""
    # A blank one is kept and refused: an unset shell variable must not select the default engine.
    query = parse_qsl(url.partition("?")[2], keep_blank_values=True)
    names = [value for option, value in query if option == "namespace"]
    if len(names) > 1:
        raise ValueError("The Redis URL has more than one namespace. Leave one.")
    if names and not _NAMESPACE.fullmatch(names[0]):
        raise ValueError(
            f"The namespace {names[0][:80]!r} in the Redis URL is not valid. Use 1 to 64 ASCII "
            "letters, digits, - and _, as in ?namespace=staging or ?namespace=staging&shards=3."
        )
    return names[0] if names else None
