"""Finding an MTP head that a repository has in a file of its own."""

import json

import pytest

from tests.coordinator.hub.pulling import REPO, cache
from tests.e2e.harness import Shoal
from tests.models import model_path

MODEL, USUAL, LARGER = "M-UD-Q4_K_XL.gguf", "MTP/mtp-M-Q4_K_M.gguf", "MTP/mtp-M-Q8_0.gguf"
PRESETS = {MODEL: "tiny-qwen4exp", USUAL: "tiny-qwen4exp-head-shared", LARGER: "tiny-qwen4exp-head"}
LOCAL = "LOCAL"


@pytest.fixture
def shoal(hub, tmp_path):
    hub.repositories[REPO] = {name: model_path(each).read_bytes() for name, each in PRESETS.items()}
    yield from Shoal(tmp_path).session()


def plan(shoal, flags):
    words = [model_path("tiny-qwen4exp") if word == LOCAL else word for word in flags.split()]
    result = shoal.run("plan", "--node", "memory=1G,bandwidth=10G", "--json", *words)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["spec_type"], result.stderr


def downloaded():
    return {path.name for path in cache().glob("*/snapshots/**/*.gguf")}


@pytest.mark.parametrize(
    ("flags", "files"),
    [
        (f"-hf {REPO}", [MODEL]),
        (f"-hf {REPO}:UD-Q4_K_XL --spec-type draft-mtp", [MODEL, USUAL]),
        (f"-hf {REPO}:{MODEL} --spec-type draft-mtp", [MODEL, USUAL]),
        (f"-m {LOCAL} -hfd {REPO}", [USUAL]),
        (f"-m {LOCAL} -hfd {REPO}:Q8_0 --spec-type draft-mtp", [LARGER]),
        (f"-m {LOCAL} -hfd {REPO}:mtp-M-Q8_0.gguf --spec-type draft-mtp", [LARGER]),
        (f"-m {LOCAL} -hfd {REPO} -md {LARGER}", [LARGER]),
        (f"-m {LOCAL} -hfd {REPO} --spec-type draft-simple", [MODEL]),
    ],
)
def test_what_the_flags_fetch(shoal, flags, files):
    for extra in "", " --offline":
        kinds, notices = plan(shoal, flags + extra)
        assert "no effect" not in notices and ("draft-mtp" in kinds or "draft-mtp" not in flags)
        assert downloaded() == {name.removeprefix("MTP/") for name in files}


def test_a_head_is_pulled_by_its_whole_name_for_use_offline(shoal):
    assert shoal.run("pull", f"{REPO}:MTP/mtp-M-Q9.gguf").returncode != 0 and not downloaded()
    for name in MODEL, USUAL.removeprefix("MTP/"):
        assert shoal.run("pull", f"{REPO}:{name}").returncode == 0
    assert plan(shoal, f"-hf {REPO} --spec-type draft-mtp --offline")[0] == "draft-mtp"


def test_a_repository_need_have_no_head(hub, shoal):
    hub.repositories[REPO] = {MODEL: model_path("tiny-qwen4exp-mtp").read_bytes()}
    _, notices = plan(shoal, f"-m {LOCAL} -hfd {REPO} --spec-type draft-mtp")
    assert "has no MTP head in a file of its own" in notices and not downloaded()
    for extra in "", " --offline":
        assert plan(shoal, f"-hf {REPO} --spec-type draft-mtp{extra}")[0] == "draft-mtp"
