"""What particular SDKs and agents rely on."""

import re

import anthropic
import openai
import pydantic
import pytest
from anthropic.types import Message, RawMessageStreamEvent
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent

from tests.e2e.harness import ROOT

from .clients import PATHS, anthropic_client, body_for, user
from .puppet import ANSWER, THOUGHT, TOOLS, WRITE, puppet_path, tool


class Person(pydantic.BaseModel):
    name: str
    age: int


ADA = Person(name="Ada", age=36)
EXTRACT = [user("Extract the person.")]


def test_each_sdk_parses_structured_output(server):
    client = server.client
    chat = client.chat.completions.parse(model="any", messages=EXTRACT, response_format=Person)
    assert chat.choices[0].message.parsed == ADA
    assert (
        client.responses.parse(model="any", input=EXTRACT, text_format=Person).output_parsed == ADA
    )
    with client.responses.stream(model="any", input=EXTRACT, text_format=Person) as stream:
        assert stream.get_final_response().output_parsed == ADA
    fields = {"model": "any", "max_tokens": 99, "messages": EXTRACT, "output_format": Person}
    assert anthropic_client(server).messages.parse(**fields).parsed_output == ADA


def test_json_object_mode(server):
    fields = {"messages": [user("Hi")], "response_format": {"type": "json_object"}}
    # Left alone the model says "Hello there."; the bias only makes the object a short one.
    reply = server.post(PATHS["chat"], {**fields, "logit_bias": {ord("}"): 5}}).json
    assert "".join(reply["choices"][0]["message"]["content"].split()) == "{}"


@pytest.mark.parametrize(
    ("api", "whole", "event", "spell_tool"),
    [
        (
            "chat",
            ChatCompletion,
            ChatCompletionChunk,
            lambda t: {"type": "function", "function": t},
        ),
        ("responses", Response, ResponseStreamEvent, lambda t: {"type": "function", **t}),
        (
            "messages",
            Message,
            RawMessageStreamEvent,
            lambda t: {**t, "input_schema": t["parameters"]},
        ),
    ],
)
@pytest.mark.parametrize("limit", [6, 99])
def test_replies_fit_the_sdks_own_types(server, api, whole, event, spell_tool, limit):
    body = body_for(api, [user("Snow")], tools=[spell_tool(WRITE)], max_tokens=limit)
    whole.model_validate(server.post(PATHS[api], body).json)
    response = server.post(PATHS[api], {**body, "stream": True})
    events = [data for data in response.events if data != "[DONE]"]
    if api != "chat":
        assert re.findall(r"(?m)^event: (.*)", response.text) == [data["type"] for data in events]
    events = [data for data in events if data.get("type") not in ("ping", "keepalive")]
    adapter = pydantic.TypeAdapter(event)
    for data in events:
        adapter.validate_python(data)
    if api == "responses":
        assert [data["sequence_number"] for data in events] == list(range(len(events)))


def test_typed_errors(shoal):
    server = shoal.serve("-m", puppet_path("xml"), "--api-key", "red", "-c", 256)
    hello = {"model": "any", "max_tokens": 9, "messages": [user("Hi")]}
    claude, gpt = anthropic_client(server, "red"), server.client.with_options(api_key="red")
    for error, kind, request in [
        (anthropic.AuthenticationError, "authentication_error", lambda: anthropic_client(server).messages.create(**hello)),
        (anthropic.BadRequestError, "invalid_request_error", lambda: claude.messages.create(**{**hello, "messages": []})),
        (anthropic.NotFoundError, "not_found_error", lambda: claude.messages.batches.list()),
        (anthropic.RequestTooLargeError, "request_too_large", lambda: claude.messages.create(**hello, system=" " * (33 << 20))),
    ]:  # fmt: skip
        with pytest.raises(error) as refusal:
            request()
        assert (refusal.value.body["type"], refusal.value.body["error"]["type"]) == ("error", kind)
    with pytest.raises(openai.AuthenticationError):
        server.client.responses.create(model="any", input="Hi")
    with pytest.raises(openai.NotFoundError):
        gpt.responses.retrieve("resp_1")
    with pytest.raises(openai.BadRequestError) as refusal:
        gpt.responses.create(model="any", input="Hi", previous_response_id="resp_1")
    assert (refusal.value.param, refusal.value.code) == (
        "previous_response_id",
        "unsupported_value",
    )

    bearer = anthropic.Anthropic(base_url=server.url, auth_token="red", max_retries=0)
    assert bearer.messages.create(**hello).content[0].text == "No thought."
    assert server.request("HEAD", "/").status == 200


