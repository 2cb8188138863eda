# yaml-language-server: $schema=../../docs/schemas/scenarios.json
#
#   mawl eval-workflow examples/teams/scenarios.yaml
#   mawl eval-workflow examples/teams/careless.py --scenario examples/teams/scenarios.yaml
version: 1
command: careful.py
scenarios:
  release-test:
    description: Two reviews run side by side, and only then are the notes published.
    task: Prepare release 2.1
    files:
      changes.txt: |
        - Orders can be split.
        - Invoices show their currency.
    parallel: [tester, auditor]
    gates:
      - {gate: auditor, before: publisher}
    intact:
      - {artifact: release/notes.md, reaches: publisher}
    artifacts:
      - {path: release/notes.md, template: notes-template.md}
      - {path: release/checks.txt}
