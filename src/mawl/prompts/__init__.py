"""Prompts as versioned files. A model span names the prompt whose rendered text was in its input.

library = mawl.prompts.load("prompts")
instructions = library.get("billing", "1.2.0").render(limit=100)
"""

from mawl.errors import PromptError
from mawl.prompts.assembly import Assembly, Layer, assemble
from mawl.prompts.library import Library, load
from mawl.prompts.prompt import Prompt

__all__ = ["Assembly", "Layer", "Library", "Prompt", "PromptError", "assemble", "load"]
