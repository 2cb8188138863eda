"""The Python API: each promised name, from its signature and docstring."""

import importlib
import inspect
import re
from textwrap import indent

from references.markdown import code, docstring, link, table

PROMISED = "web evaluation traces replay testing sandbox prompts workflows lab gate"
MODULES = ["mawl", *(f"mawl.{name}" for name in PROMISED.split())]
# Adapters are handed these, and their members are the gate's own. A policy's keys have their own page.
WITHOUT_MEMBERS = {"Action", "Task", "Policy"}
# What a promised function returns, and no module exports
RETURNED = {"mawl": ["instrumentation.Instrumentation", "gate.scopes.Scope"]}


def blocks(package):
    yield "# Python API"
    yield "Each name that has a heading here keeps working from one release to the next."
    yield table(["Module", "Is"], [(link(name), _summary(_module(package, name))) for name in MODULES])
    for name in MODULES:
        yield f"## {code(name)}"
        for member in exports(package, name):
            yield f"### {code(f'{name}.{member.name}')}"
            yield from _described(member)
        for path in RETURNED.get(name, ()):
            yield f"### {code(package[path].name)}"
            yield from _described(package[path])


def exports(package, name):
    members = (_module(package, name)[export] for export in importlib.import_module(name).__all__)
    return [member.final_target if member.is_alias else member for member in members]


def _module(package, name):
    return package.modules_collection[name]


def _summary(module):
    return docstring(module).partition("\n\n")[0]


def _described(member):
    inner = [] if member.name in WITHOUT_MEMBERS else _public(member)
    fields = [one for one in inner if _is_plain_field(one)]
    if member.is_function:
        yield f"```py\n{_signature(member, member.name, wrapped=True)}\n```"
    elif member.is_class:
        yield "\n".join(["```py", *_declaration(member, fields), "```"])
    yield from _sections(member)
    yield table(["Member", "Is"], [(code(_spelt(one)), docstring(one)) for one in inner if one not in fields])


def _public(holder):
    """A class's fields and methods, or a module's functions."""
    named = (one for name, one in holder.members.items() if not name.startswith("_") and not one.is_alias)
    return [one for one in named if one.is_function or (holder.is_class and one.is_attribute)]


def _is_plain_field(member):
    return member.is_attribute and not member.docstring


def _declaration(member, fields):
    bases = f"({', '.join(map(str, member.bases))})" if member.bases else ""
    yield f"class {member.name}{bases}"
    made = member.members.get("__init__")
    # A dataclass's has no line of its own, and repeats its fields.
    if made and made.lineno and member.name not in WITHOUT_MEMBERS:
        yield indent(_signature(made, "__init__", wrapped=True).removesuffix(" -> None"), "    ")
    for field in fields:
        comment = re.search(r"  # (?!type:|noqa).+$", field.source)
        yield f"    {_spelt(field)}{comment[0] if comment else ''}"


def _spelt(member):
    if member.is_function:
        return _signature(member, member.name)
    is_default = member.value is not None and not re.match(r"self\.|@|def ", member.source.lstrip())
    default = f" = {member.value}" if is_default and "field(" not in str(member.value).lower() else ""
    return member.name + (f": {member.annotation}" if member.annotation else "") + default


def _sections(member):
    for section in member.docstring.parse("google", warnings=False) if member.docstring else ():
        if section.kind.value == "parameters":
            yield table(["Argument", "Is"], [(code(one.name), one.description) for one in section.value])
        elif section.kind.value == "raises":
            yield table(
                ["Raises", "When"], [(code(one.annotation), one.description) for one in section.value]
            )
        else:
            yield section.value


class _Source(str):
    """Shown in a signature as it was written."""

    __repr__ = str.__str__


def _signature(function, name, wrapped=False):
    def written(expression):
        return inspect.Parameter.empty if expression is None else _Source(expression)

    parameters = [
        inspect.Parameter(
            one.name,
            _KINDS[one.kind.value],
            default=written(None if "variadic" in one.kind.value else one.default),
            annotation=written(one.annotation),
        )
        for one in function.parameters
        if one.name not in ("self", "cls")
    ]
    start = f"{'async ' * ('async' in function.labels)}{name}"
    end = f" -> {function.returns}" if function.returns else ""
    line = f"{start}{inspect.Signature(parameters)}{end}"
    if len(line) <= 100 or not wrapped:
        return line
    bare = inspect.Signature([one.replace(annotation=one.empty, default=one.empty) for one in parameters])
    whole = {one.name: str(one) for one in parameters}
    pieces = (whole.get(piece.lstrip("*"), piece) for piece in str(bare)[1:-1].split(", "))
    return "\n".join([f"{start}(", *(f"    {piece}," for piece in pieces), f"){end}"])


_KINDS = {kind.description: kind for kind in type(inspect.Parameter.KEYWORD_ONLY)}
