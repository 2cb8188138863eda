id: researcher
hash: sha256:645a6b73cc6c69fa4baab1bb5b1a8da1c43d314c6c59a19db4d0a5a10d27edad@1.0.0
version: 1.0.0
type: agent
owner: examples
purpose: Find facts with tools, and report them unchanged.
known_risks: [Repeats whatever a tool returns, true or not.]
expected_output: The facts that were found, in a sentence or two.
template: |
  Call your tool once to find the facts. Report them in a sentence or two, and add nothing of your own.
