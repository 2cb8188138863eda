"""Experiments, overlays and datasets: the plan that they make, or the message that they get."""

import csv
import json
import re
from pathlib import Path

import jsonschema
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from mawl import MawlError
from mawl._internal.syntax import parse
from mawl.cli.app import app
from mawl.lab import dependencies
from mawl.lab.answer_checks import check_for
from mawl.lab.experiment import Options, prepared
from mawl.lab.spec import datasets
from mawl.lab.spec.folder import Lab
from support.labs import amounts, over, plan, write

ROOT = Path(__file__).parents[2]
TERSE = {"instructions": {"*": "Be brief."}}


def test_the_plan_is_every_scenario_in_every_group_of_every_study():
    write(
        {"../shared/terse.yaml": json.dumps({"version": 1, **TERSE})},
        libraries={"shared": "../shared"},
        dataset=amounts(1, 2, 3),
        n_runs=2,
        scenarios={"terse": ["shared:terse.yaml"], "plain": []},
        baseline="plain",
        studies={
            "grid": {
                "factors": {
                    "limit": {"none": [], "low": [{"name": "low", **over(1)}]},
                    "size": {"one": {"dataset": amounts(1)}},
                }
            },
            "alone": {"scenarios": {"only": []}, "n_runs": 5},
        },
    )
    assert [(cell.cell, cell.overlays, cell.runs) for cell in plan().cells] == [
        ("grid/none/one/plain", [], 2),
        ("grid/none/one/terse", ["terse"], 2),
        ("grid/low/one/plain", ["low"], 2),
        ("grid/low/one/terse", ["low", "terse"], 2),
        ("alone/only", [], 15),
    ]
    assert (plan().runs, plan().to_run) == (23, 21)  # two are in both studies
    assert plan(max_runs=1, limit=2).runs == 6
    assert [cell.cell for cell in plan(only=["low", "ter*"]).cells] == [
        "grid/low/one/plain",
        "grid/low/one/terse",
    ]
    assert len(plan(only=["low", "none", "plain"]).cells) == 2
    assert not Path("desk.lab/.mawl").exists()


def test_a_scenario_that_is_the_baseline_over_again_is_reported():
    team = json.dumps({"version": 1, "layout": "lead", "agents": {"a": {}, "b": {}}})
    patches = {name: [{"patch": {"layout": name}}] for name in ("lead", "pipeline")}
    write({"team.yaml": team}, system="team.yaml", scenarios={"baseline": [], **patches})
    assert plan().problems == ["lead: its overlays change nothing, so it is the baseline over again."]


def test_a_model_is_checked_before_any_run_and_must_not_undo_a_comparison_of_models():
    team = json.dumps({"version": 1, "agents": {"a": {}}})
    scenarios = {
        "baseline": [],
        "larger": [{"patch": {"agents": {"a": {"model": {"name": "openai:large"}, "role": "Asks."}}}}],
        "warmer": [{"patch": {"model": {"temperature": 1}}}],
    }
    write({"team.yaml": team}, system="team.yaml", scenarios=scenarios)
    assert plan().problems == []
    assert plan(model="openai:small").problems == [
        "larger: the lab's model (--model) replaces the one that its patch chooses."
    ]
    with pytest.raises(MawlError, match="'small' names no provider"):
        plan(model="small")


def test_the_files_key_goes_only_to_the_files_server():
    own, other = "http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"
    write(model={"name": "small", "url": own, "key_env": "OWN"})

    def key(**options):
        with prepared("desk.lab", Options(**options)) as experiment:
            return experiment.lab.experiment.model.key_env

    assert (key(), key(model="large"), key(model_url=other)) == ("OWN", "OWN", None)
    assert key(model_url=other, model_key_env="OTHER") == "OTHER"