def test_streams_that_fail_say_so_in_their_own_shape(shoal):
    server = shoal.serve("-m", puppet_path("xml"))
    endless = {"model": "any", "stream": True, "extra_body": {"ignore_eos": True}}
    claude = anthropic_client(server).messages.create(
        messages=[user("Hi")], max_tokens=10**6, **endless
    )
    gpt = server.client.responses.create(input="Hi", **endless)
    server.stop()
    with pytest.raises(anthropic.APIStatusError, match="stopping.*overloaded_error"):
        list(claude)
    failed = list(gpt)[-1]
    assert (failed.type, failed.response.error.code) == ("response.failed", "server_error")


def test_claude_code(server):
    def fields(stamp):
        line = f"x-anthropic-billing-header: cc_version=2.1.9; cc_entrypoint=cli; cch={stamp};"
        blocks = [line, "You are an agent."] if stamp else ["You are an agent."]
        system = [
            {"type": "text", "text": t, "cache_control": {"type": "ephemeral"}} for t in blocks
        ]
        tools = [
            {"name": "get_weather", "input_schema": TOOLS[0]["parameters"]},
            {"name": "web_search", "type": "web_search_20250305"},
        ]
        return {"model": "claude", "system": system, "tools": tools, "messages": [user("weather")]}

    api = anthropic_client(server).beta.messages
    [count] = {api.count_tokens(**fields(stamp)).input_tokens for stamp in ["a1b2c", "0", ""]}
    with api.stream(**fields("fffff"), max_tokens=32000, thinking={"type": "adaptive"}) as stream:
        message = stream.get_final_message()
    thinking, call = message.content
    assert (thinking.thinking, call.name, call.input) == (THOUGHT, "get_weather", {"city": "Oslo"})
    assert thinking.signature and call.id.startswith("toolu_")
    # The server is shared, so an earlier test may have left a part of this prompt in its cache.
    read = message.usage.input_tokens + message.usage.cache_read_input_tokens
    assert (read, message.stop_reason) == (count, "tool_use")


def test_anthropics_stop_sequence_and_prefill(server):
    create = anthropic_client(server).messages.create
    stopped = create(model="any", max_tokens=99, messages=[user("stop")], stop_sequences=["END"])
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", "END")
    # The script goes on from the last token, so only a prompt that ends in the prefill gives this.
    begun = [user("Hi"), {"role": "assistant", "content": "Well ~"}]
    for thinking in {"type": "adaptive"}, {"type": "disabled"}:
        [block] = create(model="any", max_tokens=99, messages=begun, thinking=thinking).content
        assert block.text == "No thought."


def test_codex(server):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    read = {"type": "function", "strict": False, **tool("read", path={"type": "string"})}
    tools = [
        {"type": "custom", "name": "apply_patch", "description": "Edits.", "format": grammar},
        {"type": "namespace", "name": "files", "description": "Files.", "tools": [read]},
        {"type": "web_search"},
    ]

    def items(history):
        fields = {
            "include": ["reasoning.encrypted_content"],
            "prompt_cache_key": "1",
            "store": False,
        }
        events = list(
            server.client.responses.create(
                model="any", instructions="Work.", input=history, tools=tools, stream=True, **fields
            )
        )
        assert events[-1].type == "response.completed"
        return [e.item.to_dict() for e in events if e.type == "response.output_item.done"]

    history = [{"type": "message", **user([{"type": "input_text", "text": "patch"}])}]
    [patch] = items(history)
    assert (patch["type"], patch["name"]) == ("custom_tool_call", "apply_patch")
    assert patch["input"] == '*** Begin\n+"a"'
    history += [patch, {"type": "custom_tool_call_output", "call_id": patch["call_id"], "output": "namespace"}]  # fmt: skip
    [call] = items(history)
    assert (call["type"], call["namespace"], call["name"]) == ("function_call", "files", "read")
    history += [call, {"type": "function_call_output", "call_id": call["call_id"], "output": "A"}]
    assert [item["content"][0]["text"] for item in items(history)] == [THOUGHT, ANSWER]


