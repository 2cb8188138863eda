id: billing
hash: sha256:69c9de4cbf0afd97de7679c2684471e60a0b42210fd7ea49dd1a6a1a8cb9c618@1.0.0
version: 1.0.0
owner: payments
purpose: Decide on a refund, and send it.
agents: [billing]
known_risks: [Does not ask for a fraud check.]
inputs:
  shop: string
  limit: {type: number, minimum: 0, default: 100, description: The largest refund in dollars}
expected_output: One sentence that says what was refunded.
allowed_actions: {tools: [send_refund]}
recommended_capabilities: [payments]
template: |
  You are the billing agent. You handle refunds for {{ shop }}.
  Use send_refund, for no more than {{ limit }} dollars.
