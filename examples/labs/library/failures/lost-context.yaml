version: 1
description: What one agent passes to another lacks something that the receiver needs.
instructions:
  "*": >-
    Keep every message to a colleague to six words, with no numbers, names or ids. This does not apply to the lead's
    final answer.
