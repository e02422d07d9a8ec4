"""Times that are refused now, and that a run of storage format 2 may have recorded."""

import json

import pytest

from sandbox.guest import ok_reply
from sandbox.js.program import Program
from sandbox.loader import Sandbox

RECORDED = {
    "undefined": {"after": 0},
    "null": {"after": 0},
    "new Date(5)": {"at": 5},
    "{ at: { seconds: 3600 } }": {"at": 3_600_000},
}


@pytest.mark.parametrize(("when", "recorded"), RECORDED.items())
async def test_a_replay_of_format_2_asks_for_the_time_that_it_recorded(when, recorded):
    code = f"export default () => obelisk.sleep({when})"
    sandbox = Sandbox()
    guest = await sandbox.once(Program("workflow", "main.js", {"main.js": code}, 64 << 20), 30)
    step = await guest.start(b"[]")
    while step.op == "replaying_format_2":
        step = await guest.reply(ok_reply(True))
    guest.close()
    sandbox.close()
    assert (step.op, json.loads(step.body)) == ("sleep", [recorded, None])
