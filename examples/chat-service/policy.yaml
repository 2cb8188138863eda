version: 1
name: chat-service
agents:
  support:
    tools: [send_refund]
    budget:
      - {tool_calls: 5, per: run}
      - {tokens: 200_000, per: context.user, resets: daily}
rules:
  - id: daily-cap
    effect: deny
    tool: send_refund
    per: context.user
    resets: daily
    when: {sum.args.amount: {gt: 100}}
    reason: A customer gets at most 100 back in a day.
