"""`shoal pull` against a mock hub."""

import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import gguf
import huggingface_hub
import pytest

from tests.coordinator.hub.pulling import (
    DATA,
    NAME,
    NO_HUB,
    REFUSED,
    REPO,
    cache,
    partial_file,
    partial_size,
    pull,
    start_pull,
    starts,
    whole_files,
)
from tests.e2e.harness import wait_for
from tests.models import checkpoint_path


def python_download(name):
    script = f"import huggingface_hub as h; print(h.hf_hub_download({REPO!r}, {name!r}))"
    return Path(subprocess.check_output([sys.executable, "-c", script], text=True).strip())


CROWDED = [
    "mmproj-F16.gguf",
    "mtp-M-Q8_0.gguf",
    "dflash-M-Q6_K.gguf",
    "M-BF16.gguf",
    "M-UD-Q4_K_M.gguf",
    "M-Q4_K_M.gguf",
    "M-Q4_K_S.gguf",
    "M-UD-Q4_K_XL.gguf",
    "M 100% #1.q5_k_m.gguf",
    "Q8_0/M-00002-of-00002.gguf",
    "Q8_0/M-00001-of-00002.gguf",
    "M-Q4_0-00001-of-00002.gguf",
]


@pytest.fixture
def crowded(hub):
    hub.repositories[REPO] = {name: name.encode() for name in CROWDED}


@pytest.mark.parametrize(
    ("quant", "names"),
    [
        ("", ["M-Q4_K_M.gguf"]),
        (":q4_k_s", ["M-Q4_K_S.gguf"]),
        (":UD-Q4_K_M", ["M-UD-Q4_K_M.gguf"]),
        (":Q4_K_XL", ["M-UD-Q4_K_XL.gguf"]),
        (":Q5_K_M", ["M 100% #1.q5_k_m.gguf"]),
        (":M-BF16.gguf", ["M-BF16.gguf"]),
        (":Q8_0", ["Q8_0/M-00001-of-00002.gguf", "Q8_0/M-00002-of-00002.gguf"]),
    ],
)
def test_picks_the_files_meant(hub, crowded, quant, names):
    snapshot = cache() / "models--acme--M-GGUF/snapshots" / hub.commit(REPO)
    assert pull(REPO + quant) == snapshot / names[0]
    assert [(snapshot / name).read_text() for name in names] == names
    assert len({request.path for request in hub.downloads()}) == len(names)


@pytest.mark.parametrize("quant", ["F16", "Q4_K", "Q6_K"])
def test_lists_the_choices_when_none_fits(hub, crowded, quant):
    complaint = pull(f"{REPO}:{quant}", REFUSED)
    assert "M-Q4_K_S.gguf" in complaint and "mmproj" not in complaint and "mtp" not in complaint


@pytest.mark.parametrize(
    ("names", "quant", "meant"),
    [
        (["X-MTP-Q8_0"], "", "X-MTP-Q8_0"),
        (["X-MTP-Q4_K_M", "X-Q4_K_M"], ":MTP-Q4_K_M", "X-MTP-Q4_K_M"),
        (["X-MTP-Q4_K_M", "X-Q4_K_M"], ":mtp", "X-MTP-Q4_K_M"),
        (["X-MTP-Q4_K_M", "X-Q4_K_M"], ":X-MTP-Q4_K_M.gguf", "X-MTP-Q4_K_M"),
        (["X-MTP-Q4_K_M", "X-Q4_K_M"], ":Q4_K_M", "X-Q4_K_M"),
        (["X-MTP-Q4_K_M", "X-Q8_0"], ":Q4_K_M", "X-MTP-Q4_K_M"),
        (["X-MTP-Q4_K_M", "X-Q8_0"], "", "X-Q8_0"),
        (["MTP/X-Q8_0", "X-Instruct-Q8_0"], ":Q8_0", "X-Instruct-Q8_0"),
        (["X-Q4_K_M-MTP", "X-Q4_K_M"], ":Q4_K_M-MTP", "X-Q4_K_M-MTP"),
        (["X-Q4_K_M-imatrix", "X-imatrix"], "", "X-Q4_K_M-imatrix"),
        (["imatrix/X-IQ2_XS", "imatrix/X.imatrix"], "", "imatrix/X-IQ2_XS"),
        (["X-Imatrix-Q4_K_M", "X-Imatrix-BF16"], ":BF16", "X-Imatrix-BF16"),
        (["X-Q4_K_M.imatrix", "X-Q8_0.imatrix"], ":X-Q8_0.imatrix.gguf", "X-Q8_0.imatrix"),
        (["X-DSpark-Q8_0", "dspark-X-Q4_K_M"], "", "X-DSpark-Q8_0"),
    ],
)
def test_takes_a_model_whose_name_is_like_an_accessorys(hub, names, quant, meant):
    hub.repositories[REPO] = {name + ".gguf": name.encode() for name in names}
    assert pull(REPO + quant).read_text() == meant