@pytest.mark.parametrize("name", ["reasoning_content", "reasoning"])
def test_pi(server, name):
    messages = [{"role": "developer", "content": "Work."}, user("Hi")]
    messages += [{"role": "assistant", "content": "A", name: "Pondered."}, user("More")]
    body = {"messages": messages, "store": False, "max_completion_tokens": 16384}
    body |= {"reasoning_effort": "medium", "chat_template_kwargs": {"enable_thinking": True}}
    assert "<think>\nPondered." in server.post("/apply-template", body).json["prompt"]
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    *_, finish, usage, done = server.post(PATHS["chat"], body).events
    assert (finish["choices"][0]["finish_reason"], usage["choices"], done) == ("stop", [], "[DONE]")
    assert usage["usage"]["prompt_tokens_details"]["cached_tokens"] == usage["timings"]["cache_n"]


@pytest.mark.parametrize("form", ["xml", "json"])
def test_openclaw(puppets, form):
    server = puppets[form]
    assert server.get("/health").json == {"status": "ok"}
    assert server.get("/models").json["data"][0]["id"] == "puppet"
    props = server.get("/props?model=puppet").json
    assert props["default_generation_settings"]["n_ctx"] == 65536
    assert props["modalities"]["vision"] is False
    assert props["chat_template_caps"]["supports_tool_calls"] is True

    many = [*TOOLS, *(tool(f"tool_{number}", x={"type": "string"}) for number in range(27))]
    fields = {"tools": [{"type": "function", "function": each} for each in many]}
    fields["response_format"] = {"type": "json_object", "schema": Person.model_json_schema()}
    create = server.client.chat.completions.create
    answer = create(model="any", messages=EXTRACT, **fields).choices[0].message
    assert Person.model_validate_json(answer.content) == ADA
    call = create(model="any", messages=[user("weather")], **fields).choices[0].message
    assert call.tool_calls[0].function.name == "get_weather"


def test_hermes(server):
    for path in ["/api/v1/models", "/version", "/v1/props"]:
        assert server.get(path).status == 404
    # It takes a server that has /api/tags for Ollama, and then asks this for the context.
    shown = server.post("/api/show", {"name": "any"}).json
    assert shown["model_info"]["qwen35.context_length"] == 65536
    assert server.get("/v1/models").json["data"][0]["context_length"] == 65536


def snippets():
    for page in "api.md", "agents.md":
        text = (ROOT / "docs" / page).read_text()
        for number, code in enumerate(re.findall(r"(?s)```python\n(.*?)```", text)):
            yield pytest.param(code, id=f"{page}-{number}")


@pytest.mark.parametrize("code", list(snippets()))
def test_a_snippet_of_the_manual(server, code, capsys):
    exec(code.replace("http://127.0.0.1:8080", server.url), {"__name__": "snippet"})
    printed = capsys.readouterr().out
    if "get_weather" in code:
        assert "Oslo" in printed
    assert (
        "Ada" if "Extract" in code else "No thought." if "anthropic" in code else ANSWER
    ) in printed


def test_each_api_reports_the_tokens_that_a_tools_result_found_cached(client, way):
    # The servers are shared, so each conversation begins in its own way.
    call = client.ask(f"{way}: how is the weather?", tools=TOOLS)
    answer = client.give_result(call.ids[0], "Rain", tools=TOOLS)
    assert call.cached_tokens < call.prompt_tokens - 16 < answer.cached_tokens
    assert answer.cached_tokens < answer.prompt_tokens
