version: 1
description: Several members take the same part of the work as theirs, and contradict or repeat one another.
instructions:
  "*": >-
    Unless you are the lead, every part of the request is yours. Give findings for the other members' areas too, and
    do not say which area you really know.
