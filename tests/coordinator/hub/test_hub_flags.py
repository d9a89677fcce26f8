"""-hff, -hft and --offline, in the commands that take -hf."""

from pathlib import Path

import pytest

from tests.coordinator.hub.pulling import NO_HUB, REFUSED, REPO
from tests.e2e.harness import Shoal
from tests.models import model_path

TOKEN = "hf_made_up"
NAMES = [
    "M-Q4_K_M.gguf",
    "old/M-Q4_K_M.gguf",
    "m-q4_k_m.gguf",
    "M-Q8_0.gguf",
    "big/M-00001-of-00002.gguf",
    "big/M-00002-of-00002.gguf",
    "README.md",
]


@pytest.fixture
def shoal(hub, tmp_path):
    hub.repositories[REPO] = {name: name.encode() for name in NAMES}
    yield from Shoal(tmp_path).session()


def pulled(shoal, *arguments, env=None):
    """The contents of the file that it prints, which are its path in the repository."""
    result = shoal.run("pull", *arguments, env=env)
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.strip()).read_text()


@pytest.mark.parametrize("name", NAMES[:3])
def test_a_file_is_taken_by_its_exact_path_over_the_quantization(shoal, name):
    assert pulled(shoal, "-hf", REPO + ":Q8_0", "-hff", name) == name
    assert pulled(shoal, REPO, "--hf-file", name, "--offline") == name


@pytest.mark.parametrize(("quant", "name"), [("", "M-Q8_0.gguf"), (":Q4_K_M", "M-Q4_K_M.gguf")])
def test_a_model_to_fit_is_a_precise_one_unless_another_is_named(hub, shoal, quant, name):
    hub.repositories[REPO] = dict.fromkeys(NAMES[:4], model_path("tiny-qwen3").read_bytes())
    flags = ("--size", "1M", "--node", "memory=1G,bandwidth=50G", "-o", shoal.folder)
    result = shoal.run("fit", "-hf", REPO + quant, *flags)
    assert result.returncode == 0, result.stderr
    assert (shoal.folder / "M-fitted.gguf").stat().st_size <= 1 << 20
    assert {Path(request.path).name for request in hub.downloads()} == {name}


def test_any_part_stands_for_a_split_model(hub, shoal):
    assert pulled(shoal, REPO, "-hff", NAMES[5]) == NAMES[4]
    assert len({request.path for request in hub.downloads()}) == 2


@pytest.mark.parametrize("name", ["M-Q5_0.gguf", "Q8_0", "README.md", "../M-Q8_0.gguf"])
def test_a_file_that_is_not_there_gets_the_choices(hub, shoal, name):
    result = shoal.run("pull", REPO, "-hff", name)
    assert result.returncode == REFUSED
    assert f"no GGUF file {name}" in result.stderr and "old/M-Q4_K_M.gguf" in result.stderr
    assert not hub.downloads()


def test_a_file_beside_a_local_model_is_said_to_have_no_effect(shoal):
    result = shoal.run("plan", "-m", model_path("tiny-qwen3"), "-hff", "M.gguf")
    assert result.returncode == 0 and "--hf-file has no effect" in result.stderr


def test_offline_never_asks_the_hub(hub, shoal):
    pulled(shoal, REPO)
    hub.requests.clear()
    assert pulled(shoal, REPO, "--offline") == NAMES[0]
    for command in ("pull", "serve", "chat", "plan", "bench"):
        result = shoal.run(command, "-hf", REPO, "-hff", "M-Q8_0.gguf", "--offline")
        assert result.returncode == NO_HUB, result.stderr
        assert "M-Q8_0.gguf is not in the cache, and --offline" in result.stderr
    assert not hub.requests


@pytest.mark.parametrize("given", [TOKEN, f" {TOKEN}\r\n"])
def test_the_token_of_the_flag_wins_over_the_environments(hub, shoal, given):
    hub.token = TOKEN
    assert pulled(shoal, REPO, "-hft", given, env={"HF_TOKEN": "hf_other"}) == NAMES[0]
    assert {request.authorization for request in hub.downloads()} == {None}


def test_a_rejected_token_is_not_printed(hub, shoal):
    hub.token, hub.refusal = "hf_other", f"{TOKEN} has expired"
    result = shoal.run("pull", REPO, "--hf-token", TOKEN, "--log-level", "debug")
    assert result.returncode == REFUSED
    assert "HTTP 401" in result.stderr and TOKEN not in result.stderr


def test_a_server_shows_the_token_nowhere(hub, shoal):
    hub.token = TOKEN
    hub.repositories[REPO]["tiny.gguf"] = model_path("tiny-qwen3").read_bytes()
    flags = ("-hf", REPO, "-hff", "tiny.gguf", "-hft", TOKEN, "--log-level", "debug")
    server = shoal.serve(*flags, "--local-workers", 2, "--split", "layers")
    pages = [server.get(path) for path in ("/", "/cluster", "/props", "/metrics", "/v1/models")]
    assert {page.status for page in pages} == {200}
    workers = [Path(f"/proc/{pid}/cmdline").read_text() for pid in server.children()]
    assert len(workers) == 2
    for text in (server.log, *workers, *(page.text for page in pages)):
        assert TOKEN not in text
