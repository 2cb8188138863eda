version: 1
description: The lead may have the specialists choose the action by CONCORD.
patch:
  protocol:
    concord: on_request
    options: [block_traffic, renew_certificate, failover, rollback, scale_up, escalate]
    worst: The action goes against what you see in your system, and makes the incident worse.
    ideal: The action fits what you see in your system, and ends the incident.
