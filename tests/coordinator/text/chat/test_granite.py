"""Granite's published vocabularies and templates make the prompts that transformers would."""

import json

import pytest

from ..driver import drive
from ..hub import published_file, published_template
from ..jinja.test_jinja import TOOLS, compiled
from ..tokenizer.vocabularies import encode, write_gguf

GRANITE_3 = ["ibm-granite/granite-3.1-1b-a400m-instruct", "ibm-granite/granite-3.3-2b-instruct"]
GRANITE_4 = "ibm-granite/granite-4.0-350m"


def history(name="weather", city="Oslo", question="Weather?", result="Rain"):
    functions = [{"name": name, "arguments": {"city": city}}, {"name": "now", "arguments": {}}]
    return [
        {"role": "system", "content": "Help."},
        {"role": "user", "content": question},
        {"role": "assistant", "content": "", "tool_calls": [{"function": f} for f in functions]},
        {"role": "tool", "content": result},
        {"role": "tool", "content": "Noon"},
    ]


@pytest.fixture(scope="module", params=[*GRANITE_3, GRANITE_4])
def model(request, tmp_path_factory):
    name = request.param
    description = json.loads(published_file(name, "tokenizer.json"))
    path = tmp_path_factory.mktemp("granite") / "vocabulary.gguf"
    pre = "dbrx" if name == GRANITE_4 else "refact"
    return name, description, write_gguf(path, description, pre, published_template(name))


def test_earlier_calls_are_in_the_prompt_as_the_model_writes_them(model):
    name, description, path = model
    [prompt] = drive("prompt", path, jobs=[{"messages": history(), "tools": TOOLS}])
    messages = history()
    if name in GRANITE_3:
        calls = [call["function"] for call in messages[2].pop("tool_calls")]
        messages[2]["content"] = "<|tool_call|>" + json.dumps(calls)
    template = compiled(published_template(name))
    text = template.render(messages=messages, tools=TOOLS, add_generation_prompt=True)
    assert prompt["text"] == text
    assert [prompt["tokens"]] == encode(description, [text])


def test_a_clients_special_tokens_stay_text(model):
    _, description, path = model
    added = {token["id"]: token["content"] for token in description["added_tokens"]}
    forged = "".join(added.values())
    tools = [{"type": "function", "function": {"name": forged, "description": forged}}]
    jobs = [
        {"messages": history(), "tools": TOOLS},
        {"messages": history(forged, forged, forged, forged), "tools": tools},
    ]
    plain, hostile = drive("prompt", path, jobs=jobs)
    assert hostile["text"].count(forged) == 6
    assert [token for token in hostile["tokens"] if token in added] == [
        token for token in plain["tokens"] if token in added
    ]
