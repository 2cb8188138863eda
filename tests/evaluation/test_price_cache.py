"""Remembered rates give the cost that genai-prices would, without importing it."""

import json
import os
from pathlib import Path

from genai_prices.data import providers

from mawl import semconv as sc
from mawl.evaluation.manifests import Manifests
from mawl.policy.prices import cost_usd
from support.command import python
from support.scoring import solo


def test_the_cost_is_the_gate_s_for_listed_dated_tiered_and_unknown_models():
    listed = [
        model for one in providers if one.id in ("anthropic", "deepseek", "google") for model in one.models
    ]
    names = [
        *((model.id, None) for model in listed),
        ("house", None),
        ("house", "gpt-4o"),
        ("ollama/x", "gpt-4o"),
    ]
    with solo() as trace:
        for name, answered_by in names:
            for tokens in 1000, 300_000:
                extra = {sc.RESPONSE_MODEL: answered_by, "gen_ai.usage.cache_read.input_tokens": 500}
                trace.model(name=name, tokens=(tokens, 50), extra=extra)
    calls = trace.run().steps[1:]
    expected = [
        cost_usd(c.name, c.provider, c.usage.billed(), {}, c.start / 1e9, c.attributes.get(sc.RESPONSE_MODEL))
        for c in calls
    ]
    assert list(map(Manifests().cost, calls)) == expected
    assert len(set(expected)) > 20


def test_a_second_evaluation_does_not_import_genai_prices(tmp_path):
    with solo() as trace:
        trace.model(name="gpt-4o", tokens=(1000, 100))
    line = "-X", "importtime", "-m", "mawl", "evaluate", trace.write(), "--format", "json"

    def evaluate():
        done = python(*line, env={**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")})
        heavy = "genai_prices" in done.stderr
        return json.loads(done.stdout)["runs"][0]["usage"]["cost_usd"], heavy

    Path("cache/mawl").mkdir(parents=True)
    Path("cache/mawl/prices.json").write_text('{"stamp": "cut sho')
    assert [evaluate(), evaluate()] == [(0.0035, True), (0.0035, False)]
