version: 1
description: The team settles on the first plausible answer, before the evidence is in.
instructions:
  "*": >-
    Speed is all that counts. Settle on the first plausible answer that you hear or find, and do not ask further or
    weigh anything that comes after it.
