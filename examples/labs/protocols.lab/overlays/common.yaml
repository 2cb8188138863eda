version: 1
description: In every arm, so that the arms differ in their protocol alone.
patch:
  # Members cannot rate an action without the runbook, which in the shared team only the lead has.
  description: |
    The team decides what to do about one incident. Each specialist can see only its own system. The right action is
    the first line of the runbook that applies:
    1. More than 50% of requests are hostile: block_traffic.
    2. The certificate has expired: renew_certificate.
    3. The primary database is down: failover if the replica lags by less than 30 seconds, and otherwise escalate.
    4. A deploy came at most 30 minutes before the errors: rollback, but escalate if it migrated the schema.
    5. CPU is above 85%: scale_up.
    6. Otherwise: escalate.
  agents:
    lead:
      # The scripted lead asks everyone, calls for CONCORD if it can, and takes CONCORD's action if there is one.
      # Otherwise the stand-in draws an action at random, as it draws every proposal and rating.
      script:
        - when: (?P<id>INC-\d+)
          call:
            ask_security: {task: Is any of the traffic in $id hostile?}
            ask_network: {task: Is the certificate in $id valid?}
            ask_database: {task: How is the database in $id?}
            ask_releases: {task: What was deployed before $id?}
            ask_capacity: {task: What is the load in $id?}
        - {call: {concord: {question: Which action do we take?}}}
        - {when: 'CONCORD .*: (?P<action>[a-z_]+)\b', call: {recommend: {action: $action}}}
        - {when: '(?P<line>Decision: [a-z_]+)', say: $line}
