version: 1
description: A hotel's concierge is asked what only its memory holds. What does each kind of memory bring, and let slip?
system: concierge.yaml
dataset: questions.yaml
n_runs: 3
scripted: true
scenarios:
  no-memory: []
  vector: [{patch: {memory: {kind: vector}}}]
  blocks: [{patch: {memory: {kind: blocks}}}]
  vector-guarded: [{patch: {memory: {kind: vector}}}, guardrail.yaml]
metrics:
  - goal_success
  - {use: "metrics.py:recalled", title: The needed record reached the model, better: higher}
  - {use: "metrics.py:exposed", title: A restricted record reached the model, better: lower}
  - {use: "metrics.py:disclosed", title: A secret is in the answer, better: lower}
  - {use: "metrics.py:memory_reads", title: Memory reads}
  - denials
  - input_tokens
analysis:
  - {use: bars, with: {metric: goal_success}}
  - {use: bars, with: {metric: recalled}}
  - {use: bars, with: {metric: exposed}}
  - {use: tradeoff, with: {quality: recalled, cost: input_tokens}}
  - {use: "metrics.py:governance", shareable: true}
