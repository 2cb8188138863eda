version: 1
description: Hardly more tool calls than the smallest order needs, which is six.
policy:
  version: 1
  default: allow
  agents: {supervisor: {budget: {tool_calls: 7}}}
