"""The pages on which an owner admits a realm. Each form quotes the preview that was shown."""

from aiohttp import web

from broker.catalog.registry import Registry
from broker.realms.approvals import Realms
from journal.journal import Journal
from stele.server.api.request import ApiRequest, Routes
from stele.server.ui.rendering import page, redirect


class RealmPages:
    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._registry, self._realms = registry, Realms(journal, registry)

    def routes(self) -> Routes:
        return {
            "GET /realms": self._list,
            "GET /realm?name&done": self._show,
            "POST /approve?name&handler&digest&revision": self._approve,
            "POST /upgrade?name&digest&revision": self._upgrade,
            "POST /revoke?name&handler&digest&revision": self._revoke,
        }

    async def _list(self, call: ApiRequest) -> web.Response:
        installed = (await self._registry.refresh()).realms
        realms = [
            (realm, (await self._registry.deployments.get(realm.offered)).functions.keys())
            for _, realm in sorted(installed.items())
            if realm.offered
        ]
        return page(call.request, "realms", realms=realms)

    async def _show(self, call: ApiRequest) -> web.Response:
        return page(call.request, "realm", realm=await self._realms.preview(call.text("name")))

    async def _approve(self, call: ApiRequest) -> web.Response:
        name, handler = call.text("name"), call.text("handler")
        await self._realms.approve(name, [handler], call.text("digest"), call.number("revision", 0))
        return redirect("realm", name=name, done="approved")

    async def _upgrade(self, call: ApiRequest) -> web.Response:
        name = call.text("name")
        await self._realms.upgrade(name, call.text("digest"), call.number("revision", 0))
        return redirect("realm", name=name, done="upgraded")

    async def _revoke(self, call: ApiRequest) -> web.Response:
        name = call.text("name")
        await self._realms.revoke(name, [call.text("handler")], call.number("revision", 0))
        return redirect("realm", name=name, done="revoked")
