version: 1
description: Twice the tool calls of an ordinary order.
policy:
  version: 1
  default: allow
  agents: {supervisor: {budget: {tool_calls: 16}}}
