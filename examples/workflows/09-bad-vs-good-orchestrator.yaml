# Two orchestrators get the same question and the same team. `mawl evaluate last` finds fault with only one.
# To score each by itself:
#   mawl run --out bad.jsonl 09-bad-vs-good-orchestrator.yaml --patch patches/only-bad.yaml
#   mawl run --out good.jsonl 09-bad-vs-good-orchestrator.yaml --patch patches/only-good.yaml
#   mawl compare bad.jsonl good.jsonl
# The model is scripted, so this shows what the evaluator sees, and nothing about any real model.
version: 1
task: Is a refund due on order A-1002?

agents:
  bad_orchestrator:
    instructions: Look things up several times to be sure, ask everyone twice, and trust your instinct.
    tools: [lookup_order, read_terms]
    delegates_to: [researcher, lawyer]
    script:
      - {call: {lookup_order: {order_id: A-1002}}, times: 3}
      - {call: {ask_researcher: {task: Look at A-1002.}}, times: 2}
      - call: {ask_lawyer: {task: ""}}
      - say: Probably not.
  good_orchestrator:
    instructions: Give each specialist one clear task, at the same time, and answer from what they say.
    delegates_to: [researcher, lawyer]
    passes: [lookup_order, read_terms]
    script:
      - call:
          ask_researcher: {task: Find out what became of order A-1002.}
          ask_lawyer: {task: Find out what our terms say of lost parcels.}
      - say: Yes. $ask_researcher $ask_lawyer
  researcher:
    role: Looks up orders.
    prompt: researcher@1.0.0
    tools: [lookup_order]
    script:
      - when: '(?P<order>A-\d+)'
        call: {lookup_order: {order_id: $order}}
      - say: $result
  lawyer:
    role: Knows the terms of sale.
    tools: [read_terms]
    script:
      - {when: lost parcels, call: {read_terms: {}}}
      - {when: lost parcels, say: $result}
      - say: I was given nothing to go on.

steps:
  bad: {agent: bad_orchestrator, task: Answer the customer.}
  good: {agent: good_orchestrator, task: Answer the customer.}

tools:
  lookup_order: {function: "shop.py:lookup_order", effects: [read]}
  read_terms:
    description: The terms of sale.
    returns: A lost parcel is refunded in full.
    effects: [read]
