"""What is deployed, and the forms that invoke and pause it."""

from aiohttp import web

from broker.catalog import Registry
from broker.changes import pause_functions
from broker.desk import Desk
from broker.requests import Request
from broker.times import parse_time
from journal.journal import Journal
from journal.listing import Filter
from journal.transitions import Source
from stele import holdups
from stele.http.calls import Call, Routes
from stele.web import samples
from stele.web.formats import limits
from stele.web.rendering import page, redirect

PAGE = 100
RECENT = 10


class FunctionPages:
    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._journal, self._registry, self._desk = journal, registry, Desk(journal, registry)

    def routes(self) -> Routes:
        return {
            "GET /functions": self._list,
            "GET /function": self._show,
            "POST /invoke": self._invoke,
            "POST /pause-function": self._pause,
        }

    async def _list(self, call: Call) -> web.Response:
        catalog, read = await self._registry.refresh(), self._journal.read
        search, start = call.text("search").strip(), call.number("from", 0)
        names = sorted(name for name in catalog.functions if search.lower() in name.lower())
        functions = [catalog.functions[name] for name in names[start : start + PAGE]]
        waiting = dict.fromkeys(names, 0)
        for backlog in await read.backlogs():  # a function may have several lines
            waiting[backlog.function] = waiting.get(backlog.function, 0) + backlog.waiting
        return page(
            call.request,
            "functions",
            functions=functions,
            view={"search": search, "from": start},
            count=len(names),
            page_size=PAGE,
            catalog=catalog,
            waiting=waiting,
            totals=await self._journal.statistics.totals(),
            unrunnable=holdups.unrunnable(functions, [], await read.workers()),
        )

    async def _show(self, call: Call) -> web.Response:
        catalog, read = await self._registry.refresh(), self._journal.read
        function = catalog.find(call.text("name"))
        return page(
            call.request,
            "function",
            now=await read.time(),
            function=function,
            catalog=catalog,
            limits=limits(function),
            sample=samples.params(function),
            unrunnable=holdups.unrunnable([function], [], await read.workers()),
            executions=await self._journal.listing.page(Filter((function.name,)), RECENT),
        )

    async def _invoke(self, call: Call) -> web.Response:
        form = {name: text.strip() for name, text in call.form().items() if text.strip()}
        request = Request(function=call.text("name"), id=form.get("id"))
        request.params = form["params"].encode() if "params" in form else None
        request.at = parse_time(form["at"]) if "at" in form else None
        await self._registry.refresh()
        id, is_new = await self._desk.start(request, Source())
        return redirect("execution", id=id, done=is_new and "started")

    async def _pause(self, call: Call) -> web.Response:
        name, paused = call.text("name"), call.flag("paused")
        await pause_functions(self._journal, self._registry, name, paused)
        return redirect("function", name=name, done="paused" if paused else "resumed")
