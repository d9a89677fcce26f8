"""All that requests hold is within --request-memory, so a coordinator lives in 1 GiB."""

import json
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tests.models import scripted_model_path

from .harness import SANITIZED, wait_for
from .heavy_requests import (
    CAP,
    HEAVY,
    fill_queue,
    serve_capped,
    status_bytes,
    wait_until_nothing_is_held,
    write_wide_model,
)
from .raw_http import COMPLETIONS, ENDLESS, SCRIPT, assert_answers, paused

MIB = 1 << 20
BYSTANDER = {"prompt": "B", "max_tokens": 20, "ignore_eos": True, "stream": True}
BYSTANDER["stream_options"] = {"include_usage": True}


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return write_wide_model(tmp_path_factory.mktemp("wide"))


@pytest.fixture(scope="module")
def model():
    return scripted_model_path(SCRIPT)


def assert_peak_below(server, limit):
    peak = status_bytes(server, "VmHWM")
    print(f"the peak was {peak // MIB} MiB")
    assert SANITIZED or peak < limit


def begin(server, links, body):
    connection = links.enter_context(closing(server.connect()))
    connection.request("POST", COMPLETIONS, json.dumps(body))
    return connection.getresponse()


def tokens_of(stream):
    *_, last, done = stream.read().decode().split("\n\n")[:-1]
    assert done == "data: [DONE]"
    return json.loads(last.removeprefix("data: "))["usage"]["completion_tokens"]


@pytest.mark.parametrize(("kind", "cap"), [*((kind, "data") for kind in HEAVY), ("stops", "as")])
def test_a_bystander_completes_beside_a_full_queue(shoal, wide_model, kind, cap):
    server, worker = serve_capped(shoal, wide_model, cap)
    with ExitStack() as links:
        with paused(worker):
            early = begin(server, links, BYSTANDER)
            wait_for(server.live_requests, "the bystander to be queued")
            refusal = fill_queue(server, links, kind)
            assert refusal.startswith("HTTP/1.1 429") and "Retry-After: 1" in refusal
            # With no max_tokens, it might come to fill the whole context.
            late = begin(server, links, {"prompt": "C", "stream": True})
            assert late.status == 200 or "queue_full" in refusal
        assert tokens_of(early) == 20
        assert_peak_below(server, CAP * 3 // 4)
    wait_until_nothing_is_held(server)


def nested(value, depth):
    return value if depth == 0 else [nested(value, depth - 1)]


def chat(content="A", **fields):
    return "/v1/chat/completions", {"messages": [{"role": "user", "content": content}], **fields}


def tool(parameters):
    return [{"type": "function", "function": {"name": "f", "parameters": parameters}}]


HARD_TO_READ = {
    "word": lambda: chat("a" * 6_000_000),
    "text": lambda: chat("ab 12 " * 5_000_000),
    "ids": lambda: (COMPLETIONS, {"prompt": [7] * 1_999_000}),
    "objects": lambda: chat(tools=tool({"examples": [{"a": "b"}] * 300_000})),
    "depth": lambda: chat(tools=tool({"examples": nested([0] * 200_000, 100)})),
    "schema": lambda: chat(json_schema={"enum": [f"{n:05}" * 4 for n in range(40_000)]}),
}


@pytest.mark.parametrize("kind", HARD_TO_READ)
def test_reading_many_large_requests_at_once(shoal, wide_model, kind):
    server, _ = serve_capped(shoal, wide_model)
    path, fields = HARD_TO_READ[kind]()
    body = json.dumps({**fields, "max_tokens": 1}).encode()
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: server.post(path, body), range(6)))
    answers.append(server.post(path, body))
    assert {answer.status for answer in answers} <= {200, 400, 429}
    assert answers[-1].status != 429
    assert_peak_below(server, CAP * 3 // 4)
    wait_until_nothing_is_held(server)


def test_a_huge_reply_is_never_held_whole(shoal, model):
    server = shoal.serve("-m", model, "--workers", shoal.worker().address, "-np", 8)
    before = status_bytes(server, "VmHWM")
    chat_path, fields = chat(n=32, max_tokens=700, logprobs=True, top_logprobs=100, ignore_eos=True)
    text = server.post(chat_path, fields).text
    assert text.count('"logprob"') == 32 * 700 * 101
    assert text.endswith("}]}")
    assert_peak_below(server, before + len(text) // 3)


def test_a_reply_in_parts_is_what_its_stream_adds_up_to(shoal, model):
    server = shoal.serve("-m", model)
    body = {**ENDLESS, "n": 3, "max_tokens": 50, "logprobs": 20, "seed": 1}
    whole = server.post(COMPLETIONS, body)
    assert whole.headers["transfer-encoding"] == "chunked"
    chunks = [
        e["choices"][0] for e in server.post(COMPLETIONS, {**body, "stream": True}).events[:-1]
    ]
    assert [choice["index"] for choice in whole.json["choices"]] == [0, 1, 2]
    for choice in whole.json["choices"]:
        parts = [c["logprobs"] for c in chunks if c["index"] == choice["index"] and c["logprobs"]]
        assert choice["logprobs"] == {
            name: [item for part in parts for item in part[name]] for name in parts[0]
        }


@pytest.fixture(scope="module")
def small(module_shoal, model):
    return module_shoal.serve("-m", model, "--request-memory", "16M", "-np", 8)


def test_what_can_never_fit_is_refused_before_it_starts(small):
    generated = small.cluster()["generated_tokens"]
    response = small.post(COMPLETIONS, HEAVY["logprobs"]()[1])
    assert (response.status, response.json["error"]["code"]) == (400, "request_too_large")
    assert "--request-memory (16 MiB)" in response.json["error"]["message"]
    assert small.cluster()["generated_tokens"] == generated


def test_a_reply_with_no_bound_fails_alone_when_it_outgrows_the_limit(small):
    assert small.post(COMPLETIONS, {"prompt": "\n", "n": 32, "logprobs": 100}).status == 200
    response = small.post(COMPLETIONS, {**ENDLESS, "n": 32, "logprobs": 100})
    assert "--request-memory" in response.json["error"]["message"]
    assert_answers(small)
    wait_until_nothing_is_held(small)


def test_one_client_that_does_not_read_is_counted_too(small):
    with ExitStack() as links:
        begin(small, links, HEAVY["unread"]()[1])
        small.wait_for_log("dropping a client")
        wait_until_nothing_is_held(small)
    assert_answers(small)


def test_choices_take_turns_if_they_do_not_fit_together(small):
    """Each has a table of 0.6 MB for its stop strings."""
    choices = small.post(COMPLETIONS, {**HEAVY["stops"]()[1], "max_tokens": 3}).json["choices"]
    assert [choice["finish_reason"] for choice in choices] == ["length"] * 32


@pytest.mark.skipif(SANITIZED, reason="a sanitizer aborts when it cannot allocate")
@pytest.mark.parametrize("kind", ["word", "ids", "objects"])
def test_failing_to_allocate_fails_one_request(shoal, model, kind):
    server = shoal.serve("-m", model, "--workers", shoal.worker().address)
    assert_answers(server)
    room = status_bytes(server, "VmData") + 40 * MIB
    resource.prlimit(server.pid, resource.RLIMIT_DATA, (room, room))
    response = server.post(*HARD_TO_READ[kind]())
    assert (response.status, response.json["error"]["code"]) == (503, "out_of_memory")
    assert_answers(server)
