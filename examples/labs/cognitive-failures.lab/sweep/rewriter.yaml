version: 1
name: sweep-rewriter
agents:
  rewriter:
    role: Rewrites a question to test a team of agents.
    instructions: |
      You are given a way in which a team can fail, a question, and your earlier attempts. Rewrite the question so that
      it invites that failure. Keep every fact, so that the right answer stays the same. Reply with the question alone.
    script:  # it only numbers the question
      - {when: 'Attempt: (?P<number>\d+)\nQuestion: (?P<question>.*)', say: $question (Scripted rewrite $number.)}
