import hashlib
import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from mawl import prompts
from mawl.prompts import PromptError, versions
from support.scoring import mawl

ROOT = Path(__file__).parents[2]
TEXT = """\
# Reviewed each quarter.
id: billing
version: 1.0.0
owner: payments
purpose: Refunds.
known_risks: []
expected_output: A sentence.
inputs:
  shop: string
template: |
  You work for {{ shop }}.
  Be brief.
"""
HASH = "sha256:" + hashlib.sha256(b"You work for {{ shop }}.\nBe brief.").hexdigest()


def write(text=TEXT, name="billing.yaml", encoding="utf-8"):
    path = Path("prompts", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def linted(*options):
    report = json.loads(mawl("prompts", "lint", "--format", "json", *options).out)
    return [(remark["line"], remark["code"]) for remark in report["remarks"] if remark["code"] != "unsealed"]


def test_versions_are_ordered_as_the_standard_lists_them():
    ordered = ["1.0.0-alpha", "1.0.0-alpha.1", "1.0.0-alpha.beta", "1.0.0-beta.2", "1.0.0-beta.11", "1.0.0"]
    ordered += ["1.9.0", "1.10.0+x"]
    assert sorted(ordered[1::2] + ordered[::2], key=versions.precedence) == ordered
    assert not any(map(versions.is_valid, ["1", "1.0", "v1.0.0", "01.0.0", "1.0.0-", "1.0.0-01", "1.0.0\n"]))


def test_the_newest_release_is_the_default():
    for version in ("1.9.0", "1.10.0", "2.0.0-rc.1"):
        write(TEXT.replace("1.0.0", version), f"billing/{version}.yml")
    write("not: [a prompt", ".hidden/x.yaml")
    library = prompts.load("prompts", "prompts/billing/1.9.0.yml")

    assert [prompt.version for prompt in library] == ["1.9.0", "1.10.0", "2.0.0-rc.1"]
    assert library.get("billing").version == "1.10.0"
    assert library.get("billing@1.9.0") is library.get("billing", "1.9.0")
    with pytest.raises(PromptError, match="did you mean 'billing'"):
        library.get("biling")
    with pytest.raises(PromptError, match=r"no version 1\.9; it has 1\.9\.0, "):
        library.get("billing", "1.9")


@pytest.mark.parametrize(
    ("old", "new", "line", "code", "message"),
    [
        ("1.0.0", "1.0", 3, "invalid-version", "write three numbers"),
        ("Be brief.", "Be {{ shopp }}.", 12, "undeclared-variable", "did you mean 'shop'"),
        ("Be brief.", "Be {{ a b }}.", 12, "invalid-placeholder", "'{{ a b }}' is no placeholder"),
        ("  shop: string", "  shop: string\n  a-b: string", 10, "invalid-variable", "cannot name a variable"),
        ("shop: string", "shop: str", 9, "invalid-file", "did you mean 'string'"),
        ("shop: string", "shop: {type: string, defualt: x}", 9, "invalid-file", "did you mean 'default'"),
        ("shop: string", "shop: {type: string, default: 1}", 9, "invalid-file", "the default should be"),
        ("shop: string", "shop: {$ref: 'http://x.test/s'}", 9, "invalid-file", "fetches no other"),
        ("owner", "ownr", 4, "invalid-file", "did you mean 'owner'"),
        ("id: billing", "id: a b", 2, "invalid-file", "no spaces"),
        ("id: billing", "id: billing\nformat: 2\nnew: 1", 3, "invalid-file", "format 1, not 2"),
        ("owner: payments", "owner: p\nhash: abc", 5, "invalid-hash", "is no hash"),
        ("owner: payments", f"owner: p\nhash: sha256:{'0' * 64}", 5, "content-changed", "raise the version"),
    ],
)
def test_a_fault_stops_loading_and_is_linted_with_its_line(old, new, line, code, message):
    write(TEXT.replace(old, new))
    with pytest.raises(PromptError) as caught:
        prompts.load()
    assert str(caught.value).startswith(f"prompts/billing.yaml:{line}: ")
    assert message in str(caught.value)
    assert (line, code) in linted()
    assert (mawl("prompts", "lint").code, mawl("prompts", "list").code) == (1, 2)


@pytest.mark.parametrize(
    ("old", "new", "remark"),
    [
        ("owner: payments\n", "", (2, "missing-metadata")),
        ("{{ shop }}", "us", (9, "unused-variable")),
        ("{{ shop }}", "{shop}", (11, "other-syntax")),
        ("Be brief.", "{% if shop %}", (12, "other-syntax")),
    ],
)
def test_warnings_fail_only_when_strict(old, new, remark):
    write(TEXT.replace(old, new))
    mawl("prompts", "seal")
    assert [code for _, code in linted()] == [remark[1]]
    write(TEXT.replace(old, new))
    assert linted() == [remark]
    assert (mawl("prompts", "lint").code, mawl("prompts", "lint", "--strict").code) == (0, 1)


def test_lint_goes_on_past_a_broken_file():
    write(name="a.yaml"), write("id: [", "b.yaml"), write(name="c.yaml")
    assert [code for _, code in linted()] == ["invalid-file", "duplicate-id"]
    with pytest.raises(PromptError, match=r"c\.yaml:2: billing@1\.0\.0 is in prompts/a\.yaml too$"):
        prompts.load("prompts/a.yaml", "prompts/c.yaml")


def test_agents_and_tools_are_held_against_a_policy():
    policy = {"billing": {"tools": ["get_*", "search"]}, "payer": {"tools": ["send_refund", "close_account"]}}
    Path("policy.yaml").write_text(json.dumps({"version": 1, "agents": policy}))
    write(
        TEXT + "  Then search, and close_account.\n"
        "agents: [billing, biling]\n"
        "allowed_actions:\n"
        "  delegates_to: [payer]\n"
        "  tools:\n"
        "    - get_balance\n"
        "    - send_refunds\n"
        "    - send_refund\n"
    )
    assert linted() == []
    assert linted("--policy", "policy.yaml") == [
        (13, "unlisted-tool"),
        (14, "undeclared-agent"),
        (16, "not-granted"),
        (19, "undeclared-tool"),
        (20, "not-granted"),
    ]


def test_or_against_a_workflow():
    write(TEXT + "agents: [billing, payer]\n")
    Path("team.yaml").write_text("version: 1\nagents: {billing: {role: Refunds.}}")
    assert linted("--workflow", "team.yaml") == [(13, "undeclared-agent")]


AS_DATA = yaml.safe_load(TEXT)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (TEXT, "utf-8"),
        (TEXT.rstrip(), "utf-8"),
        (TEXT.replace("\n", "\r\n"), "utf-8-sig"),
        (TEXT.replace("\n", "\r"), "utf-8"),
        (TEXT, "utf-16"),
        (json.dumps(AS_DATA), "utf-8"),
        (json.dumps(AS_DATA, indent=2), "utf-8"),
        (json.dumps(AS_DATA | {"template": AS_DATA["template"].replace("\n", "\r\n")}), "utf-8"),
    ],
)
def test_however_a_file_is_saved_it_has_one_hash_and_sealing_only_adds_it(text, encoding):
    path = write(text, encoding=encoding)
    assert "Sealed billing@1.0.0" in mawl("prompts", "seal").out

    prompt = prompts.load().get("billing")
    assert (prompt.hash, prompt.seal) == (HASH, f"{HASH}@1.0.0")
    sealed = path.read_bytes()
    if text.startswith("{"):
        assert json.loads(sealed) == json.loads(text) | {"hash": prompt.seal}
    else:
        kept = [line for line in sealed.decode(encoding).splitlines(True) if not line.startswith("hash: ")]
        assert "".join(kept) == text
        assert sealed[:3] == text.encode(encoding)[:3]
    assert "Already sealed" in mawl("prompts", "seal").out
    assert mawl("prompts", "lint", "--strict").code == 0


