# A draft is reviewed, revised as the review says, and signed off. The run fails unless it is approved.
# The model is scripted.
version: 1
task: Tell customers that the shop is closed on 3 May.

agents:
  writer:
    role: Writes notices.
    script:
      - when: 'Say when the shop reopens'
        say: $draft We reopen at nine the next morning.
      - when: 'closed on (?P<day>[^.]+)'
        say: Our shop is closed on $day.
  reviewer:
    role: Finds what a notice leaves out.
    script:
      - when: We reopen
        say: The notice is complete.
      - say: Say when the shop reopens.
  editor:
    role: Approves a notice only if it says when the shop reopens.
    script:
      - when: We reopen
        say: {approved: true, notice: $revise}
      - say: {approved: false, notice: $revise}

steps:
  draft: {agent: writer, task: Draft the notice.}
  review: {agent: reviewer, task: Say what the draft lacks., depends_on: [draft]}
  revise: {agent: writer, task: Revise the draft as the review says., depends_on: [draft, review]}
  sign_off:
    agent: editor
    task: Decide whether the notice can go out, and quote it.
    depends_on: [revise]
    output_schema:
      type: object
      properties: {approved: {type: boolean}, notice: {type: string}}
      required: [approved, notice]
    success: {output.approved: {eq: true}}
    retries: 1