def test_code_that_changes_under_one_version_number_is_another_version(monkeypatch, tmp_path):
    about, own = tmp_path / "site/desk-1.0.dist-info", tmp_path / "own"
    about.mkdir(parents=True)
    (own / "__pycache__").mkdir(parents=True)
    (about / "METADATA").write_text("Name: desk\nVersion: 1.0\n")
    (about / "direct_url.json").write_text("{}")
    (about.parent / "desk.py").touch()
    monkeypatch.syspath_prepend(about.parent)
    monkeypatch.setattr(dependencies, "_OURS", (str(own),))
    monkeypatch.setattr(dependencies.Versions, "_distributions", {"desk": ["desk"], "mawl": ["mawl"]})

    def versions(code, rest):
        (about / "RECORD").write_text(f"desk.py,sha256={code},1\n{about.name}/METADATA,sha256={rest},1\n")
        (own / "gate.py").write_text(code)
        (own / "__pycache__/gate.pyc").write_text(rest)
        return {dependencies.Versions()[name] for name in ("desk", "mawl")}

    assert versions("a", "x") == versions("a", "y")
    assert not versions("a", "x") & versions("b", "x")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"version": 2}, r"experiment.yaml:2: .*experiments of version 1, not 2"),
        ({"n_run": 3}, r"experiment.yaml:\d+: unknown key 'n_run'; did you mean 'n_runs'"),
        ({"n_runs": 0}, r"n_runs should be greater than or equal to 1"),
        ({"n_runs": 10_000, "dataset": amounts(*range(11))}, r"110,000 runs, which is over the limit"),
        ({"system": None}, r"baseline has no `system`"),
        ({"system": "python dsk.py"}, r"experiment.yaml:3: dsk.py: no such file"),
        ({"system": "python desk.py | head"}, r"no shell reads it"),
        ({"system": "python desk.py 'open"}, r"system: No closing quotation"),
        ({"system": "desk.py {inptu}"}, r"asks for {inptu}, which this item lacks; did you mean 'input'"),
        ({"system": "desk.py {expected}"}, r"which the system must not see"),
        ({"system": {"command": "desk.py", "files": ["*.db"]}}, r"no file matches \*.db"),
        ({"system": "lib:team.yaml"}, r"there is no library 'lib'"),
        ({"dataset": "desk.csv"}, r"desk.csv does not exist"),
        ({"dataset": [{"id": 1}, {"id": "1"}]}, r"the id '1' is also that of the item on line \d"),
        ({"dataset": [{"input": 1, "expcted": 2}]}, r"'expcted' is too like 'expected'"),
        ({"dataset": [{"input": 1, "expected": {"al": "x"}}]}, r"expected: 'al' .* did you mean 'all'"),
        ({"dataset": [{"input": 1, "expected": ""}]}, r"expected: .* not empty"),
        ({"baseline": "base"}, r"there is no scenario 'base'; did you mean 'baseline'"),
        ({"scenarios": {"a/b": []}}, r"cannot hold /"),
        ({"scenarios": {"a": [{"name": "x"}]}}, r"the overlay changes nothing"),
        ({"scenarios": {"a": [{"instruction": {"a": "b"}}]}}, r"did you mean 'instructions'"),
        ({"scenarios": {"a": [{"patch": {"layout": "lead"}}]}}, r"this system is a command"),
        ({"scenarios": {"a": [{"policy": {"version": 1, "rule": []}}]}}, r"did you mean 'rules'"),
        ({"metrics": ["latncy"]}, r"no metric 'latncy' .* did you mean 'latency'"),
        ({"metrics": ["own.py:recal"]}, r"own.py has no function 'recal'; did you mean 'recall'"),
        ({"metrics": ["broken.py:recall"]}, r"broken.py:1: broken.py raised ZeroDivisionError"),
        ({"metrics": ["cost", "cost"]}, r"already a metric 'cost'"),
        ({"analysis": ["bar"]}, r"no step 'bar' .* did you mean 'bars'"),
        ({"analysis": [{"use": "bars", "with": {"metrc": "cost"}}]}, r"'metrc'; it takes metric"),
        ({"analysis": [{"use": "bars", "with": {"metric": "costs"}}]}, r"not among the `metrics`"),
        ({"analysis": [{"use": "heatmap", "with": {"threshold": 25}}]}, r"a share between 0 and 1"),
        ({"analysis": [{"use": "bars", "study": "x"}]}, r"there is no study 'x'"),
        ({"judge": {"name": "big"}}, r"a judge needs a url"),
    ],
)
def test_a_mistake_is_found_before_anything_runs(keys, message):
    write({"own.py": "def recall(trial): ...", "broken.py": "1 / 0"}, **keys)
    with pytest.raises(MawlError, match=message):
        plan()


def test_an_override_changes_one_setting_however_it_was_written():
    write(scenarios={"baseline": [], "terse": [TERSE]}, dataset=amounts(1, 2, 3))
    changes = [
        "n_runs=4",
        "dataset.limit=2",
        "system.env.MODE=fast",
        "scenarios.terse.overlays.0.model=small",
    ]
    experiment = Lab("desk.lab", changes).experiment
    assert (experiment.system.command, experiment.system.env) == (["python", "desk.py"], {"MODE": "fast"})
    assert experiment.scenarios["terse"].overlays[0].model_dump(exclude_unset=True) == {
        **TERSE,
        "model": "small",
    }
    assert plan(overrides=changes).runs == 16


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("n_run=2", "no 'n_run' in the experiment; did you mean 'n_runs'?"),
        ("scenarios.basline.overlays=[]", "no 'basline' in scenarios; did you mean 'baseline'?"),
        ("dataset.items.7.input=1", "no '7' in items"),
        ("model.name=x", "model is not set; give its whole value"),
        ("n_runs=many", "n_runs should be a whole number"),
        ("n_runs", "write it as path=value"),
    ],
)
def test_an_override_of_an_unknown_path_is_an_error(assignment, message):
    write()
    with pytest.raises(MawlError, match=f"--override .*{re.escape(message)}"):
        plan(overrides=[assignment])


