# A large refund waits for a person: mawl run --ask 07-human-approval.yaml
# With no --ask, or no terminal, nobody approves: no money moves, and the customer is told so. The model is scripted.
version: 1
task: Order A-1002 never came. Please refund it.

agents:
  billing:
    role: Refunds lost orders in full.
    tools: [lookup_order, send_refund]
    script:
      - when: '(?P<order>A-\d+)'
        call: {lookup_order: {order_id: $order}}
      - when: '(?P<order>A-\d+) was lost.* (?P<total>[\d.]+) dollars'
        call: {send_refund: {order_id: $order, amount: $total}}
      - when: denied by policy
        say: Your refund was not approved, so nothing has been sent yet.
      - say: $result

tools:
  lookup_order: {function: "shop.py:lookup_order", effects: [read]}
  send_refund: {function: "shop.py:send_refund", effects: [external], risk: high, after: [lookup_order]}

rules:
  - id: large-refund
    effect: approve
    tool: send_refund
    when: {sum.args.amount: {gt: 100}}
    reason: Refunds over 100 dollars need a person.
