"""smolagents: an agent's memory, which `reset=False` keeps."""

import io

from PIL import Image
from smolagents import OpenAIModel, ToolCallingAgent

from conformance import chat
from conformance.drivers.smolagents import HTTP, NO_HAND_OFF, TEMPLATES, as_tool
from support.model import MODEL


class Chat(chat.Chat):
    answer = [("final_answer", {"answer": "Done."})]  # noqa: RUF012
    unsupported = {  # noqa: RUF012
        **dict.fromkeys(chat.PAUSES, "a tool cannot pause its run"),
        **dict.fromkeys(chat.HAND_OFFS, NO_HAND_OFF),
        chat.ATTACHMENTS[1]: "a message cannot hold a document",
        **dict.fromkeys((chat.RESTART, chat.DELEGATES, chat.OWN_STORE), "an agent's memory cannot be saved"),
    }

    def build(self, url, tools, triage):
        options = {"max_retries": 0, "http_client": HTTP}
        model = OpenAIModel(MODEL, api_base=url, api_key="none", client_kwargs=options)
        self.agent = ToolCallingAgent(
            [*map(as_tool, tools)], model, name="billing", prompt_templates=TEMPLATES, verbosity_level=-1
        )

    def show(self, data, media_type):
        self.agent.run("Look.", images=[Image.open(io.BytesIO(data))])

    def say(self, words):
        self.agent.run(words, reset=False)
