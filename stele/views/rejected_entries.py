"""Rejected entries as the commands and the API name and show them."""

import re

import msgspec

from broker.executions.rejection import Rejection
from journal.journal import Journal
from journal.read.rejections import RejectedEntry
from stele.views.records import View
from stele_core.text import moment, quote

_ID = re.compile(r"([1-9][0-9]{0,15}-[0-9]{1,15})(?:@([0-9]{1,5}))?")


def view(rejected: RejectedEntry) -> View:
    """Return a rejected entry as JSON. Its fields are pairs, as a name may be repeated."""
    fields = [[_text(name), _text(value)] for name, value in rejected.fields]
    return {
        "id": f"{rejected.entry}@{rejected.shard}" if rejected.shard else rejected.entry,
        "at": moment(rejected.at),
        **msgspec.json.decode(rejected.outcome)["rejected"],
        "fields": fields,
    }


def locate(journal: Journal, id: str) -> tuple[int, str]:
    """Return the shard of a rejected entry, and its id on that shard's stream."""
    match = _ID.fullmatch(id)
    if match is None or int(match[2] or 0) >= len(journal.shards):
        message = f"{quote(id)} is not a rejected entry's id. `stele rejected list` shows those."
        raise Rejection("invalid_request", message)
    return int(match[2] or 0), match[1]


def _text(sent: bytes) -> str:
    return sent.decode(errors="backslashreplace")
