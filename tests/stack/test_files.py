"""What can be checked of collector-config/ with no program running: that it keeps up with the code."""

import json
import re
import subprocess
from pathlib import Path

import yaml

from mawl import semconv
from mawl.decisions import Check
from mawl.evaluation.rules import BUILT_IN
from mawl.export import allowlist
from stack.programs import CONFIG, ROOT, alertmanager_config

GUIDE = (ROOT / "docs/production.md").read_text()
SERVICES = yaml.safe_load((CONFIG / "compose.yaml").read_text())["services"]


def test_stripping_keeps_the_attributes_that_the_sdk_keeps():
    [spans, *_] = yaml.safe_load((CONFIG / "strip.yaml").read_text())["processors"]["transform/strip"][
        "trace_statements"
    ]

    def argument(start):
        [statement] = [statement for statement in spans["statements"] if statement.startswith(start)]
        return json.loads(statement.removeprefix(start).removesuffix(")").replace("$$", "$"))

    listed, own_content = (
        argument("keep_keys(span.attributes,"),
        argument('delete_matching_keys(span.cache["kept"],'),
    )
    [patterns] = [
        one for one in spans["statements"] if one.startswith('keep_matching_keys(span.cache["kept"]')
    ]
    by_pattern = "|".join(re.findall(r'"(\^.*?)"', patterns)).replace("$$", "$")
    assert set(listed) == {key for key in allowlist._KEPT if not re.search(by_pattern, key)}
    own = {key for key in allowlist.OWN if key.startswith("mawl.")}
    assert {key for key in own if re.search(own_content, key)} == own & {*semconv.CONTENT, semconv.CAPTURE}


def test_the_attributes_in_the_files_and_the_queries_exist():
    files = [*CONFIG.glob("*.yaml"), CONFIG / "README.md", CONFIG / "grafana/dashboards/mawl.json"]
    text = GUIDE + "".join(file.read_text() for file in files)
    used = set(re.findall(r'(?:attributes\["|span\.)((?:mawl|gen_ai)\.[\w.]+)', text))
    assert len(used) > 10
    assert used <= allowlist.OWN


def test_every_budget_is_counted_as_one():
    [budgets] = re.findall(r'"(\^budget.*?)\$\$"', (CONFIG / "collector.yaml").read_text())
    assert [check for check in Check if re.fullmatch(budgets, check)] == [c for c in Check if "budget" in c]


def test_the_rules_name_real_findings_and_the_guide_names_each_alert():
    rules = (CONFIG / "prometheus/rules.yaml").read_text()
    [findings] = re.findall(r'mawl_findings_total\{rule=~"(.*?)"', rules)
    assert set(findings.split("|")) <= {rule.id for rule in BUILT_IN}
    assert set(re.findall(r"`(Mawl\w+)`", GUIDE)) == set(re.findall(r"alert: (\w+)", rules))


def test_compose_mounts_files_that_exist_and_publishes_only_on_loopback():
    for name, service in SERVICES.items():
        assert all(port.startswith("127.0.0.1:") for port in service["ports"]), name
        mounts = {
            inside: CONFIG / here
            for here, inside, *_ in (v.split(":") for v in service["volumes"])
            if here[0] == "."
        }
        assert all(path.exists() for path in mounts.values()), name
        for file in re.findall(r"/config/(\S+\.yaml)", " ".join(service.get("command", []))):
            assert (mounts.get(f"/config/{file}") or mounts["/config"] / file).is_file(), name


def test_compose_sets_only_variables_that_are_read():
    for name, folder in (("collector", CONFIG), ("jaeger", CONFIG / "backends")):
        text = "".join((folder / Path(argument).name).read_text() for argument in SERVICES[name]["command"])
        assert set(SERVICES[name]["environment"]) <= set(re.findall(r"\$\{env:(\w+)", text))


def test_compose_fills_in_the_webhook_as_envsubst_does():
    url = "https://hooks.example.com/a?b=1&c=$2"
    filling = SERVICES["alertmanager"]["command"][0].replace("$$", "$").partition(" > ")[0]
    filling = filling.replace("/config/", "")
    environment = {"ALERT_WEBHOOK": url, "PATH": "/usr/bin:/bin"}
    filled = subprocess.check_output(
        ["sh", "-c", filling], cwd=CONFIG / "prometheus", env=environment, text=True
    )
    assert filled == alertmanager_config(url)
