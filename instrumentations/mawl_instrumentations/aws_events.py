"""AWS's binary event streams, in which the `anthropic` client gets a streamed reply from Bedrock."""

from __future__ import annotations

import base64
import json
import struct
import zlib

CONTENT_TYPE = "application/vnd.amazon.eventstream"
_STRING = 7  # the type of a header's value


class Reader:
    def __init__(self) -> None:
        from botocore.eventstream import EventStreamBuffer  # the client reads such a stream with it too

        self._buffer = EventStreamBuffer()

    def as_server_sent(self, data: bytes) -> bytes:
        """The events that these bytes complete. One that holds no chunk of the reply is an error."""
        self._buffer.add_data(data)
        chunks = (json.loads(message.payload).get("bytes") for message in self._buffer)
        events = (json.loads(base64.b64decode(found)) if found else {"type": "error"} for found in chunks)
        return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def chunk(event: object) -> bytes:
    """An event in a model's own format, as Bedrock sends it."""
    return frame("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()})


def frame(kind: str, payload: object) -> bytes:
    sort = "exception" if kind.endswith("Exception") else "event"
    headers = b"".join(
        struct.pack(
            f">B{len(name)}sBH{len(value)}s", len(name), name.encode(), _STRING, len(value), value.encode()
        )
        for name, value in ((f":{sort}-type", kind), (":message-type", sort))
    )
    data = json.dumps(payload).encode()
    message = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
    message += struct.pack(">I", zlib.crc32(message)) + headers + data
    return message + struct.pack(">I", zlib.crc32(message))
