"""Stele's Python clients. Importing them loads neither wasmtime nor the engine's packages."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stele.client.clients import AsyncClient, Client

__all__ = ["AsyncClient", "Client"]


def __getattr__(name: str) -> Any:
    """Import the clients on first use, so that `stele --help` does not wait for redis-py."""
    if name not in __all__:
        raise AttributeError(f"module 'stele' has no attribute {name!r}")
    from stele.client import clients

    return getattr(clients, name)
