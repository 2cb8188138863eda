"""`mawl demo`: one team, run well and run badly, with a scripted model."""
