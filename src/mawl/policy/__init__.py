"""The policy file and the engine that decides by it. Nothing here knows of spans or frameworks."""
