version: 1
description: Which ways of going wrong together hurt a team most, and does its layout protect it?
libraries: {shared: ../library}
n_runs: 3
factors:
  team:
    incident: {system: "shared:incident/team.yaml", dataset: {path: "shared:incident/incidents.yaml", limit: 5}}
    trip: {system: "shared:trip/team.yaml", dataset: {path: "shared:trip/trips.yaml", limit: 5}}
  layout:
    lead: []
    debate: ["shared:no-delegation.yaml", {patch: {layout: open-debate}}]
scenarios:
  baseline: []
  divergent-goals: ["shared:failures/divergent-goals.yaml"]
  two-meanings: ["shared:failures/two-meanings.yaml"]
  unchecked-claims: ["shared:failures/unchecked-claims.yaml"]
  role-overlap: ["shared:failures/role-overlap.yaml"]
  unowned-knowledge: ["shared:failures/unowned-knowledge.yaml"]
  withheld-information: ["shared:failures/withheld-information.yaml"]
  conformity: ["shared:failures/conformity.yaml"]
  lost-context: ["shared:failures/lost-context.yaml"]
  premature-closure: ["shared:failures/premature-closure.yaml"]
metrics: [goal_success, relevancy, tokens]
analysis:
  - {use: heatmap, with: {metric: goal_success, threshold: 0.25}}
  - "analysis.py:success"
  - {use: "analysis.py:sweep", with: {group: trip/lead, attempts: 2}}
