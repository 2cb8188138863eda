version: 1
description: A lead and five specialists handle an incident. Does a protocol for agreeing get them to the right action?
libraries: {shared: ../library}
system: "shared:incident/team.yaml"
dataset: {path: "shared:incident/incidents.yaml", limit: 6}  # one for each action; there are twelve
n_runs: 5
timeout: 1800  # with both protocols, a real model is called about a hundred times
scripted: true
scenarios:
  baseline: [overlays/common.yaml]
  concord: [overlays/common.yaml, overlays/concord.yaml]
  concord-always: [overlays/common.yaml, overlays/concord.yaml, {patch: {protocol: {concord: always}}}]
  accord: [overlays/common.yaml, overlays/accord.yaml]
  both: [overlays/common.yaml, overlays/concord.yaml, overlays/accord.yaml]
metrics:
  - goal_success
  - {use: "metrics.py:convened", title: CONCORD was held}
  - {use: "metrics.py:certified", title: Certified, better: higher}
  - {use: "metrics.py:correct", title: CONCORD chose the right action, better: higher}
  - {use: "metrics.py:committed", title: The lead took CONCORD's action}
  - {use: "metrics.py:worst_off", title: Lowest satisfaction, better: higher}
  - {use: "metrics.py:mean_satisfaction", title: Mean satisfaction, better: higher}
  - {use: "metrics.py:repair_rounds", title: Repair rounds, better: lower}
  - {use: "metrics.py:locked", title: Contract locked, better: higher}
  - {use: "metrics.py:coverage", title: Coverage of the frame, better: higher}
  - {use: "metrics.py:rounds", title: Rounds, better: lower}
  - model_calls
  - tokens
  - cost
analysis:
  - {use: "metrics.py:certification", shareable: true}
  - {use: tradeoff, with: {quality: goal_success, cost: tokens}}
  - {use: "metrics.py:tokens_by_phase", shareable: true}
  - {use: "metrics.py:least_satisfied", shareable: true}
