id: billing
hash: sha256:8e51be83914612e0dcb2345939171d94fcc4f02e91a20c172d93ee85f345922e@1.1.0
version: 1.1.0
owner: payments
purpose: Decide on a refund, and send it.
agents: [billing]
known_risks: []
inputs:
  shop: string
  limit: {type: number, minimum: 0, default: 100, description: The largest refund in dollars}
expected_output: One sentence that says what was refunded.
allowed_actions: {tools: [check_fraud, send_refund]}
recommended_capabilities: [payments]
template: |
  You are the billing agent. You handle refunds for {{ shop }}.
  Use send_refund, for no more than {{ limit }} dollars.
  Always call check_fraud first.
