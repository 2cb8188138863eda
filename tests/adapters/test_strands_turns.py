"""`mawl replay --agent` answers an interrupt as it was answered, or not at all."""

from pathlib import Path

from support.command import mawl
from support.model import ScriptedModel
from support.turns import app_for

APP = """
from strands import Agent, tool
from strands.hooks import BeforeToolCallEvent
from conformance.drivers.strands import model_at
from support.model import prompt

@tool
def pay(amount: int) -> str:
    "Pay."
    return "Paid."

def review(event: BeforeToolCallEvent):
    answer = event.interrupt("review")
    if answer["approved"] is False:
        event.cancel_tool = f"{event.invocation_state.get('desk')} says {answer['why']}"

clerk = Agent(model_at(URL), name="clerk", system_prompt=prompt("clerk"), tools=[pay], callback_handler=None)
clerk.hooks.add_callback(BeforeToolCallEvent, review)

if __name__ == "__main__":
    (asked,) = clerk("Pay.").interrupts
    answer = {"interruptId": asked.id, "response": {"approved": False, "why": "not today"}}
    clerk([{"interruptResponse": answer}], invocation_state={"desk": "North"})
"""


def test_a_hook_gets_the_recorded_answer_and_a_recording_without_one_is_refused():
    with ScriptedModel({"clerk": [[("pay", {"amount": 5})], "Done."]}) as model:
        mawl("run", "--record", "--out", "run.jsonl", app_for(model, APP))
    recorded = Path("run.jsonl").read_text()
    assert "North says not today" in recorded
    assert "held: 2 served" in mawl("replay", "run.jsonl", "--agent", "app:clerk").stdout

    Path("run.jsonl").write_text(recorded.replace("mawl.replay.turn", "unknown"))
    refused = mawl("replay", "run.jsonl", "--agent", "app:clerk", exits=2).stderr
    assert "Turn 2 cannot be rebuilt: the answer to the interrupt review" in refused
