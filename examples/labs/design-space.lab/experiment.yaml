version: 1
description: How should a four-agent trip planner reason, and how should it be laid out?
libraries: {shared: ../library}
system: "shared:trip/team.yaml"
dataset: "shared:trip/trips.yaml"
n_runs: 3
metrics: [goal_success, relevancy, latency, tokens, model_calls]
studies:
  patterns:
    description: How the lead reasons. It delegates as it sees fit, and its members answer directly.
    scenarios:
      direct: []
      chain-of-thought: [{patch: {agents: {lead: {pattern: chain-of-thought}}}}]
      react: [{patch: {agents: {lead: {pattern: react}}}}]
      plan-and-execute: [{patch: {agents: {lead: {pattern: plan-and-execute}}}}]
      reflection: [{patch: {agents: {lead: {pattern: reflection}}}}]
      tree-of-thoughts: [{patch: {agents: {lead: {pattern: tree-of-thoughts}}}}]
  layouts:
    description: How the work is passed round. Outside the baseline, only the layout gives members work.
    scenarios:
      lead: []
      parallel: [&arranged "shared:no-delegation.yaml", {patch: {layout: parallel}}]
      pipeline: [*arranged, {patch: {layout: pipeline}}]
      moderator-broker: [*arranged, {patch: {layout: moderator-broker}}]
      supervised: [*arranged, {patch: {layout: supervised}}]
      verifier: [*arranged, {patch: {layout: verifier, verifier: advisor}}]
analysis:
  - {use: bars, with: {metric: [goal_success, relevancy, latency, model_calls]}}
  - {use: tradeoff, with: {quality: goal_success, cost: tokens}}
