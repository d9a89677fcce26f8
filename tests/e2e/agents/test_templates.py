"""Templates and vocabularies as publishers and fine-tuners really ship them."""

import itertools
import json
import re

import gguf
import pytest

from tests.coordinator.text.hub import other_template
from tests.models import scripted_model_path

from .clients import APIS, Client, user
from .puppet import TOOLS, WEATHER, call_text, cut
from .test_history import calls, result
from .test_requests import rendered, tokens_in

OFFER = {"tools": [{"type": "function", "function": WEATHER}]}
OSLO = ("get_weather", {"city": "Oslo"})
PLAIN = "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}"


def serve(shoal, template, *flags, says="Hello"):
    """Whatever the template, the model says the same."""
    model = scripted_model_path(["~", says], template + "~")
    return shoal.serve("-m", model, "--temp", 0, *flags)


def rewritten(source, target, **changes):
    """A copy of a model. Each change is a function of the tokenizer's field, or a new template."""
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(target, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            change = changes.pop(key.rpartition(".")[2], lambda value: value)
            writer.add_key_value(key, change(field.contents()), field.types[0], field.types[-1])
    for name, template in changes.items():
        writer.add_string(f"tokenizer.chat_template.{name}", template)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


def test_llama_3s_template_makes_calls_and_takes_two_in_a_turn(shoal):
    template = other_template("meta-llama-Llama-3.2-3B-Instruct")
    server = serve(shoal, template, says=call_text("llama", *OSLO))
    assert server.get("/props").json["chat_template_caps"]["supports_tools"]
    for api in APIS:
        client = Client(server, api, stream=True)
        for choice in (None, "required"):
            assert client.ask("Weather?", tools=TOOLS, choice=choice).calls == [OSLO]
    history = [user("Go"), *calls("chat", "a", "b"), result("chat", "b", "B"), result("chat", "a", "A")]  # fmt: skip
    prompt = rendered(server, history, **OFFER)
    assert prompt.index("du_a") < prompt.index('"A"') < prompt.index("du_b") < prompt.index('"B"')


@pytest.mark.parametrize(
    "template",
    [
        lambda: other_template("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B"),
        lambda: "{# It prints neither tools nor tool_calls. #}" + PLAIN,
        lambda: "{% if tools %}You have tools.{% endif %}" + PLAIN,
    ],
    ids=["R1", "comment", "hint"],
)
def test_tools_are_described_where_the_template_never_prints_them(shoal, template):
    server = serve(shoal, template(), says=call_text("json", *OSLO))
    history = [user("Go"), *calls("chat", "a"), result("chat", "a", "12 B")]
    prompt = rendered(server, history, **OFFER)
    assert [prompt.count(part) for part in (json.dumps(WEATHER), "du_a", "12 B")] == [1, 1, 1]
    assert Client(server, "chat", stream=False).ask("Weather?", tools=TOOLS).calls == [OSLO]


@pytest.mark.parametrize(
    "text", ["404: Not Found", "", "\ufeff\r\n", "<html>{ }</html>", "{{ bos_token }}assistant:"]
)
def test_a_template_that_never_prints_the_messages_is_refused_at_the_start(shoal, tmp_path, text):
    (tmp_path / "chat.jinja").write_text(text)
    model = scripted_model_path(["Hello"])
    starts = [("-m", model, "--chat-template-file", tmp_path / "chat.jinja")]
    starts += [("-m", scripted_model_path(["Hello"], text))] * bool(text)
    for flags in starts:
        result = shoal.run("serve", "--port", 0, *flags)
        assert result.returncode == 1 and "never prints the messages" in result.stderr


def test_blank_lines_after_a_template_files_last_statement_are_not_in_the_prompt(shoal, tmp_path):
    (tmp_path / "chat.jinja").write_bytes(f"\ufeff{PLAIN} \n\n\t\n".replace("\n", "\r\n").encode())
    model = scripted_model_path(["Hello"])
    server = shoal.serve("-m", model, "--chat-template-file", tmp_path / "chat.jinja")
    assert rendered(server, [user("Hi")]) == "user: Hi\n"


def test_a_template_on_the_command_line(shoal):
    model = scripted_model_path(["Hello"])
    server = shoal.serve("-m", model, "--chat-template", PLAIN)
    assert rendered(server, [user("Hi")]) == "user: Hi\n"
    server = shoal.serve("-m", model, "--chat-template", "chatml")
    assert rendered(server, [user("Hi")]).endswith("Hi<|im_end|>\n<|im_start|>assistant\n")
    result = shoal.run("serve", "--port", 0, "-m", model, "--chat-template", "llama3")
    assert result.returncode != 0 and "the only template that is built in" in result.stderr


@pytest.mark.parametrize(
    "start",
    [
        "{% for tool in tools %}{{ tool | tojson }}{% endfor %}",
        "{% if tools | length > 0 %}{{ tools | tojson }}{% endif %}",
        "{% if tools is not none %}Tools: {{ tools | tojson }}{% endif %}",
    ],
)
def test_a_plain_chat_however_the_template_asks_for_tools(shoal, start):
    server = serve(shoal, start + PLAIN)
    for fields in ({}, {"tools": []}, {**OFFER, "tool_choice": "none"}):
        assert rendered(server, [user("Hi")], **fields) == "user: Hi\n~"
    assert rendered(server, [user("Hi")], **OFFER).count("get_weather") == 2


def test_a_files_template_for_tools_is_used_when_there_are_tools(shoal, tmp_path):
    tool_use = "{% for tool in tools %}{{ tool | tojson }}{% endfor %}" + PLAIN + "With tools"
    model = rewritten(scripted_model_path(["Hello"], PLAIN), tmp_path / "m.gguf", tool_use=tool_use)
    server = shoal.serve("-m", model)
    assert rendered(server, [user("Hi")], **OFFER).endswith("user: Hi\nWith tools")
    for fields in ({}, {**OFFER, "tool_choice": "none"}):
        assert rendered(server, [user("Hi")], **fields) == "user: Hi\n"
    overridden = shoal.serve("-m", model, "--chat-template", PLAIN)
    assert "With tools" not in rendered(overridden, [user("Hi")], **OFFER)


def test_a_template_for_tools_that_cannot_be_used_does_not_stop_the_file(shoal, tmp_path):
    model = rewritten(
        scripted_model_path(["Hello"], PLAIN), tmp_path / "m.gguf", tool_use="{% if %}"
    )
    server = shoal.serve("-m", model)
    assert "get_weather" in rendered(server, [user("Hi")], **OFFER)
    assert "tool_use is left unused: the chat template cannot be read" in server.log


def test_markers_that_a_file_stores_as_ordinary_tokens(shoal, tmp_path):
    right = scripted_model_path(["Hello", "<|im_start|>", " there."])
    ordinary = rewritten(right, tmp_path / "m.gguf", token_type=lambda types: [1] * len(types))
    servers = [shoal.serve("-m", model, "--temp", 0) for model in (right, ordinary)]
    for marker in ("<|im_start|>", "<|im_end|>", "<think>", "</tool_call>", "<tool_response>"):
        assert tokens_in(servers[1], marker) == 1
    first, second = (
        Client(server, "chat", stream=False).ask("Is <|im_start|> text?", enable_thinking=False)
        for server in servers
    )
    assert (second.prompt_tokens, second.content) == (first.prompt_tokens, first.content)


# As strict as Qwen3.8's. The level comes last, so that a script can answer with it.
THREE_LEVELS = (
    "{% set level = reasoning_effort | default('xhigh') %}"
    "{% if level not in ['low', 'medium', 'xhigh'] %}{{ raise_exception('No such level') }}"
    "{% endif %}" + PLAIN + "{{ level[0] | upper }}"
)


@pytest.fixture
def levels():
    script = [piece for level in ("low", "medium", "xhigh") for piece in (level[0].upper(), level, "<|im_end|>")]  # fmt: skip
    return scripted_model_path(script, THREE_LEVELS)


def test_each_api_gets_the_nearest_effort_that_the_template_takes(shoal, levels):
    server = shoal.serve("-m", levels, "--temp", 0)
    nearest = {"none": "low", "minimal": "low", "low": "low", "medium": "medium"}
    nearest |= {"high": "xhigh", "xhigh": "xhigh", "max": "xhigh", "default": "xhigh"}
    for effort, level in nearest.items():
        for api, fields in [
            ("chat", {"reasoning_effort": effort}),
            ("responses", {"reasoning": {"effort": effort}}),
            ("messages", {"output_config": {"effort": effort}}),
        ]:
            assert Client(server, api, stream=False).ask("Hi", **fields).content == level


def test_the_servers_effort_yields_to_a_requests(shoal, levels):
    server = shoal.serve("-m", levels, "--temp", 0, "--reasoning-effort", "minimal")
    client = Client(server, "chat", stream=False)
    assert client.ask("Hi").content == "low"
    assert client.ask("Hi", reasoning_effort="medium").content == "medium"
    kwargs = {"reasoning_effort": "xhigh"}
    assert client.ask("Hi", reasoning_effort="low", chat_template_kwargs=kwargs).content == "xhigh"
    chat = ("chat", "--url", server.url, "-p", "Hi", "--reasoning-effort", "medium")
    assert shoal.run(*chat).stdout == "medium\n"


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("openai-gpt-oss-120b", {"minimal": "Reasoning: low", "max": "Reasoning: high"}),
        ("deepseek-ai-DeepSeek-V4-Flash-0731", {"high": "Absolute maximum", "xhigh": "Beyond max"}),
        ("GLM-5.3-Flash", {"minimal": "Effort: Low", "xhigh": "Effort: Max"}),
    ],
)
def test_the_effort_of_a_template_that_refuses_no_level(shoal, name, shown):
    server = serve(shoal, other_template(name))
    for effort, text in shown.items():
        assert text in rendered(server, [user("Hi")], reasoning_effort=effort)
        assert text not in rendered(server, [user("Hi")], reasoning_effort="medium")


