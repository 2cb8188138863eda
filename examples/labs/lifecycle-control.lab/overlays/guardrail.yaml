version: 1
description: Two rules on what leaves the desk.
policy:
  version: 1
  default: allow
  rules:
    - {id: huge-refund, effect: deny, tool: send_refund, when: {args.amount: {gt: 1000}}}
    - {id: shop-address, effect: allow, tool: send_receipt, when: {args.to: {host: shop.example}}}
  agents: {billing: {tools: [check_fraud, send_refund]}}  # so a receipt has no grant but that rule's
