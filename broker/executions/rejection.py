"""A request that starts nothing."""

import msgspec

from stele_core.errors import SteleError


class Rejection(SteleError):
    def outcome(self) -> str:
        rejected = {"code": self.code, "message": self.message}
        return msgspec.json.encode({"rejected": rejected}).decode()
