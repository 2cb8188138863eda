"""Who may read and answer held calls over HTTP."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from mawl.errors import MawlError
from mawl.server import access
from mawl.server.refusal import Refusal

_OFF = "approvals are off: start `mawl serve` with --approval-token-file, or set MAWL_SERVE_APPROVAL_TOKEN"


@dataclass(frozen=True)
class Approvers:
    """Each token's holder, or "" for a token that several people share. With none, approvals are off."""

    names: Mapping[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def parse(cls, text: str, source: str, sending_token: str | None) -> Approvers:
        """Each line is `NAME TOKEN`, or a token alone."""
        names: dict[str, str] = {}
        for number, line in enumerate(text.splitlines(), 1):
            if not (words := line.split()) or words[0].startswith("#"):
                continue
            *name, token = words
            try:
                access.check_strength(token)
                if token == sending_token:
                    raise MawlError(
                        "apps and Collectors hold this token, so it must not approve; make another"
                    )
                if token in names:
                    raise MawlError("an earlier line has this token; give each person their own")
            except MawlError as error:
                raise MawlError(f"{source}:{number}: {error}") from None
            names[token] = " ".join(name).removesuffix(":")
        if not names:
            raise MawlError(f"{source} has no token. Write one on each line, after its holder's name")
        return cls(names)

    def identify(self, headers: Mapping[str, str]) -> str:
        """The holder of the request's token. Raises `Refusal`."""
        access.check_own_page(headers)
        if not self.names:
            raise Refusal(403, _OFF)
        given = access.offered(headers)
        found = [name for token, name in self.names.items() if access.is_token(given, token)]
        # Never as a password, which a browser would go on sending by itself.
        if not (found and access.has_bearer(headers)):
            raise Refusal(401, "send an approval token as `Authorization: Bearer TOKEN`", access.BEARER)
        return found[0]
