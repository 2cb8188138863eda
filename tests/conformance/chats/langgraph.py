"""LangGraph: a checkpointer's thread. A turn starts at the agent that had the last."""

import sqlite3
import weakref

from langchain_core.chat_history import BaseChatMessageHistory
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from conformance import chat
from conformance.drivers.langgraph import chat_model, transferring
from support.graphs import create_agent


def confirm() -> str:
    """Wait for a person."""
    return interrupt("Sure?")


def last_agent(state):
    return "billing" if any(message.name == "billing" for message in state["messages"]) else "triage"


class Chat(chat.Chat):
    def build(self, url, tools, triage):
        model, saver = chat_model(url), InMemorySaver()
        if self.durable:
            saver = SqliteSaver(sqlite3.connect("threads.db", check_same_thread=False))
            weakref.finalize(self, saver.conn.close)
        self.graph = create_agent(
            model, [*tools, confirm], name="billing", checkpointer=None if triage else saver
        )
        if triage:
            desk = StateGraph(MessagesState).add_node("billing", self.graph)
            desk.add_node("triage", create_agent(model, [transferring("billing")], name="triage"))
            self.graph = desk.add_conditional_edges(START, last_agent, ["triage", "billing"]).compile(saver)
        self.thread = {"configurable": {"thread_id": self.name}}

    def show(self, data, media_type):
        uri = chat.data_uri(data, media_type)
        picture, file = {"url": uri}, {"file_data": uri, "filename": "a.pdf"}
        kind, held = ("image_url", picture) if media_type == "image/png" else ("file", file)
        self.say([{"type": "text", "text": "Look."}, {"type": kind, kind: held}])

    def keep_notes(self):
        class Notes(BaseChatMessageHistory):
            add_messages = clear = chat.note

        desk = StateGraph(MessagesState).add_node("billing", self.graph).add_edge(START, "billing")
        desk.add_node("keep", lambda state: Notes().add_messages(state["messages"])).add_edge(
            "billing", "keep"
        )
        self.graph = desk.compile()

    def say(self, words):
        self.graph.invoke({"messages": [("user", words)]}, self.thread)

    def resume(self):
        self.graph.invoke(Command(resume="yes"), self.thread)
