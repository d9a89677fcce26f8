"""LLAMA_API_KEY and LLAMA_ARG_*: which commands read them, and what comes before them."""

import json

import pytest

from tests.models import model_path

MODEL = "tiny-qwen3"


def status_with(server, key):
    return server.get("/v1/models", {"Authorization": f"Bearer {key}"}).status


def test_the_key_is_asked_for_but_clients_do_not_send_it(shoal):
    env = {"LLAMA_API_KEY": "first,second"}
    server = shoal.serve("-m", model_path(MODEL), "-c", 256, env=env)
    assert server.get("/v1/models").status == 401
    assert [status_with(server, key) for key in ("first", "second", "third")] == [200, 200, 401]
    assert "Bearer ${LLAMA_API_KEY%%,*}" in server.log and "second" not in server.log
    assert "  SHOAL_API_KEY=$LLAMA_API_KEY shoal chat" in server.log

    # The same variable holds the key of a hosted service, which no other server should be sent.
    for command in ["status"], ["chat", "-p", "Hi", "-n", 1]:
        command += ["--url", server.url]
        assert shoal.run(*command, env=env).returncode == 1
        assert shoal.run(*command, "--api-key", "second").returncode == 0


def test_a_key_file(shoal, tmp_path):
    file = tmp_path / "keys"
    env = {"LLAMA_ARG_API_KEY_FILE": str(file)}
    assert "cannot open the key file" in shoal.run("serve", "--port", 0, env=env).stderr
    file.write_text("a,b\n")
    server = shoal.serve("-m", model_path(MODEL), "-c", 64, env=env)
    assert [status_with(server, key) for key in ("a,b", "a")] == [200, 401]


def test_they_come_after_shoals_own_and_before_the_file(shoal, tmp_path):
    config = tmp_path / "shoal.toml"
    config.write_text("parallel = 5\ntop-k = 9\n")
    env = {
        "LLAMA_ARG_MODEL": str(model_path(MODEL)),
        "LLAMA_ARG_ALIAS": "llama",
        "LLAMA_API_KEY": "llama",
        "SHOAL_API_KEY": "shoal",
        "LLAMA_ARG_CTX_SIZE": "not even read",
        "SHOAL_CTX_SIZE": "96",
        "LLAMA_ARG_N_PARALLEL": "3",
        "LLAMA_ARG_TOP_K": "",
        "LLAMA_ARG_TEMPERATURE": "0.25",
        "LLAMA_ARG_N_PREDICT": "7",
        "LLAMA_ARG_REASONING": "0",
        "LLAMA_ARG_UI": "disabled",
    }
    server = shoal.serve("--alias", "flag", "--config", config, env=env)
    key = {"X-Api-Key": "shoal"}
    assert status_with(server, "llama") == 401
    props = server.get("/props", key).json
    settings = props["default_generation_settings"]
    assert (props["model_alias"], settings["n_ctx"], props["total_slots"]) == ("flag", 96, 3)
    params = settings["params"]
    assert (params["top_k"], params["temperature"], params["n_predict"]) == (9, 0.25, 7)
    assert "<html" not in server.get("/", {**key, "Accept": "text/html"}).text


def test_a_model_that_is_named_outright_replaces_theirs(shoal):
    flags = ("--json", "--node", "memory=1G,bandwidth=20G")
    env = {
        "LLAMA_ARG_HF_REPO": "a/b",
        "LLAMA_ARG_HF_FILE": "c.gguf",
        "LLAMA_ARG_RPC": "a.invalid:1",
    }
    result = shoal.run("plan", "-m", model_path(MODEL), *flags, env=env)
    assert json.loads(result.stdout)["model"] == MODEL


def test_a_plan_is_of_what_serve_would_do(shoal):
    env = {"LLAMA_ARG_MODEL": str(model_path(MODEL)), "LLAMA_ARG_CTX_SIZE": "96"}
    result = shoal.run("plan", "--json", "--node", "memory=1G,bandwidth=20G", env=env)
    assert json.loads(result.stdout)["context_tokens"] == 96


def test_workers_read_none(shoal):
    env = {"LLAMA_ARG_DEVICE": "CUDA7", "LLAMA_ARG_THREADS": "many", "LLAMA_ARG_MMPROJ": "a.gguf"}
    assert "LLAMA" not in shoal.worker(env=env).log
    env = {"LLAMA_ARG_FLASH_ATTN": "on", "LLAMA_ARG_CTX_SIZE": "64"}
    server = shoal.serve("-m", model_path(MODEL), "--local-workers", 2, env=env)
    assert len(server.children()) == 2
    assert server.log.count("LLAMA_ARG_FLASH_ATTN has no effect") == 1


def test_a_chat_reads_what_bears_on_a_model_of_its_own(shoal):
    ask = ("chat", "-p", "Hi", "-n", 1)
    local = (*ask, "-m", model_path(MODEL), "-c", 256, "-t", 1)
    assert shoal.run(*local, env={"LLAMA_ARG_TOOLS": "all"}).returncode == 0
    env = {"LLAMA_ARG_CONTEXT_SHIFT": "1", "LLAMA_ARG_MODEL": "absent.gguf"}
    assert "LLAMA_ARG_CONTEXT_SHIFT: not supported" in shoal.run(*local, env=env).stderr
    server = shoal.serve("-m", model_path(MODEL), "-c", 256)
    assert shoal.run(*ask, "--url", server.url, env=env).returncode == 0


@pytest.mark.parametrize(
    ("variable", "said"),
    [
        ("LLAMA_ARG_CTX_SIZE", "LLAMA_ARG_CTX_SIZE: expected a whole number"),
        ("LLAMA_ARG_CTX_SIZ", "LLAMA_ARG_CTX_SIZ has no effect: it is not a variable"),
    ],
)
def test_a_bad_one_is_named(shoal, variable, said):
    assert said in shoal.run("serve", "--port", 0, env={variable: "big"}).stderr