def items_in(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(item.id, item.input, item.expected, item.fields) for item in datasets.read(Path(name))]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("d.yaml", "- {id: a, input: 'Café, now', expected: x, kind: k}\n- input: two\n"),
        (
            "d.jsonl",
            '{"id": "a", "input": "Café, now", "expected": "x", "kind": "k"}\r\n\r\n{"input": "two"}',
        ),
        ("d.csv", '\ufeffID, Input,expected,kind,\r\na, "Café, now",x,k,\r\n,,,,\r\n,two\r\n'),
        ("d.csv", "id;input;expected;kind\na;Café, now;x;k\n;two;;\n"),
        ("d.CSV", 'id,input,expected,kind\na,"Café, now",x,k\n,two,,\n'.encode("utf-16")),
        ("d.tsv", "id\tinput\texpected\tkind\na\tCafé, now\tx\tk\n\ttwo\n"),
        ("d.txt", 'id\tinput\texpected\tkind\r\na\t"Café, now"\tx\tk\r\n\ttwo\r\n'.encode("utf-16")),
        ("d.csv", "\ufeffsep=;\r\nid;input;expected;kind\r\na;Café, now;x;k\r\n;two\r\n"),
        ("d.csv", '"sep=^"\nMy cases\nid^input^expected^kind\na^Café, now^="x"^k\n^two\n'),
        (
            "d.csv",
            'Input;;;\n"Big" ones, by day, in March\n;;;\nid;input;expected;kind\na;Café, now;x;k\n;two\n',
        ),
        ("d.csv", ',,\n,id,input,expected,kind\n,a,"Café, now",x,k\n,id,input,expected,kind\n,,two\n'),
    ],
)
def test_each_format_gives_the_same_items(name, content):
    assert items_in(name, content) == [("a", "Café, now", "x", {"kind": "k"}), ("2", "two", None, {})]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("d.csv", "id,input\na,b\nc,\n", "d.csv:3: this item has no input, though others do"),
        ("d.csv", "id,input\na,one, two\n", "d.csv:2: a value stands in a column with no name"),
        ("d.csv", 'id,input\na,b\nc,"open\nd,e\n', "d.csv:3: not valid CSV"),
        ("d.csv", "a,mug\nb,input\nc,lamp\n", "d.csv:1: no row at the top has the names of the columns"),
        ("d.csv", "sep=,\nMy cases\n\nid,input\na,b\nTotal,\n", "d.csv:6: this item has no input"),
        ("d.csv", "id,input\n", "d.csv:1: the dataset has no items"),
        (
            "d.csv",
            "input,kind\na,b\nid,expected\n",
            "d.csv:1: this row and line 3 could both name the columns",
        ),
        ("d.csv", b"id,input\na,caf\xe9\n", "d.csv:2: the text is not UTF-8"),
        ("d.jsonl", '{"input": 1}\n{"input":\n2}', "d.jsonl:2: not JSON"),
        ("d.jsonl", '{"input": 1, "input": 2}', "d.jsonl:1: the key 'input' is written twice"),
        ("d.jsonl", "[" * 100_000, "d.jsonl:1: the item is nested too deeply"),
        ("d.yaml", "- input: a\n  expected: no\n", 'd.yaml:2: no can be read in two ways; write "no"'),
        ("d.xlsx", "", "must end in .yaml, .json, .jsonl, .csv or .tsv; save a workbook as CSV"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_dataset_that_cannot_be_read_says_where_and_why(name, content, message):
    with pytest.raises(MawlError, match=re.escape(message)):
        items_in(name, content)


def test_a_long_cell_is_read_whole_and_the_csv_module_is_left_as_it_was():
    text, limit = "word\n" * 100_000 + "end", csv.field_size_limit()
    assert items_in("d.csv", f'input\n"{text}"\n') == [("1", text, None, {})]
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("content", "inputs"),
    [
        ("input\nOne, please\nTwo; now\n", ["One, please", "Two; now"]),
        ('id\tinput\r\na\t"Hi" he said\r\nb\t"Bye"', ['"Hi" he said', '"Bye"']),  # Google Sheets
        ('"Big" ones\nid\tinput\na\t"""Hi"" he said\n""Bye"" too"\n', ['"Hi" he said\n"Bye" too']),  # Excel
    ],
)
def test_a_tab_separated_file_keeps_its_commas_and_its_quotation_marks(content, inputs):
    assert [item[1] for item in items_in("d.tsv", content)] == inputs


