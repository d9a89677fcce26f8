"""What a server computes again, and that its answers are those of a server that has seen nothing."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.models import model_path

from .conversations import TEMPLATE, Ledger, conversation, interleaved_agents, words
from .disruption import EXACT, Fleet
from .harness import wait_for

SLACK = 16  # tokens that may be computed beyond those after the last shared boundary
TWO_WORKERS = ("--local-workers", 2, "--split", "layers")


def flags(model="tiny-qwen35moe"):
    return ("-m", model_path(model), *EXACT, "--chat-template-file", TEMPLATE)


@pytest.fixture(scope="module")
def server(module_shoal):
    return module_shoal.serve(*flags(), *TWO_WORKERS, "-c", 24576)


@pytest.fixture(scope="module")
def cold(module_shoal):
    return module_shoal.serve(*flags(), "--no-cache-prompt")


def chat(server, body, headers=None):
    fields = {"max_tokens": 3, "ignore_eos": True, "temperature": 0, "logprobs": True}
    response = server.post("/v1/chat/completions", fields | body, headers)
    assert response.status == 200, response.text
    return response.json


def cached(reply):
    count, timings = reply["usage"]["prompt_tokens_details"]["cached_tokens"], reply["timings"]
    assert (timings["cache_n"], timings["prompt_n"]) == (
        count,
        reply["usage"]["prompt_tokens"] - count,
    )
    return count


def assert_as_if_cold(reply, cold, body):
    """An expert or tensor split adds in another order, so the last bits may differ."""
    expected = chat(cold, body)
    assert cached(expected) == 0
    ours, theirs = (each["choices"][0]["logprobs"]["content"] for each in (reply, expected))
    assert [entry["id"] for entry in ours] == [entry["id"] for entry in theirs]
    assert [e["logprob"] for e in ours] == pytest.approx([e["logprob"] for e in theirs], abs=1e-4)


def ledger_of(server):
    return Ledger(lambda path, body: server.post(path, body).json)


def test_a_follow_up_and_a_new_chat_skip_a_long_system_prompt(server, cold):
    system, ledger = words(1000, "long"), ledger_of(server)
    first, *later = *conversation(system, "one", 2), *conversation(system, "other", 1)
    assert chat(server, first)["timings"]["prompt_n"] == ledger.enter(first) > 2000
    for body in later:
        reply = chat(server, body)
        assert reply["timings"]["prompt_n"] <= ledger.enter(body) + SLACK < 200
        assert_as_if_cold(reply, cold, body)


def test_eight_agents_compute_only_what_is_new_for_twenty_turns(server, cold):
    ledger = ledger_of(server)
    bodies = list(interleaved_agents(words(50, "agents"), agents=8, turns=20, size=3))
    for index, body in enumerate(bodies):
        reply = chat(server, body)
        assert reply["timings"]["prompt_n"] <= ledger.enter(body) + SLACK, f"request {index}"
        if index >= len(bodies) - 2:
            assert_as_if_cold(reply, cold, body)


def test_chats_that_come_together_compute_their_system_prompt_once(server, cold):
    bodies = [next(conversation(words(150, "together"), name, 1)) for name in range(4)]
    before = server.metrics()
    with ThreadPoolExecutor(len(bodies)) as pool:
        replies = list(pool.map(lambda body: chat(server, body), bodies))
    counts = sorted(map(cached, replies))
    assert counts[0] == 0 and counts[1] > 300
    assert_as_if_cold(replies[-1], cold, bodies[-1])
    after, hits = server.metrics(), "shoal_cached_prompt_tokens_total"
    assert after[hits] - before[hits] == sum(counts)
    assert after["shoal_cached_context_tokens"] > 300
    assert 0 < after["shoal_used_snapshots"] <= after["shoal_snapshots"]


def test_status_gives_the_hit_rate(shoal):
    server = shoal.serve(*flags())
    for _ in range(2):
        server.post("/completion", {"prompt": [300] * 50, "n_predict": 1})
    assert "served 49% of all prompt tokens" in shoal.run("status", "--url", server.url).stdout


def test_a_request_that_opts_out_takes_and_leaves_nothing(server):
    [body] = conversation(words(30, "private"), "chat", 1)
    hits = [cached(chat(server, body | {"cache_prompt": on})) for on in (False, True, False, True)]
    assert hits[:3] == [0, 0, 0] and hits[3] > 60


def test_a_cancelled_requests_work_is_kept(server):
    prompt = [300 + index % 97 for index in range(200)]
    request = {"prompt": prompt, "ignore_eos": True, "temperature": 0}
    with closing(server.connect()) as connection:
        connection.request("POST", "/completion", json.dumps(request | {"stream": True}))
        with connection.getresponse() as response:
            next(
                line for line in response if b'"content":"' in line and b'"content":""' not in line
            )
    wait_for(lambda: 'shoal_requests_total{outcome="cancelled"}' in server.metrics(), "the end")
    wait_for(lambda: server.live_requests() == 0, "the cancellation")
    assert server.post("/completion", request | {"n_predict": 1}).json["tokens_cached"] == 199


def test_a_request_that_bans_its_own_way_out_costs_the_others_nothing(server):
    request = {"prompt": [301 + index % 89 for index in range(100)], "n_predict": 20}
    doomed = server.post("/completion", request | {"json_schema": {"const": 1}, "ignore_eos": True})
    assert "bans every token" in doomed.text
    assert server.post("/completion", request | {"n_predict": 1}).json["tokens_cached"] == 99


def test_keys_share_nothing(shoal):
    server = shoal.serve(*flags(), "--api-key", "red,blue")
    [body] = conversation(words(30, "secret"), "chat", 1)
    keys = [{"x-api-key": "red"}, {"x-api-key": "blue"}, {"Authorization": "Bearer red"}]
    hits = [cached(chat(server, body, key)) for key in keys]
    assert hits[:2] == [0, 0] and hits[2] > 60


@pytest.mark.parametrize("model", ["tiny-qwen35moe", "tiny-qwen3"])
def test_answers_are_unchanged_by_eviction(shoal, model):
    server = shoal.serve(*flags(model), *TWO_WORKERS, "-c", 512, "-np", 1, "-ctxcp", 4)
    cold, ledger = shoal.serve(*flags(model), "--no-cache-prompt"), ledger_of(server)
    hits = misses = 0
    for body in interleaved_agents(words(10, "tight"), agents=4, turns=3, size=4):
        reply = chat(server, body)
        assert_as_if_cold(reply, cold, body)
        hits += cached(reply) > 0
        misses += reply["timings"]["prompt_n"] > ledger.enter(body) + SLACK
    assert hits > 0 and misses > 0


@pytest.mark.parametrize("split", ["layers", "experts", "tensor"])
def test_answers_are_unchanged_by_a_workers_death(shoal, cold, split):
    fleet = Fleet(shoal, 2, *flags(), "-c", 1024, "--split", split, "--grace-period", 0)
    hits = []
    for turn, body in enumerate(conversation(words(30, "mortal"), "chat", 4, size=4)):
        if turn == 2:
            fleet.signal(1, signal.SIGKILL)
            wait_for(lambda: fleet.server.cluster()["recoveries"] == 1, "a new plan")
        reply = chat(fleet.server, body)
        assert_as_if_cold(reply, cold, body)
        hits.append(cached(reply) > 60)
    assert hits == [False, True, False, True]
