"""Parses an OTLP endpoint's URL and chooses its protocol, without connecting."""

from __future__ import annotations

import os
from dataclasses import dataclass
from urllib.parse import urlsplit

from mawl.errors import MawlError

GRPC, PROTOBUF, JSON = "grpc", "http/protobuf", "http/json"
_GRPC_PORT = 4317
_PATH = "/v1/traces"


def setting(name: str) -> str:
    """An OTLP exporter variable. The one for traces wins over the one for all signals."""
    own, shared = f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}"
    return os.environ.get(own, "").strip() or os.environ.get(shared, "").strip()


def exporters() -> set[str]:
    return set(os.environ.get("OTEL_TRACES_EXPORTER", "").lower().replace(",", " ").split())


@dataclass(frozen=True, slots=True)
class Address:
    url: str
    protocol: str

    @classmethod
    def parse(cls, endpoint: str, *, exact: bool = False) -> Address:
        """`endpoint` is a base URL, to which OTLP/HTTP's path is added unless it is `exact`."""
        endpoint = endpoint.strip()
        try:
            url = urlsplit(endpoint if "://" in endpoint else f"//{endpoint}")
            protocol = setting("PROTOCOL").lower() or (GRPC if url.port == _GRPC_PORT else PROTOBUF)
            usable = url.hostname and url.port != 0 and not any(map(str.isspace, endpoint))
        except ValueError:
            raise MawlError("the OTLP endpoint has a malformed host or port") from None
        if protocol not in (GRPC, PROTOBUF, JSON):
            raise MawlError(
                f"OTEL_EXPORTER_OTLP_PROTOCOL must be {GRPC}, {PROTOBUF} or {JSON}, not {protocol!r}"
            )
        if protocol == GRPC and not url.scheme:
            url = url._replace(scheme="http" if setting("INSECURE").lower() == "true" else "https")
        if not usable or url.scheme not in ("http", "https"):
            raise MawlError("the OTLP endpoint must be a URL such as http://localhost:4318")
        if protocol != GRPC and not exact:
            url = url._replace(path=url.path.rstrip("/").removesuffix(_PATH) + _PATH)
        return cls(url.geturl(), protocol)

    @classmethod
    def from_environment(cls) -> Address | None:
        if exact := os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "").strip():
            return cls.parse(exact, exact=True)
        if base := setting("ENDPOINT"):
            return cls.parse(base)
        if "otlp" in exporters():
            return cls.parse(
                f"http://localhost:{_GRPC_PORT if setting('PROTOCOL').lower() == GRPC else 4318}"
            )
        return None

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]

    def __str__(self) -> str:
        """For messages: the rest of the URL may hold a credential."""
        return f"{urlsplit(self.url).scheme}://{self.host}"
