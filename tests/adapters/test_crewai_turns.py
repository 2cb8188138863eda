"""`mawl replay --agent` gives a flow its inputs, and asks nobody for feedback."""

from pathlib import Path

from support.command import mawl, script
from support.frameworks import has

APP = """
import mawl
from crewai.flow.flow import Flow, start

@mawl.tool
def pay(amount):
    return "Paid."

class Desk(Flow):
    @start()
    def act(self):
        return pay(self.state.get("amount", "all"))
"""
REVIEWED = """
from crewai.flow import HumanFeedbackPending, human_feedback
from crewai.flow.persistence import SQLiteFlowPersistence

class Mail:
    def request_feedback(self, context, flow):
        print("asked", file=open("mail", "a"))
        raise HumanFeedbackPending(context=context)

class Reviewed(Flow):
    @start()
    @human_feedback(message="Sure?", provider=Mail())
    def draft(self):
        return pay(1)

if __name__ == "__main__":
    store = SQLiteFlowPersistence("flows.db")
    paused = Reviewed(persistence=store).kickoff()
    Reviewed.from_pending(paused.context.flow_id, store).resume("Fine.")
"""


def test_a_flow_gets_an_input_that_is_false():
    app = script(f'{APP}\nif __name__ == "__main__":\n    Desk().kickoff(inputs={{"amount": 0}})')
    mawl("run", "--record", app)
    assert "held: 1 served" in mawl("replay", "last", "--agent", "app:Desk").stdout


if has("crewai>=1.8"):

    def test_a_flow_that_waited_for_feedback_is_refused_before_its_provider_is_asked():
        mawl("run", "--record", "--out", "run.jsonl", script(APP + REVIEWED))
        before = Path("flows.db").read_bytes()
        refused = mawl("replay", "run.jsonl", "--agent", "app:Reviewed", exits=2).stderr
        assert "Turn 1 cannot be rebuilt: a person's feedback on draft" in refused
        assert (Path("mail").read_text(), Path("flows.db").read_bytes()) == ("asked\n", before)
