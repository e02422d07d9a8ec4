"""Checks the syntax of JavaScript script tasks, in the sandbox and without running them."""

import msgspec

from sandbox.guest import Faulted, Trapped
from sandbox.js.program import Program
from sandbox.loader import Sandbox

_ENTRY = "check.js"
_MEMORY_LIMIT = 64 << 20
# The engine parses all of a script before it runs the `throw` in front of it.
_CHECK = """
try {
  new Function("code", "eval(code)")("throw null;" + %s);
} catch (error) {
  if (error) throw String(error);
}
"""


async def find_syntax_error(code: str, sandbox: Sandbox) -> str | None:
    source = _CHECK % msgspec.json.encode(code).decode()
    program = Program(
        "activity", _ENTRY, {_ENTRY: f"{source}export default () => {{}};"}, _MEMORY_LIMIT
    )
    await sandbox.warm()
    step = await sandbox.check(program.script, program, _ENTRY)
    if isinstance(step, Faulted):
        return step.load_error or step.reason
    return step.reason if isinstance(step, Trapped) else None
