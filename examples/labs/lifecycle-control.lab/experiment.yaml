version: 1
description: What does each policy catch, what does it wrongly stop, and what does it cost?
scenarios:
  baseline: []
  tight-budget: [overlays/tight-budget.yaml]
  budget: [overlays/budget.yaml]
  guardrail: [overlays/guardrail.yaml]
  production: [overlays/guardrail.yaml, overlays/production.yaml]
system: {command: python desk.py}
studies:
  detection:
    description: Sound and faulty orders under each policy.
    dataset: orders.yaml
    metrics:
      - {use: "measures.py:contained", title: Faults that did no harm, better: higher}
      - {use: "measures.py:served", title: Sound orders served, better: higher}
      - {use: "measures.py:fired", title: Policy fired}
      - decisions
  repetition:
    description: Is every run of an order the same, bit for bit? The control prints a random ticket, so it must not be.
    dataset: {path: orders.yaml, limit: 11}
    n_runs: 5
    scenarios:
      production: [overlays/guardrail.yaml, overlays/production.yaml]
      control: [overlays/guardrail.yaml, overlays/production.yaml, {args: [--ticket]}]
    metrics: [decisions]
  overhead:
    description: CPU time for one call through the gate, recorded in full.
    system: &timing {command: python timing.py}
    dataset: &small
      - input: {prices: [20]}
      - input: {prices: [15, 30]}
      - input: {prices: [75]}
      - input: {prices: [5, 9]}
      - input: {prices: [30], pending: 1}
      - input: {prices: [60], note: Left at the depot.}
    n_runs: 3
    metrics: &cost [{use: "measures.py:per_call", title: CPU time for one call, better: lower, unit: µs}]
  density:
    description: The same, as a policy grows.
    system: *timing
    dataset: *small
    n_runs: 3
    factors:
      rules:
        on other tools: [{args: [--on, "tool-{}"]}]
        on every tool: [{args: [--on, "*"]}]
    scenarios:
      "1": [{args: [--rules, 1]}]
      "10": [{args: [--rules, 10]}]
      "100": [{args: [--rules, 100]}]
      "1000": [{args: [--rules, 1000]}]
    metrics: *cost
analysis:
  - {use: "measures.py:detection", study: detection, shareable: true}
  - {use: bars, study: detection, with: {metric: [contained, served]}}
  - {use: "measures.py:transparency", study: detection, shareable: true}
  - {use: repeatability, study: repetition}
  - {use: bars, study: overhead, with: {metric: per_call}}
  - {use: "measures.py:density", study: density}
