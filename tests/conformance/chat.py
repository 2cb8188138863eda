"""A chat with a billing agent, for each framework to keep as its users do. `chats/NAME.py` has one."""

import base64
import itertools
import json
from abc import ABC, abstractmethod
from collections import deque
from functools import partial
from pathlib import Path

from support.model import ScriptedModel

# The tests that need a feature, for `Chat.unsupported`.
RESTART = "test_a_stored_conversation_outlasts_a_restart_and_another_has_its_own_cap"
HANDED_TURNS = "test_a_replayed_turn_starts_at_the_agent_that_was_handed_to"
DELEGATES = "test_a_delegates_own_stored_conversation_keeps_its_cap"
TENANTS = "test_tenants_do_not_share_a_conversation"
HAND_OFFS = (
    "test_a_hand_offs_ceiling_holds_in_the_next_turn",
    "test_a_hand_offs_ceiling_holds_in_a_resume",
    HANDED_TURNS,
)
PAUSES = (
    "test_a_resume_is_the_same_run",
    "test_a_resume_after_a_restart_is_the_same_run",
    HAND_OFFS[1],
    "test_a_resume_is_a_turn_of_a_replay",
)
OWN_STORE = "test_a_replay_does_not_write_to_a_store_of_the_apps_own"
ATTACHMENTS = (
    "test_a_picture_is_digested_and_not_copied",
    "test_a_secret_in_a_document_does_not_reach_the_model",
    "test_a_replay_tells_pictures_apart",
)
_numbers = itertools.count()


def data_uri(data, media_type):
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _with_own_id(reply, *asked):
    return json.loads(json.dumps(reply(*asked)).replace("resp_1", f"resp_{next(_numbers)}"))


class QueuedModel(ScriptedModel):
    """Makes the calls in `queue`, one for each request from any agent, and then answers. So does `None`."""

    def __init__(self):
        super().__init__()
        self.queue = deque()
        self.apis["/v1/responses"] = partial(_with_own_id, self.apis["/v1/responses"])

    def next_step(self, body):
        if not self.queue or (call := self.queue.popleft()) is None:
            return "Done.", []
        name, arguments = call
        return None, [(f"call_{next(_numbers)}_0_0", name, json.dumps(arguments))]


def confirm() -> str:
    """Wait for a person."""
    return "confirmed"


def note(*_, **__):
    """What a store of the app's own does at each write."""
    with Path("notes").open("a") as notes:
        notes.write("written\n")


async def anote(*_, **__):
    note()


class Chat(ABC):
    """New agents, and a new object to hold the conversation `name`, which is on disk if it is `durable`.

    The agent `billing` has `tools`, and `confirm`, which pauses the run. With `triage`, an agent of that
    name comes first and can hand off to billing, which then gets the later turns.
    """

    model = QueuedModel
    transfer = "transfer_to_billing", {}
    after_transfer = ()  # `None`, if the agent that hands off is asked once more
    answer = ()  # the calls that end a turn, if an answer is one
    is_one_conversation = True  # false if each turn has a new id, which no trace links to the last
    refused = "Notes"  # what a replay's refusal calls the store of `keep_notes`. None if it has a stand-in
    unsupported: dict[str, str] = {}  # noqa: RUF012

    def __init__(self, url, tools, name, *, durable=False, triage=False, notes=False):
        self.name, self.durable, self.file = name, durable, Path(f"{name}.json")
        self.build(url, tools, triage)
        if notes:
            self.keep_notes()

    @abstractmethod
    def build(self, url, tools, triage): ...

    @property
    def entry(self):
        """What its user would name in `mawl replay --agent`."""
        return next(
            filter(None, map(vars(self).get, ("graph", "runner", "first", "workflow", "top", "agent")))
        )

    @abstractmethod
    def say(self, words):
        """Run one turn."""

    def keep_notes(self):
        """Give the agent a kind of store that the app has written, which calls `note`."""
        raise NotImplementedError

    def show(self, data, media_type):
        """Run one turn, with a PNG or a PDF attached."""
        raise NotImplementedError

    def resume(self):
        """Let `confirm` run, and go on."""
        raise NotImplementedError

    def save(self, data):
        """For what the app has to store itself."""
        if self.durable:
            self.file.write_text(json.dumps(data))

    def saved(self):
        return json.loads(self.file.read_text()) if self.durable and self.file.exists() else None
