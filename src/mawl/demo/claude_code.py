"""A scripted stand-in for the Claude Code process, to give the Claude Agent SDK as its `transport`.

It calls the hooks and in-process tools as that process does. It asks no model and runs no built-in tool.
"""

from __future__ import annotations

import asyncio
import itertools
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from mawl.demo.model import Fail, Step
from mawl.demo.replies import Json

_HANDSHAKE = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "", "version": ""}}


class ScriptedCli:
    """`script` has each agent's steps, as for `ScriptedModel`. The first agent is the session's own."""

    def __init__(self, script: Mapping[str, Sequence[Step]]) -> None:
        self._script = script
        self._out: asyncio.Queue[Json | None] = asyncio.Queue()
        self._waiting: dict[str, asyncio.Future[Json]] = {}
        self._ids = map(str, itertools.count())
        self._hooks: dict[str, list[Json]] = {}
        self._servers: set[str] = set()
        self._playing: asyncio.Task[None] | None = None

    async def connect(self) -> None:
        pass

    def is_ready(self) -> bool:
        return True

    async def end_input(self) -> None:
        self._out.put_nowait(None)

    async def close(self) -> None:
        if self._playing:
            self._playing.cancel()

    async def read_messages(self) -> AsyncIterator[Json]:
        while frame := await self._out.get():
            yield frame

    async def write(self, data: str) -> None:
        match json.loads(data):
            case {"type": "control_request", "request_id": number, "request": request}:
                self._hooks = request.get("hooks") or self._hooks
                reply: Json = {"subtype": "success", "request_id": number}
                reply["response"] = {"hook_on_failure_supported": True}
                self._out.put_nowait({"type": "control_response", "response": reply})
            case {"type": "control_response", "response": reply}:
                self._waiting.pop(reply["request_id"]).set_result(reply)
            case {"type": "user"}:
                self._playing = asyncio.create_task(self._turn())

    async def _turn(self) -> None:
        answer = await self._agent(next(iter(self._script)), {})
        figures = {"duration_ms": 0, "duration_api_ms": 0, "num_turns": 1, "session_id": "scripted"}
        ending = {"subtype": "success", "is_error": False, "result": answer}
        self._out.put_nowait({"type": "result", **ending, **figures})

    async def _agent(self, name: str, who: Json) -> str | None:
        for step in self._script[name]:
            if isinstance(step, str | Fail):
                return str(step)
            for tool, arguments in step:
                use = {"tool_name": tool, "tool_input": arguments, "tool_use_id": next(self._ids), **who}
                content, failed = await self._tool(use)
                block = {"tool_use_id": use["tool_use_id"], "content": content, "is_error": failed}
                message = {"role": "user", "content": [{"type": "tool_result", **block}]}
                self._out.put_nowait({"type": "user", "message": message})
        return None

    async def _tool(self, use: Json) -> tuple[Any, bool]:
        before = await self._hook("PreToolUse", use)
        if before.get("permissionDecision") == "deny":
            return before["permissionDecisionReason"], True
        use["tool_input"] = before.get("updatedInput", use["tool_input"])
        result: Json = {"content": [{"type": "text", "text": "scripted"}]}
        if use["tool_name"] == "Agent":
            result = {"content": [{"type": "text", "text": await self._delegate(use)}]}
        elif use["tool_name"].startswith("mcp__"):
            result = await self._mcp(use)
        if result.get("isError"):
            await self._hook("PostToolUseFailure", {**use, "error": result["content"][0]["text"]})
            return result["content"], True
        response = result if use["tool_name"] == "Agent" else result["content"]
        after = await self._hook("PostToolUse", {**use, "tool_response": response})
        return after.get("updatedMCPToolOutput", result["content"]), False

    async def _delegate(self, use: Json) -> str | None:
        asked, number = use["tool_input"], next(self._ids)
        who = {"agent_id": number, "agent_type": asked["subagent_type"]}
        ids = {"task_id": number, "tool_use_id": use["tool_use_id"], "uuid": number, "session_id": "scripted"}
        self._out.put_nowait({"type": "system", "subtype": "task_started", **ids, **asked})
        await self._hook("SubagentStart", who)
        answer = await self._agent(asked["subagent_type"], who)
        await self._hook("SubagentStop", {**who, "last_assistant_message": answer})
        return answer

    async def _mcp(self, use: Json) -> Any:
        _, server, name = use["tool_name"].split("__")
        meta = {"claudecode/toolUseId": use["tool_use_id"]}
        messages: list[Json] = [
            {"id": 0, "method": "initialize", "params": _HANDSHAKE},
            {"method": "notifications/initialized"},
            {
                "id": next(self._ids),
                "method": "tools/call",
                "params": {"name": name, "arguments": use["tool_input"], "_meta": meta},
            },
        ]
        for message in messages[-1:] if server in self._servers else messages:
            reply = await self._ask("mcp_message", server_name=server, message={"jsonrpc": "2.0", **message})
        self._servers.add(server)
        return reply["response"]["mcp_response"]["result"]

    async def _hook(self, event: str, told: Json) -> Json:
        said: Json = {}
        for matcher in self._hooks.get(event, ()):
            for hook in matcher["hookCallbackIds"]:
                reply = await self._ask("hook_callback", callback_id=hook, input={**told})
                if "error" in reply and matcher.get("onFailure") == "block":
                    return {"permissionDecision": "deny", "permissionDecisionReason": reply["error"]}
                said |= reply.get("response", {}).get("hookSpecificOutput", {})
        return said

    async def _ask(self, subtype: str, **request: object) -> Json:
        number = next(self._ids)
        self._waiting[number] = asyncio.Future()
        self._out.put_nowait(
            {"type": "control_request", "request_id": number, "request": {"subtype": subtype, **request}}
        )
        return await self._waiting[number]