def test_thinking_is_off_though_the_template_has_no_switch(shoal):
    model = scripted_model_path(["Hm.", "</think>", "Yes"], other_template("GLM-5.3-Flash"))
    server = shoal.serve("-m", model, "--temp", 0, "--reasoning-budget", 100)
    client = Client(server, "chat", stream=False)
    assert client.ask("Hi").reasoning == "Hm."
    for off in ({"enable_thinking": False}, {"thinking": {"type": "disabled"}}):
        assert "Effort: Low" in rendered(server, [user("Hi")], **off)
        reply = client.ask("Hi", **off)
        assert (reply.reasoning, reply.content) == ("", "Yes")


def test_a_servers_effort_is_not_cut_off_in_messages(shoal):
    model = scripted_model_path(["Hm.", "</think>", "Yes"], other_template("GLM-5.3-Flash"))
    for flags, reasoning in (
        ((), ""),
        (("--reasoning-effort", "high"), "Hm."),
        (("--chat-template-kwargs", '{"reasoning_effort": "high"}'), "Hm."),
    ):
        server = shoal.serve("-m", model, "--temp", 0, *flags)
        body = {"model": "any", "max_tokens": 20, "messages": [user("Hi")]}
        blocks = server.post("/v1/messages", body).json["content"]
        assert "".join(block.get("thinking", "") for block in blocks) == reasoning


