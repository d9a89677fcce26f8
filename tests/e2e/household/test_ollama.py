"""Ollama's API, through its own Python client."""

import json

import ollama
import pytest

from tests.e2e.agents.puppet import ANSWER, THOUGHT, TOOLS
from tests.e2e.harness import wait_for

from .tiny_bert import POSITIONS, TinyBert

FUNCTIONS = [{"type": "function", "function": tool} for tool in TOOLS[:2]]


@pytest.fixture
def client(server):
    return ollama.Client(server.url, trust_env=False)


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def chat(request, client):
    """Returns the assistant's message, and the reply's last part."""

    def ask(*messages, **fields):
        reply = client.chat("puppet:latest", messages, stream=request.param, **fields)
        parts = list(reply) if request.param else [reply]
        assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
        return ollama.Message(
            role="assistant",
            content="".join(part.message.content for part in parts),
            thinking="".join(part.message.thinking or "" for part in parts),
            tool_calls=[call for part in parts for call in part.message.tool_calls or []],
        ), parts[-1]

    return ask


def user(text):
    return {"role": "user", "content": text}


def test_lists_and_shows(client, server, folder):
    models = {each.model: each for each in client.list().models}
    assert set(models) == {f"{name}:latest" for name in ("cls", "mean", "puppet", "rank")}
    assert len({each.digest for each in models.values()}) == 4
    assert models["mean:latest"].details.family == "bert"
    assert models["mean:latest"].size == (folder / "mean.gguf").stat().st_size
    assert {"completion", "tools", "thinking"} <= set(client.show("puppet").capabilities)
    assert client.show("mean").capabilities == ["embedding"]
    assert client.show("mean").modelinfo["bert.context_length"] == POSITIONS
    assert server.get("/api/version").json["version"][0].isdigit()


def test_chats_with_and_without_thinking(chat):
    message, end = chat(user("Hi"), think=True)
    assert (message.thinking, message.content) == (THOUGHT, ANSWER)
    assert (end.done_reason, end.eval_count) == ("stop", 6)
    message, _ = chat(user("Hi"), think=False)
    assert (message.thinking, message.content) == ("", "No thought.")
    message, end = chat(user("Hi"), options={"num_predict": 4, "num_ctx": 2048})
    assert (message.content, end.done_reason) == ("Hello", "length")


def test_calls_a_tool_and_reads_its_result(chat):
    def calls_in(message):
        return [(call.function.name, call.function.arguments) for call in message.tool_calls]

    history = [user("The weather?")]
    message, _ = chat(*history, tools=FUNCTIONS)
    assert calls_in(message) == [("get_weather", {"city": "Oslo"})]
    history += [message, {"role": "tool", "tool_name": "get_weather", "content": "Snow"}]
    message, _ = chat(*history, tools=FUNCTIONS)
    assert calls_in(message) == [("write", {"path": "log", "text": "snow"})]


def test_holds_to_a_format(chat):
    schema = {"properties": {"fish": {"enum": ["cod"]}}, "required": ["fish"], "type": "object"}
    message, _ = chat(user("Hi"), format=schema | {"additionalProperties": False})
    assert json.loads(message.content) == {"fish": "cod"}
    message, _ = chat(user("Extract"), format="json")
    assert json.loads(message.content) == {"name": "Ada", "age": 36}


def test_generates(client):
    reply = client.generate("puppet", "Hi", system="Be brief.")
    assert (reply.thinking, reply.response) == (THOUGHT, ANSWER)
    parts = client.generate("puppet", "~", raw=True, stream=True)
    assert "".join(part.response for part in parts) == "No thought."
    assert client.generate("puppet", "return ", suffix="}").response == "a + b;"


def test_embeds_and_cuts_a_text_only_if_asked(client):
    full = "x " * (POSITIONS - 2)
    for found, text in zip(client.embed("mean", ["cod", full]).embeddings, ["cod", full]):
        assert found == pytest.approx(TinyBert().embedding(text), abs=2e-3)
    assert len(client.embeddings("mean", "cod").embedding) == 64
    with pytest.raises(ollama.ResponseError, match="is too long"):
        client.embed("mean", full + "y")
    cut = client.embed("mean", full + "y", truncate=True)
    assert cut.embeddings == client.embed("mean", full).embeddings


def test_keep_alive_loads_and_unloads(shoal, folder):
    client = ollama.Client(shoal.serve("--models-dir", folder).url, trust_env=False)
    assert client.ps().models == []
    assert client.generate("puppet", keep_alive=-1).done_reason == "load"
    assert [each.model for each in client.ps().models] == ["puppet:latest"]
    client.embed("mean", "a", keep_alive="200ms")
    assert client.generate("puppet", keep_alive=0).done_reason == "unload"
    wait_for(lambda: not client.ps().models, "both to be unloaded")


def test_files_are_not_managed_over_the_network(client):
    for call in (client.pull, client.delete):
        with pytest.raises(ollama.ResponseError, match="shoal rm.*403"):
            call("mean")
