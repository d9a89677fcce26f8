"""Each sampling field reaches the sampler. The model's weights are random, so it is never sure."""

import json
import shutil

import pytest

from tests.models import checkpoint_path, model_path

MODEL = "tiny-qwen3"


@pytest.fixture(scope="module")
def server(module_shoal):
    return module_shoal.serve("-m", model_path(MODEL))


def entries(server, **fields):
    body = {"prompt": "Once", "max_tokens": 16, "ignore_eos": True, "logprobs": 1, **fields}
    return server.post("/v1/completions", body).json["choices"][0]["logprobs"]["content"]


def tokens(server, **fields):
    return [entry["id"] for entry in entries(server, **fields)]


@pytest.mark.parametrize("seed", [0, -7, 2**64 - 1])
def test_a_seed_fixes_the_draw(server, seed):
    drawn = tokens(server, temperature=2, seed=seed)
    assert tokens(server, temperature=2, seed=seed) == drawn
    assert tokens(server, temperature=2, seed=1) != drawn


@pytest.mark.parametrize("fields", [{}, {"seed": -1}])
def test_without_a_seed_each_request_draws_its_own(server, fields):
    assert tokens(server, temperature=2, **fields) != tokens(server, temperature=2, **fields)


@pytest.mark.parametrize("fields", [{"top_k": 1}, {"top_p": 0}, {"min_p": 1}])
def test_a_filter_that_keeps_one_token_is_greedy(server, fields):
    assert tokens(server, temperature=2, **fields) == tokens(server, temperature=0)


def test_logit_bias_forces_and_bans_but_leaves_logprobs_alone(server):
    [best] = entries(server, temperature=0, max_tokens=1)
    [forced] = entries(server, temperature=0, max_tokens=1, logit_bias={"65": 100})
    assert forced["id"] == 65
    assert forced["top_logprobs"] == best["top_logprobs"]
    assert best["id"] not in tokens(server, temperature=0, logit_bias=[[best["id"], False]])


@pytest.mark.parametrize("penalty", ["presence_penalty", "frequency_penalty", "repeat_penalty"])
def test_penalties_see_the_last_n_tokens(server, penalty):
    fields = {"temperature": 0, "logit_bias": {"65": 50}, "max_tokens": 7, penalty: 100}
    for window, places in [(0, range(7)), (2, [0, 3, 6]), (-1, [0])]:
        drawn = tokens(server, repeat_last_n=window, **fields)
        assert [place for place, token in enumerate(drawn) if token == 65] == list(places)


def test_flags_set_the_defaults_and_requests_override_them(server, shoal):
    seeded = shoal.serve("-m", model_path(MODEL), "--temp", 2, "--top-k", 5, "--seed", 3)
    assert tokens(seeded) == tokens(server, temperature=2, top_k=5, seed=3)
    assert tokens(seeded, temperature=0) == tokens(server, temperature=0)


def test_the_models_defaults_hold_where_no_flag_is_given(shoal, tmp_path):
    folder = shutil.copytree(checkpoint_path("qwen3"), tmp_path / "checkpoint")
    advice = {"temperature": 50, "top_k": 1, "top_p": 1, "min_p": 0}
    (folder / "generation_config.json").write_text(json.dumps(advice))
    assert shoal.run("convert", folder, "-o", tmp_path / "advised.gguf").returncode == 0

    advised = shoal.serve("-m", tmp_path / "advised.gguf", "--seed", 3)
    assert tokens(advised) == tokens(advised, temperature=0)
    wild = tokens(advised, **{**advice, "top_k": 0})
    assert wild != tokens(advised, top_k=0, temperature=0.8)
    assert tokens(shoal.serve("-m", tmp_path / "advised.gguf", "--seed", 3, "--top-k", 0)) == wild
