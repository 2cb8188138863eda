"""Conditions, each with the values on which two engines are most likely to differ."""

import re

# fmt: off
AWKWARD = [
    'say "hi"', "back\\slash", "two\nlines", "${env:PATH} $$", "ünï😀", "tab\t\0",
    '") or true or ("', "it's: #1",
]
ANY = [None, True, 7, [], ["a"], ["a", "zz"], [100], {}, {"a": 1}]
SCALARS = [
    False, 0, 1, -1, 100, 100.0, 100.5, 99.9, 1e-7, -0.0, 2**53 + 1, 1e300, "100", "true", "", *AWKWARD, *ANY,
]
TEXTS = [
    "ord-12", "ord-12\n", "an ord-12 x", "ORD-12", "ord-١٢", "ord-", "rm -rf /", "rm\x1c-rf", "rm\u00a0-rf",
    "a\nb", "\u212a", "a", "b", "k", "aa", "aaaa", "a{,3}", "a]", ":", "[ab]", "a.b", "axb", "a" * 10_001,
    "-", "\\", "^", *AWKWARD, *ANY,
]
PLAIN_HOSTS = [
    "example.com", "https://EXAMPLE.com./a?b#c", "http://a.b.example.com:8080/", "http://notexample.com",
    "exampleXcom", "https://example.com.evil.net/", "bo@example.com", "bo@evil.net", "http://10.1.2.3/",
    "11.1.2.3",
]
HOSTS = [
    "https://example.com@evil.net/", "https://evil.net/@example.com", "evil.net/a@b", "example.com\n",
    "https://evil.net\\@example.com", "bo@example.com, al@evil.net", "http://010.1.2.3", "10.1",
    "http://[::1]/", "file://example.com/", "a.0x1f", "\u212a.net", *PLAIN_HOSTS, *ANY,
]
PATHS = [
    "/srv/data", "/srv/data/", "/srv/data/a.txt", "/srv/database", "/srv/DATA/a", "/etc/passwd", "/",
    "/srv/data/..x", "/srv/data/../../etc", "/etc/../srv/data", "//srv/data", "/srv/./data", "srv/data",
    "~/a", "/srv/data\\..", "/\u017frv/data", *ANY,
]
REGEXES = [
    r"ord-\d+", r"^ord-[0-9]+", r"-[0-9]+$", r"(?i)ord-\w*\Z", r"rm\s+-rf", r"\bord\b.*", r"(?s)a.b",
    r"a.b|k", r"(?m)^b$", r"a{,3}", r"(a{2}){1,2}?", r"[^\W\d]", r"(?i)[^K]", r"[]:a]+",
    r"(?x) a \. b  # dot", r"(?i:O)RD-\S+", ["a", "^rm"], list(map(re.escape, AWKWARD)),
]
_TABLE = [
    ("eq ne", [None, True, 100, 99.9, -1, 1e-7, "100", *AWKWARD], SCALARS),
    ("gt gte lt lte", [0, 100, 99.9, -1, 1e-7], SCALARS),
    ("in not_in", [[100, "100", None], [False, 1], [None], AWKWARD], SCALARS),
    ("exists", [True, False], SCALARS),
    ("glob", ["ord-*", "?", "a?b", "[ab]", "[!a-c]", ["[z-a]", "a.b"], "*a*a*", "[\\^-]", AWKWARD], TEXTS),
    ("regex", REGEXES, TEXTS),
    ("host", ["example.com", "*.Example.com.", ["10.0.0.0/8", "::1", "evil.net"], "11.1.2.3"], HOSTS),
    ("under", ["/srv/data", ["/srv/x/../data/", "/etc"], "/"], PATHS),
]
# fmt: on
CONDITIONS = [
    (operator, operand, values)
    for operators, operands, values in _TABLE
    for operator in operators.split()
    for operand in operands
]


def may_be_undecided(operator, value):
    """The values that the guide says the Collector cannot judge."""
    if isinstance(value, list):
        return operator in ("in", "not_in", "glob", "regex", "host", "under")
    if not isinstance(value, str):
        return False
    if operator == "regex":
        return not value.isascii() or value.endswith("\n") or len(value) > 10_000
    if operator == "under":
        return not value.isascii() or any(part in value for part in ("//", "/../", "/./", "\\"))
    return operator == "host" and value not in PLAIN_HOSTS
