"""The list of an execution's stored fields is complete."""

import msgspec
import pytest

from journal.model.transitions import Create, Requester
from tests.support.engine import KEYS
from tests.support.transitions import new_execution


async def test_a_stored_field_that_is_not_listed_fails_the_checks_after_a_test(engine):
    await engine.journal.first.send(Create(new_execution("run"), Requester(), 0))
    await engine.check_invariants()
    listed = await engine.redis.execute_command("GET", KEYS.execution + "run", NEVER_DECODE=True)

    await engine.tamper("run", surprise=1)
    with pytest.raises(msgspec.ValidationError, match="surprise"):
        await engine.check_invariants()
    await engine.redis.set(KEYS.execution + "run", listed)
