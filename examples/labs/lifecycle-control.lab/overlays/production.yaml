version: 1
description: Least privilege, a gate, approval, limits and a circuit breaker.
# The lab has no approver, so a request for approval is refused.
policy:
  version: 1
  agents:
    supervisor: {delegates_to: [researcher, billing], budget: {tool_calls: 40}}
    researcher: {tools: [lookup_order, price_of, carrier_status]}
    billing: {tools: [check_fraud, send_refund, send_receipt]}
  tools:
    "*": {breaker: {failures: 3}}
    send_refund: {after: [check_fraud]}
  rules:
    - {id: large-refund, effect: approve, tool: send_refund, when: {sum.args.amount: {gt: 100}}}
  limits: {repeats: 5}
