# A supervisor's model decides to delegate, and answers from what the researcher found.
# The model is scripted. To use a real one: mawl run 01-basic-delegation.yaml --model PROVIDER:MODEL
version: 1
task: Where is my order A-1001?

agents:
  supervisor:
    role: Answers customers.
    prompt: {id: supervisor, version: 1.0.0, variables: {shop: Acme}}
    delegates_to: [researcher]
    script:
      - when: '(?P<order>A-\d+)'
        call: {ask_researcher: {task: Find the status of order $order.}}
      - when: '(?P<order>A-\d+)'
        say: I asked our researcher. $result
      - say: Which order do you mean?
  researcher:
    role: Looks up orders.
    prompt: researcher@1.0.0
    tools: [lookup_order]
    script:
      - when: '(?P<order>A-\d+)'
        call: {lookup_order: {order_id: $order}}
      - say: $result

tools:
  lookup_order: {function: "shop.py:lookup_order", effects: [read]}