@pytest.mark.parametrize(
    "accessory",
    [
        "dflash-X-Q4_K_M",
        "eagle3-X-Q4_K_M",
        "dspark-X-Q4_K_M",
        "DFlash_X-Q4_K_M",
        "draft/Eagle3-Q4_K_M",
        "X-eagle3-Q4_K_M",
        "X_eagle3_Q4_K_M",
        "X-dflash2-Q4_K_M",
        "lilicorr-X-Q4_K_M",
        "dspark/X-Q4_K_M",
        "mtp-X-Q4_K_M",
        "X-Q4_K_M.imatrix",
        "X.imatrix",
        "X-imatrix",
        "X-BF16-imatrix",
    ],
)
def test_never_takes_an_accessory_for_the_model(hub, accessory):
    hub.repositories[REPO] = {accessory + ".gguf": b"accessory", "X-Instruct-IQ3_S.gguf": b"model"}
    assert pull().read_text() == "model"
    assert pull(REPO + ":Q4_K_M", REFUSED).endswith("one of:\n  X-Instruct-IQ3_S.gguf\n")


def test_names_a_missing_part_before_downloading(hub, crowded):
    assert "M-Q4_0-00002-of-00002.gguf" in pull(REPO + ":Q4_0", REFUSED)
    assert not hub.downloads()


@pytest.mark.parametrize("reference", ["M", "../M", "a/..", "a/b/c", "a--b/c", "a/b?c", "/M"])
def test_refuses_a_malformed_reference(hub, reference):
    assert "OWNER/REPO" in pull(reference, 1)
    assert not hub.requests


@pytest.mark.parametrize("name", ["../../../../x.gguf", "a/../../x.gguf", "{}/x.gguf", "\x1b.gguf"])
def test_refuses_hostile_file_names(hub, tmp_path, name):
    hub.repositories[REPO] = {name.format(tmp_path): DATA}
    assert "unsafe file name" in pull(status=REFUSED)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("oid", ["../../../escaped", "*" * 64])
def test_refuses_a_hash_that_is_none(hub, model, tmp_path, oid):
    hub.edit_entry = lambda entry: entry.get("lfs", {}).update(oid=oid)
    assert "HF_TOKEN" in pull(status=REFUSED)
    assert not list(tmp_path.iterdir())


def test_checks_small_files_by_their_git_hash(hub, model):
    hub.edit_entry = lambda entry: entry.pop("lfs", None)
    hub.edit_body = lambda body: body[::-1]
    assert "damaged" in pull(status=1)
    hub.edit_body = lambda body: body
    assert pull().read_bytes() == DATA


def test_keeps_nothing_of_a_wrong_file(hub, model):
    hub.edit_body = lambda body: body[::-1]
    assert "damaged" in pull(status=1)
    assert not whole_files() and partial_size() == 0


def test_takes_no_more_than_the_hub_lists(hub, model):
    hub.edit_body, hub.ignores_ranges = lambda body: body + b"!", True
    assert pull().read_bytes() == DATA


@pytest.mark.parametrize("ignores_ranges", [False, True])
def test_resumes_after_a_kill(hub, model, ignores_ranges):
    hub.cut_after = 100_000
    hub.hang_up.clear()
    with start_pull() as process:
        wait_for(lambda: partial_size() == 100_000, "the first bytes")
        process.kill()
    assert not whole_files()
    hub.cut_after, hub.ignores_ranges = None, ignores_ranges
    assert pull().read_bytes() == DATA
    assert starts(hub)[-1] == 100_000


def test_resumes_after_a_failed_write(hub, model):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (70_000, 70_000))

    assert "cannot write" in pull(status=1, preexec_fn=limit_file_size)
    assert not whole_files()
    assert pull().read_bytes() == DATA
    assert starts(hub)[-1] == 70_000


def test_refuses_what_the_disk_cannot_hold(hub, model):
    hub.edit_entry = lambda entry: entry.get("lfs", {}).update(size=2**60)
    assert "make room" in pull(status=1)
    assert not starts(hub)


@pytest.mark.parametrize("size", [1000, len(DATA), len(DATA) + 1])
def test_starts_again_if_the_earlier_part_is_wrong(hub, model, size):
    partial_file().parent.mkdir(parents=True)
    partial_file().write_bytes(bytes(size))
    assert pull().read_bytes() == DATA


def test_two_processes_download_once(hub, model):
    hub.cut_after = 200_000
    hub.hang_up.clear()
    with start_pull() as first:
        wait_for(partial_size, "the first bytes")
        with start_pull() as second:
            assert "waiting" in second.stderr.readline()
            hub.hang_up.set()
            paths = {process.communicate()[0] for process in (first, second)}
    assert [Path(path.strip()).read_bytes() for path in paths] == [DATA]
    assert starts(hub) == [0, 0, 200_000], "the second one only looked for the header"


