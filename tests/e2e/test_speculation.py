"""Drafts change nothing in an answer. test_faults.py has them through a worker's death."""

import json
import math
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gguf import GGUFReader

from tests.models import model_path
from tests.models.oracle.mtp import Model

from .disruption import EXACT

# The planner would find few drafts worth their cost in so small a model.
DRAFTERS = {
    "ngram-mod": ("--spec-ngram-size-n", 1, "--draft-min", 8, "--draft-max", 8),
    "draft-mtp": ("--draft-min", 3, "--spec-draft-n-max", 3),
    "auto": ("--spec-ngram-size-n", 1, "--draft-min", 5),
}
SETUPS = [(drafter, split) for drafter in DRAFTERS for split in ("layers", "experts", "tensor")]


def only(*tokens):
    return {"logit_bias": [[token, 100] for token in tokens]}


LETTERS = {"type": "array", "items": {"enum": ["ab", "ac"]}, "minItems": 12}
REQUESTS = {
    **{f"short {token}": {"prompt": [token], "max_tokens": 3} for token in range(300, 312)},
    "free": {"prompt": list(range(300, 340)), "max_tokens": 70},
    "one token": {"prompt": [400] * 30, "max_tokens": 40, **only(400)},
    "no echo": {"prompt": [500, 7, 501, 7, 502], "max_tokens": 4, "frequency_penalty": 20}
    | only(500, 501, 502),
    "penalties": {"prompt": [600], "max_tokens": 40, "frequency_penalty": 9, "repeat_last_n": 3}
    | only(*range(600, 605)),
    "penalties, free": {"prompt": [601], "max_tokens": 40, "presence_penalty": 1},
    "sampled": {"prompt": [602], "max_tokens": 40, "temperature": 0.7, "seed": 5},
    "constrained": {"prompt": "[", "max_tokens": 40, "json_schema": LETTERS, "ignore_eos": False},
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its layers add little to a token's embedding, which its MTP head starts from. So the head is
    often right, and the model often repeats itself."""
    path = shutil.copy(model_path("tiny-qwen35moe"), tmp_path_factory.mktemp("model"))
    tensors = {t.name.removesuffix(".weight"): t.data for t in GGUFReader(path, "r+").tensors}
    for name, values in tensors.items():
        if name.endswith(("attn_output", "ssm_out", "ffn_down_exps", "ffn_down_shexp")):
            values *= 0.05
        elif name.endswith("eh_proj"):
            values[:] = np.eye(*values.shape)
        elif name.endswith("enorm"):
            values[:] = 1
        elif name.endswith("shared_head_norm"):
            values[:] = tensors["output_norm"]
    return ("-m", path, *EXACT, "-c", 2048)


@pytest.fixture(scope="module")
def plain(module_shoal, model):
    return module_shoal.serve(*model, "--spec-type", "none")


@pytest.fixture(scope="module")
def speculating(module_shoal, model):
    started = {}

    def server_of(drafter, split):
        if (drafter, split) not in started:
            flags = ("--local-workers", 2, "--split", split, "--spec-type", drafter)
            started[drafter, split] = module_shoal.serve(*model, *flags, *DRAFTERS[drafter])
        return started[drafter, split]

    return server_of


def complete(server, request):
    body = {"temperature": 0, "ignore_eos": True, "logprobs": 2} | request
    response = server.post("/v1/completions", body)
    assert response.status == 200, response.text
    return response.json


def column(choice, key):
    return [entry[key] for entry in choice["logprobs"]["content"]]


@pytest.fixture(scope="module")
def expected(plain):
    replies = {name: complete(plain, request) for name, request in REQUESTS.items()}
    assert all(reply["timings"]["draft_n"] == 0 for reply in replies.values())
    return {name: reply["choices"][0] for name, reply in replies.items()}


@pytest.mark.parametrize(("drafter", "split"), SETUPS)
def test_answers_are_the_same_whatever_becomes_of_the_drafts(speculating, expected, drafter, split):
    server = speculating(drafter, split)
    before = server.metrics()
    # Alone, a draft goes in pieces. Together, requests share steps and find their prompts cached.
    alone = [complete(server, request) for request in REQUESTS.values()]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda request: complete(server, request), REQUESTS.values()))

    # The other splits add in another order.
    tolerance = 0 if split == "layers" else 1e-4
    for name, reply in zip([*REQUESTS] * 2, alone + together):
        ours, theirs = reply["choices"][0], expected[name]
        assert column(ours, "id") == column(theirs, "id"), name
        assert column(ours, "logprob") == pytest.approx(column(theirs, "logprob"), abs=tolerance)

    counts = [(r["timings"]["draft_n_accepted"], r["timings"]["draft_n"]) for r in alone + together]
    shares = {accepted / drafted for accepted, drafted in counts if drafted}
    assert {0, 1} < shares, "drafts were rejected, accepted, and partly accepted"
    after = server.metrics()
    totals = "shoal_accepted_draft_tokens_total", "shoal_draft_tokens_total"
    assert [after[name] - before[name] for name in totals] == list(map(sum, zip(*counts)))
    if drafter == "ngram-mod":
        accepted = {name: count for name, (count, _) in zip(REQUESTS, counts)}
        assert accepted["penalties"] > 0 and accepted["constrained"] > 0


@pytest.mark.parametrize("drafter", DRAFTERS)
def test_a_quantized_cache_gives_the_same_with_drafts_and_a_reused_prompt(shoal, model, drafter):
    flags = (*model[:2], "-c", 2048, "-ctk", "q8_0", "-ctv", "q4_0")
    # The answer soon repeats itself, but never has the 7s that the prompt suggests.
    request = REQUESTS["penalties"] | {
        "prompt": [600, 7, 601, 7, 602, 7, 603, 7, 604, 7, *range(300, 340)]
    }
    expected = complete(shoal.serve(*flags, "--spec-type", "none"), request)["choices"][0]
    server = shoal.serve(*flags, "--spec-type", drafter, *DRAFTERS[drafter])
    for is_cached in False, True:
        reply = complete(server, request)
        assert column(reply["choices"][0], "logprob") == column(expected, "logprob")
        assert 0 < reply["timings"]["draft_n_accepted"] < reply["timings"]["draft_n"]
        assert (reply["timings"]["cache_n"] > 0) == is_cached


@pytest.fixture(scope="module")
def head_with_tables(tmp_path_factory):
    """Its layers add little, so each token leads to one other. The head's embedding has each row
    reversed, which only the head's output matrix undoes; and that never names an odd token."""
    path = shutil.copy(model_path("tiny-mtp-tables"), tmp_path_factory.mktemp("tables"))
    tensors = {t.name.removesuffix(".weight"): t.data for t in GGUFReader(path, "r+").tensors}
    for name, values in tensors.items():
        if name.endswith(("attn_output", "ssm_out", "ffn_down_exps", "ffn_down_shexp")):
            values *= 0.01
    head = {name.removeprefix("blk.8.nextn."): values for name, values in tensors.items()}
    head["eh_proj"][:] = np.eye(*head["eh_proj"].shape)
    head["enorm"][:] = 1
    head["embed_tokens"][:] = tensors["token_embd"][:, ::-1]
    head["shared_head_norm"][:] = tensors["output_norm"][::-1]
    head["shared_head_head"][:] = tensors["output"][:, ::-1]
    head["shared_head_head"][1::2] = 0
    return path


@pytest.mark.parametrize("split", ["layers", "experts", "tensor"])
def test_a_head_drafts_from_its_own_tables(shoal, head_with_tables, split):
    flags = ("--local-workers", 2, "--split", split, "--spec-type", "draft-mtp")
    server = shoal.serve("-m", head_with_tables, *EXACT, *flags, "--draft-min", 1, "--draft-max", 1)
    oracle, accepted, expected = Model(head_with_tables), [], []
    for first in range(300, 316):
        reply = complete(server, {"prompt": [first, first + 20], "max_tokens": 3})
        seen, (drawn, following, _) = [first, first + 20], column(reply["choices"][0], "id")
        before = np.pad(oracle.states(seen), ((1, 0), (0, 0)))
        guess = np.argmax(oracle.head_output @ oracle.head_states([*seen, drawn], before)[-1])
        expected.append(int(guess == following))
        accepted.append(reply["timings"]["draft_n_accepted"])
    assert accepted == expected and set(expected) == {0, 1}


@pytest.mark.parametrize("split", ["layers", "experts", "tensor"])
@pytest.mark.parametrize("drafter", ["none", "draft-mtp"])
def test_a_heads_own_tables_are_planned_for_when_it_drafts(shoal, split, drafter):
    def weights(preset):
        flags = ("--node", "count=2,memory=1G,bandwidth=20G", "--split", split, "--json")
        plan = json.loads(
            shoal.run("plan", "-m", model_path(preset), *flags, "--spec-type", drafter).stdout
        )
        assert plan["spec_type"] == drafter
        return sum(worker["planned_bytes"]["weights"] for worker in plan["workers"]), len(
            plan["stages"]
        )

    (with_tables, stages), (without, _) = weights("tiny-mtp-tables"), weights("tiny-qwen35moe")
    # A last stage that is not the first no longer needs the model's embedding.
    tables = 0 if drafter == "none" else 2 if stages == 1 else 1
    assert with_tables - without == tables * 1024 * 128 * 4


def chances(plain, prompt, length, temperature, lean=0.0):
    """Of each answer that `top_k: 2` allows, from the model's log-probabilities and no sampler.

    `lean` is how often a faulty verifier takes the likelier token where it should not."""
    if length == 0:
        return {(): 1.0}
    [choice] = complete(plain, {"prompt": prompt, "max_tokens": 1})["choices"]
    [[first, second]] = column(choice, "top_logprobs")
    rest = (1 - lean) / (1 + math.exp((first["logprob"] - second["logprob"]) / temperature))
    return {
        (token, *tail): chance * later
        for token, chance in [(first["id"], 1 - rest), (second["id"], rest)]
        for tail, later in chances(plain, [*prompt, token], length - 1, temperature, lean).items()
    }


def fits(counts, distribution):
    """Pearson's test at the 0.1% level, with Wilson and Hilferty's quantile."""
    expected = {answer: chance * counts.total() for answer, chance in distribution.items()}
    assert set(counts) <= set(expected) and min(expected.values()) > 5
    statistic = sum((counts[answer] - mean) ** 2 / mean for answer, mean in expected.items())
    freedom = len(expected) - 1
    return statistic < freedom * (1 - 2 / (9 * freedom) + 3.09 * math.sqrt(2 / (9 * freedom))) ** 3


@pytest.mark.parametrize("drafter", DRAFTERS)
def test_samples_follow_the_models_distribution(speculating, plain, drafter):
    length, temperature = 4, 4
    [likeliest] = complete(plain, {"prompt": [700], "max_tokens": length})["choices"]
    prompt = [700, *column(likeliest, "id"), 700]
    request = {"prompt": prompt, "max_tokens": length, "temperature": temperature, "n": 32}
    request |= {"top_k": 2, "top_p": 1, "min_p": 0}
    server = speculating(drafter, "layers")
    replies = [complete(server, request | {"seed": seed}) for seed in range(0, 1024, 32)]

    accepted, drafted = (
        sum(reply["timings"][key] for reply in replies) for key in ("draft_n_accepted", "draft_n")
    )
    assert accepted > 200 and drafted - accepted > 200
    counts = Counter(tuple(column(each, "id")) for reply in replies for each in reply["choices"])
    assert fits(counts, chances(plain, prompt, length, temperature))
    assert not fits(counts, chances(plain, prompt, length, temperature, lean=0.15))
