"""Invokes a step of examples/saga through Redis, and prints its value."""

from stele import Client

with Client() as stele:
    print(stele.call("shop:orders/steps.print-label", {"count": 4}, timeout=30))