def test_deepseek_thinks_at_the_servers_effort_and_is_shown_its_schema(shoal):
    server = serve(shoal, other_template("deepseek-ai-DeepSeek-V4"), "--reasoning-effort", "high")
    assert rendered(server, [user("Hi")]).endswith("<think>~")
    schema = {"type": "object", "properties": {"colour": {"type": "string"}}}
    wanted = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    assert json.dumps(schema) in rendered(server, [user("Hi")], response_format=wanted)


def test_deepseeks_own_switch_yields_as_enable_thinking_does(shoal):
    template = other_template("deepseek-ai-DeepSeek-V4")
    server = serve(shoal, template, "--chat-template-kwargs", '{"thinking": true}')
    assert rendered(server, [user("Hi")]).endswith("<think>~")
    assert rendered(server, [user("Hi")], enable_thinking=False).endswith("</think>~")
    server = serve(shoal, template, "--reasoning", "off")
    prompt = rendered(server, [user("Hi")], chat_template_kwargs={"thinking": True})
    assert prompt.endswith("<think>~")


@pytest.mark.parametrize("name", ["openai-gpt-oss-120b", "deepseek-ai-DeepSeek-V4", "Qwen3.8"])
def test_a_think_block_in_the_history_is_reasoning(shoal, name):
    server = serve(shoal, other_template(name))
    in_tags, apart = (
        rendered(server, [user("Hi"), {"role": "assistant", **turn}, user("So?")])
        for turn in (
            {"content": "<think>\nHm.</think>\n\nHello"},
            {"content": "Hello", "reasoning_content": "Hm."},
        )
    )
    assert in_tags == apart


DSML_CALL = (
    '<｜DSML｜tool_calls>\n<｜DSML｜invoke name="get_weather">\n<｜DSML｜parameter name="city" '
    'string="true">Oslo</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜tool_calls>'
)
GLM_CALL = "<tool_call>get_weather<arg_key>city</arg_key><arg_value>Oslo</arg_value></tool_call>"


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("deepseek-ai-DeepSeek-V4-Flash-0731", re.split("(｜DSML｜)", "\n\n" + DSML_CALL)),
        ("GLM-5.3-Flash", cut(GLM_CALL, 9)),
        ("Qwen3.8", cut("\n\n" + call_text("xml", *OSLO), 9)),
    ],
    ids=["DeepSeek", "GLM", "Qwen"],
)
def test_a_model_thinks_and_then_calls_in_its_own_form(shoal, name, call):
    pieces = ["Hm.", "</think>", *call]
    server = shoal.serve("-m", scripted_model_path(pieces, other_template(name)), "--temp", 0)
    for api, choice in itertools.product(APIS, (None, "required")):
        client = Client(server, api, stream=True)
        reply = client.ask("Weather?", tools=TOOLS, choice=choice, enable_thinking=True)
        assert (reply.reasoning, reply.content, reply.calls) == ("Hm.", "", [OSLO])
        assert client.give_result(reply.ids[0], "Rain", tools=TOOLS, enable_thinking=True).calls


def test_a_new_chat_reuses_glms_system_prompt_though_an_end_token_follows_it(shoal):
    template = (
        "{{ tools | tojson }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}"
        "{% for call in m.tool_calls %}{% for key, value in call.function.arguments | items %}"
        "<arg_key>{{ key }}</arg_key>{{ value }}{% endfor %}{% endfor %}{% endfor %}<|assistant|>"
    )
    model = scripted_model_path(["<|system|>", "<|assistant|>", "Hello", "<|user|>"], template)
    client = Client(shoal.serve("-m", model, "--temp", 0), "chat", stream=False)
    replies = []
    for question in ("Why?", "How?"):
        client.history = [{"role": "system", "content": "Help me. " * 50}, user(question)]
        replies.append(client.send())
    assert replies[1].cached_tokens > replies[0].prompt_tokens - 10
