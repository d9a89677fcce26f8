"""Fields, paths and headers that clients of vLLM and llama-server send."""

import gzip
import json
import unicodedata

import pytest

from .clients import APIS, PATHS, Client, body_for, user
from .puppet import ANSWER, THOUGHT, parrot_path
from .test_requests import CITY, SMALL, TERSE

BODIES = {
    **{PATHS[api]: body_for(api, [user("Hi")]) for api in APIS},
    "/v1/completions": {"prompt": "\n"},
    "/completion": {"prompt": "\n"},
    "/infill": {"input_prefix": "return ", "input_suffix": "\n}"},
}


def complete(server, **fields):
    return server.post("/completion", {"prompt": "\n", **fields}).json


@pytest.mark.parametrize(
    ("name", "on", "off"),
    [
        ("guided_choice", ["a", "b"], []),
        ("guided_regex", "a+", None),
        ("guided_grammar", "root ::= 'a'", ""),
        ("structured_outputs", {"choice": ["a"]}, {}),
        ("structured_outputs", {"regex": "a+"}, {"regex": None}),
        ("min_tokens", 5, 0),
        ("top_n_sigma", 1.5, -1),
        ("lora", [{"id": 0, "scale": 1}], [{"id": 0, "scale": 0}]),
        ("use_beam_search", True, False),
        ("bad_words", ["a"], []),
        ("allowed_token_ids", [1], None),
        ("truncate_prompt_tokens", 8, None),
        ("chat_template", "{{ messages }}", ""),
        ("adaptive_target", 0, -1),
        ("min_keep", 2, 1),
        ("mirostat", 2, 0),
        ("post_sampling_probs", True, False),
        ("samplers", ["min_p", "top_k"], ["dry", "top_k", "typ_p", "top_p", "min_p", "xtc"]),
    ],
)
def test_a_field_that_is_not_obeyed_is_refused_by_name_unless_it_is_off(server, name, on, off):
    for path, body in BODIES.items():
        response = server.post(path, {**body, name: on})
        assert response.status == 400 and f"'{name}" in response.json["error"]["message"], path
        assert server.post(path, {**body, name: off, "max_tokens": 1}).status == 200, path


@pytest.mark.parametrize(
    "fields",
    [
        {"guided_json": SMALL},
        {"guided_json": json.dumps(SMALL)},
        {"structured_outputs": {"json": SMALL}},
    ],
)
def test_vllms_spellings_of_a_format(server, fields):
    answers = [Client(server, api, False).ask("Hi", **fields, **TERSE).content for api in APIS]
    for answer in [*answers, complete(server, **fields, **TERSE)["content"]]:
        assert json.loads(answer)["city"] in CITY["enum"]


def test_stop_tokens_and_keeping_what_stopped(client):
    there = complete(client.server, n_probs=1)["completion_probabilities"][-2]
    assert there["token"] == " there."
    for stop in ({"stop_token_ids": [there["id"]]}, {"stop_sequences": [" there."]}):
        reply = client.ask("Hi", **stop)
        assert (reply.content, reply.finish, reply.tokens) == ("Hello", "stop", 5)
        assert client.ask("Hi", **stop, include_stop_str_in_output=True).content == ANSWER


def test_a_sampler_that_is_left_out_is_off(server):
    fields = {"prompt": "?", "logit_bias": [["Q", 1000], ["R", 999.9]], "n_predict": 8}
    fields |= {"top_k": 1, "temperature": 1}
    assert complete(server, **fields, seed=1, samplers=["top_k"])["content"] == "Q" * 8
    assert complete(server, **fields, seed=1, samplers="t")["content"] != "Q" * 8


def test_where_the_thinking_goes(server):
    def message(**fields):
        body = {"messages": [user("Hi")], **fields}
        return server.post(PATHS["chat"], body).json["choices"][0]["message"]

    assert message(reasoning_format="none")["content"] == f"<think>\n{THOUGHT}</think>\n\n{ANSWER}"
    assert message(include_reasoning=False) == {"role": "assistant", "content": ANSWER}


