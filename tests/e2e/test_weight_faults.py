"""Model files that are meddled with, caches that rot, and coordinators that come and go."""

import ctypes
import os
import shutil
import signal
import stat
import subprocess
from pathlib import Path

import gguf
import pytest

from tests.models import checkpoint_path, model_path

from .disruption import EXACT
from .harness import SANITIZED, wait_for

PRESET = "tiny-qwen35moe"
FLAGS = (*EXACT, "-c", 512, "-np", 1, "--split", "layers", "--grace-period", 0)
FLAGS += ("--spec-type", "none")  # or a share would depend on how each survey judges the MTP head
REQUEST = {"prompt": list(range(300, 320)), "max_tokens": 8, "temperature": 0, "logprobs": 2}
MATRIX = "blk.0.ssm_out.weight"


def answer(server):
    response = server.post("/v1/completions", {**REQUEST, "cache_prompt": False})
    assert response.status == 200, response.text
    return response.json["choices"]


def serve(shoal, model, *workers, flags=(), **options):
    addresses = ",".join(worker.address for worker in workers)
    return shoal.serve("-m", model, *FLAGS, *flags, "--workers", addresses, **options)


def total(server, field):
    return sum(worker[field] for worker in server.cluster()["workers"])


def start_worker(shoal, kind, *flags, cache="weights"):
    """A "local" worker opens the coordinator's file. A "remote" one is sent its share."""
    if kind == "local":
        return shoal.worker(*flags)
    (empty := shoal.folder / "empty").mkdir(exist_ok=True)
    return shoal.worker("--model-dir", empty, "--cache-dir", shoal.folder / cache, *flags)


def flip_signs(path, name=MATRIX):
    """Of one matrix, in place. Doing it again puts the old bytes back."""
    tensor = next(t for t in gguf.GGUFReader(model_path(PRESET)).tensors if t.name == name)
    with path.open("r+b") as file:
        file.seek(tensor.data_offset)
        data = bytearray(file.read(tensor.n_bytes))
        size = tensor.data.itemsize
        data[size - 1 :: size] = bytes(byte ^ 0x80 for byte in data[size - 1 :: size])
        file.seek(tensor.data_offset)
        file.write(data)


@pytest.fixture(scope="module")
def expected(module_shoal):
    return answer(module_shoal.serve("-m", model_path(PRESET), *FLAGS))


@pytest.fixture
def model(tmp_path):
    return Path(shutil.copy(model_path(PRESET), tmp_path / "model.gguf"))


either_kind = pytest.mark.parametrize("kind", ["local", "remote"])


# ---- The coordinator's file


def move_a_copy_over(path):
    Path(shutil.copy(path, path.with_name("copy"))).replace(path)


MEDDLING = {
    "touch": os.utime,
    "touch -m": lambda path: subprocess.run(["touch", "-m", path], check=True),
    "chmod": lambda path: path.chmod(0o400),
    "rename": lambda path: path.rename(path.with_name("other.gguf")),
    "delete": Path.unlink,
    "move over": move_a_copy_over,
    "copy over": lambda path: shutil.copyfile(model_path(PRESET), path),
}


@either_kind
@pytest.mark.parametrize("meddling", MEDDLING)
def test_the_same_bytes_are_the_same_model_after_a_death(shoal, model, expected, kind, meddling):
    survivor, victim = (start_worker(shoal, kind, cache=name) for name in "ab")
    server = serve(shoal, model, survivor, victim)
    MEDDLING[meddling](model)
    victim.stop(signal.SIGKILL)
    assert answer(server) == expected
    assert server.cluster()["workers"][0]["loaded_weight_bytes"] < model_path(PRESET).stat().st_size


@either_kind
def test_a_worker_joins_after_a_touch(shoal, model, expected, kind):
    first = start_worker(shoal, kind)
    server = serve(shoal, model, first, flags=("--cluster-listen", "127.0.0.1:0"))
    os.utime(model)
    door = server.wait_for_log(r"workers may join at (\S+)\n")[1]
    start_worker(shoal, kind, "--join", door, cache="second")
    wait_for(lambda: [w["state"] for w in server.cluster()["workers"]] == ["ready"] * 2, "the join")
    assert answer(server) == expected


@either_kind
def test_other_bytes_are_not_mixed_in_and_the_old_ones_serve_again(shoal, model, expected, kind):
    victim, survivor = (start_worker(shoal, kind, cache=name) for name in "ab")
    server = serve(shoal, model, victim, survivor, flags=("--fault-backoff", 0.2))
    for name in MATRIX, "output_norm.weight":  # one for each end of the pipeline
        flip_signs(model, name)
    assert answer(server) == expected
    victim.stop(signal.SIGKILL)
    wait_for(lambda: f"{model} has changed" in server.get("/cluster").text, "the complaint")
    shutil.copyfile(model_path(PRESET), model)
    wait_for(lambda: server.get("/health").status == 200, "the recovery")
    assert answer(server) == expected