@pytest.mark.parametrize("change", [("brief", "kind"), ("shop: string", "shop: {type: string, default: us}")])
def test_changed_content_needs_a_new_version(change):
    path = write()
    mawl("prompts", "seal")
    write(changed := path.read_text().replace(*change))
    assert [code for _, code in linted()] == ["content-changed"]
    assert (mawl("prompts", "seal").code, path.read_text()) == (2, changed)

    write(changed.replace("version: 1.0.0", "version: 1.1.0"))
    assert [code for _, code in linted()] == ["stale-hash"]
    assert mawl("prompts", "seal").code == 0
    assert prompts.load().get("billing", "1.1.0").hash != HASH

    write(changed)
    assert mawl("prompts", "seal", "--force").code == 0
    assert prompts.load().get("billing", "1.0.0").hash != HASH


def test_metadata_may_change_under_a_version():
    path = write()
    mawl("prompts", "seal")
    write(path.read_text().replace("payments", "finance"))
    assert prompts.load().get("billing").owner == "finance"


def test_list_and_inspect():
    write(TEXT.replace("Refunds.", r'"Refunds\e[31m."')), write(TEXT.replace("1.0.0", "2.0.0"), "two.yaml")
    listing = mawl("prompts", "list").out
    assert f"{HASH[7:19]} (unsealed)" in listing
    assert "\x1b" not in listing
    assert "You work for {{ shop }}.\nBe brief." in mawl("prompts", "inspect", "billing").out
    shown = json.loads(
        mawl("prompts", "inspect", "billing", "1.0.0", "--from", "prompts", "--format", "json").out
    )
    assert (shown["hash"], shown["versions"], shown["file"]) == (
        HASH,
        ["1.0.0", "2.0.0"],
        "prompts/billing.yaml",
    )
    assert "did you mean 'billing'" in mawl("prompts", "inspect", "biling").err


def test_no_prompts_is_bad_input():
    assert "no such file or folder" in mawl("prompts", "lint").err
    Path("prompts").mkdir()
    assert mawl("prompts", "lint").code == 2


@pytest.mark.needs("pydantic>=2.12")  # an older one words the schema differently
def test_the_published_schema_is_current_and_takes_the_examples():
    schema = json.loads((ROOT / "docs/schemas/prompt.json").read_text())
    assert schema == json.loads(mawl("prompts", "schema").out), (
        "run: mawl prompts schema > docs/schemas/prompt.json"
    )
    examples = ROOT / "examples/prompts"
    assert (
        mawl("prompts", "lint", examples / "prompts", "--strict", "--policy", examples / "policy.yaml").code
        == 0
    )
    for path in (examples / "prompts").iterdir():
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(AS_DATA | {"version": "1.0"}, schema)
