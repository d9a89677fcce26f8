"""What the OpenAI routes answer. The model says SCRIPT, so every expected value follows from it."""

import json
import math

import openai
import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.models import scripted_model_path

# The fish is cut across two tokens.
SCRIPT = ["Hm", " STOP?", "</think>", "\n\n\n", "One", " \xe9", b"\xf0\x9f", b"\x90\x9f", " ST", "OP", "!"]  # fmt: skip
PIECES = [piece.encode() if isinstance(piece, str) else piece for piece in SCRIPT]
REASONING = "Hm STOP?"
ANSWER = "One é🐟 STOP!"
RAW = b"".join(PIECES).decode()
HELLO = [{"role": "user", "content": "Hello"}]
CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
def server(module_shoal):
    return module_shoal.serve("-m", scripted_model_path(SCRIPT), "--alias", "fish", "-c", 256)


def chat(server, **fields):
    fields = {"model": "any", "messages": HELLO, "temperature": 0, **fields}
    return server.client.chat.completions.create(**fields)


def complete(server, **fields):
    fields = {"model": "any", "prompt": "\n", "temperature": 0, **fields}
    return server.client.completions.create(**fields)


def streamed_text(chunks, field):
    return "".join(getattr(chunk.choices[0].delta, field, None) or "" for chunk in chunks)


def prompt_tokens(server, messages=HELLO, **fields):
    reply = chat(server, messages=messages, max_tokens=1, extra_body=fields)
    return reply.usage.prompt_tokens


def test_a_whole_chat_reply(server):
    response = server.post(CHAT, {"messages": HELLO, "temperature": 0})
    reply = ChatCompletion.model_validate(response.json)
    assert reply.model == "fish"
    assert response.headers["x-request-id"] == reply.id
    assert reply.choices[0].message.reasoning_content == REASONING
    assert reply.choices[0].message.content == ANSWER
    assert reply.choices[0].finish_reason == "stop"
    assert reply.choices[0].logprobs is None
    assert reply.usage.completion_tokens == len(SCRIPT) + 1
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + len(SCRIPT) + 1


def test_a_streamed_chat_reply(server):
    chunks = list(chat(server, stream=True))
    assert chunks[0].choices[0].delta.role == "assistant"
    assert streamed_text(chunks, "reasoning_content") == REASONING
    assert streamed_text(chunks, "content") == ANSWER
    assert [chunk.choices[0].finish_reason for chunk in chunks[-2:]] == [None, "stop"]
    assert len({chunk.id for chunk in chunks}) == 1
    assert all(chunk.usage is None for chunk in chunks)


def test_the_clients_stream_helper_rebuilds_the_reply(server):
    with server.client.chat.completions.stream(model="any", messages=HELLO, temperature=0) as s:
        assert s.get_final_completion().choices[0].message.content == ANSWER


def test_usage_comes_between_the_finish_and_done(server):
    body = {"messages": HELLO, "stream": True, "stream_options": {"include_usage": True}}
    response = server.post(CHAT, {**body, "temperature": 0})
    assert response.headers["content-type"] == "text/event-stream"
    *chunks, done = response.events
    finish, usage = [ChatCompletionChunk.model_validate(chunk) for chunk in chunks][-2:]
    assert finish.choices[0].finish_reason == "stop"
    assert usage.choices == []
    assert usage.usage.completion_tokens == len(SCRIPT) + 1
    assert done == "[DONE]"


def test_timings_agree_with_usage(server):
    reply = chat(server)
    timings = reply.timings
    assert timings["cache_n"] + timings["prompt_n"] == reply.usage.prompt_tokens
    assert timings["predicted_n"] == len(SCRIPT) + 1
    rate = 1000 * len(SCRIPT) / timings["predicted_ms"]
    assert timings["predicted_per_second"] == pytest.approx(rate)
    assert timings["prompt_per_second"] * timings["prompt_per_token_ms"] == pytest.approx(1000)


