# A search that never finds enough uses up the run's budget. Its next model call is refused, the step that
# depends on it is cancelled, and the run exits with 1. The model is scripted.
version: 1
task: List every bicycle that was ever recalled.
budget: {model_calls: 4}

agents:
  researcher:
    role: Searches until there is nothing more to find.
    tools: [next_page]
    script:
      - {call: {next_page: {}}, times: 10}
      - say: $results
  writer:
    role: Writes reports.
    script:
      - say: "Recalls: $search"

steps:
  search: {agent: researcher, task: Read every page of recalls.}
  report: {agent: writer, task: Write up what was found., depends_on: [search]}

tools:
  next_page: {function: "shop.py:next_page", effects: [read]}
