"""One request to the API port, as its handler sees it, and the ways to answer it."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from operator import itemgetter
from typing import NamedTuple, TypeVar
from urllib.parse import parse_qsl, urlencode

import msgspec
from aiohttp import web

from stele.server.http.errors import HttpError
from stele.views.records import View
from stele_core.text import quote, suggest

T = TypeVar("T")

JSON = "application/json"
USUAL_PAGE, MAX_PAGE_LENGTH = 50, 200
PAGING = "length", "cursor"
MAY_BE_EMPTY = "ffqn_prefix", "execution_id_prefix", "cursor"  # each then means what it says
MAX_FIELDS = 2000  # of a form

# The rest of an answer that may take long. It has no time limit, and the body is let go first.
Wait = Callable[[], Awaitable[web.StreamResponse]]
Handler = Callable[["ApiRequest"], Awaitable[web.StreamResponse | Wait]]
Routes = Mapping[str, Handler]  # by "METHOD /path/:name"

# Its group is half of a surrogate pair.
_ESCAPE = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.I)
_encode = msgspec.json.Encoder().encode


class Inputs(NamedTuple):
    """What a route of the API reads from a request, besides its path."""

    query: tuple[str, ...] = ()
    body: bool = False


def takes(*query: str, body: bool = False) -> Callable[[T], T]:
    """Declare the query keys that a handler reads, and whether it reads a body."""

    def declare(handler: T) -> T:
        vars(handler)["inputs"] = Inputs(query, body)
        return handler

    return declare


def inputs_of(handler: Handler) -> Inputs:
    return getattr(handler, "inputs", Inputs())


class ApiRequest(NamedTuple):
    request: web.BaseRequest
    named: Mapping[str, str]  # segments of the path, decoded
    body: bytes

    def check(self, inputs: Inputs) -> None:
        """Refuse whatever the request has that its handler would ignore."""
        query = self.request.query
        for key, text in query.items():
            if key not in inputs.query:
                shown = key.encode(errors="replace").decode()
                hint = (
                    suggest(key, inputs.query) or f" It takes {', '.join(inputs.query) or 'none'}."
                )
                raise _invalid(f"This route has no query key {quote(shown)}.{hint}")
            if len(query.getall(key)) > 1:
                raise _invalid(f"The query has {key} more than once. Give it once.")
            if not text and key not in MAY_BE_EMPTY:
                raise _invalid(f"The query's {key} is empty. Give it a value, or leave it out.")
        if not inputs.body and self.body.strip() not in (b"", b"{}", b"null"):
            instead = f" Its query takes {', '.join(inputs.query)}." if inputs.query else ""
            raise _invalid(f"This route takes no body. Leave it out.{instead}")

    def read(self, shape: type[T]) -> T:
        """The body, as JSON of that shape."""
        kind, headers = self.request.content_type, self.request.headers
        if not (kind == JSON or kind.endswith("+json")) or "Content-Encoding" in headers:
            message = f"The body must be JSON, not compressed. Send `Content-Type: {JSON}`."
            raise HttpError(415, "unsupported_media_type", message)
        try:
            # The syntax first, so that a wrong type does not hide a fault that comes after it.
            msgspec.json.decode(self.body.decode(), type=msgspec.Raw)
            body = msgspec.json.decode(self.body, type=shape)
            if not (isinstance(body, msgspec.Struct) and _repeats_a_field(self.body)):
                return body
            problem = "has one of its fields twice. Give each once"
        except msgspec.ValidationError as error:
            message = f"The body does not fit this request: {str(error)[:300]}. Correct that field."
            raise HttpError(422, "invalid_request", message) from None
        except RecursionError:
            problem = "is nested too deeply. Flatten it"
        except UnicodeDecodeError:
            problem = "is not UTF-8. Send it as UTF-8"
        except msgspec.DecodeError as error:
            problem = f"is not valid JSON: {str(error).removeprefix('JSON is malformed: ')}"
            if self.well_formed() != self:
                problem = "has half of a surrogate pair. Send its texts through toWellFormed()"
        raise HttpError(400, "invalid_request", f"The body {problem}.")

    def form(self) -> dict[str, str]:
        """The body, as the fields of a form that are not empty."""
        try:
            return dict(parse_qsl(self.body.decode(), max_num_fields=MAX_FIELDS))
        except ValueError:
            message = "The body is not a form's. Send it from the page."
            raise HttpError(400, "invalid_request", message) from None

    def well_formed(self) -> "ApiRequest":
        """With U+FFFD for each half of a surrogate pair."""
        return self._replace(body=_ESCAPE.sub(lambda m: rb"\ufffd" if m[1] else m[0], self.body))

    def text(self, name: str) -> str:
        """A parameter of the query, or "" if there is none."""
        return self.request.query.get(name, "").encode(errors="replace").decode()

    def flag(self, name: str) -> bool:
        if (text := self.text(name)) not in ("", "true", "false"):
            raise bad_query(name, text, "true or false")
        return text == "true"

    def number(self, name: str, usual: int, least: int = 0, most: int = 2**31) -> int:
        text = self.text(name) or str(usual)
        if not (re.fullmatch(r"[0-9]{1,10}", text) and least <= int(text) <= most):
            raise bad_query(name, text, f"a whole number from {least} to {most}")
        return int(text)

    @property
    def length(self) -> int:
        """Of the page that is wanted."""
        return self.number("length", USUAL_PAGE, 1, MAX_PAGE_LENGTH)

    def page(self, items: object, cursor: str | int | None) -> web.Response:
        """`cursor` is where the next page starts, if there may be one."""
        response = reply(items)
        if cursor is not None:
            query = {**self.request.query, "cursor": cursor}
            # Only a query, so that it suits any path and never repeats a token.
            response.headers["Link"] = f'<?{urlencode(query, errors="replace")}>; rel="next"'
        return response

    def page_by_name(self, items: Iterable[View]) -> web.Response:
        cursor, length = self.text("cursor"), self.length
        left = sorted((item for item in items if item["name"] > cursor), key=itemgetter("name"))
        return self.page(left[:length], left[length - 1]["name"] if left[length:] else None)

    def say(self, text: str, status: int = 200) -> web.Response:
        if wants_text(self.request):
            return web.Response(text=text, status=status)
        return reply({"ok": text}, status)

    async def begin(self, status: int = 200) -> web.StreamResponse:
        """Send the status line now, for JSON that comes later."""
        response = web.StreamResponse(status=status, headers={"Content-Type": JSON})
        await response.prepare(self.request)
        return response


def reply(value: object, status: int = 200) -> web.Response:
    return web.Response(body=_encode(value), status=status, content_type=JSON)


def _repeats_a_field(json_object: bytes) -> bool:
    """A field that a later one replaces is lost with its colon, so counting those shows it."""
    fields = msgspec.json.decode(json_object, type=dict[str, msgspec.Raw])
    return _encode(fields).count(b":") < json_object.count(b":")


def wants_text(request: web.BaseRequest) -> bool:
    accepted = request.headers.get("Accept", "")
    return "text/plain" in accepted and JSON not in accepted


def bad_query(name: str, text: str, expected: str) -> HttpError:
    return _invalid(f"The query's {name} must be {expected}, and is {quote(text)}.")


def _invalid(message: str) -> HttpError:
    return HttpError(400, "invalid_request", message)
