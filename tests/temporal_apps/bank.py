"""The side effect by which a denial is judged. It is a file, so that another process can have it too."""

import json
from pathlib import Path


def record(payment):
    with Path("payments.jsonl").open("a") as file:
        print(json.dumps(payment), file=file)


def payments():
    path = Path("payments.jsonl")
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
