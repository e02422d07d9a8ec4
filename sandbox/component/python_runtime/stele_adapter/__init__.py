"""Adapts an author's module to componentize-py's bindings. Runs in the guest."""
