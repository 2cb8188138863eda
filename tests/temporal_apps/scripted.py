"""One scripted model for the whole process, since agents are built when their module is imported."""

import atexit
from contextlib import ExitStack

from support.model import ScriptedModel

_running = ExitStack()
atexit.register(_running.close)
SERVER = _running.enter_context(ScriptedModel())
URL = SERVER.url