def test_what_an_editor_asks_of_a_completion(shoal):
    lines = ["a\n", "    b\n\t\t\t\tc", "\n  ", "d\n", "<|im_start|>", "e!"]
    server = shoal.serve("-m", parrot_path("xml", {"": lines}), "--temp", 0)
    whole = "".join(lines)
    assert complete(server, prompt="A", skip_special_tokens=False)["content"] == whole
    indented = complete(server, prompt="A", n_indent=4)
    assert (indented["content"], indented["stop_type"]) == (whole[: whole.index("d")], "limit")
    assert not indented["truncated"]
    assert complete(server, prompt="A", t_max_predict_ms=1e-6)["content"] == "a\n    b\n"
    assert complete(server, prompt="A", t_max_predict_ms=1e6)["content"].endswith("e!")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_a_request_for_no_tokens_fills_the_cache(server, api, stream):
    client = Client(server, api, stream)
    question = f"{api} {stream} " + "Why? " * 40
    first = client.ask(question, limit=0)
    assert (first.content, first.reasoning, first.tokens, first.finish) == ("", "", 0, "length")
    second = client.ask(question)
    assert first.cached_tokens < 32 and second.cached_tokens > second.prompt_tokens - 32
    assert second.content == ANSWER


def test_an_editor_warms_the_cache_as_llama_vim_does(server):
    gap = {"input_prefix": "x = 1\n" * 40, "input_suffix": "", "n_indent": 0}
    gap |= {"samplers": ["top_k", "top_p", "infill"], "t_max_prompt_ms": 1, "t_max_predict_ms": 500}
    warm = server.post("/infill", {**gap, "n_predict": 0, "samplers": []}).json
    assert (warm["content"], warm["tokens_predicted"], warm["stop_type"]) == ("", 0, "limit")
    asked = server.post("/infill", gap).json
    assert asked["content"] == "a + b;" and asked["tokens_cached"] > asked["tokens_evaluated"] - 32
    assert server.post("/infill", {**gap, "cache_salt": "s"}).json["tokens_cached"] == 0


@pytest.mark.parametrize("bias", [[["Q", 100]], {"Q": 100}, [["QR", 100], ["R", False]]])
def test_a_bias_of_a_text_is_one_of_its_tokens(server, bias):
    assert complete(server, logit_bias=bias, n_predict=3)["content"] == "QQQ"


def test_a_number_in_quotes_is_an_id_only_as_a_key(server):
    assert complete(server, logit_bias={"81": 100}, n_predict=1)["content"] == "Q"
    assert complete(server, logit_bias=[["88", 100]], n_predict=1)["content"] == "8"


def test_decomposed_text_gets_the_tokens_of_composed_text(server):
    for name in ("회의록 최종본.txt", "Ångström.md", "がぎ"):
        decomposed = unicodedata.normalize("NFD", name)
        tokens = server.post("/tokenize", {"content": decomposed}).json["tokens"]
        assert server.post("/detokenize", {"tokens": tokens}).json["content"] == name != decomposed
        for api in APIS:
            client = Client(server, api, stream=False)
            assert client.ask(decomposed).prompt_tokens == client.ask(name).prompt_tokens


@pytest.mark.parametrize("path", [*PATHS.values(), "/v1/completions"])
def test_a_route_with_doubled_slashes_or_without_its_version(server, path):
    def shape(spelling):
        response = server.post(spelling, BODIES[path])
        return response.status, list(response.json), list(server.post(spelling, {}).json)

    short = path.removeprefix("/v1")
    for spelling in (short, f"/v1/{short}", f"/{path}//"):
        assert shape(spelling) == shape(path)


def test_the_log_names_a_path_that_is_not_served_but_not_its_query(server):
    assert server.get("//v1//moderations?key=hush").status == 404
    assert server.get("/" + "x" * 5000).status == 404
    server.wait_for_log("GET /v1/moderations 404")
    server.wait_for_log("GET /x{99} 404")
    assert "hush" not in server.log


@pytest.mark.parametrize("encoding", ["gzip", "ZSTD", "identity, br"])
def test_a_compressed_body_is_refused_by_its_encoding(server, encoding):
    for path, body in BODIES.items():
        packed = gzip.compress(json.dumps(body).encode())
        response = server.post(path, packed, {"Content-Encoding": encoding})
        assert response.status == 415 and encoding.lower() in response.json["error"]["message"]
        assert server.post(path, body, {"Content-Encoding": "identity"}).status == 200
