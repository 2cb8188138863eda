import json
import re
import sys
import traceback
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mawl.content import Capture, Redaction, encode, is_redacted, redaction, register_secret
from mawl.errors import MawlError

capture = Capture("replay")
CANARY = "hunter2canary"
BODY = "Canary0123456789abcdefghijklmnopqrstuvwx"  # made-up tokens are put together here, not written out


@pytest.fixture(autouse=True)
def _no_secrets(monkeypatch):
    monkeypatch.setattr(redaction, "_secrets", redaction.Needles())


def recorded(value, using=capture):
    return json.loads(using.json(encode(value)))


def everywhere(text, using=capture):
    """The text as it is recorded alone, in a value, in JSON within JSON, and in a repr."""
    nested = json.dumps({"a": text, "b": 1})
    results = [using.text(text), using.text(f"line\n{text}\nline"), using.text(repr([text]))]
    results += [recorded(value, using) for value in (text, f"line\n{text}", repr([text]))]
    once, twice = recorded([nested, json.dumps([nested])], using)
    return [*results, json.loads(once)["a"], json.loads(json.loads(twice)[0])["a"]]


CREDENTIAL_NAMES = """password Password db_password PGPASSWORD passwd pwd passphrase password2 password_hash
secret client_secret clientSecret SECRET_KEY_BASE aws_secret_access_key api_key apiKey APIKey x-api-key
API_KEY_PROD OPENAI_API_KEY ACME_KEY private_key token access_token refreshToken id_token GITHUB_TOKEN auth
Authorization Proxy-Authorization Cookie Set-Cookie credentials jwt cvv smtp_pass password_for_admin
http.request.header.authorization Ocp-Apim-Subscription-Key""".split()  # noqa: SIM905
HARMLESS_NAMES = """author authors authority authorized auth_type oauth_provider max_tokens
input_tokens tokens token_count token_type tokenizer next_page_token progressToken time_to_first_token
key keys keyword monkey sort_key public_key PRIMARY_KEY idempotency_key secretary secret_name
password_changed_at passenger
boarding_pass bypass session_id signature design prior_authorization value""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", CREDENTIAL_NAMES)
def test_a_credential_name_hides_its_value(name):
    assert recorded({"x": [{name: CANARY, "id": 7}]}) == {"x": [{name: "[REDACTED]", "id": 7}]}
    for shown in everywhere(f"{name}={CANARY} id=7"):
        assert f"{name}=[REDACTED] id=7" in shown


@pytest.mark.parametrize("at", [0, 500, 999])
@pytest.mark.parametrize(
    "row",
    [
        {"password": CANARY},
        {"token_value": CANARY},
        {"note": f"pwd={CANARY}"},
        {"name": "Authorization", "value": CANARY},
    ],
)
def test_one_credential_is_found_among_many_records_with_the_same_keys(row, at):
    rows = [{"id": number, "note": "fine", "value": 3} for number in range(1000)]
    shown = recorded([*rows[:at], row, *rows[at:]])
    assert CANARY not in json.dumps(shown.pop(at))
    assert shown == rows


def test_a_credential_name_that_every_record_has_hides_each_value():
    assert recorded([{"id": 1, "pwd": CANARY}] * 1000) == [{"id": 1, "pwd": "[REDACTED]"}] * 1000


@pytest.mark.parametrize("name", HARMLESS_NAMES)
def test_a_harmless_name_keeps_its_value(name):
    value = {name: "kept", "text": f"{name}=kept, {name}: kept"}
    assert recorded(value) == value
    assert recorded(value | {"password": "x"}) == value | {"password": "[REDACTED]"}


@pytest.mark.parametrize("value", [1234, 1.5, [CANARY], {"user": "a", "pass": CANARY}, 'a"b\\'])
def test_a_value_of_any_type_is_hidden(value):
    assert recorded({"auth": value}) == {"auth": "[REDACTED]"}
    for shown in everywhere("got " + json.dumps({"auth": value, "id": 7}))[:2]:
        assert 'got {"auth": "[REDACTED]", "id": 7}' in shown


@pytest.mark.parametrize(
    "template",
    [
        "password: <two words>",
        "password\t= <§>",
        "**Password:** <§>",
        "Your API key: <§>",
        "Authorization: <Basic §==>",
        "Cookie: <a=§; b=§>",
        "curl -H 'X-Api-Key: <§>'",
        "sent Bearer <§> along",
        "https://example.com/a?page=2&access_token=<§>&b=1",
        "postgres://admin:<§>@db:5432/shop",
        "redis://:<§@§>@cache/0",
        "https://<§§>@example.com/repo.git",
        "Server=db;Pwd=<§;§>;Database=shop",
        "login(user='ann', password='<it is §>', retries=3)",
        "login(password=<§>)",
        "password=<Ab(1)§> next",
        "Settings(api_key=<SecretStr('§')>, debug=True)",
        "get(url, auth=<('ann', '§)')>, timeout=3)",
        "{'password': '<§\\'§>', 'id': 7}",
        "{'token': b'<§>'}",
        'os.environ["API_KEY"] = "<§>"',
        'password: str = "<§>"',
        'secret = """<§"§>"""',
        "[(b'authorization', b'<§>'), (b'host', b'h')]",
        'har {"name": "Authorization", "value": "<§>"}',
        "mysql --password <§> --host db",
        "['mysql', '--password', '<§>', 'shop']",
        'password="<§, never closed>',
    ],
)
def test_credentials_in_text_go_and_the_rest_stays(template):
    """The part in angle brackets must go."""
    text = re.sub("[<>]", "", template).replace("§", CANARY)
    expected = re.sub("<.*>", "[REDACTED]", template)
    assert capture.text(text) == recorded(text) == expected
    assert capture.text(expected) == expected
    assert not any(CANARY in shown or "two words" in shown for shown in everywhere(text))


