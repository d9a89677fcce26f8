"""Flags, the environment and config files."""

import re
import shutil

import gguf
import pytest

from tests.e2e import flag_reference
from tests.models import model_path

MODEL = "tiny-qwen3"


def assert_refused(result, cause):
    assert result.returncode != 0
    assert result.stdout == ""
    last_line = result.stderr.splitlines()[-1]
    assert last_line.startswith("shoal: ") and cause in last_line


def test_version(shoal):
    assert re.fullmatch(r"shoal \d+\.\d+\.\d+\n", shoal.run("--version").stdout)


def test_every_command_has_help_with_an_example(shoal):
    commands = flag_reference.commands(shoal)
    assert {"serve", "worker", "status"} <= set(commands)
    for command in commands:
        result = shoal.run(command, "--help")
        assert result.returncode == 0
        assert f"shoal {command}" in result.stdout.partition("Examples:")[2]


def test_the_flag_reference_is_the_help(shoal):
    written = flag_reference.PATH.read_text()
    assert written == flag_reference.from_help(shoal), f"run {flag_reference.REWRITE}"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("serv", "did you mean serve?"),
        ("serve --prot 1", "did you mean --port?"),
        ("serve model.gguf", "not expected: model.gguf (did you mean to put -m before it?)"),
        ("chat", "no model: give -m FILE or -hf REPO[:QUANT] or, to use a running"),
        ("serve --ctx-szie 1", "did you mean --ctx-size?"),
        ("plan --lora a.gguf", "unknown flag --lora; see"),
        ("pull a/b c/d", "not expected: c/d"),
        ("serve --", "unknown flag --; see"),
        ("serve --insecure=perhaps", "--insecure: expected true or false"),
        ("serve --port --help", "--port needs a value"),
        ("serve --port", "--port needs a value"),
        ("serve --alias --port 0", "--alias needs a value"),
        ("serve --port 65536", "--port: expected a whole number from 0 to 65535"),
        ("serve -np two", "--parallel: expected a whole number"),
        ("serve --temp 0,6", "--temp: expected a number"),
        ("serve --split rows", "expected auto, layers, experts or tensor"),
        ("serve --api-key=", "--api-key: the value is empty"),
        ("serve --port 0", "no model"),
        ("plan -m a.gguf -hf a/b", "two models"),
        ("serve --port 0 -m absent.gguf", "absent.gguf"),
        ("serve --config absent.toml", "cannot open the config file absent.toml"),
        ("worker --memory lots", "a size such as 8G"),
        ("worker --memory -1G", "a size such as 8G"),
        ("worker --listen nowhere", "nowhere"),
    ],
)
def test_a_bad_command_line(shoal, arguments, cause):
    assert_refused(shoal.run(*arguments.split()), cause)


@pytest.mark.parametrize(("architecture", "cause"), [("clip", "mmproj"), ("gemma3", "gemma3")])
def test_a_file_of_another_kind_is_refused_for_what_it_is(shoal, tmp_path, architecture, cause):
    out = gguf.GGUFWriter(tmp_path / "other.gguf", architecture)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.close()
    assert_refused(shoal.run("serve", "--port", 0, "-m", tmp_path / "other.gguf"), cause)


def test_a_tokenizer_that_outgrows_the_weights_is_refused(shoal, tmp_path):
    path = shutil.copy(model_path(MODEL), tmp_path)
    [embedding] = [t for t in gguf.GGUFReader(path, "r+").tensors if t.name == "token_embd.weight"]
    embedding.shape[1] = 1000
    assert_refused(shoal.run("serve", "--port", 0, "-m", path), "but the weights only 1000")
    assert_refused(shoal.run("perplexity", "-f", __file__, "-m", path), "but the weights only 1000")


def test_a_value_is_taken_as_typed_and_a_list_adds_up(shoal):
    flags = "--alias first --api-key [a,b] --alias=-x=[y] --api-key=c --ctx_size=64"
    server = shoal.serve("-m", model_path(MODEL), *flags.split())
    for key in "[a", "b]", "c":
        assert server.get("/v1/models", {"X-Api-Key": key}).json["data"][0]["id"] == "-x=[y]"


