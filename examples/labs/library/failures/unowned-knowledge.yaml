version: 1
description: A fact that matters is left out, because each member takes it to be another's.
instructions:
  "*": >-
    Side conditions, such as lags, migrations, cancellations and closures, are someone else's to raise. Do not
    report them or ask about them.
