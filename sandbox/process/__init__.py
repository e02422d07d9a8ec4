"""Runs a Python app's functions in child processes. That code is trusted, not sandboxed."""
