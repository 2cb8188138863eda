"""The scripted model that the tests share with the demo."""

from mawl.demo.model import Fail, ScriptedModel, prompt
from mawl.demo.replies import INPUT_TOKENS, MODEL, OUTPUT_TOKENS

__all__ = ["INPUT_TOKENS", "MODEL", "OUTPUT_TOKENS", "Fail", "ScriptedModel", "prompt"]