def test_an_edit_through_a_mapping_is_not_taken_for_the_touch_before_it(shoal, model):
    victim, survivor = shoal.worker(), shoal.worker()
    server = serve(shoal, model, victim, survivor)
    os.utime(model)
    [matrix] = [each for each in gguf.GGUFReader(model, "r+").tensors if each.name == MATRIX]
    matrix.data[:] = 0
    victim.stop(signal.SIGKILL)
    wait_for(lambda: f"{model} has changed" in server.get("/cluster").text, "the complaint")


def test_a_truncated_file_changes_no_answer(shoal, model, expected):
    server = serve(shoal, model, shoal.worker())
    chat = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 4, "temperature": 0}
    before = server.post("/v1/chat/completions", chat).json["choices"]
    os.truncate(model, 0)
    assert answer(server) == expected
    assert server.post("/v1/chat/completions", chat).json["choices"] == before


# ---- The cache


def xxh3(data):
    class Hash(ctypes.Structure):
        _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))

    function = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
    function.restype = Hash
    digest = function(data, ctypes.c_size_t(len(data)))
    return digest.high.to_bytes(8, "big") + digest.low.to_bytes(8, "big")


def stamp_of(path):
    status = path.stat()
    times = ("{}.{}".format(*divmod(t, 10**9)) for t in (status.st_mtime_ns, status.st_ctime_ns))
    return xxh3(
        xxh3(f"{status.st_dev} {status.st_ino} {status.st_size} {' '.join(times)}".encode())
    )


def restamp(copy):
    """Rot changes no file's times. This hides a change as well, in the record of docs/models.md."""
    record = copy.with_name("record")
    body = stamp_of(copy) + record.read_bytes()[16:-16]
    record.write_bytes(body + xxh3(body))


def flip_the_rope_base(path):
    field = gguf.GGUFReader(model_path(PRESET)).fields["qwen35moe.rope.freq_base"]
    with path.open("r+b") as file:
        file.seek(field.offset + sum(part.nbytes for part in field.parts) - 1)
        byte = file.read(1)[0]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 0x08]))


def fill_a_cache(shoal, model):
    worker = start_worker(shoal, "remote")
    serve(shoal, model, worker).stop()
    worker.stop()
    (copy,) = shoal.folder.glob("weights/weights-v1/*/model.gguf")
    assert copy.with_name("record").read_bytes().startswith(stamp_of(copy))
    return copy


@pytest.mark.parametrize("rot", [flip_signs, flip_the_rope_base])
def test_rot_in_the_cache_is_found_and_mended(shoal, model, expected, rot):
    copy = fill_a_cache(shoal, model)
    sound = copy.read_bytes()
    rot(copy)
    restamp(copy)
    worker = start_worker(shoal, "remote")
    server = serve(shoal, model, worker)
    assert answer(server) == expected
    assert 0 < total(server, "received_weight_bytes") <= 2 << 20
    assert "damaged" in worker.log and copy.read_bytes() == sound


def test_a_sound_cache_is_read_once(shoal):
    # Experts are loaded in a pass of their own, and a tiny model's share chunks with all the rest.
    model = model_path("tiny-qwen35")
    fill_a_cache(shoal, model)
    worker = start_worker(shoal, "remote")
    server = serve(shoal, model, worker)
    read = int(Path(f"/proc/{worker.pid}/io").read_text().split()[1])
    assert total(server, "received_weight_bytes") == 0
    assert read < 1.8 * total(server, "loaded_weight_bytes")


def open_to_others(folder):
    paths = [*folder.glob("*-v1"), *folder.glob("*-v1/**/*")]
    assert paths
    return [path for path in paths if path.stat().st_mode & 0o077]


def test_the_cache_is_for_its_owner_alone_even_if_it_was_not(shoal, model, expected):
    copy = fill_a_cache(shoal, model)
    assert open_to_others(shoal.folder / "weights") == []
    assert open_to_others(shoal.folder / "cache/shoal") == []

    for path in (shoal.folder / "weights").rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
    restamp(copy)
    worker = start_worker(shoal, "remote")
    assert stat.S_IMODE(copy.parent.parent.stat().st_mode) == 0o700
    server = serve(shoal, model, worker)
    assert open_to_others(shoal.folder / "weights") == []
    assert total(server, "received_weight_bytes") == 0 and answer(server) == expected


