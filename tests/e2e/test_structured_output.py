"""A model with random weights can write nothing but what its constraint allows."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.coordinator.grammar.schemas import SCHEMAS, is_valid_text, string
from tests.models import model_path

SAMPLES_PER_SCHEMA = 10
# One token in 1024 ends a string, so the samples take minutes unless that one is favoured.
UNBIASED = "SHOAL_TEST_UNBIASED" in os.environ
MODEL, QUOTE_BIAS = ("tiny-qwen3", 0) if UNBIASED else ("tiny-qwen3moe", 5)


def request(schema, seed, **fields):
    return {
        "messages": [{"role": "user", "content": "Go"}],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "test", "schema": schema, "strict": True},
        },
        "chat_template_kwargs": {"enable_thinking": False},
        "max_tokens": 2000,
        "seed": seed,
        "logit_bias": {ord('"'): QUOTE_BIAS},
        **dict(temperature=1, top_k=0, top_p=1, min_p=0),
        **fields,
    }


def choices(server, body):
    response = server.post("/v1/chat/completions", body)
    assert response.status == 200, response.text
    return response.json["choices"]


def test_samples_over_fifty_schemas_are_valid(shoal):
    server = shoal.serve("-m", model_path(MODEL), "-c", 32768, "-np", 20)
    bodies = [
        request(schema, 100 * index, n=SAMPLES_PER_SCHEMA)
        for index, schema in enumerate(SCHEMAS.values())
    ]
    with ThreadPoolExecutor(2) as pool:
        replies = list(pool.map(lambda body: choices(server, body), bodies))
    finished = 0
    for (name, schema), reply in zip(SCHEMAS.items(), replies, strict=True):
        for choice in reply:
            if choice["finish_reason"] == "stop":
                finished += 1
                assert is_valid_text(schema, choice["message"]["content"]), (name, choice)
    samples = sum(map(len, replies))
    print(f"{finished} of {samples} samples over {len(SCHEMAS)} schemas finished")
    assert samples >= 500 and finished >= 0.9 * samples


def test_required_calls_after_thinking_have_valid_arguments(shoal):
    server = shoal.serve("-m", model_path(MODEL), "-c", 32768, "-np", 20)
    schemas = {name: SCHEMAS[name] for name in ["Step", "Person", "Home", "Tree", "const"]}
    tools = [
        {"type": "function", "function": {"name": name, "parameters": schema}}
        for name, schema in schemas.items()
    ]
    body = request(None, 1, n=20, tools=tools, tool_choice="required", parallel_tool_calls=False)
    body |= dict(response_format=None, chat_template_kwargs={"enable_thinking": True})
    replies = choices(server, body | {"thinking_budget_tokens": 5})
    finished = [each["message"] for each in replies if each["finish_reason"] == "tool_calls"]
    assert len(finished) >= 5
    for message in finished:
        (call,) = message["tool_calls"]
        assert is_valid_text(schemas[call["function"]["name"]], call["function"]["arguments"]), call


@pytest.mark.parametrize("split", ["layers", "experts", "tensor"])
def test_preemption_on_any_plan_changes_nothing(shoal, split):
    flags = ["--local-workers", 2, "--split", split, "-c", 256, "-np", 4]
    server = shoal.serve("-m", model_path("tiny-qwen35moe"), *flags)
    schema = string(pattern="^[0-9]{140}$")
    bodies = [
        request(schema, seed, max_tokens=150, logit_bias={ord("\\"): -100}) for seed in range(3)
    ]
    alone = [choices(server, body) for body in bodies]
    assert all(is_valid_text(schema, reply[0]["message"]["content"]) for reply in alone)
    together = choices(server, {**bodies[0], "n": 3})
    assert server.metrics()["shoal_preemptions_total"] > 0
    assert [each["message"] for each in together] == [reply[0]["message"] for reply in alone]
