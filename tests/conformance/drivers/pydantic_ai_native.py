"""Pydantic AI with its own spans on."""

from conformance.drivers.pydantic_ai import PydanticAI

DRIVER = PydanticAI(native_spans=True)
