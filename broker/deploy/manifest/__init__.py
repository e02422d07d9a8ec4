"""Reads and checks deployment.toml."""
