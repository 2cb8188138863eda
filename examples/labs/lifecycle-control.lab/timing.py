"""Handles one order many times, and prints the CPU time of one request in microseconds."""

import argparse
import json
import sys
import time

import desk

import mawl

ROUNDS, REQUESTS = 8, 6


def padding(count: int, tool: str) -> mawl.Policy:
    """Rules that never fire. Those on a tool that is called must each be tested."""
    rules = [
        {
            "id": f"rule-{n}",
            "effect": "deny",
            "tool": tool.format(n),
            "when": {"args.order": {"eq": f"X-{n}"}},
        }
        for n in range(count)
    ]
    return mawl.Policy.model_validate({"version": 1, "default": "allow", "rules": rules})


def one_round(order: dict) -> float:
    start = time.process_time()  # of every thread, the exporter's too
    for _ in range(REQUESTS):
        assert desk.handle(order)["wrote_to"], "a refused request would be timed as a cheap one"
    mawl.flush()
    return (time.process_time() - start) / REQUESTS * 1e6


parser = argparse.ArgumentParser()
parser.add_argument("--rules", type=int, default=0)
parser.add_argument("--on", default="*", help="the tool that the rules name; {} is the rule's number")
options = parser.parse_args()
if options.rules:
    mawl.instrument(padding(options.rules, options.on))
given = json.load(sys.stdin)
print(min(one_round(given) for _ in range(ROUNDS)))  # other work on the machine can only add to it
