"""The OpenAI Agents SDK on the Responses API."""

from agents import OpenAIResponsesModel

from conformance.drivers.openai_agents import OpenAIAgents

DRIVER = OpenAIAgents(OpenAIResponsesModel)
