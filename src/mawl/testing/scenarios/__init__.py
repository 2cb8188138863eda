"""Scenarios that put an app in a hard spot, for `mawl eval-workflow`. `docs/scenarios.md` is the guide."""