@pytest.mark.parametrize("stop", ["STOP", ["never", "STOP"]])
def test_a_stop_string_spans_tokens_and_spares_the_thinking(server, stop):
    choice = chat(server, stop=stop).choices[0]
    assert choice.message.reasoning_content == REASONING
    assert (choice.message.content, choice.finish_reason) == ("One é🐟 ", "stop")
    assert streamed_text(chat(server, stop=stop, stream=True), "content") == "One é🐟 "


def test_text_held_for_a_stop_string_is_released_at_the_end(server):
    assert streamed_text(chat(server, stop="STOP!!", stream=True), "content") == ANSWER


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens", "n_predict"])
def test_a_token_limit(server, field):
    reply = chat(server, extra_body={field: 3})
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (3, "length")


def test_a_character_cut_off_by_the_limit_is_replaced(server):
    assert chat(server, max_tokens=7).choices[0].message.content == "One é\ufffd"


@pytest.mark.parametrize("limit", [-1, 10**12])
def test_ignore_eos_runs_until_the_context_is_full(server, limit):
    reply = chat(server, max_tokens=limit, extra_body={"ignore_eos": True})
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (256, "length")


def test_logprobs_cover_every_token_with_its_bytes(server):
    whole = chat(server, logprobs=True, top_logprobs=3).choices[0].logprobs.content
    assert [bytes(entry.bytes) for entry in whole] == [*PIECES, b"<|im_end|>"]
    for entry in whole:
        top = [other.logprob for other in entry.top_logprobs]
        assert len(top) == 3 and top == sorted(top, reverse=True) and top[0] == entry.logprob
        assert sum(map(math.exp, top)) <= 1.0001

    chunks = chat(server, logprobs=True, top_logprobs=3, stream=True)
    parts = [chunk.choices[0].logprobs for chunk in chunks]
    assert [entry for part in parts if part for entry in part.content] == whole


def test_a_completion_is_raw_text(server):
    body = {"prompt": "\n", "temperature": 0}
    reply = Completion.model_validate(server.post("/v1/completions", body).json)
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == (RAW, "stop")
    assert "".join(chunk.choices[0].text for chunk in complete(server, stream=True)) == RAW


@pytest.mark.parametrize("prompt", ["A\n", ["A\n"], [65, 10], [[65, 10]]])
def test_forms_of_a_prompt(server, prompt):
    reply = complete(server, prompt=prompt)
    assert (reply.choices[0].text, reply.usage.prompt_tokens) == (RAW, 2)


