"""Text as a person must see it in order to approve it."""

import regex  # type: ignore[import-untyped, unused-ignore]

# Controls, marks that reorder text, whatever is drawn as nothing, and spaces other than the plain one.
_HIDDEN = regex.compile(r"[\p{C}\p{Default_Ignorable_Code_Point}\N{BRAILLE PATTERN BLANK}]|(?! )\p{Z}")


def visible(text: str) -> str:
    """With an escape, such as `\\u202e`, for each character that could hide or reorder some of it."""
    return str(_HIDDEN.sub(lambda found: found[0].encode("unicode_escape").decode(), text))
