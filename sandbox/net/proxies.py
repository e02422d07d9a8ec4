"""Chooses a request's proxy from the variables HTTP_PROXY, HTTPS_PROXY and NO_PROXY."""

import base64
import ipaddress
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

from sandbox.net.policy import Target

_CREDENTIALS = re.compile(r"\A(\w+://)?.*@", re.S)
_HOST_AND_PORT = re.compile(r"(\[.*\]|[^:]*):([0-9]+)")


class BadProxy(Exception):
    """A proxy variable cannot be used. The message never quotes it, as it may hold a password."""


class Proxy(NamedTuple):
    """A proxy server, and the environment variable that named it."""

    variable: str
    url: str  # without credentials
    token: str | None  # the credentials, as Basic authentication sends them

    @property
    def headers(self) -> dict[str, str]:
        return {"proxy-authorization": f"Basic {self.token}"} if self.token else {}


class Proxies:
    """The proxy settings of an environment."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._settings = {
            scheme: _lookup(variables, f"{scheme}_proxy") for scheme in ("http", "https")
        }
        _, exempt = _lookup(variables, "no_proxy")
        self._exempt = exempt.lower().replace(",", " ").split()

    def choose(self, target: Target) -> Proxy | None:
        """Return the proxy for a request, or None if it goes direct."""
        variable, value = self._settings[target.scheme]
        if not value or any(_exempts(entry, target) for entry in self._exempt):
            return None
        return _parse(variable, value)


def without_credentials(variable: str, value: str) -> str:
    """Return a variable's value, less the user and password if it names a proxy."""
    if variable.lower() in ("http_proxy", "https_proxy", "all_proxy"):
        return _CREDENTIALS.sub(r"\1", value)
    return value


def _lookup(variables: Mapping[str, str], name: str) -> tuple[str, str]:
    """Return a variable's name and value. The lower-case name wins, as it does for curl."""
    spelling = name if variables.get(name) else name.upper()
    return spelling, variables.get(spelling, "").strip()


def _parse(variable: str, value: str) -> Proxy:
    try:
        url = urlsplit(value if "://" in value else f"http://{value}")
        is_valid = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or "@" in url.path + url.query + url.fragment:
        raise BadProxy(
            f"the worker's {variable} is not an http: or https: URL. Write it as "
            "http://host:port or http://user:password@host:port, with the password percent-encoded."
        )
    credentials, _, address = url.netloc.rpartition("@")
    token = None
    if credentials:
        user, _, password = credentials.partition(":")
        token = base64.b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
    return Proxy(variable, f"{url.scheme}://{address}", token)


def _exempts(entry: str, target: Target) -> bool:
    """Whether an entry of NO_PROXY covers the target: `*`, a domain, an address or a network."""
    if entry == "*":
        return True
    if with_port := _HOST_AND_PORT.fullmatch(entry):
        if int(with_port[2]) != target.port:
            return False
        entry = with_port[1]
    host = target.host.strip("[]").removesuffix(".")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        domain = entry.removeprefix("*").strip(".")
        return host == domain or host.endswith(f".{domain}")
    try:
        return address in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return False
