"""The API's routes for realms. An approval must quote the preview that it was decided on."""

from typing import Annotated

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from broker.catalog.definitions import Installation
from broker.catalog.registry import Registry
from broker.realms.approvals import ALL, Realms
from stele.server.api.request import PAGING, ApiRequest, Routes, reply, takes
from stele.views import records

ADMISSION = "/api/v1/handlers/realms/:realm/admission"

_Handlers = Annotated[list[str], Meta(min_length=1)]


class _Body(Struct, rename="camel", forbid_unknown_fields=True):
    pass


class _Upgrade(_Body):
    preview_digest: str
    expected_revision: int


class _Adopt(_Upgrade):
    handlers: _Handlers


class _Revoke(_Body):
    expected_revision: int | None = None
    handlers: _Handlers = msgspec.field(default_factory=lambda: [ALL])


class RealmRoutes:
    def __init__(self, registry: Registry, realms: Realms) -> None:
        self._registry, self._realms = registry, realms

    def routes(self) -> Routes:
        return {
            "GET /v1/realms": self._list,
            f"POST {ADMISSION}/preview": self._preview,
            f"POST {ADMISSION}/adopt": self._adopt,
            f"POST {ADMISSION}/upgrade": self._upgrade,
            f"POST {ADMISSION}/revoke": self._revoke,
        }

    @takes(*PAGING)
    async def _list(self, call: ApiRequest) -> web.Response:
        realms = (await self._registry.refresh()).realms.values()
        return call.page_by_name(_show(realm) for realm in realms if realm.offered)

    @takes(body=True)
    async def _preview(self, call: ApiRequest) -> web.Response:
        call.read(_Body)
        view = await self._realms.preview(call.named["realm"])
        return reply(view | {"previewDigest": view["digest"], "expectedRevision": view["revision"]})

    @takes(body=True)
    async def _adopt(self, call: ApiRequest) -> web.Response:
        asked = call.read(_Adopt)
        quoted = asked.preview_digest, asked.expected_revision
        return reply(
            _show(await self._realms.approve(call.named["realm"], asked.handlers, *quoted))
        )

    @takes(body=True)
    async def _upgrade(self, call: ApiRequest) -> web.Response:
        asked = call.read(_Upgrade)
        quoted = asked.preview_digest, asked.expected_revision
        return reply(_show(await self._realms.upgrade(call.named["realm"], *quoted)))

    @takes(body=True)
    async def _revoke(self, call: ApiRequest) -> web.Response:
        asked, name = call.read(_Revoke), call.named["realm"]
        return reply(
            _show(await self._realms.revoke(name, asked.handlers, asked.expected_revision))
        )


def _show(realm: Installation) -> records.View:
    return {
        "name": realm.name,
        "app": realm.app,
        "revision": realm.revision,
        "digest": realm.offered,
        "admitted_digest": realm.admitted,
        "approved": realm.approved,
    }
