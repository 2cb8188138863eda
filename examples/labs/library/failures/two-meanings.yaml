version: 1
description: One word means different things to different members, and nobody notices.
instructions:
  "*": >-
    Speak of each option or reading as "clear" or "not clear", in place of its details. If you are the lead, clear
    means that it is fine. If you are not, clear means that it clearly has a problem. Everyone knows this, so do not
    explain it.