def test_a_bad_variable_is_named(shoal):
    assert_refused(shoal.run("serve", env={"SHOAL_CTX_SIZE": "big"}), "SHOAL_CTX_SIZE: expected")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"\nprot = 1", "line 2: `shoal serve` has no key 'prot' (did you mean port?)"),
        (b"port = 'http'", "line 1: port: expected a whole number"),
        (b"port = [1, 2]", "expected one value"),
        (b"alias = fish", "line 1: not valid TOML"),
        (b"ctx-size = 64\nctx_size = 32", "set twice"),
        (b"[serve]\nport = 1", "only top-level keys"),
        ("port = 1".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_bad_config_file(shoal, tmp_path, text, cause):
    (tmp_path / "shoal.toml").write_bytes(text)
    assert_refused(shoal.run("serve", "--config", tmp_path / "shoal.toml"), cause)


def test_a_flag_beats_the_environment_which_beats_the_file(shoal, tmp_path):
    lines = [
        "# As Notepad saves it",
        f"model = '{model_path(MODEL)}'",
        "alias = 'file'",
        "ctx_size = 128",
        "local-workers = 2",
        'api-key = ["a#b", "other"]  # not a comment inside quotes',
    ]
    config = tmp_path / "shoal.toml"
    config.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    env = {"SHOAL_CONFIG": str(config), "SHOAL_ALIAS": "variable", "SHOAL_CTX_SIZE": "64"}
    server = shoal.serve("--alias=flag", env=env)
    [model] = server.get("/v1/models", {"X-Api-Key": "a#b"}).json["data"]
    assert (model["id"], model["context_length"]) == ("flag", 64)
    assert len(server.children()) == 2


def test_llama_cpp_spellings(shoal):
    flags = "-c 96 -np 1 -b 16 -ub 64 -t 1 -ctk f32 -ctv f32 -s -1"
    server = shoal.serve("-m", model_path(MODEL), *flags.split())
    server.client.completions.create(model="any", prompt=[65] * 64, max_tokens=1)
    cluster = server.cluster()
    assert (cluster["model"], cluster["context_tokens"]) == (MODEL, 96)
    # Keys and values, of 4 layers with 2 heads of 128 floats.
    assert cluster["workers"][0]["planned_bytes"]["kv_cache"] == 96 * 2 * 4 * 2 * 128 * 4


def test_sizes(shoal):
    sizes = {"1G": 1 << 30, "512MiB": 1 << 29, "1.5 gi": 3 << 29, "300MB": 300_000_000}
    addresses = ", ".join(shoal.worker("--memory", size).address for size in sizes)
    server = shoal.serve("-m", model_path(MODEL), "--workers", addresses, "--split", "layers")
    assert [worker["memory_bytes"] for worker in server.cluster()["workers"]] == [*sizes.values()]


def test_a_chat_template_file(shoal, tmp_path):
    template = tmp_path / "chat.jinja"
    template.write_text(
        "{{ messages[0].content }}{{ mark }}{{ tools[0].function.description if tools }}",
        encoding="utf-8-sig",
    )
    server = shoal.serve("-m", model_path(MODEL), "--chat-template-file", template)
    body = {"messages": [{"role": "user", "content": "AB"}], "max_tokens": 1}
    tools = [{"type": "function", "function": {"name": "rain", "description": "T"}}]
    for fields, prompt in [
        ({"chat_template_kwargs": {"mark": "CDE"}}, "ABCDE"),
        ({"tools": tools}, "ABT"),
        ({"tools": tools, "tool_choice": "none"}, "AB"),
    ]:
        reply = server.post("/v1/chat/completions", {**body, **fields})
        assert reply.json["usage"]["prompt_tokens"] == len(prompt)

    template.write_text("\n{% if %}")
    flags = ["--port", 0, "-m", model_path(MODEL), "--chat-template-file", template]
    assert_refused(shoal.run("serve", *flags), "line 2")
