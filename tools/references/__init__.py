"""Writes the reference pages and the JSON Schemas under docs/ from the code. Run it as `make references`."""

import json
from pathlib import Path

import griffe

from mawl._internal.documents import json_schema
from mawl.cli.app import app
from mawl.lab.spec.schema import Experiment, OverlayFile
from mawl.policy import Policy
from mawl.prompts.schema import Definition
from mawl.testing import spec as testing
from mawl.testing.scenarios.schema import Scenarios
from mawl.workflows.spec import schema as workflows
from references import api, cli, formats, spans
from references.markdown import page

ROOT = Path(__file__).parents[2]
FORMATS = {
    "policy": ("Policy files", Policy),
    "spec": ("Test specs", testing.Spec),
    "scenarios": ("Scenario files", Scenarios),
    "prompt": ("Prompt files", Definition),
    "workflow": ("Workflow files", workflows.Spec),
    "experiment": ("Experiment files", Experiment),
    "overlay": ("Overlay files", OverlayFile),
}


def generate():
    """The text of each generated file, by its path from the project's root."""
    package = griffe.load("mawl", search_paths=[ROOT / "src"], allow_inspection=False)
    files = {
        "docs/api.md": page(api.blocks(package)),
        "docs/cli.md": page(cli.blocks(app)),
        "docs/spans.md": page(spans.blocks(package["semconv"])),
    }
    for name, (title, model) in FORMATS.items():
        schema = json_schema(model)
        blocks = [*formats.blocks(name, title, schema)]
        if name == "policy":
            blocks += formats.policy_vocabulary(package)
        files[f"docs/schemas/{name}.json"] = json.dumps(schema, indent=2) + "\n"
        files[f"docs/formats/{name}.md"] = page(blocks, docs="../")
    return files
