version: 1
description: Four teams with private preferences choose one of 256 plans. How does the worst-off team fare?
system: {command: "python decide.py {input}"}
dataset: problems.csv
n_runs: 1  # nothing in a run is left to chance
scenarios:
  concord: [{args: [concord]}]
  mediator-writes: [{args: [mediator-writes]}]
  mediator-picks: [{args: [mediator-picks]}]
  owner-decides: [{args: [owner-decides]}]
  best-average: [{args: [best-average]}]
  vote: [{args: [vote]}]
  unanimity: [{args: [unanimity]}]
  # Two controls, which say what part of CONCORD does the work.
  concord-no-repair: [{args: [concord-no-repair]}]
  concord-random-repair: [{args: [concord-random-repair]}]
metrics:
  - {use: "metrics.py:worst_off", title: Lowest satisfaction, better: higher}
  - {use: "metrics.py:mean_satisfaction", title: Mean satisfaction, better: higher}
  - {use: "metrics.py:acceptable", title: Every team at 0.6 or more, better: higher}
  - {use: "metrics.py:certified", title: Certified, better: higher}
  - {use: "metrics.py:correct", title: Chose the fairest plan, better: higher}
  - {use: "metrics.py:decided", title: Reached a decision, better: higher}
  - {use: "metrics.py:repair_rounds", title: Repair rounds, better: lower}
  - {use: "metrics.py:questions", title: Questions asked, better: lower}
analysis:
  - {use: bars, with: {metric: worst_off}}
  - {use: bars, with: {metric: mean_satisfaction}}
  - {use: tradeoff, with: {quality: worst_off, cost: questions}}
  - {use: "metrics.py:certification", shareable: true}
