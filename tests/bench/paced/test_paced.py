"""That the simulation still runs, and simulates what it says. No clock is judged here."""

import contextlib
import re
from dataclasses import replace

import pytest

from tests.bench.network import LOOPBACK
from tests.e2e.harness import wait_for
from tests.models.synthetic import write_hollow_model

from .__main__ import THE_99B, main
from .cluster import Machine, PacedWorker

# fmt: off
SMALL = replace(THE_99B, layers=4, hidden=256, ffn=64, heads=2, kv_heads=1, head_size=32,
                key_heads=1, value_heads=2, state=32, experts=32, shared_ffn=64, vocabulary=5000)
# fmt: on


@pytest.fixture
def serve(shoal, tmp_path):
    """Gives a gateway on paced workers, and those workers."""
    with contextlib.ExitStack() as stack:

        def start(preset, nodes, *flags, hit_rates="0.85"):
            folder = tmp_path / f"cluster-{len(shoal.processes)}"
            folder.mkdir()
            model = write_hollow_model(preset, folder / "hollow.gguf")
            cache = shoal.environment({})["XDG_CACHE_HOME"]
            workers = [
                PacedWorker(stack, LOOPBACK, model, Machine(), hit_rates, folder / str(i), cache)
                for i in range(nodes)
            ]
            addresses = ",".join(worker.address for worker in workers)
            flags = ("-m", model, "--workers", addresses, "--split", "layers", *flags)
            return shoal.serve(*flags), workers

        yield start


def complete(server, tokens, **fields):
    body = {"prompt": [300], "max_tokens": tokens, "ignore_eos": True, "seed": 1, **fields}
    response = server.post("/v1/completions", body)
    assert response.status == 200, response.text
    return response.json["choices"][0]["text"], response.json["timings"]


def test_a_token_of_the_99b_is_charged_for_the_weights_that_it_reads(serve):
    _, (worker,) = serve(THE_99B, 1, "--spec-type", "none", "-c", 256, "-np", 1)
    # From the model's published shapes. A server warms up with one token.
    delta_net = 3072 * (12288 + 8192 + 2 * 64) + 8192 * 3072
    attention = 3072 * (16384 + 2 * 512) + 8192 * 3072
    experts = (8 + 1) * 3 * 3072 * 1024
    weights = 36 * delta_net + 12 * attention + 48 * experts + 3072 * 248320
    routers, states = 48 * 3072 * 206, 36 * 64 * 128 * 128
    read = weights * 34 / 32 + 4 * (routers + 2 * states)
    expected = read / Machine.bandwidth + (weights + routers + 3 * states) / Machine.compute
    assert worker.busy_seconds(0, float("inf")) == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize("hit_rate", [0.4, 0.85])
def test_guesses_are_right_as_often_as_asked_and_change_no_text(serve, hit_rate):
    plain, _ = serve(SMALL, 2, "--spec-type", "none")
    one_guess = ("--spec-type", "draft-mtp", "--draft-min", 1, "--draft-max", 1)
    drafting, _ = serve(SMALL, 1, *one_guess, hit_rates=hit_rate)
    text, timings = complete(drafting, 1500)
    assert timings["draft_n"] > 500
    assert timings["draft_n_accepted"] / timings["draft_n"] == pytest.approx(hit_rate, abs=0.05)
    # Without top-k, the sampler is given whole rows of logits.
    assert complete(plain, 1500, top_k=0)[0] == text
    assert complete(plain, 20, prompt=[301])[0] not in text


def test_eight_nodes_divide_blocks_and_count_each_pick_once(serve):
    server, _ = serve(THE_99B, 8, "-c", 4096, "-np", 64)
    complete(server, 1, prompt=list(range(300, 340)))
    expected = [40 * THE_99B.experts_used] * THE_99B.layers

    def counted():
        cluster = server.get("/cluster").json
        return [sum(layer) for layer in cluster["expert_picks"]] == expected and cluster

    workers = wait_for(counted, "every pick to be counted")["workers"]
    assert any(0 < worker["end_division"]["of_streams"] < 8 for worker in workers)
    assert sum(worker["expert_picks"] for worker in workers) == sum(expected)


def test_the_benchmark_reports_every_test(capsys):
    main(["--loopback", "--nodes", "1,2", "--rounds", "1"], SMALL)
    report = capsys.readouterr().out
    assert report.count("(simulated)") == 4
    assert report.count("drafts: draft-mtp") == 6
    assert len(re.findall(r"2 nodes .* tokens/s .*x .* stages idle \d+% \d+%\n", report)) == 4
