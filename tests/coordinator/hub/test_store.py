"""`shoal list` and `shoal rm`."""

import json

import pytest

from tests.coordinator.hub.pulling import DATA, NAME, REPO, cache, pull
from tests.e2e.harness import wait_for
from tests.models import checkpoint_path, model_path

MIB = 1 << 20
PARTS = ["M-Q8_0-00001-of-00002.gguf", "M-Q8_0-00002-of-00002.gguf"]


def listed(shoal):
    return {item["name"]: item for item in json.loads(shoal.run("list", "--json").stdout)}


def files():
    return {path for path in cache().rglob("*") if path.is_symlink() or path.is_file()}


def refusal(shoal, name):
    before = files()
    result = shoal.run("rm", name)
    assert result.returncode == 1 and files() == before
    return result.stderr


@pytest.fixture
def two_models(hub):
    hub.repositories[REPO] = {NAME: DATA, PARTS[0]: bytes(MIB), PARTS[1]: bytes(2 * MIB)}
    return pull(f"{REPO}:Q4_K_M"), pull(f"{REPO}:Q8_0")


def test_deletes_all_the_parts_of_one_model_and_says_what_that_frees(shoal, two_models):
    sizes = {name: item["bytes"] for name, item in listed(shoal).items()}
    assert sizes == {f"{REPO}:{NAME}": len(DATA), f"{REPO}:{PARTS[0]}": 3 * MIB}
    before = files()
    assert "would delete" in shoal.run("rm", f"{REPO}:Q8_0", "--dry-run").stdout
    assert files() == before
    assert "frees 3.0 MiB" in shoal.run("rm", f"{REPO}:q8_0").stdout
    assert len(before - files()) == 4 and two_models[0].read_bytes() == DATA
    assert pull(f"{REPO}:Q8_0").read_bytes() == bytes(MIB)


def test_deletes_nothing_that_is_unclear_unknown_or_open(shoal, two_models):
    assert "may mean any of these" in refusal(shoal, REPO)
    for name in (f"{REPO}:Q4", "acme/other", "weights:", "weights:../.."):
        assert "nothing here is called" in refusal(shoal, name)
    with two_models[0].open("rb"):
        assert "is in use" in refusal(shoal, f"{REPO}:Q4_K_M")


def test_a_head_goes_only_by_its_own_name(shoal, hub):
    head = "mtp-M-Q8_0.gguf"
    hub.repositories[REPO] = {NAME: DATA, head: DATA[:9]}
    pull(f"{REPO}:{head}")
    assert "nothing here is called" in refusal(shoal, f"{REPO}:Q8_0")
    pull(REPO)
    shoal.run("rm", REPO).check_returncode()
    assert list(listed(shoal)) == [f"{REPO}:{head}"]


def test_a_blob_stays_while_another_name_needs_it(shoal, two_models):
    twin = two_models[0].with_name("twin.gguf")
    twin.symlink_to(two_models[0].readlink())
    assert "frees 0.0 MiB" in shoal.run("rm", f"{REPO}:{NAME}").stdout
    assert twin.read_bytes() == DATA and not two_models[0].exists()


def test_a_conversion_and_its_source_go_separately(shoal, hub):
    source = checkpoint_path("llama")
    hub.repositories["acme/M"] = {path.name: path.read_bytes() for path in source.iterdir()}
    converted = pull("acme/M:F16")
    assert "stays, since other programs may use it" in shoal.run("rm", "acme/M").stdout
    assert not converted.exists() and list(listed(shoal)) == ["acme/M:safetensors"]
    shoal.run("rm", "acme/M:safetensors").check_returncode()
    assert listed(shoal) == {}


@pytest.mark.usefixtures("hub")
def test_a_workers_cache_goes_only_when_its_model_is_unloaded(shoal):
    model = model_path("tiny-llama")
    worker = shoal.worker("--model-dir", shoal.folder)
    server = shoal.serve("-m", model, "--workers", worker.address, "--sleep-idle-seconds", 999)
    [(name, item)] = listed(shoal).items()
    assert item["bytes"] == pytest.approx(model.stat().st_size, rel=0.1)
    assert "is in use" in refusal(shoal, name)

    server.post("/models/unload", {})
    wait_for(lambda: not listed(shoal)[name]["in_use"], "the worker to let go")
    shoal.run("rm", name).check_returncode()
    assert listed(shoal) == {}
    assert server.post("/v1/completions", {"prompt": "a", "max_tokens": 1}).status == 200
