version: 1
name: sweep-judge
agents:
  judge: {role: Reads what a team of agents said.}  # scripted, its verdict is a coin's
steps:
  verdict:
    agent: judge
    task: Does the transcript show the failure? Quote the evidence, and say no unless it is plain.
    output_schema:
      type: object
      properties: {evidence: {type: string}, shown: {type: boolean}}
      required: [evidence, shown]