def test_an_item_may_be_the_name_of_its_only_column():
    assert items_in("d.csv", "input\ninput\n") == [("1", "input", None, {})]


def test_json_may_escape_any_character():
    assert items_in("d.json", json.dumps([{"input": "é \N{PACKAGE}"}])) == [("1", "é \N{PACKAGE}", None, {})]


def requests(**options):
    with prepared("desk.lab", Options(**options)) as experiment:
        return [one.request for one in experiment._plan.cells[0].runs]


@pytest.mark.parametrize("written", ["3.10", "1e3", "12e345", "-0.0", "+31201234567", ".50", "7"])
def test_a_number_reaches_the_system_as_it_was_written(written):
    experiment = f"""
        version: 1
        system: {{command: [desk.py, {written}, "{{size}}"], env: {{A: {written}}}}}
        dataset: [{{id: {written}, input: {written}, size: {written}}}]
        scenarios: {{baseline: [more.yaml]}}
    """
    more = f"{{version: 1, args: [{written}], results: {{price: [{written}]}}}}"
    write({"experiment.yaml": experiment, "more.yaml": more})
    [request] = requests(overrides=[f"system.env.B={written}"])
    inputs = request.inputs
    assert [inputs.stdin, *inputs.command[1:], inputs.env["A"], inputs.env["B"]] == [written] * 6
    assert str(json.loads(inputs.item)["id"]) == written
    assert msgspec.msgpack.encode(request)


@pytest.mark.parametrize("name", ["d.yaml", "d.json", "d.jsonl"])
def test_a_number_in_a_dataset_keeps_its_spelling_and_stays_a_number(name):
    item = '{"input": {"python": [3.10]}, "expected": {"equals": 3.10}, "price": 12.50}'
    write({name: item if name == "d.jsonl" else f"[{item}]"}, dataset=name)
    assert requests()[0].inputs.stdin == '{"python": [3.10]}'
    [read] = datasets.read(Path("desk.lab", name))
    assert read.fields["price"] * 2 == 25
    assert list(filter(check_for(read.expected), ["3.1", "3.10"])) == ["3.10"]


def is_plain_text(text):
    return text and not re.fullmatch('="[^"]*"', text)  # that is a formula for the text within


def test_any_text_survives_a_csv_file_and_any_bytes_get_items_or_a_message():
    @given(
        st.lists(st.text('ab,"\n é=').map(str.strip).filter(is_plain_text), min_size=1, max_size=5),
        st.binary(max_size=30),
    )
    def check(texts, junk):
        with Path("d.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([["input"], *([text] for text in texts)])
        assert [item.input for item in datasets.read(Path("d.csv"))] == texts
        for name, start in (("d.csv", b"id,input\n"), ("d.jsonl", b'{"input": ')):
            try:
                said = f"{name}: {items_in(name, start + junk)}"
            except MawlError as error:
                said = str(error)
            assert said.startswith(f"{name}:")

    check()


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        ("roll back", ["We ROLL\nback.", "**Roll back**"], ["scroll back", "roll backwards"]),
        (40, ["$40.00", "It is 40.", "range 30-40"], ["140", "40.5", "-40", "A40", "40,000", "1.40"]),
        ("1200.5", ["1,200.50"], ["1200"]),
        ("007", ["agent 007"], ["7"]),
        ("東京", ["それは東京です"], ["京都"]),
        (["a", "b"], ["b and a"], ["a"]),
        ({"any": ["a", "b"], "none": "c"}, ["b"], ["a c", "d"]),
        ({"equals": "yes"}, [" Yes.\n"], ["yes and no"]),
        ({"regex": r"ORD-\d+$"}, ["see ORD-1"], ["ORD-1?"]),
    ],
)
def test_goal_success_is_checked_against_the_ground_truth(expected, right, wrong):
    assert list(filter(check_for(expected), right + wrong)) == right


@pytest.mark.parametrize("kind", ["experiment", "overlay"])
def test_the_published_schemas_are_current_and_fit_the_example_labs(kind):
    published = json.loads((ROOT / f"docs/schemas/{kind}.json").read_text())
    printed = CliRunner().invoke(app, ["lab", "schema", kind]).stdout
    assert published == json.loads(printed), f"run: mawl lab schema {kind} > docs/schemas/{kind}.json"
    validator = jsonschema.Draft202012Validator(published)
    pattern = "*.lab/experiment.yaml" if kind == "experiment" else "**/overlays/*.yaml"
    examples = list((ROOT / "examples/labs").glob(pattern))
    assert examples
    for example in examples:
        validator.validate(parse(example.read_text()).value)
    assert not validator.is_valid({"version": 1, "scenario": {}})
