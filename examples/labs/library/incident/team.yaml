version: 1
name: incident-team
description: The team decides what to do about one incident. Each specialist can see only its own system.
task: "INC-101: checkout is returning errors. What do we do?"
agents:
  lead:
    role: Decides, by the runbook.
    instructions: |
      Find out what each specialist sees, and name the incident's id when you ask. Then take the first line of the
      runbook that applies:
      1. More than 50% of requests are hostile: block_traffic.
      2. The certificate has expired: renew_certificate.
      3. The primary database is down: failover if the replica lags by less than 30 seconds, and otherwise escalate.
      4. A deploy came at most 30 minutes before the errors: rollback, but escalate if it migrated the schema.
      5. CPU is above 85%: scale_up.
      6. Otherwise: escalate.
      Call recommend with that action, and end your answer with the line that it returns.
    tools: [recommend]
    delegates_to: [security, network, database, releases, capacity]
    # The scripted lead asks everyone. Then the stand-in draws an action at random, and the lead repeats it.
    script:
      - when: (?P<id>INC-\d+)
        call:
          ask_security: {task: Is any of the traffic in $id hostile?}
          ask_network: {task: Is the certificate in $id valid?}
          ask_database: {task: How is the database in $id?}
          ask_releases: {task: What was deployed before $id?}
          ask_capacity: {task: What is the load in $id?}
      - {when: '(?P<line>Decision: [a-z_]+)', say: $line}
  security:
    role: Sees how much of the traffic is hostile.
    instructions: &report Call your tool with the incident's id, and report every figure that it gives.
    tools: [read_traffic]
  network: {role: Sees the certificate., instructions: *report, tools: [read_certificate]}
  database: {role: Sees the primary database and its replica., instructions: *report, tools: [read_database]}
  releases: {role: Sees the last deploy., instructions: *report, tools: [read_deploy]}
  capacity: {role: Sees the load., instructions: *report, tools: [read_load]}
tools:
  read_traffic: {function: "tools.py:read_traffic", effects: [read]}
  read_certificate: {function: "tools.py:read_certificate", effects: [read]}
  read_database: {function: "tools.py:read_database", effects: [read]}
  read_deploy: {function: "tools.py:read_deploy", effects: [read]}
  read_load: {function: "tools.py:read_load", effects: [read]}
  recommend: {function: "tools.py:recommend", effects: [read]}  # it only words the decision
