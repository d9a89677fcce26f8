"""All that requests hold is within --request-memory, so a coordinator lives in 1 GiB."""

import json
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tests.e2e.harness import SANITIZED, wait_for
from tests.e2e.heavy_requests import (
    CAP,
    HEAVY,
    fill_queue,
    request_bytes,
    serve_capped,
    status_bytes,
    wait_until_nothing_is_held,
    write_wide_model,
)
from tests.e2e.raw_http import COMPLETIONS, ENDLESS, SCRIPT, SHORT, assert_answers, dial, paused
from tests.models import scripted_model_path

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


def send(server, links, body, path=COMPLETIONS):
    connection = links.enter_context(closing(server.connect()))
    connection.request("POST", path, json.dumps(body))
    return connection


def begin(server, links, body, path=COMPLETIONS):
    return send(server, links, body, path).getresponse()


def claimed(server):
    return server.metrics()["shoal_used_request_memory_bytes"]


def tokens_of(stream):
    *_, last, done = stream.read().decode().split("\n\n")[:-1]
    assert done == "data: [DONE]"
    return json.loads(last.removeprefix("data: "))["usage"]["completion_tokens"]


@pytest.mark.parametrize(("kind", "cap"), [*((kind, "data") for kind in HEAVY), ("stops", "as")])
def test_a_bystander_completes_beside_a_full_queue(shoal, wide_model, kind, cap):
    server, worker = serve_capped(shoal, wide_model, cap)
    with ExitStack() as links, ExitStack() as heavy:
        with paused(worker):
            early = begin(server, links, BYSTANDER)
            wait_for(server.live_requests, "the bystander to be queued")
            refusal = fill_queue(server, heavy, *HEAVY[kind]())
            assert refusal.startswith("HTTP/1.1 429") and "Retry-After: 1" in refusal
            late = begin(server, links, BYSTANDER)
            assert late.status == 200 or "queue_full" in refusal
        assert tokens_of(early) == 20
        assert_peak_below(server, CAP * 3 // 4)
        heavy.close()
        assert late.status != 200 or tokens_of(late) == 20
    wait_until_nothing_is_held(server)


@pytest.mark.parametrize(
    ("fields", "tokens"), [({"stream": True}, 6000), ({}, 6000), ({"logprobs": 5}, 1000)]
)
def test_a_long_answer_completes_beside_a_queue_of_all_sizes(shoal, model, fields, tokens):
    worker = shoal.worker()
    flags = ("-c", 8192, "-np", 1, "--request-memory", "64M")
    server = shoal.serve("-m", model, "--workers", worker.address, *flags)
    with ExitStack() as links:
        with paused(worker):
            body = {**BYSTANDER, "stream": False, "max_tokens": tokens, **fields}
            bystander = send(server, links, body)
            wait_for(server.live_requests, "the bystander to be queued")
            for most in 8000, 2000, 200, 1:
                filler = {**ENDLESS, "max_tokens": most, "logprobs": 100}
                assert fill_queue(server, links, COMPLETIONS, filler).startswith("HTTP/1.1 429")
        reply = bystander.getresponse()
        assert reply.status == 200
        made = (
            tokens_of(reply) if body["stream"] else json.load(reply)["usage"]["completion_tokens"]
        )
        assert made == tokens


def test_many_log_probabilities_are_kept_room_for_though_a_stop_string_may_end_them(shoal, model):
    worker = shoal.worker()
    flags = ("-c", 8192, "-np", 1, "--request-memory", "16M")
    server = shoal.serve("-m", model, "--workers", worker.address, *flags)
    with ExitStack() as links:
        with paused(worker):
            body = {**BYSTANDER, "stream": False, "max_tokens": 4000, "logprobs": 100, "stop": "~~"}
            bystander = send(server, links, body)
            wait_for(server.live_requests, "the bystander to be queued")
            filler = {**ENDLESS, "max_tokens": 1}
            assert fill_queue(server, links, COMPLETIONS, filler).startswith("HTTP/1.1 429")
        assert json.load(bystander.getresponse())["usage"]["completion_tokens"] == 4000


def nested(value, depth):
    return value if depth == 0 else [nested(value, depth - 1)]


def chat(content="A", **fields):
    return "/v1/chat/completions", {"messages": [{"role": "user", "content": content}], **fields}


def tool(parameters):
    return [{"type": "function", "function": {"name": "f", "parameters": parameters}}]


def called_with(arguments):
    call = {"id": "a", "function": {"name": "f", "arguments": arguments}}
    return "/v1/chat/completions", {"messages": [{"role": "assistant", "tool_calls": [call]}]}


def called_in_responses_with(arguments):
    call = {"type": "function_call", "call_id": "a", "name": "f", "arguments": arguments}
    return "/v1/responses", {"input": [call]}


def json_text(item, count):
    return '{"examples":[' + ",".join([item] * count) + "]}"


IN_A_STRING = {
    "arguments": lambda count: called_with(json_text("[]", 30 * count)),
    "responses": lambda count: called_in_responses_with(json_text("[]", 30 * count)),
    "schema text": lambda count: chat(json_schema=json_text('{"":' * 9 + "0" + "}" * 9, count)),
}
HARD_TO_READ = {
    **{kind: lambda make=make: make(190_000) for kind, make in IN_A_STRING.items()},
    "word": lambda: chat("a" * 6_000_000),
    "text": lambda: chat("ab 12 " * 5_000_000),
    "ids": lambda: (COMPLETIONS, {"prompt": [7] * 1_900_000}),
    "objects": lambda: chat(tools=tool({"examples": [{"a": "b"}] * 260_000})),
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


@pytest.mark.parametrize("kind", IN_A_STRING)
def test_json_in_a_string_counts_as_json(small, kind):
    def post(count):
        path, fields = IN_A_STRING[kind](count)
        return small.post(path, {**fields, "max_tokens": 1})

    assert post(1).status == 200
    response = post(3000)
    assert (response.status, response.json["error"]["code"]) == (400, "request_too_large")


def test_a_generous_limit_on_a_short_answer_is_taken(small):
    response = small.post(COMPLETIONS, {**SHORT, "n": 32, "logprobs": 100, "max_tokens": 128_000})
    assert [choice["text"] for choice in response.json["choices"]] == ["Hello there."] * 32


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


def test_a_queued_grammar_claims_about_what_it_holds(shoal):
    worker = shoal.worker()
    model = scripted_model_path(SCRIPT, context=32768)
    server = shoal.serve("-m", model, "--workers", worker.address, "-c", 32768)
    fields = [{"format": "date-time"}, {"pattern": "^[a-z0-9-]{1,64}$"}] * 50
    schema = {"properties": {f"p{n}": {"type": "string", **f} for n, f in enumerate(fields)}}
    path, body = chat(json_schema=schema, stream=True)
    with paused(worker), ExitStack() as links:

        def queue(count):
            assert [begin(server, links, body, path).status for _ in range(count)] == [200] * count
            return claimed(server), status_bytes(server, "VmRSS")

        before, after = queue(4), queue(16)
    claims, resident = (now - then for now, then in zip(after, before, strict=True))
    print(f"{claims // MIB} MiB were claimed, and {resident // MIB} MiB became resident")
    assert SANITIZED or resident / 2 < claims < 2 * resident


def test_unread_tokens_claim_only_their_own_size(shoal, model):
    server = shoal.serve("-m", model)
    letters = 3_000_000  # none makes more than a token, of four bytes in a vector that doubles
    body = {"content": "ab 12 " * (letters // 6), "with_pieces": True}
    with dial(server) as link:
        link.sendall(request_bytes("/tokenize", body))
        assert link.recv(12) == b"HTTP/1.1 200"
        assert letters < claimed(server) < 8 * letters + MIB


@pytest.mark.parametrize(
    ("fields", "passes"),
    [({"json_schema": {"enum": ["a", "b"]}}, 1), ({"stop": HEAVY["stops"]()[1]["stop"]}, 2)],
    ids=["grammar", "large"],
)
def test_choices_do_not_each_wait_through_the_queue(shoal, fields, passes):
    worker = shoal.worker()
    model = scripted_model_path(SCRIPT, context=32768)
    server = shoal.serve("-m", model, "--workers", worker.address, "-c", 32768, "-np", 1)
    with ExitStack() as links:
        with paused(worker):
            begin(server, links, BYSTANDER)
            begin(server, links, {**SHORT, "n": 8, "max_tokens": 3, "stream": True, **fields})
            first = 8 if passes == 1 else 1
            wait_for(lambda: server.live_requests() == 1 + first, "the choices to be queued")
            begin(server, links, {**ENDLESS, "n": 4, "stream": True})
        # The four endless choices now hold up all that was not queued before them.
        rest = 4 + 8 - first
        wait_for(
            lambda: (
                (now := server.cluster())["generated_tokens"] > 100
                and now["running_requests"] + now["waiting_requests"] == rest
            ),
            "the other choices to be queued together",
        )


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
