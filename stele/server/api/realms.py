"""The API's routes for realms. An approval must quote the preview that it was decided on."""

from typing import Annotated

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from broker.catalog.definitions import Installation
from broker.catalog.registry import Registry
from broker.realms.approvals import ALL, ApprovalService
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
    """Lists realms, and previews, approves, upgrades and revokes their handlers."""

    def __init__(self, registry: Registry, realms: ApprovalService) -> None:
        self._registry = registry
        self._realms = realms

    def routes(self) -> Routes:
        return {
            "GET /v1/realms": self._list,
            f"POST {ADMISSION}/preview": self._preview,
            f"POST {ADMISSION}/adopt": self._adopt,
            f"POST {ADMISSION}/upgrade": self._upgrade,
            f"POST {ADMISSION}/revoke": self._revoke,
        }

    @takes(*PAGING)
    async def _list(self, request: ApiRequest) -> web.Response:
        realms = (await self._registry.refresh()).realms.values()
        return request.page_by_name(_show(realm) for realm in realms if realm.offered)

    @takes(body=True)
    async def _preview(self, request: ApiRequest) -> web.Response:
        request.json(_Body)
        view = await self._realms.preview(request.path_params["realm"])
        return reply(view | {"previewDigest": view["digest"], "expectedRevision": view["revision"]})

    @takes(body=True)
    async def _adopt(self, request: ApiRequest) -> web.Response:
        body = request.json(_Adopt)
        quoted = body.preview_digest, body.expected_revision
        return reply(
            _show(await self._realms.approve(request.path_params["realm"], body.handlers, *quoted))
        )

    @takes(body=True)
    async def _upgrade(self, request: ApiRequest) -> web.Response:
        body = request.json(_Upgrade)
        quoted = body.preview_digest, body.expected_revision
        return reply(_show(await self._realms.upgrade(request.path_params["realm"], *quoted)))

    @takes(body=True)
    async def _revoke(self, request: ApiRequest) -> web.Response:
        body = request.json(_Revoke)
        name = request.path_params["realm"]
        return reply(_show(await self._realms.revoke(name, body.handlers, body.expected_revision)))


def _show(realm: Installation) -> records.View:
    return {
        "name": realm.name,
        "app": realm.app,
        "revision": realm.revision,
        "digest": realm.offered,
        "admitted_digest": realm.admitted,
        "approved": realm.approved,
    }
