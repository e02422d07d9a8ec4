"""Connections to the Redis that a URL names, shared by the clients and the engine."""
