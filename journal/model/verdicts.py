"""Checks what Lua answered to a transition against the type that the transition declares."""

import functools
from typing import Any, Literal, get_args, get_origin

import msgspec

from journal.model.transitions import Transition


def decode_verdict(step: Transition[object], answer: Any) -> object:
    """Returns Lua's answer as the step's declared type, or raises `msgspec.DecodeError`."""
    kind: type = type(step)
    if type(answer) is str and answer in _words(kind):
        return answer
    # Lua passes stored JSON on as text, because cjson would round the large numbers in it.
    if type(answer) is dict and "json" in answer:
        return msgspec.json.decode(answer["json"], type=verdict_type(kind))
    # Not strict, because cjson writes an integer of over 14 digits as a float.
    return msgspec.convert(answer, verdict_type(kind), strict=False)


@functools.cache
def verdict_type(transition: type) -> Any:
    """Returns the `T` of a class that is declared as a `Transition[T]`."""
    [base] = vars(transition)["__orig_bases__"]
    [declared] = get_args(base)
    return declared


@functools.cache
def _words(transition: type) -> frozenset[str]:
    """Returns the words that a transition may answer. Nearly every verdict is one of them."""
    declared = verdict_type(transition)
    literals = [part for part in (declared, *get_args(declared)) if get_origin(part) is Literal]
    return frozenset(word for literal in literals for word in get_args(literal))