def test_a_conversion_from_a_private_folder_is_private(shoal, model):
    (private := shoal.folder / "private").mkdir(0o700)
    source = model.rename(private / "model.gguf")
    source.chmod(0o644)
    output = shoal.folder / "converted.gguf"
    assert shoal.run("convert", source, "-o", output, "--outtype", "q8_0").returncode == 0
    assert stat.S_IMODE(output.stat().st_mode) == 0o600


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644], ids=oct)
@pytest.mark.parametrize("form", ["gguf", "safetensors"])
def test_a_conversion_is_no_more_readable_than_its_source(shoal, model, form, mode):
    source = weights = model
    if form == "safetensors":
        source = Path(shutil.copytree(checkpoint_path("qwen3"), shoal.folder / "checkpoint"))
        for path in source.iterdir():
            path.chmod(0o644)
        weights = source / "model.safetensors"
    weights.chmod(mode)
    output = shoal.folder / "converted.gguf"
    umask = ["sh", "-c", 'umask 022 && exec "$@"', "sh"]
    result = shoal.run("convert", source, "-o", output, "--outtype", "q8_0", prefix=umask)
    assert result.returncode == 0, result.stderr
    assert stat.S_IMODE(output.stat().st_mode) == mode


# ---- The next coordinator

BEATING = ("--heartbeat-timeout", 5 if SANITIZED else 0.9)
ENDINGS = pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL", "SIGSTOP"])


def end(server, ending):
    if ending == "SIGSTOP":
        server.popen.send_signal(signal.SIGSTOP)
    else:
        server.stop(signal.Signals[ending])


@either_kind
@ENDINGS
def test_the_next_coordinator_reads_no_weights(shoal, model, expected, kind, ending):
    worker = start_worker(shoal, kind)
    first = serve(shoal, model, worker, flags=BEATING)
    assert answer(first) == expected and total(first, "loaded_weight_bytes") > 0
    end(first, ending)
    second = serve(shoal, model, worker)
    first.stop(signal.SIGKILL)
    assert total(second, "loaded_weight_bytes") == 0
    assert answer(second) == expected


@pytest.mark.parametrize("split", ["auto", "experts"])
def test_the_next_coordinator_makes_the_same_plan(shoal, split):
    workers = ",".join(shoal.worker("--memory", "90M").address for _ in range(2))
    flags = ("-m", model_path("small-moe"), "-c", 512, "--split", split, "--workers", workers)
    shoal.serve(*flags).stop()
    loaded = []
    for _ in range(8):
        server = shoal.serve(*flags)
        loaded.append(total(server, "loaded_weight_bytes"))
        server.stop()
    # On a busy machine a link can really be far slower for a moment: a change, and one back.
    assert loaded.count(0) >= 6, loaded


def test_the_next_coordinator_takes_listed_workers_in_its_own_order(shoal, model):
    workers = [shoal.worker(), shoal.worker()]
    flags = ("--cluster-listen", "127.0.0.1:0")
    serve(shoal, model, *workers, flags=flags).stop()
    first = serve(shoal, model, *reversed(workers), flags=flags).cluster()["workers"][0]
    assert (first["address"], first["first_layer"]) == (workers[1].address, 0)


def test_the_next_coordinator_waits_for_the_workers_that_had_joined(shoal, model):
    first = shoal.serve("-m", model, *FLAGS, "--cluster-listen", "127.0.0.1:0", ready=False)
    door = first.wait_for_log(r"workers may join at (\S+)\n")[1]
    early, _ = (shoal.worker("--join", door) for _ in range(2))
    wait_for(lambda: [w["state"] for w in first.cluster()["workers"]] == ["ready"] * 2, "both")
    first.stop()
    early.popen.send_signal(signal.SIGSTOP)
    second = shoal.serve("-m", model, *FLAGS, "--cluster-listen", door, ready=False)
    second.wait_for_log(f"waiting for worker {early.address}")
    early.popen.send_signal(signal.SIGCONT)
    second.wait_until_ready()
    assert second.cluster()["epoch"] == 1 and total(second, "loaded_weight_bytes") == 0


@either_kind
def test_a_coordinator_with_a_copy_of_the_file_reads_no_weights(shoal, model, expected, kind):
    worker = start_worker(shoal, kind)
    first = serve(shoal, model, worker)
    first.stop()
    second = serve(shoal, shutil.copy(model, model.with_name("copy.gguf")), worker)
    assert total(second, "loaded_weight_bytes") == 0
    assert answer(second) == expected


@either_kind
def test_a_fine_tune_in_the_same_file_is_another_model(shoal, model, expected, kind):
    worker = start_worker(shoal, kind)
    serve(shoal, model, worker).stop()
    flip_signs(model)
    tuned = answer(shoal.serve("-m", model, *FLAGS))
    assert tuned != expected
    assert answer(serve(shoal, model, worker)) == tuned
    assert "freed the weights: another model" in worker.log


@ENDINGS
def test_weights_that_nobody_comes_for_are_freed(shoal, model, expected, ending):
    worker = shoal.worker("--keep-weights", 1)
    first = serve(shoal, model, worker, flags=BEATING)
    loaded = total(first, "loaded_weight_bytes")
    end(first, ending)
    worker.wait_for_log("freed the weights")
    first.stop(signal.SIGKILL)
    second = serve(shoal, model, worker)
    assert total(second, "loaded_weight_bytes") == loaded
    assert answer(second) == expected
