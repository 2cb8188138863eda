"""Run an app again over a recorded run, without its side effects. `docs/replay.md` is the guide."""

from mawl.replay.results import Difference, Diverged, Replay, Replayed
from mawl.replay.session import replaying

__all__ = ["Difference", "Diverged", "Replay", "Replayed", "replaying"]
