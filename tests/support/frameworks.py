"""Which frameworks this run of the tests is for."""

import os

# These install together, so `make test` runs them. Each session of `make matrix` names its own.
TOGETHER = ["langgraph", "mcp", "openai", "openai_agents", "pydantic_ai"]
CHOSEN = os.environ.get("FRAMEWORK", ",".join(TOGETHER)).split(",")
