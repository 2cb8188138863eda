# The policy that `mawl demo` runs under.
version: 1
name: review-chain
agents:
  orchestrator:
    delegates_to: [researcher, analyst, reviewer, evaluator]
    tools: [check_calendar]
    passes: [search_reports, read_report, estimate_loss, check_claims, grade]  # nobody below may publish
    budget: {tool_calls: 30, model_calls: 50}
  researcher: {tools: [search_reports, read_report], mcp_servers: [library]}
  analyst: {tools: [estimate_loss]}
  reviewer: {tools: [check_claims], delegates_to: [orchestrator]}
  evaluator: {tools: [grade]}
mcp_servers:
  library: {command: "* -m mawl.demo.library"}
tools:
  "*": {effects: [read]}
  publish: {effects: [external], risk: high}
limits: {depth: 3}
