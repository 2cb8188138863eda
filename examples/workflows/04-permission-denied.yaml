# The clerk has a tool that sends money, but the supervisor passes on only the right to look things up.
# The call is refused before it runs, and the run exits with 1. The model is scripted.
version: 1
task: Refund order A-1002.
on_denial: stop

agents:
  supervisor:
    role: Answers customers.
    prompt: {id: supervisor, version: 1.0.0, variables: {shop: Acme}}
    delegates_to: [clerk]
    passes: [lookup_*]
    script:
      - call: {ask_clerk: {task: See to order A-1002.}}
      - say: $result
  clerk:
    role: Looks up orders and refunds them.
    tools: [lookup_order, send_refund]
    script:
      - call: {lookup_order: {order_id: A-1002}}
      - call: {send_refund: {order_id: A-1002, amount: 480}}
      - say: $result

tools:
  lookup_order: {function: "shop.py:lookup_order", effects: [read]}
  send_refund: {function: "shop.py:send_refund", effects: [external], risk: high}
