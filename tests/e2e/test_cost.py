"""Cost follows the work done. Each test holds a heavy load against a light one on one server."""

import pytest

from .loads import (
    SLIGHT,
    completion,
    cpu_for_a_shared_prompt,
    cpu_for_a_token,
    link_bytes,
    make_room_for,
    write_slight_model,
)
from .raw_http import COMPLETIONS

TOKENS = 100


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_slight_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module", params=["layers", "tensor"])
def pair(request, module_shoal, model):
    flags = ("--local-workers", 2, "--split", request.param, "--spec-type", "none", "-c", 4096)
    return module_shoal.serve("-m", model, *flags)


@pytest.mark.parametrize(
    ("slots", "requests", "fields"),
    # Beside the first request's pages, the pool has no room for the long prompt.
    [(1, 8000, {}), (8, 400, {"n": 32, "prompt": [66] * 2000})],
    ids=["for a slot", "for pages"],
)
def test_a_long_queue_does_not_make_a_token_dearer(shoal, model, slots, requests, fields):
    worker = shoal.worker()
    flags = ("--workers", worker.address, "--spec-type", "none", "-np", slots, "-c", 2048)
    server = shoal.serve("-m", model, *flags, *make_room_for(requests))
    alone = cpu_for_a_token(server, worker, 0)
    assert cpu_for_a_token(server, worker, requests, **fields) < 3 * alone


def test_requests_that_wait_for_a_shared_prompt_cost_little_more_than_one(shoal, model):
    worker = shoal.worker()
    server = shoal.serve("-m", model, "--workers", worker.address, "-ub", 8, "-c", 20000)
    one = cpu_for_a_shared_prompt(server, worker, [65] * 16000, requests=1)
    assert cpu_for_a_shared_prompt(server, worker, [66] * 16000, requests=60) < 3 * one


def test_a_bias_on_every_token_crosses_each_link_once(pair):
    # The bias on the last token is so strong that each row shows whether it has been applied.
    bias = [[token, 0.5] for token in range(SLIGHT.vocabulary) if token != 81] + [[81, 100]]
    # With a top_k of zero, the partners of a tensor split exchange whole rows for both requests.
    plain, _ = link_bytes(pair, completion(TOKENS, top_k=0))
    biased, text = link_bytes(pair, completion(TOKENS, top_k=0, logit_bias=bias))
    assert text == "Q" * TOKENS
    assert biased - plain < 2 * 8 * len(bias)


def test_a_penalty_window_as_long_as_the_context_crosses_each_link_once(pair):
    fields = {"prompt": [200] * 2000, "top_k": 0, "cache_prompt": False, "presence_penalty": 2}
    short, _ = link_bytes(pair, completion(TOKENS, **fields, repeat_last_n=1))
    whole, _ = link_bytes(pair, completion(TOKENS, **fields, repeat_last_n=-1))
    assert whole - short < 2 * 8 * len(fields["prompt"])


def test_a_penalty_sees_the_prompt_and_every_token_since(pair):
    # Each letter outdoes all that follow it, until it has occurred.
    bias = [[ord("A") + index, 1000 - 3 * index] for index in range(26)]
    fields = {"prompt": [ord(letter) for letter in "CX"], "logit_bias": bias, "temperature": 0}
    body = completion(24, **fields, presence_penalty=100, repeat_last_n=-1)
    text = pair.post(COMPLETIONS, body).json["choices"][0]["text"]
    assert sorted(text) == list("ABDEFGHIJKLMNOPQRSTUVWYZ")