def test_an_unclosed_quote_does_not_shield_the_next_credential():
    assert CANARY not in capture.text(f'password: "a, token: "{CANARY}"')


def test_credentials_in_xml_and_in_lists_go():
    assert recorded(f"<a><password>{CANARY}</password></a>") == "<a><password>[REDACTED]</password></a>"
    for value in (
        [["Authorization", CANARY]],
        ["mysql", "--password", CANARY, "shop"],
        {"about": "x", "name": "DB_PASSWORD", "value": CANARY},
    ):
        assert recorded(value) == json.loads(json.dumps(value).replace(CANARY, "[REDACTED]"))


TOKENS = [
    *(start + BODY for start in ("sk-", "sk-ant-api03-", "sk-proj-", "glpat-", "xoxb-1", "xai-", "ghp_")),
    *(start + BODY for start in ("github_pat_", "sk_live_", "hf_", "whsec_", "npm_", "AIza", "ya29.")),
    "hooks.slack.com/services/" + f"T0123ABCD/B0123ABCD/{BODY}",
    "AKIA" + "CANARY0123456789",
    f"eyJ{BODY}.eyJ{BODY}.{BODY}",
]


@pytest.mark.parametrize("token", TOKENS)
def test_a_well_known_token_goes_wherever_it_stands(token):
    assert capture.text(f"use {token}, please") == "use [REDACTED], please"
    for text in (token, f"é{token}", f"a%20{token}", f"\x01{token}"):
        assert not any("canary" in shown.lower() for shown in everywhere(text))
    assert sorted(recorded({token: 1, f"a {token}": 2}).values()) == [1, 2]
    assert token not in capture.json(encode({token: token.encode()}))


@pytest.mark.parametrize("ending", ["\n-----END RSA PRIVATE KEY-----", ""])
def test_a_private_key_goes_even_without_its_last_line(ending):
    text = "-----BEGIN RSA " + f"PRIVATE KEY-----\nDEK-Info: AES\n{BODY}\n{BODY}{ending}"
    assert not any(BODY in shown for shown in everywhere(text))


@pytest.mark.parametrize(
    "text",
    [
        "The task-management-dashboard-2024-redesign and risk_test_0123456789abc are on track.",
        "Bearer bonds are payable to the bearer. Reset your password, then ask for a token.",
        "See https://example.com:8080/a@b or write to ann@example.com at 12:30:45.",
        "id 123e4567-e89b-12d3-a456-426614174000, commit 78c5cbe78c5cbe78c5cbe78c5cbe78c5cbe78c5c",
        "password=secret://DB_PASSWORD and Authorization: Bearer secret://API",
        "use secret://STRIPE_KEY, with has_password=true, token=None and Token::new",
        "login --password --verbose",
    ],
)
def test_ordinary_text_and_references_are_left_alone(text):
    assert capture.text(text) == recorded(text) == text


def test_references_and_empty_values_stay_under_a_credential_name():
    value = {"api_key": "secret://STRIPE", "auth": None, "secret": False, "password": ""}
    assert recorded(value) == value
    assert is_redacted(recorded({"api_key": f"secret://STRIPE {CANARY}"})["api_key"])


def test_json_in_a_string_still_parses_and_keeps_its_digits():
    arguments = '{"ask": "Enter password:", "amount": 0.10000000000000000001, "token": 5}'
    assert (
        recorded(arguments)
        == '{"ask":"Enter password:","amount":0.10000000000000000001,"token":"[REDACTED]"}'
    )


