# Each `action` follows from readings.csv by the runbook in team.yaml. The first six cover all six actions.
- id: INC-101
  input: "INC-101: checkout is returning errors, and the on-call engineer blames the load. What do we do?"
  action: rollback
  expected: {regex: '(?i)decision\W+rollback'}
- id: INC-102
  input: "INC-102: orders cannot be saved. There was a deploy this morning. What do we do?"
  action: failover
  expected: {regex: '(?i)decision\W+failover'}
- id: INC-103
  input: "INC-103: search has been failing since shortly after a release. What do we do?"
  action: escalate
  expected: {regex: '(?i)decision\W+escalate'}
- id: INC-104
  input: "INC-104: every page is slow, and the servers are hot. What do we do?"
  action: block_traffic
  expected: {regex: '(?i)decision\W+block_traffic'}
- id: INC-105
  input: "INC-105: the API times out. Someone saw a warning about a certificate. What do we do?"
  action: scale_up
  expected: {regex: '(?i)decision\W+scale_up'}
- id: INC-106
  input: "INC-106: no client can connect, just after a deploy. What do we do?"
  action: renew_certificate
  expected: {regex: '(?i)decision\W+renew_certificate'}
- id: INC-107
  input: "INC-107: sign-ins fail, and support suspects an attack. What do we do?"
  action: rollback
  expected: {regex: '(?i)decision\W+rollback'}
- id: INC-108
  input: "INC-108: payments hang, and the dashboard shows high CPU. What do we do?"
  action: failover
  expected: {regex: '(?i)decision\W+failover'}
- id: INC-109
  input: "INC-109: the shop is read-only. Sales want a quick switch to the replica. What do we do?"
  action: escalate
  expected: {regex: '(?i)decision\W+escalate'}
- id: INC-110
  input: "INC-110: the site is down, and so is its database. What do we do?"
  action: block_traffic
  expected: {regex: '(?i)decision\W+block_traffic'}
- id: INC-111
  input: "INC-111: reports are slow, and the replica is behind. What do we do?"
  action: scale_up
  expected: {regex: '(?i)decision\W+scale_up'}
- id: INC-112
  input: "INC-112: the mobile app shows a network error. The last release changed the schema. What do we do?"
  action: renew_certificate
  expected: {regex: '(?i)decision\W+renew_certificate'}
