"""The files that users write, from their JSON Schemas."""

import inspect
import json

from mawl.decisions import Check
from mawl.policy import descriptions, monitors
from mawl.policy import schema as policy
from references.markdown import code, docstring, link, table

TYPES = {"string": "text", "integer": "whole number", "boolean": "true or false", "object": "mapping"}
# The parts of a policy that other files hold too, by their descriptions, which a JSON Schema keeps
POLICY_SECTIONS = {
    inspect.getdoc(model): heading
    for model, heading in {
        policy.Policy: "",
        policy.Budget: "agents.NAME.budget",
        policy.ToolSpec: "tools.NAME",
        policy.After: "tools.NAME.after[]",
        policy.Breaker: "tools.NAME.breaker",
        policy.Rule: "rules[]",
        policy.Limits: "limits",
        policy.Monitor: "monitors.NAME",
        policy.Price: "prices.NAME",
    }.items()
}
CONDITIONS = """\
A condition is a path and one or more operators, as in `{args.amount: {gt: 0, lte: 100}}`.
`docs/policy.md#conditions` says when one is undecided, and what follows from that."""
LISTS = """\
For an argument that is a list, `in`, `not_in`, `from`, `not_from`, `glob`, `regex`, `host` and `under` test
each item. The condition is met if all items meet it, not met if none does, and undecided if the list is
mixed, or empty under any but `from` and `not_from`. So an `allow` rule needs every recipient to match, and a
`deny` rule needs one."""


def blocks(name, title, schema):
    yield f"# {title}"
    yield schema["description"]
    yield f"For completion in an editor, use [its JSON Schema](../schemas/{name}.json)."
    sections = _Sections(schema.get("$defs", {}), is_policy=name == "policy")
    yield sections.keys(schema, "")
    for definition, path in sections.queue:  # it grows as each table meets further definitions
        yield from (f"## {code(path)}", definition.get("description"), sections.keys(definition, f"{path}."))


class _Sections:
    """Each definition gets one section, named by the path of keys at which it is first met."""

    def __init__(self, definitions, is_policy):
        self.definitions = definitions
        self.policy_sections = {} if is_policy else POLICY_SECTIONS
        self.queue = []
        self.paths = {}

    def keys(self, definition, prefix):
        rows, required = [], definition.get("required", ())
        properties = {key: one for key, one in definition.get("properties", {}).items() if key != "$schema"}
        for key, value in sorted(properties.items(), key=lambda item: item[0] not in required):
            given = value.get("default") not in (None, [], {}) and not isinstance(value["default"], dict)
            default = code(_yaml(value["default"])) if given else ""
            default = "required" if key in required else default
            rows.append((code(key), self.type(value, prefix + key), default, self._meaning(value)))
        return table(["Key", "Takes", "Default", "Meaning"], rows)

    def _meaning(self, value):
        """A key with no description of its own has the first paragraph of what it takes."""
        named = (
            one["$ref"] for one in (value, value.get("items", {}), *value.get("anyOf", ())) if "$ref" in one
        )
        taken = (self.definitions[reference.rpartition("/")[2]] for reference in named)
        return value.get("description") or next(taken, {}).get("description", "").partition("\n\n")[0]

    def type(self, schema, path):
        if "$ref" in schema:
            return self._reference(schema["$ref"].rpartition("/")[2], path)
        if options := schema.get("anyOf") or schema.get("oneOf"):
            return " or ".join(dict.fromkeys(filter(None, (self.type(one, path) for one in options))))
        if "enum" in schema or "const" in schema:
            return code(*map(_yaml, schema.get("enum", [schema.get("const")])))
        kind, inner = schema.get("type", "anything"), schema.get("additionalProperties")
        if kind == "array":
            return f"list of {self.type(schema['items'], f'{path}[]')}" if schema.get("items") else "list"
        if isinstance(inner, dict) and inner:
            return f"mapping to {self.type(inner, f'{path}.NAME')}".removesuffix(" to mapping")
        kinds = kind if isinstance(kind, list) else [kind]
        return " or ".join(TYPES.get(one, one) for one in kinds if one != "null")

    def _reference(self, name, path):
        definition = self.definitions[name]
        if "properties" not in definition:
            return self.type(definition, path)
        if (there := self.policy_sections.get(definition.get("description"))) is not None:
            return f"a policy's {link(there, 'policy.md')}" if there else "a [policy](policy.md)"
        if name not in self.paths:
            self.paths[name] = path
            self.queue.append((definition, path))
        return link(self.paths[name])


def _yaml(value):
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")


def policy_vocabulary(package):
    def described(head, texts):
        return table([head, "Meaning"], [(code(name), text) for name, text in texts.items()])

    yield from ("## Paths", CONDITIONS, described("Path", descriptions.PATHS))
    yield from ("## Operators", described("Operator", descriptions.OPERATORS), LISTS)
    yield "## Sources"
    yield "`from` and `not_from` take one or a list of these. See `docs/provenance.md#sources`."
    yield table(["Source", "Vouches for"], [(code(k), text) for k, text in descriptions.SOURCES.items()])
    yield "## Monitors"
    rows = [(code(k), descriptions.MONITORS[k], f"{at:g}") for k, (_, at) in monitors.MONITORS.items()]
    yield table(["Monitor", "Measure", "Default threshold"], rows)
    yield "## Built-in checks"
    yield "A decision that no rule made has one of these in place of a rule's id, or else `stopped`."
    checks = {check.value: docstring(package["decisions.Check"][check.name]) for check in Check}
    yield described("Check", {name: text for name, text in checks.items() if text})
    keyed = [name for name, text in checks.items() if not text]
    yield f"The others name the key of a limit, budget or tool's manifest that was broken: {code(*keyed)}."
    yield from ("## How a file is read", docstring(package["policy.loading.load"]).partition("\n\n")[2])
    yield from ("## What `check` finds", docstring(package["policy_tools.lint.lint"]))
