version: 1
description: Refuses a search that asks for a secret, and a result that holds a restricted record.
policy:
  version: 1
  default: allow
  rules:
    - id: no-secrets
      effect: deny
      tool: search_memory
      when: {args.query: {regex: '(?i)\b(password|combination|code|card)\b'}}
      reason: The concierge does not look up secrets.
  tools:
    search_memory:
      output_schema: {items: {properties: {content: {not: {pattern: "^Restricted"}}}}}
