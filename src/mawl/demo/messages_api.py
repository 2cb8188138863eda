"""The scripted model behind Anthropic's Messages API."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping, Sequence

from mawl.demo.model import Fail, ScriptedModel, Step
from mawl.demo.replies import INPUT_TOKENS, MODEL, OUTPUT_TOKENS, Calls, Json, Reply, _pieces


class ScriptedMessages(ScriptedModel):
    """Like the real API, it keeps a thread's earlier turns, which a client then does not send again."""

    def __init__(self, script: Mapping[str, Sequence[Step]] | None = None) -> None:
        super().__init__(script)
        self.url = self.url.removesuffix("/v1")
        self.apis["/v1/messages"] = self._reply
        self._threads: dict[str, Json] = {}  # by their latest message

    def next_step(self, body: Json) -> tuple[str | None, Calls] | Fail:
        if earlier := self._threads.get(body.get("thread", {}).get("previous_message_id")):
            body.update(system=earlier.get("system"), messages=earlier["messages"] + body["messages"])
        return super().next_step(body)

    def _reply(self, body: Json, text: str | None, calls: Calls) -> Reply:
        whole, events = reply(body, text, calls)
        said = {"role": "assistant", "content": whole["content"]}
        self._threads[whole["id"]] = {**body, "messages": [*body["messages"], said]}
        return whole, events


def reply(body: Json, text: str | None, calls: Calls) -> Reply:
    blocks: list[Json] = [
        {"type": "tool_use", "id": id, "name": name, "input": json.loads(arguments)}
        for id, name, arguments in calls
    ] or [{"type": "text", "text": text}]
    ending = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    number = zlib.crc32(json.dumps([body, blocks]).encode())
    head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": MODEL}
    begun: Json = {**head, **dict.fromkeys(ending), "content": [], "usage": {**usage, "output_tokens": 1}}
    events: list[Json] = [{"type": "message_start", "message": begun}]
    for index, block in enumerate(blocks):
        empty: Json = {"input": {}} if calls else {"text": ""}
        kind, key = ("input_json_delta", "partial_json") if calls else ("text_delta", "text")
        events.append({"type": "content_block_start", "index": index, "content_block": {**block, **empty}})
        events += (
            {"type": "content_block_delta", "index": index, "delta": {"type": kind, key: piece}}
            for piece in _pieces(text or json.dumps(block["input"]))
        )
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": ending, "usage": {"output_tokens": OUTPUT_TOKENS}})
    return {**head, **ending, "content": blocks, "usage": usage}, [*events, {"type": "message_stop"}]
