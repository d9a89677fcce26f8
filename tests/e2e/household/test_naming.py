"""Which models a server has, what they are called, and each one's settings."""

import pytest

from tests.models import model_path

from .asking import complete, loaded, states


def test_an_unknown_name_is_a_404_that_lists_the_models(server):
    for reply in (
        server.post("/v1/completions", {"model": "gpt-4", "prompt": "a"}),
        server.post("/v1/messages", {"model": "gpt-4", "messages": []}),
        server.post("/api/chat", {"model": "gpt-4"}),
        server.get("/v1/models/gpt-4"),
    ):
        assert reply.status == 404 and "'gpt-4'; this server has cls, mean, puppet" in reply.text
    nameless = server.post("/v1/completions", {"prompt": "a"})
    assert (nameless.status, nameless.json["error"]["param"]) == (400, "model")
    assert complete(server, "PUPPET:latest") == complete(server, "puppet")


def test_the_name_is_found_as_clients_really_send_it(server):
    cut_emoji = rb'{"prompt": "\ud83d", "max_tokens": 1, "model": "puppet"}'
    assert server.post("/v1/completions", cut_emoji).json["model"] == "puppet"
    from_ollama_run = {"model": "", "system": "", "name": "mean"}
    assert server.post("/api/show", from_ollama_run).json["capabilities"] == ["embedding"]


def test_a_file_that_has_gone_is_not_named_to_clients(shoal, folder):
    for name in ("a", "b"):
        (shoal.folder / f"{name}.gguf").symlink_to(folder / "mean.gguf")
    server = shoal.serve("--models-dir", shoal.folder)
    (shoal.folder / "a.gguf").unlink()
    reply = server.post("/v1/embeddings", {"model": "a", "input": "a"})
    assert reply.status == 503 and "a.gguf" not in reply.text and "a.gguf" in server.log


def test_every_m_is_served_and_other_commands_take_one(shoal):
    both = ("-m", model_path("tiny-llama"), "-m", model_path("tiny-qwen3"))
    assert loaded(shoal.serve(*both)) == {"tiny-llama", "tiny-qwen3"}
    result = shoal.run("plan", *both)
    assert result.returncode != 0 and "give only one" in result.stderr


def test_a_folder_names_its_models_and_leaves_out_the_rest(shoal):
    models = shoal.folder / "models"
    files = ["a 1.5.gguf", "lone/any.gguf", "lone/mmproj-f16.gguf", "two/b.gguf", "two/c.GGUF"]
    for name in [*files, ".hidden/d.gguf", "notes.txt"]:
        (models / name).parent.mkdir(parents=True, exist_ok=True)
        (models / name).symlink_to(model_path("tiny-llama"))
    (models / "broken.gguf").write_text("<html>")
    whole = model_path("tiny-llama").read_bytes()
    (models / "foreign.gguf").write_bytes(whole.replace(b"gpt2", b"rwkv", 1))
    server = shoal.serve("--models-dir", models)
    assert states(server) == dict.fromkeys(["a 1.5", "lone", "two/b", "two/c"], "unloaded")
    assert "leaving out broken" in server.log and "foreign: the tokenizer" in server.log
    assert server.client.models.retrieve("a 1.5").id == "a 1.5"


def test_each_model_has_its_own_settings_over_the_common_ones(shoal):
    (config := shoal.folder / "serve.toml").write_text(f"""
        ctx-size = 512
        top-k = 7
        [models.short]
        model = "{model_path("tiny-llama")}"
        [models."long-1.0"]
        model = "{model_path("tiny-llama")}"
        ctx_size = 1024
        top-k = 9
    """)
    server = shoal.serve("--config", config)
    for name, expected in {"short": (512, 7), "long-1.0": (1024, 9)}.items():
        complete(server, name)
        settings = server.get(f"/props?model={name}").json["default_generation_settings"]
        assert (settings["n_ctx"], settings["params"]["top_k"]) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[models.a]\nctx-size = 512", "needs one `model` or `hf-repo`"),
        ("[models.qwen3.5]\nmodel = 'a'", 'needs quotes, as in [models."qwen3.5"]'),
        ("[models.a]\nport = 1", "port"),
        ("[models.a]\nmodel = 'absent.gguf'", "cannot open absent.gguf"),
        ("[models]\na = 'a.gguf'", "go under [models.NAME]"),
    ],
)
def test_a_bad_table_is_refused(shoal, text, cause):
    (config := shoal.folder / "serve.toml").write_text(text)
    result = shoal.run("serve", "--config", config, "--port", 0)
    assert result.returncode != 0 and cause in result.stderr, result.stderr
