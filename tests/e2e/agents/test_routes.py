"""llama-server's own routes, and the OpenAPI description."""

import jsonschema
import openapi_spec_validator
import pytest

from tests.e2e.household.tiny_bert import TinyBert

from .clients import user
from .puppet import ANSWER, THOUGHT, puppet_path

GAP = {"input_prefix": "return ", "input_suffix": "\n}"}


def test_tokenize_and_detokenize(server):
    def tokenize(content, **fields):
        return server.post("/tokenize", {"content": content, **fields}).json["tokens"]

    assert tokenize("") == []
    assert tokenize("Aé", add_special=True) == [65, 0xC3, 0xA9]
    pieces = tokenize("A<|im_end|>é", with_pieces=True)
    assert [entry["piece"] for entry in pieces] == ["A", "<|im_end|>", [0xC3], [0xA9]]
    text = "<|im_start|>two  words\n\n🐟"
    assert server.post("/detokenize", {"tokens": tokenize(text)}).json == {"content": text}
    assert server.post("/detokenize", {"tokens": [65, 0xC3]}).json == {"content": "A\ufffd"}


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        ("/tokenize", {"prompt": "A"}, "content"),
        ("/detokenize", {"tokens": [65, 1280]}, "tokens"),
        ("/detokenize", {"tokens": "A"}, "tokens"),
        ("/apply-template", {"messages": [{"role": "king"}]}, "messages"),
        ("/infill", {"input_prefix": "A"}, "input_suffix"),
        ("/infill", {**GAP, "input_extra": [{"filename": "a"}]}, "input_extra[0].text"),
        ("/v1/completions", {"prompt": "?" * 40_000, "n": 26}, "n"),
        ("/v1/responses", {"input": "A", "tools": [{"name": "a>b"}]}, "tools[0].name"),
        (
            "/v1/responses",
            {"input": "A", "tools": [{"type": "Function", "name": "a"}]},
            "tools[0].type",
        ),
        ("/v1/responses", {"input": 7}, "input"),
        ("/v1/responses", {"input": [{"type": "item_reference"}]}, "input[0].type"),
        ("/v1/responses", {"input": "A", "text": {"format": {"type": "xml"}}}, "text.format.type"),
        ("/chat/completions", {"messages": [user("A")], "tools": [{}]}, "tools[0].function.name"),
    ],
)
def test_a_bad_field_is_named(server, path, body, param):
    response = server.post(path, body)
    assert (response.status, response.json["error"]["param"]) == (400, param)


def test_infill(server):
    reply = server.post("/infill", GAP).json
    assert (reply["content"], reply["stop"], reply["stop_type"]) == ("a + b;", True, "eos")
    prompt = "<|fim_prefix|>return <|fim_suffix|>\n}<|fim_middle|>"
    length = len(server.post("/tokenize", {"content": prompt}).json["tokens"])
    assert (reply["tokens_evaluated"], reply["tokens_predicted"]) == (length, 3)

    extra = [{"filename": "F", "text": "T"}]
    events = server.post(
        "/infill", {**GAP, "input_extra": extra, "stream": True, "stop": ";"}
    ).events
    assert "".join(event["content"] for event in events) == "a + b"
    assert [event["stop"] for event in events[-2:]] == [False, True]
    assert (events[-1]["stopping_word"], events[-1]["tokens_evaluated"]) == (";", length + 4)

    completion = server.client.completions.create(model="any", prompt="return ", suffix="\n}")
    assert (completion.choices[0].text, completion.usage.prompt_tokens) == ("a + b;", length)


def test_the_native_completion(server):
    reply = server.post("/completion", {"prompt": "\n", "n_predict": 2, "n_probs": 1}).json
    assert (reply["content"], reply["stop_type"]) == (f"{THOUGHT}</think>", "limit")
    assert [entry["token"] for entry in reply["completion_probabilities"]] == [THOUGHT, "</think>"]
    assert ANSWER in server.post("/chat/completions", {"messages": [user("Hi")]}).text


@pytest.fixture
def description(server):
    return server.get("/openapi.json").json


def test_the_description_is_valid_and_has_exactly_the_real_routes(server, description):
    openapi_spec_validator.validate(description)
    described = {
        f"{method.upper()} {path.removesuffix('{model}')}"
        for path, methods in description["paths"].items()
        for method in methods
    }
    assert described == set(server.get("/").json["routes"])


def test_each_route_answers_its_example_as_described(shoal, description):
    TinyBert("mean").convert(shoal, "embedder")
    TinyBert("rank").convert(shoal, "reranker")
    server = shoal.serve("--models-dir", shoal.folder, "-m", puppet_path("xml"), "-a", "puppet")

    def follow(node):
        """Where the node is a reference, what it refers to."""
        if "$ref" not in node:
            return node
        _, _, section, name = node["$ref"].split("/")
        return description["components"][section][name]

    def check(value, schema):
        jsonschema.validate(value, {**schema, "components": description["components"]})

    for path, methods in description["paths"].items():
        [(method, operation)] = methods.items()
        bodies = {"200": None}
        if method == "post":
            request = follow(operation["requestBody"])["content"]["application/json"]
            check(request["example"], request["schema"])
            bodies = {"200": {"model": "puppet"} | request["example"], "default": {}}
        for status, body in bodies.items():
            response = server.request(method.upper(), path.format(model="puppet"), body)
            assert (response.status == 200) == (status == "200"), path
            kind = response.headers.get_content_type()
            schema = follow(operation["responses"][status])["content"][kind]["schema"]
            check(response.json if kind == "application/json" else response.text, schema)
