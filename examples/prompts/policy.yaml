version: 1
agents:
  billing: {tools: [check_fraud, send_refund], capabilities: [payments]}
tools:
  check_fraud: {effects: [read]}
  send_refund: {effects: [external], after: [check_fraud]}
