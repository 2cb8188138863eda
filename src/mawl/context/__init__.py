"""Who is running: a run, its agents and their authority. Nothing here knows of spans or policies."""
