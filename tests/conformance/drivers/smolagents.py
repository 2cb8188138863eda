"""smolagents' ToolCallingAgent. It has no hand-off, so a managed agent's answer ends its manager's run."""

import functools
import inspect
import ssl
from contextlib import ExitStack

import openai
from smolagents import AgentToolExecutionError, MCPClient, OpenAIModel, Tool, ToolCallingAgent
from smolagents.agents import ToolOutput

from conformance.team import Driver
from support.frameworks import has
from support.model import MODEL, prompt

HTTP = openai.DefaultHttpxClient(verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))  # loads no certificates
NO_HAND_OFF = "smolagents has no hand-off: a managed agent always returns to its manager"
MCP_OPTIONS = {"structured_output": False} if has("smolagents>=1.22") else {}
NUMBER = ["number", "integer"]  # 1.20 takes no integer for a number
# The stock prompts take longer to render than all the rest of a test.
TEMPLATES = {
    "system_prompt": "{{custom_instructions}}",
    "planning": dict.fromkeys(("initial_plan", "update_plan_pre_messages", "update_plan_post_messages"), ""),
    "managed_agent": {"task": "Your manager asks: {{task}}", "report": "{{final_answer}}"},
    "final_answer": {"pre_messages": "", "post_messages": ""},
}


def model_at(url):
    options = {"max_retries": 0, "http_client": HTTP}
    return OpenAIModel(MODEL, api_base=url, api_key="none", client_kwargs=options)


def as_tool(function):
    """`@tool` wants each argument described in the docstring."""

    class FunctionTool(Tool):
        name, description, output_type = function.__name__, function.__doc__, "string"
        inputs = {  # noqa: RUF012
            name: {
                "type": NUMBER if parameter.annotation is float else "string",
                "description": name,
                **({} if parameter.default is parameter.empty else {"nullable": True}),
            }
            for name, parameter in inspect.signature(function).parameters.items()
        }
        forward = staticmethod(function)

    return FunctionTool()


class Manager(ToolCallingAgent):
    def execute_tool_call(self, tool_name, arguments):
        """smolagents forgets the calls of a step that fails, and the scripted model counts them."""
        try:
            return super().execute_tool_call(tool_name, arguments)
        except AgentToolExecutionError as error:
            return str(error)

    def process_tool_calls(self, chat_message, memory_step):
        for event in super().process_tool_calls(chat_message, memory_step):
            if isinstance(event, ToolOutput) and event.tool_call.name in self.has_the_last_word:
                event.is_final_answer = "denied by policy" not in event.observation
            yield event


class Smolagents(Driver):
    modes = ("sync", "stream")
    unsupported = {  # noqa: RUF012
        "test_a_hand_back_is_no_loop_and_no_deeper": NO_HAND_OFF,
        "test_the_evaluator_finds_the_team_and_counts_each_call_once": NO_HAND_OFF,
        "test_concurrent_runs_of_one_delegate_replay": "concurrent runs overwrite an agent's one memory",
        "test_faults_in_a_delegate_and_its_model_reach_the_agent_that_asked": (
            "an answer is a call to final_answer, so the model's reply has no text to add to"
        ),
    }

    def keep(self, url, change):
        def reserve(item: str) -> str:
            """Reserve an item."""
            change(clerk.state["kept"], item)
            return "reserved"

        options = {"instructions": prompt("clerk"), "prompt_templates": TEMPLATES, "verbosity_level": -1}
        clerk = ToolCallingAgent([as_tool(reserve)], model_at(url), **options)
        clerk.run("Reserve.", additional_args={"kept": {"items": []}})
        return clerk.state["kept"]

    def build(self, lead, url):
        model, team = model_at(url), []

        def add(member):
            agent = Manager(
                [*map(as_tool, member.tools)],
                model,
                name=member.name,
                description=f"The {member.name}.",
                instructions=prompt(member.name),
                prompt_templates=TEMPLATES,
                managed_agents=[*map(add, member.asks + member.hands_off_to)],
                max_tool_threads=1
                if member.name == "researcher"
                else None,  # tests expect its calls in order
                verbosity_level=-1,
            )
            agent.has_the_last_word = {other.name for other in member.hands_off_to}
            team.append((member, agent))
            return agent

        return functools.partial(run, add(lead), team)

    def ask(self, agent, task):
        return agent, {"task": task, "additional_args": {}}  # which is required before 1.23

    def transfer(self, agent):
        return self.ask(agent, "Take over the refund.")

    def answer(self, text):
        return [("final_answer", {"answer": text})]


def run(lead, team, question, mode):
    with ExitStack() as connections:
        for member, agent in team:
            agent.stream_outputs = mode == "stream"
            if member.mcp_url:
                server = {"url": member.mcp_url, "transport": "streamable-http"}
                tools = connections.enter_context(MCPClient(server, **MCP_OPTIONS))
                agent.tools.update({tool.name: tool for tool in tools})
        return list(lead.run(question, stream=True))[-1].output if mode == "stream" else lead.run(question)


DRIVER = Smolagents()
