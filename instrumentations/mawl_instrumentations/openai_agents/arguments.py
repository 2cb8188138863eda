"""A function tool's arguments, as its function will get them."""

from __future__ import annotations

import json
from typing import Any

from agents.function_schema import FuncSchema

from mawl.gate import field, parsed


def as_written(written: str, schema: Any = None) -> dict[str, Any]:
    """The model's arguments, with the defaults that the JSON schema states."""
    arguments = parsed(written or "{}")
    if not isinstance(arguments, dict):
        return {"input": written}
    stated = (field(schema, "properties") or {}).items()
    return {name: s["default"] for name, s in stated if isinstance(s, dict) and "default" in s} | arguments


class Validation:
    """A decorated function's arguments after coercion, defaults and the app's validators.

    The SDK is handed this in place of the function's Pydantic model, and calls it to validate. So validators
    run once, and the function gets the very values that were decided on, or does not run.
    """

    def __init__(self, schema: FuncSchema, written: str) -> None:
        self.schema = schema
        self.arguments: dict[str, Any] | None = None  # None if they are not valid
        self.outcome: Any = None  # the model's instance, or the error
        self._model = schema.params_pydantic_model
        self.__module__ = self._model.__module__  # Python names it in the error for JSON that is no object
        try:
            self.outcome = self._model(**(json.loads(written or "{}") or {}))
            args, kwargs = schema.to_call_args(self.outcome)
            context = [None] if schema.takes_context else []
            bound = schema.signature.bind(*context, *args, **kwargs).arguments
            self.arguments = dict(list(bound.items())[len(context) :])
        except Exception as error:
            self.outcome = error

    def __call__(self, /, **_: Any) -> Any:
        if self.arguments is None:
            raise self.outcome
        return self.outcome

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def close(self) -> None:
        self.outcome = None  # an error's traceback leads back to this object
