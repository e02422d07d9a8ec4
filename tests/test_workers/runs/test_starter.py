"""Which tasks the attempts of one batch run in."""

import asyncio

from workers.runs.starter import AttemptStarter


class Run:
    """Stands in for a run, and like one goes on with those that have not begun."""

    def __init__(self, starter, gate=None, over=False):
        self.starter, self.gate, self.over = starter, gate, over
        self.began = asyncio.Event()
        starter.add(self)

    def begin(self, may_have_expired):
        self.task = asyncio.create_task(self.perform_all())

    async def perform_all(self):
        run = self
        while run:
            run.performed_in = asyncio.current_task()
            run.began.set()
            if run.gate:
                await run.gate.wait()
            run = self.starter.pop()


async def test_attempts_that_never_wait_share_a_task_and_one_that_was_stopped_is_skipped():
    starter = AttemptStarter()
    first, stopped, last = Run(starter), Run(starter, over=True), Run(starter)
    starter.begin()
    await last.began.wait()
    assert last.performed_in is first.task
    assert not stopped.began.is_set()


async def test_an_attempt_that_waits_holds_up_no_other():
    starter, gate = AttemptStarter(), asyncio.Event()
    runs = [Run(starter, gate) for _ in range(3)]
    starter.begin()
    for run in runs:
        await run.began.wait()
    assert len({run.performed_in for run in runs}) == 3
    gate.set()
    await asyncio.gather(*(run.task for run in runs))