@pytest.mark.parametrize("in_file", [False, True])
def test_shows_the_token_to_the_hub_alone(hub, model, monkeypatch, in_file):
    hub.token = "hf_made_up"
    assert "set HF_TOKEN" in pull(status=REFUSED)
    if in_file:
        cache().mkdir(parents=True)
        (cache().parent / "token").write_text(hub.token + "\n")
    else:
        monkeypatch.setenv("HF_TOKEN", hub.token)
    assert pull().read_bytes() == DATA
    assert {r.authorization for r in hub.downloads()} == {None}


def test_tells_a_refusal_from_no_hub(hub, model):
    assert "Repository not found" in pull("acme/other", REFUSED)
    hub.statuses = [200]
    assert "not a model hub" in pull(status=NO_HUB)
    hub.close()
    assert "cannot reach" in pull(status=NO_HUB)


def test_works_from_the_cache(hub, crowded, monkeypatch):
    older = pull(REPO + ":Q8_0")
    hub.repositories[REPO][NAME] = DATA
    newer = pull()
    hub.requests.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert pull() == newer
    assert not hub.requests

    monkeypatch.delenv("HF_HUB_OFFLINE")
    hub.close()
    assert pull(REPO + ":Q8_0") == older
    older.with_name("M-00002-of-00002.gguf").unlink()
    assert "not in the cache" in pull(REPO + ":Q8_0", NO_HUB)


def test_follows_the_hub_and_downloads_only_what_changed(hub, model):
    pull()
    hub.requests.clear()
    hub.repositories[REPO]["README.md"] = b"Edited"
    assert hub.commit(REPO) in pull().parts
    assert not hub.downloads()
    hub.repositories[REPO][NAME] = DATA[::-1]
    assert pull().read_bytes() == DATA[::-1]


def test_replaces_a_truncated_blob(hub, model):
    os.truncate(pull(), 10)
    assert pull().read_bytes() == DATA


def test_huggingface_hub_reads_our_cache(hub, crowded, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "elsewhere"))
    path = pull(REPO + ":Q8_0")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert python_download("Q8_0/M-00001-of-00002.gguf") == path
    report = huggingface_hub.scan_cache_dir(tmp_path / "elsewhere")
    assert not report.warnings
    assert [(repo.repo_id, repo.nb_files, set(repo.refs)) for repo in report.repos] == [
        (REPO, 2, {"main"})
    ]


def test_we_read_the_cache_of_huggingface_hub(hub, model):
    path = python_download(NAME)
    hub.requests.clear()
    assert pull() == path
    assert not hub.downloads()
    hub.close()
    assert pull() == path


def test_converts_safetensors_once(hub):
    files = {path.name: path.read_bytes() for path in checkpoint_path("qwen35").iterdir()}
    hub.repositories[REPO] = files | {"pytorch_model.bin": b"unused"}

    def matrix_type(path):
        tensors = gguf.GGUFReader(path).tensors
        return next(t.tensor_type.name for t in tensors if t.name == "blk.0.ffn_up.weight")

    path = pull()
    assert matrix_type(path) == "Q8_0"
    assert not any("pytorch" in request.path for request in hub.requests)
    written = path.stat().st_mtime_ns
    hub.repositories[REPO]["README.md"] = b"New"
    assert pull() == path
    assert "Q8_0, F16" in pull(REPO + ":IQ3_S", REFUSED)
    assert not huggingface_hub.scan_cache_dir(cache()).warnings

    hub.close()
    assert pull().stat().st_mtime_ns == written
    assert matrix_type(pull(REPO + ":f16")) == "F16"
    assert matrix_type(pull(REPO + ":Q4_K_M")) == "Q5_0"  # rows too narrow for Q4_K


def test_downloads_no_weights_that_it_cannot_convert(hub):
    config = b'{"model_type": "gpt2", "architectures": ["GPT2Model"]}'
    hub.repositories[REPO] = {"config.json": config, "model.safetensors": DATA}
    assert "gpt2" in pull(status=1).lower()
    assert not hub.downloads()


@pytest.mark.parametrize("in_files", [False, True])
def test_converts_again_what_was_converted_without_its_named_templates(hub, in_files):
    files = {path.name: path.read_bytes() for path in checkpoint_path("qwen3").iterdir()}
    hub.repositories[REPO] = files
    assert pull().parent.name.startswith("v1-"), "other conversions stay in use"
    if in_files:
        files["additional_chat_templates/tool_use.jinja"] = b"tools"
    else:
        named = [{"name": "default", "template": "chat"}, {"name": "tool_use", "template": "tools"}]
        files["tokenizer_config.json"] = json.dumps({"chat_template": named}).encode()
    path = pull()
    assert path.parent.name.startswith("v1-") == in_files, "their files tell those apart"
    assert gguf.GGUFReader(path).fields["tokenizer.chat_template.tool_use"].contents() == "tools"
    hub.close()
    assert pull() == path
