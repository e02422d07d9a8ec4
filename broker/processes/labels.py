"""Finds the element of a diagram that started a step."""

import re

from stele_core import ids

_ESCAPE = re.compile(r"/([0-9a-f]{1,5})/")


def element_of(member: str) -> str:
    """Returns the BPMN id in a member's label, undoing `labelOf` of the interpreter's tasks.js."""
    label = ids.given_name(ids.set_of(member))
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), label)
