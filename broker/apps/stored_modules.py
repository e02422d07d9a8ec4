"""Signs and verifies the stored source of the modules that define workflows.

Workers run this source natively, so being able to write to Redis must not be enough to supply it.
"""

import hashlib
import hmac

import msgspec

from broker.catalog.definitions import Function
from journal.read.queries import Queries
from stele_core.errors import SteleError

KEY_VARIABLE = "STELE_APP_KEY"

_TAG_LENGTH = 64  # a stored module is its HMAC in hex, followed by its text


def module_digest(app: str, module: str, source: str) -> str:
    """Return the name under which a module's source is stored."""
    return hashlib.sha256(_signed_text(app, module, source)).hexdigest()


def sign_module(key: str, app: str, module: str, source: str) -> bytes:
    """Return a module as it is stored."""
    return _tag(key, app, module, source) + source.encode()


async def read_module(read: Queries, key: str | None, workflow: Function) -> str:
    """Return the verified source of a workflow's module, or raise an error that says why not."""
    assert workflow.native is not None
    module = workflow.native.module
    digest = workflow.native.module_digest
    if not workflow.is_published:
        raise _unusable("No version that took its params has been published.")
    if not key:
        raise _unusable(f"{KEY_VARIABLE} is not set, so the stored module {module} cannot be used.")
    [stored] = await read.sources([digest]) if digest else [None]
    if stored is None:
        raise _unusable(
            f"The old source of {module} was not stored, as its workers had no {KEY_VARIABLE}."
        )
    source = stored[_TAG_LENGTH:].decode(errors="replace")
    is_signed = hmac.compare_digest(stored[:_TAG_LENGTH], _tag(key, workflow.app, module, source))
    if not is_signed or module_digest(workflow.app, module, source) != digest:
        raise _unusable(
            f"The stored module {module} has no valid signature under this {KEY_VARIABLE}. "
            "Either the key has changed, or the source was altered in Redis."
        )
    return source


def _signed_text(app: str, module: str, source: str) -> bytes:
    return msgspec.json.encode(["stele stored module", app, module, source])


def _tag(key: str, app: str, module: str, source: str) -> bytes:
    secret = key.encode(errors="surrogateescape")
    return hmac.new(secret, _signed_text(app, module, source), "sha256").hexdigest().encode()


def _unusable(message: str) -> SteleError:
    return SteleError("app_failed", message)
