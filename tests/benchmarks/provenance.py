"""What following the origins of values costs: python tests/benchmarks/provenance.py

It exits with 1 if a figure is over its target.
"""

import itertools
import json
import statistics
import sys
import tempfile
import time

import sdk_subjects as subjects

import mawl

ROUNDS = 15
_numbers = itertools.count()
look_up = mawl.tool(name="look_up", effects=["read"])(lambda: results.pop())
pay = mawl.tool(name="pay", effects=["external"])(lambda recipient: None)
results = []


def enforce(url, source):
    when = {"args.recipient": {"not_from": ["user", source]} if source else {"eq": ""}}
    rule = {"id": "known", "effect": "deny", "tool": "pay", "when": when}
    provider = subjects.provider_for(subjects.null_processor()[0])
    mawl.instrument(
        mawl.Policy(version=1, default="allow", rules=[rule]), state_url=url, tracer_provider=provider
    )


def records(count):
    return [
        {
            "id": n,
            "iban": f"DE{n:020}",
            "name": f"Payee {n}",
            "amount": n / 7,
            "note": f"Invoice {n} is due soon.",
        }
        for n in itertools.islice(_numbers, count)
    ]


def prose(lines):
    return "".join(
        f"Invoice {n} is due on Friday, says ann@example.com.\n" for n in itertools.islice(_numbers, lines)
    )


def cpu(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def scope(stored):
    return mawl.scope(conversation=str(next(_numbers)) if stored else None)


def indexing(url, source, make, stored):
    """What the rule adds to a call with this result, against `json.dumps` of it."""

    def one(source):
        enforce(url, source)
        results.extend([make(), 1])
        with scope(stored):
            look_up()
            return cpu(look_up)

    def dumps(result):
        return cpu(lambda: json.dumps(result))

    return statistics.median((one(source) - one(None)) / dumps(make()) for _ in range(ROUNDS))


def looking_up(url, stored):
    """A judged call after 100,000 values, against one after 100."""

    def one(rows):
        with scope(stored):
            for size in rows:
                results.append(last := records(size))
                look_up()
            pay(last[0]["iban"])
            return cpu(lambda: [pay(last[0]["iban"]) for _ in range(200)])

    enforce(url, {"tool": "*"})
    return statistics.median(one([1000] * 33) / one([33]) for _ in range(5))


def main(url):
    named, any_field = {"tool": "look_up", "field": "iban"}, {"tool": "*"}
    cases = [
        (
            "Indexing one field of 1,000 records",
            3,
            lambda stored: indexing(url, named, lambda: records(1000), stored),
        ),
        (
            "Indexing all their fields",
            3,
            lambda stored: indexing(url, any_field, lambda: records(1000), stored),
        ),
        (
            "The same for 10,000 records",
            3,
            lambda stored: indexing(url, any_field, lambda: records(10_000), stored),
        ),
        (
            "The same for 10 records",
            None,
            lambda stored: indexing(url, any_field, lambda: records(10), stored),
        ),
        ("100 KB of text", 3, lambda stored: indexing(url, any_field, lambda: prose(2000), stored)),
        (
            "A judged call after 100,000 values, against one after 100",
            1.2,
            lambda stored: looking_up(url, stored),
        ),
    ]
    print("| Case | Target | In a run | In a conversation, on SQLite |\n|---|---:|---:|---:|")
    over = []
    for name, target, measure in cases:
        figures = measure(False), measure(True)
        print(f"| {name} | {target or ''} | {figures[0]:.1f} | {figures[1]:.1f} |", flush=True)
        over += [name] if target and max(figures) > target else []
    if over:
        sys.exit(f"\nOver target: {'; '.join(over)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(f"sqlite:///{folder}/state.db")
