"""Serves the chat's page at http://127.0.0.1:8000. Run it with `python web.py`.

Whoever knows a chat's random id may use that chat. A real site would check its user here.
"""

import os
from pathlib import Path

from aiohttp import web
from jobs import Decide, Interrupt, Say, chat

import stele

MESSAGES = {"say": Say, "decide": Decide, "interrupt": Interrupt}
routes = web.RouteTableDef()


@routes.get("/")
async def page(request: web.Request) -> web.FileResponse:
    return web.FileResponse(Path(__file__).with_name("page.html"))


@routes.post("/chats/{id:[0-9a-f-]{36}}/{message:say|decide|interrupt}")
async def send(request: web.Request) -> web.Response:
    conversation = chat.options(id=f"chat-{request.match_info['id']}")
    try:
        message = MESSAGES[request.match_info["message"]](**await request.json())
        await conversation.astart_or_send(message, [])
    except (TypeError, ValueError, stele.Rejected) as error:
        raise web.HTTPBadRequest(text=str(error)) from None
    return web.Response(status=204)


@routes.get("/chats/{id:[0-9a-f-]{36}}/link")
async def link(request: web.Request) -> web.Response:
    """The browser reads the stream from Stele itself, with a link that opens nothing else."""
    run = await chat.aget(f"chat-{request.match_info['id']}")
    try:
        return web.Response(text=await run.stream_url())
    except stele.Rejected:
        raise web.HTTPNotFound(text="This chat has not begun.") from None


if __name__ == "__main__":
    site = web.Application()
    site.add_routes(routes)
    web.run_app(site, host="127.0.0.1", port=int(os.environ.get("PORT", 8000)))
