"""Where a call's arguments came from: `from`, `not_from` and `targets`."""
