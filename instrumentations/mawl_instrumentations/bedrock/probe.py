"""One request, which a handler answers just where botocore would send it."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any

import botocore.session
from botocore.awsrequest import AWSResponse


def attempt(tool: Callable[[str], str]) -> None:
    def answer(request: Any, **_: Any) -> Any:
        tool("4417")
        return AWSResponse(request.url, 200, {}, io.BytesIO(b"{}"))

    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    session = botocore.session.get_session()
    client = session.create_client("bedrock-runtime", "us-east-1", endpoint_url="http://127.0.0.1", **keys)
    client.meta.events.register("before-send", answer)
    client.invoke_model(modelId=tool.__name__, body="{}")