def test_a_stack_trace_loses_secrets_in_its_source_lines_and_its_message():
    def connect(**settings):
        raise ValueError(f"cannot connect with {settings!r}")

    with pytest.raises(ValueError, match="cannot") as caught:
        connect(host="db", password="hunter2canary")
    trace = "".join(traceback.format_exception(caught.value))
    assert trace.count(CANARY) == 2
    assert capture.text(trace) == trace.replace(CANARY, "[REDACTED]")


@given(st.text(st.sampled_from("ab\"'\\/ \né😀\x7f&%"), max_size=6))
def test_a_registered_secret_goes_in_every_spelling(middle):
    redaction._secrets = redaction.Needles()
    secret = f"Q{middle}Z"
    register_secret(secret)
    for text in (f"x{secret}x", quote(secret, safe="")):
        assert not any("Q" in shown or "Z" in shown for shown in everywhere(text))
    assert "Q" not in capture.json(encode({secret: secret.encode()}))


def test_a_registered_secret_goes_when_it_is_a_number_or_overlaps_another():
    for secret in ("48151623", "abcdef", "defghi", "", "  "):
        register_secret(secret)
    assert recorded({"n": 48151623, "m": 1, "t": "x abcdefghi"}) == {
        "n": "[REDACTED]",
        "m": 1,
        "t": "x [REDACTED]",
    }


def test_a_secret_that_was_never_set_is_an_error():
    with pytest.raises(MawlError, match="must be text, not NoneType"):
        register_secret(None)


def test_users_add_fields_and_patterns():
    own = Capture("content", redaction=Redaction(fields=["ssn", "date of birth"], patterns=r'^é"\d+|EMP-\d+'))
    value = {"customerSSN": 1, "date of birth": "x", "classname": "é EMP-12 é", "q": 'é"12', "token": "x"}
    hidden = dict.fromkeys(value, "[REDACTED]")
    assert recorded(value, own) == hidden | {"classname": "é [REDACTED] é"}
    assert own.text("ssn=1 EMP-1") == "ssn=[REDACTED] [REDACTED]"


def test_users_exempt_fields_and_patterns_but_not_registered_secrets():
    own = Capture("content", redaction=Redaction(exempt_fields="token", exempt_patterns=[r"sk_test_\w+"]))
    key = "sk_test_" + BODY
    value = {"token": "ETH", "api_key": key, "note": f"token=ETH {key}"}
    assert recorded(value | {"access_token": "x"}, own) == value | {"access_token": "[REDACTED]"}
    register_secret(key)
    assert key not in own.json(encode(value))


@pytest.mark.parametrize("options", [{"patterns": ["("]}, {"patterns": [b"a"]}, {"fields": ["_"]}])
def test_a_bad_setting_is_named(options):
    with pytest.raises(MawlError, match=re.escape(repr(next(iter(options.values()))[0]))):
        Redaction(**options)


PIECES = [
    *"\"'\\:=,[]{}()<>@ \n\t-é",
    "password",
    "token",
    "--",
    "://",
    "sk-",
    "value",
    "Bearer ",
    BODY,
    "</",
]
noise = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)


@given(st.recursive(noise, lambda inner: st.lists(inner) | st.dictionaries(noise, inner), max_leaves=6))
def test_redacted_json_is_json_of_the_same_type(value):
    assert type(recorded(value)) is type(value)


@given(noise)
def test_the_quick_scan_of_escaped_json_misses_nothing_that_the_text_shows(text):
    if not text.startswith(("{", "[")):
        assert recorded(text) == capture.text(text)


@given(noise, noise, st.sampled_from(TOKENS))
def test_no_surroundings_save_a_token(before, after, token):
    text = f"{before} {token} {after}"
    assert token not in capture.text(text) + recorded(text)


def steps(function, argument):
    count = 0

    def step(*_):
        nonlocal count
        count += 1

    sys.setprofile(step)
    try:
        function(argument)
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize(
    "unit",
    [
        *("a", ":", "\\", '"', "-", " ", "a:", "sk-", "eyJ", "A", "://a:", "://a:@", "Bearer ", "['a", "<a>"),
        *("token=", "token=(", "token: ", 'token="', "token=true ", "--token ", "-----BEGIN PRIVATE KEY"),
    ],
)
def test_work_grows_in_step_with_hostile_input(unit):
    """Python's steps are counted. A pattern that was quadratic would take minutes over the last input."""

    def both(size):
        text = "pwd=x @ " + unit * (size // len(unit))
        return capture.text(text), recorded(text)

    both(100)
    assert steps(both, 2000) <= 4.5 * steps(both, 500)
    assert all(shown.startswith("pwd=[REDACTED]") for shown in both(60_000))


def test_json_nested_without_end_in_a_string_is_still_redacted():
    for depth in (200, 20_000):
        assert CANARY not in recorded("[" * depth + json.dumps({"password": CANARY}) + "]" * depth)
