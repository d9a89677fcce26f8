"""--cache-type-k and --cache-type-v. tests/engine holds each back end's kernels to the reference."""

import json

import pytest

from tests.cli.commands.test_perplexity import against, report
from tests.models import model_path

MODEL = "tiny-qwen35moe"
# Two attention layers, each with two KV heads of 64 values.
VALUES_PER_TOKEN = 2 * 2 * 64
BYTES_PER_VALUE = {"f32": 4, "f16": 2, "q8_0": 34 / 32, "q4_0": 18 / 32}
TWO_WORKERS = ("--local-workers", 2, "--split", "layers")


def plan(shoal, model, keys, values):
    flags = ("--node", "memory=1G,bandwidth=20G", "-c", 1024, "-ctk", keys, "-ctv", values)
    return shoal.run("plan", "-m", model_path(model), "--spec-type", "none", "--json", *flags)


@pytest.mark.parametrize(("keys", "values"), [("q8_0", "q8_0"), ("f16", "q4_0"), ("q4_0", "f32")])
def test_the_plan_counts_each_type_at_its_size(shoal, keys, values):
    (worker,) = json.loads(plan(shoal, MODEL, keys, values).stdout)["workers"]
    per_value = BYTES_PER_VALUE[keys] + BYTES_PER_VALUE[values]
    assert worker["planned_bytes"]["kv_cache"] == 1024 * VALUES_PER_TOKEN * per_value


def test_heads_that_are_no_whole_blocks_are_refused(shoal):
    result = plan(shoal, "micro", "f16", "q8_0")
    assert result.returncode == 1
    assert "needs heads of a multiple of 32 values, and this model's have 16" in result.stderr


def test_fewer_bits_stray_farther_and_alike_on_any_plan(shoal):
    (text := shoal.folder / "text.txt").write_text(" ".join(str(n**3) for n in range(200)))
    base = shoal.folder / "base.kld"
    exact = ("-ctk", "f32", "-ctv", "f32", "-c", 128, "--chunks", 2)
    report(shoal, "tiny-qwen3", "-f", text, *exact, "--kl-divergence-base", base)

    def divergence(keys, values, *flags):
        figures = report(shoal, "tiny-qwen3", *against(base), "-ctk", keys, "-ctv", values, *flags)
        return figures["mean_kl_divergence"]

    eight, four = divergence("q8_0", "q8_0"), divergence("q4_0", "q4_0")
    # Four more bits make errors a sixteenth as large, and the divergence goes as their square.
    assert 0 < eight < four / 50
    assert four < 0.1
    assert 10 * eight < divergence("q4_0", "f16") < four
    assert 10 * eight < divergence("f16", "q4_0") < four
    assert divergence("q4_0", "q4_0", *TWO_WORKERS, "-ub", 20) == pytest.approx(four, rel=1e-9)
