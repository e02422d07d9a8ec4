"""Sending transitions to the journal without a worker."""

from msgspec import Raw

from journal.model.events import Created, Opened, Outcome, to_text
from journal.model.transitions import Create, NewExecution, Offer, RenewLeases, Requester

OK = Outcome("ok", '{"ok":1}')


EVENT = to_text(Opened("g:1"))


def new_execution(id, kind="activity", name="f"):
    return NewExecution(id, name, "v", kind, "null", to_text(Created(name, "v", Raw(b"[]"))))


class FakeWorker:
    """Receives leases as a worker does, up to the capacity that a test offers."""

    def __init__(self, engine):
        self.journal, self.room, self.taken = engine.journal, Offer(), []
        engine.cleanups.enter_context(self.journal.first.leasing_to(self))

    def offer(self):
        return self.room

    def take(self, leases, to_poll, may_have_expired):
        self.taken += leases

    async def claim(self, step=None, **room):
        self.room, self.taken = Offer(**room), []
        await self.journal.first.send(step or RenewLeases([]))
        self.room = Offer()
        return self.taken

    async def lease(self, id, kind="activity"):
        [lease] = await self.claim(Create(new_execution(id, kind), Requester(), 0), **{kind: 1})
        return {"id": lease.id, "token": lease.token}