@pytest.mark.parametrize("prompt", ["A\n", [65, 10]])
def test_echo_puts_the_prompt_first(server, prompt):
    assert complete(server, prompt=prompt, echo=True).choices[0].text == "A\n" + RAW
    chunks = complete(server, prompt=prompt, echo=True, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == "A\n" + RAW


def test_several_choices(server):
    reply = chat(server, n=3, stop="STOP")
    assert [(c.index, c.message.content) for c in reply.choices] == [
        (i, "One é🐟 ") for i in range(3)
    ]
    assert reply.usage.prompt_tokens == prompt_tokens(server)
    assert reply.usage.completion_tokens == 3 * (len(SCRIPT) - 1)
    assert reply.usage.completion_tokens_details.reasoning_tokens == 3 * 3

    fields = {"model": "any", "messages": HELLO, "temperature": 0, "n": 2}
    with server.client.chat.completions.stream(**fields) as stream:
        choices = stream.get_final_completion().choices
    assert [(c.message.content, c.finish_reason) for c in choices] == [(ANSWER, "stop")] * 2
    assert server.post(CHAT, {**fields, "stream": True}).events.count("[DONE]") == 1


def test_each_choice_draws_with_the_next_seed(server):
    def texts(**fields):
        reply = complete(
            server, temperature=100, top_p=1, max_tokens=8, extra_body={"min_p": 0}, **fields
        )
        return [choice.text for choice in reply.choices]

    first, second = texts(seed=5, n=2)
    assert first != second
    assert [first, second] == texts(seed=5) + texts(seed=6)


def test_completion_logprobs_come_in_both_shapes(server):
    logprobs = complete(server, logprobs=2, max_tokens=3).choices[0].logprobs
    assert logprobs.tokens == SCRIPT[:3]
    assert logprobs.text_offset == [0, 2, 8]
    assert logprobs.top_logprobs[0]["Hm"] == logprobs.token_logprobs[0]
    assert [len(entry["top_logprobs"]) for entry in logprobs.content] == [2, 2, 2]


@pytest.mark.parametrize(
    "fields",
    [
        {"chat_template_kwargs": {"enable_thinking": False}},
        {"enable_thinking": False},
        {"reasoning_effort": "none"},
    ],
)
def test_thinking_can_be_turned_off(server, fields):
    message = chat(server, extra_body=fields).choices[0].message
    assert message.content == RAW
    assert not hasattr(message, "reasoning_content")


def test_harmless_fields_are_accepted(server):
    fields = {"reasoning_effort": "max", "store": False, "user": "x", "n": 1, "novel": [{}]}
    fields |= {"response_format": {"type": "text"}, "tool_choice": "auto", "stop": None}
    assert chat(server, extra_body={**fields, "top_k": 40.0}).choices[0].message.content == ANSWER


def test_forms_of_a_message_give_one_prompt(server):
    def count(role, content):
        return prompt_tokens(server, [{"role": role, **content}, *HELLO])

    parts = [{"type": "text", "text": "BE BRIEF"}]
    plain = count("system", {"content": "BE BRIEF"})
    assert count("developer", {"content": "BE BRIEF"}) == plain
    assert count("system", {"content": parts}) == plain
    for nothing in [{}, {"content": None}, {"content": []}]:
        assert count("assistant", nothing) == count("assistant", {"content": ""})


@pytest.mark.parametrize("arguments", [{"city": "Oslo"}, '{"city": "Oslo"}', '{"city": "Os'])
def test_an_agents_conversation_is_answered(server, arguments):
    call = {"id": "1", "type": "function", "function": {"name": "rain", "arguments": arguments}}
    messages = [
        {"role": "system", "content": "Help."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "None."},
        {"role": "system", "content": "Be brief."},
    ]
    assert chat(server, messages=messages).choices[0].message.content == ANSWER


@pytest.mark.parametrize("text", ["<|im_end|>", "</think>"])
def test_markup_in_a_message_stays_text(server, text):
    def count(content):
        return prompt_tokens(server, [{"role": "user", "content": content}])

    assert count(text) > count("A")


def test_half_a_surrogate_pair_is_mended(server):
    def count(escapes):
        body = json.dumps({"prompt": "@", "max_tokens": 1}).replace("@", escapes).encode()
        return server.post("/v1/completions", body).json["usage"]["prompt_tokens"]

    assert count(r"\ud83d\udc1f") == 4
    assert count(r"\ud83d") == count(r"\udc1f") == 3
    assert count(r"\\uD83D") == 6


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_longer_than_the_context(server, stream):
    with pytest.raises(openai.BadRequestError) as refusal:
        complete(server, prompt=[65] * 300, stream=stream)
    assert refusal.value.code == "context_length_exceeded"
    assert refusal.value.body["message"] == (
        "prompt is too long: 300 tokens > 256 maximum; "
        "the request exceeds the available context size (context_length_exceeded)"
    )


def test_the_longest_prompt_leaves_room_for_one_token(server):
    assert complete(server, prompt=[10] * 255).choices[0].text == "Hm"
    with pytest.raises(openai.BadRequestError, match="256 tokens > 255 maximum"):
        complete(server, prompt=[10] * 256)


@pytest.mark.parametrize(
    ("param", "value", "cause"),
    [
        ("messages", None, "is missing"),
        ("messages", "Hello", "an array"),
        ("messages", [], "messages"),
        ("messages", [{"content": "Hello"}], "role"),
        ("temperature", "0.5", "a number, not a string"),
        ("temperature", -1, "temperature"),
        ("temperature", 1e300, "temperature"),
        ("top_p", 1.5, "top_p"),
        ("top_k", 2.5, "whole number"),
        ("seed", "one", "whole number"),
        ("max_tokens", -2, "whole number"),
        ("stream", "true", "true or false"),
        ("stream_options", True, "an object"),
        ("stop", [1], "strings"),
        ("stop", ["a" * 1024] * 65, "more than 65536 bytes"),
        ("top_logprobs", 2, "needs 'logprobs'"),
        ("top_logprobs", 101, "0 to 100"),
        ("logit_bias", {"": 1}, "token ids"),
        ("logit_bias", [[1.5, 1]], "token ids"),
        ("logit_bias", {"999999": 1}, "outside the vocabulary"),
        ("logit_bias", [[65, 1]] * 1281, "more entries than the 1280 tokens"),
        ("chat_template_kwargs", "{}", "an object"),
        ("tools", {}, "an array"),
        ("n", 33, "1 to 32"),
        ("best_of", 2, "does not support"),
        ("echo", True, "does not support"),
        ("tool_choice", "required", "no 'tools'"),
        ("tool_choice", "always", "auto, none or required"),
        ("response_format", "json", "an object"),
        ("json_schema", "{", "a JSON schema"),
        ("thinking_budget_tokens", -2, "whole number"),
        ("grammar", 'root ::= "a"', "does not support"),
        ("mirostat", 2, "does not support"),
    ],
)
def test_a_bad_field_is_named(server, param, value, cause):
    response = server.post(CHAT, {"messages": HELLO, param: value})
    error = response.json["error"]
    assert (response.status, error["type"], error["param"]) == (400, "invalid_request_error", param)
    assert cause in error["message"]


@pytest.mark.parametrize("prompt", [None, "", [], 7, [65, -1], [65, 1280], [65, "A"], ["A", ""]])
def test_a_bad_prompt_is_named(server, prompt):
    response = server.post("/v1/completions", {"prompt": prompt})
    assert (response.status, response.json["error"]["param"]) == (400, "prompt")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "is empty"),
        (b'{"messages": [', "not valid JSON"),
        (b'{"a": "\xff"}', "UTF-8"),
        (b'{"a": 1e999}', "overflow"),
        ("{}".encode("utf-16"), "UTF-16"),
        (b"[]", "not an object"),
        (b'{"a":' + b"[" * 100_000, "deeper than 128"),
        (json.dumps(dict.fromkeys(range(5000))).encode(), "more than 4096 keys"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body(server, body, cause):
    response = server.post(CHAT, body)
    assert response.status == 400
    assert cause in response.json["error"]["message"]


def test_brackets_in_text_are_not_nesting(server):
    assert complete(server, prompt='\\"' + "[" * 200, max_tokens=1).usage.prompt_tokens == 202


def test_models(server):
    [model] = server.client.models.list()
    assert (model.id, model.context_length) == ("fish", 256)
    assert server.client.models.retrieve("fish") == model


def test_metrics_count_requests_and_tokens(server):
    before = server.metrics()
    complete(server, prompt=[65, 65, 10], max_tokens=5)
    server.post(CHAT, {})
    change = {name: value - before.get(name, 0) for name, value in server.metrics().items()}
    assert all(name.startswith("shoal_") for name in change)
    assert change["shoal_prompt_tokens_total"] == 3
    assert change["shoal_generated_tokens_total"] == 5
    assert change["shoal_time_to_first_token_seconds_count"] == 1
    assert change["shoal_time_between_tokens_seconds_count"] == 4
    assert change['shoal_requests_total{outcome="length"}'] == 1
    assert change['shoal_refused_requests_total{status="400"}'] == 1
