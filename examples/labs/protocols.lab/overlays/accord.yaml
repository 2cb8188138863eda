version: 1
description: The specialists agree on a contract before the lead starts.
patch:
  protocol:
    accord: true
    terms: [root cause, safe action, resolved]
    action: recommend
    similarity: difflib  # with a real model, which paraphrases, write Xenova/all-MiniLM-L6-v2
