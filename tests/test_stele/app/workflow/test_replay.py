"""Generated workflows make the same calls and reach the same outcome, wherever they crash."""

import gc
import hashlib
import json
import os
import random

import pytest

from tests.test_stele.app.workflow.host import Host, work
from tests.test_stele.app.workflow.programs import FORMS, Program, generate

SEEDS = range(int(os.environ.get("STELE_TEST_PROGRAMS", "60")))

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")


def host_for(seed):
    rng = random.Random(seed)
    tree = generate(rng)

    async def flow():
        return await Program(work).main(tree)

    return Host(flow, cancel_at=rng.choice([None, None, 1, 2.5, 4]))


def test_a_crash_at_any_turn_changes_no_call_and_no_outcome():
    for seed in SEEDS:
        calm = host_for(seed).finish()
        crashing = host_for(seed)
        while crashing.ending is None:
            crashing.crash()
            gc.collect(0)
            crashing.step()
        crashing.crash()
        assert (crashing.turns, crashing.ending) == (calm.turns, calm.ending), seed
        started = [event for event in calm.events if event.startswith("start")]
        ended = [event for event in calm.events if event.startswith("end")]
        assert len(started) == len(ended), f"A child outlived its parent, with seed {seed}."


def test_the_programs_use_every_form():
    text = json.dumps([generate(random.Random(seed)) for seed in SEEDS])
    assert all(f'"{form}"' in text for form in FORMS)


def asked_by(host):
    """Yields a run's operations, without its logs and without the priority of a call."""
    for turn in host.turns:
        for operation in turn:
            if operation[0] != "log":
                yield operation[:4] if operation[0] == "call" else operation


def test_the_order_is_the_same_in_every_process_and_version_of_python():
    """Runs in flight depend on this order, so a change to the digest breaks their replay."""
    hosts = [host_for(seed).finish() for seed in range(60)]
    asked = [[*asked_by(host)] for host in hosts]
    assert hashlib.sha256(json.dumps(asked).encode()).hexdigest()[:16] == "d6dbc3df039d2381"
