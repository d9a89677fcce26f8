"""The whole program on emulated GPUs, held to the CPU's answers. `./run test gpu` runs it.

tests/engine/gpu/emulated_runtime.cc explains the EMULATED_* variables.
"""

import fcntl
import json
import re
from functools import cache
from pathlib import Path

import pytest

from tests.models import model_path

from .harness import ROOT, Shoal, wait_for
from .household.asking import embed
from .household.tiny_bert import TinyBert

EMULATED = ROOT / "build/tests/engine/gpu/shoal_emulated"
DENSE, MOE = "tiny-qwen2", "tiny-qwen3moe"  # of four layers each
SPARSE = ("tiny-qwen4exp", "tiny-glm5-next", "tiny-gpt-oss", "tiny-deepseek4")  # likewise
SMALL = ("-c", 64, "-np", 1, "-ub", 16)
GPU = {"EMULATED_GPUS": "64"}
# Long enough for the matrix cores.
REQUEST = {"prompt": list(range(300, 310)), "temperature": 0, "logprobs": 1, "max_tokens": 4}


@pytest.fixture
def shoal(tmp_path):
    yield from Shoal(tmp_path, EMULATED).session()


def answer(server, name="any"):
    response = server.post("/v1/completions", {**REQUEST, "model": name, "ignore_eos": True})
    assert response.status == 200, response.text
    choice = response.json["choices"][0]
    return choice["text"], choice["logprobs"]["token_logprobs"]


@pytest.fixture(scope="module")
def assert_agrees(tmp_path_factory):
    @cache
    def on_cpu(model):
        for shoal in Shoal(tmp_path_factory.mktemp("cpu"), EMULATED).session():
            expected = answer(shoal.serve("-m", model_path(model), *SMALL, "--device", "cpu"))
        return expected

    def check(server, model):
        (text, logprobs), (expected_text, expected) = answer(server, model), on_cpu(model)
        assert text == expected_text
        # A GPU's attention multiplies in half precision.
        assert logprobs == pytest.approx(expected, abs=0.01)

    return check


def roles(server):
    """Each worker's kind of device, and the layers that it owns."""
    return [
        (worker["device"].split()[0], list(range(worker["first_layer"], worker["end_layer"])))
        for worker in server.cluster()["workers"]
    ]


def resident_bytes(process, file):
    """How much of a file that it has mapped a process holds in memory."""
    maps = Path(f"/proc/{process.pid}/smaps").read_text()
    (kibibytes,) = re.findall(rf"{file.name}\n.*?^Rss: +(\d+)", maps, re.S | re.M)
    return int(kibibytes) << 10


def refusal(shoal, *arguments, env=GPU):
    result = shoal.run(*arguments, env={"SHOAL_THREADS": "1", "SHOAL_PORT": "0", **env})
    assert result.returncode == 1, result.stderr
    return result.stderr.splitlines()[-1]


def plan(shoal, model, *flags, env=GPU):
    result = shoal.run("plan", "-m", model_path(model), "-t", 1, "--json", *SMALL, *flags, env=env)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("model", [DENSE, MOE, *SPARSE])
def test_a_gpu_alone(shoal, assert_agrees, model):
    server = shoal.serve("-m", model_path(model), *SMALL, "-ngl", 99, env=GPU)
    assert roles(server) == [("emulator", [0, 1, 2, 3]), ("cpu", [])]
    assert re.search(r"cuda:0 passed \d+ checks", server.log)
    assert_agrees(server, model)


def test_a_gpu_worker_and_a_cpu_worker_under_every_split(shoal, assert_agrees):
    workers = [shoal.worker(env=GPU), shoal.worker("--device", "cpu", env=GPU)]
    addresses = ",".join(worker.address for worker in workers)
    for model, split in [
        (DENSE, "layers"),
        (MOE, "layers"),
        (MOE, "experts"),
        (MOE, "tensor"),
    ]:
        server = shoal.serve(
            "-m", model_path(model), *SMALL, "--workers", addresses, "--split", split
        )
        cluster = server.cluster()
        assert cluster["split"] == split
        assert [device for device, _ in roles(server)] == ["emulator", "cpu"]
        assert [worker["state"] for worker in cluster["workers"]] == ["ready", "ready"]
        assert_agrees(server, model)
        assert resident_bytes(workers[0], model_path(model)) < 256 << 10
        server.stop()


@pytest.mark.parametrize(
    "model",
    ["tiny-granitemoe-shared", "tiny-qwen3next", "tiny-glm4moe", "tiny-minimax-m2", "tiny-yarn"],
)
def test_each_family_on_a_gpu_that_shares_its_tensors_with_a_cpu(shoal, assert_agrees, model):
    workers = [shoal.worker(env=GPU), shoal.worker("--device", "cpu", env=GPU)]
    addresses = ",".join(worker.address for worker in workers)
    server = shoal.serve(
        "-m", model_path(model), *SMALL, "--workers", addresses, "--split", "tensor"
    )
    assert [device for device, _ in roles(server)] == ["emulator", "cpu"]
    assert [worker["state"] for worker in server.cluster()["workers"]] == ["ready", "ready"]
    assert_agrees(server, model)


@pytest.mark.parametrize("drafter", ["ngram-mod", "draft-mtp"])
def test_drafts_and_a_reused_prompt_on_a_gpu(shoal, drafter):
    flags = ("-m", model_path("tiny-qwen35moe"), *SMALL)
    drafts = ("--spec-type", drafter, "--spec-ngram-size-n", 1, "--draft-min", 2, "--draft-max", 2)
    request = REQUEST | {"prompt": [300, 301, 301, 300] * 3, "max_tokens": 8, "ignore_eos": True}
    request["logit_bias"] = {300: 100, 301: 100}

    def reply_of(server):
        reply = server.post("/v1/completions", request).json
        return reply["choices"][0]["logprobs"]["token_logprobs"], reply["timings"]

    expected, _ = reply_of(shoal.serve(*flags, "--device", "cpu"))
    server = shoal.serve(*flags, *drafts, "-ngl", 99, env=GPU)
    for cached in 0, 11:
        logprobs, timings = reply_of(server)
        assert logprobs == pytest.approx(expected, abs=0.02)
        assert timings["cache_n"] == cached
        assert 0 < timings["draft_n_accepted"] < timings["draft_n"]


def test_ngl_keeps_the_first_layers_on_the_cpu(shoal, assert_agrees):
    server = shoal.serve("-m", model_path(DENSE), *SMALL, "-ngl", 4, env=GPU)
    assert roles(server) == [("emulator", [1, 2, 3]), ("cpu", [0])]
    assert_agrees(server, DENSE)


def test_n_cpu_moe_beside_two_gpus_in_processes_of_their_own(shoal, assert_agrees):
    flags = ("--n-cpu-moe", 3, "--local-workers", 2)
    server = shoal.serve("-m", model_path(MOE), *SMALL, *flags, env={"EMULATED_GPUS": "64,64"})
    first, second, cpu = roles(server)
    assert (first[0], second[0], cpu) == ("emulator", "emulator", ("cpu", []))
    assert first[1] and second[1]
    assert "cuda:0 passed" in server.log and "cuda:1 passed" in server.log
    # Three layers of eight experts, each three F32 matrices of 128 by 64.
    assert server.cluster()["workers"][2]["planned_bytes"]["weights"] == 3 * 8 * 3 * 128 * 64 * 4
    assert_agrees(server, MOE)


def test_a_model_that_overflows_the_card_spills_onto_the_cpu(shoal, assert_agrees):
    whole = plan(shoal, MOE, "--node", "memory=1G,bandwidth=1G")["workers"][0]["planned_bytes"]
    card = whole["total"] - whole["weights"] // 4
    server = shoal.serve("-m", model_path(MOE), *SMALL, "--memory", card, env=GPU)
    gpu, cpu = server.cluster()["workers"]
    assert gpu["planned_bytes"]["total"] <= card
    assert cpu["planned_bytes"]["weights"] >= whole["weights"] // 4
    assert_agrees(server, MOE)


def test_auto_takes_every_card_and_passes_over_an_integrated_gpu(shoal):
    report = plan(shoal, DENSE, "--split", "layers", env={"EMULATED_GPUS": "16,64i,24"})
    assert [worker["spare"] for worker in report["workers"]] == [False, False, True]
    # Less a sixteenth.
    assert [worker["memory_bytes"] for worker in report["workers"][:2]] == [15 << 20, 45 << 19]
    assert "start another with --device for each of cuda:2" in (
        shoal.worker(env={"EMULATED_GPUS": "16,64i,24"}).log
    )


def test_two_workers_on_one_card_share_its_memory(shoal):
    addresses = ",".join(shoal.worker(env={"EMULATED_GPUS": "16"}).address for _ in range(2))
    flags = ("-m", model_path(DENSE), *SMALL, "--workers", addresses, "--split", "layers")
    assert "the 2 workers have 15.0 MiB" in refusal(shoal, "plan", *flags)


def test_does_without_faulty_matrix_cores(shoal):
    env = {**GPU, "EMULATED_GPU_FAULT": "matrix-cores"}
    server = shoal.serve("-m", model_path("tiny-q8_0"), *SMALL, env=env)
    assert "cuda:0 will do without its matrix cores" in server.log
    on_cpu = shoal.serve("-m", model_path("tiny-q8_0"), *SMALL, "--device", "cpu")
    # The two round activations to int8 differently.
    assert answer(server)[1][0] == pytest.approx(answer(on_cpu)[1][0], abs=0.1)


def test_refuses_a_gpu_that_gives_wrong_answers(shoal):
    env = {**GPU, "EMULATED_GPU_FAULT": "products"}
    message = refusal(shoal, "serve", "-m", model_path(DENSE), *SMALL, env=env)
    assert re.search("cuda:0 failed its self check: .* wrong answers in: F32 product", message)
    assert refusal(shoal, "doctor", "-m", model_path(DENSE), "--device", "cuda:0", env=env) == (
        "shoal: cuda:0 cannot be used"
    )


@pytest.mark.parametrize(
    ("env", "reason"),
    [({}, "none is emulated"), ({**GPU, "EMULATED_GPU_FAULT": "kernels"}, "no kernel for this")],
)
def test_says_why_it_uses_the_cpu_unless_the_gpu_was_named(shoal, env, reason):
    server = shoal.serve("-m", model_path(MOE), *SMALL, "--cpu-moe", env=env)
    assert roles(server) == [("cpu", [0, 1, 2, 3])]
    assert reason in server.log
    assert "no effect, since no GPU is in use" in server.log
    assert reason in refusal(shoal, "worker", "--device", "cuda:0", env=env)


def test_a_missing_device_is_an_error(shoal):
    assert "this machine has cuda:0" in refusal(shoal, "worker", "--device", "CUDA1")
    assert "this build is for cuda, not hip" in refusal(shoal, "worker", "--device", "hip:0")


def test_exhausted_memory_is_the_workers_error(shoal):
    flags = ("-m", model_path(DENSE), "-c", 65536, "--memory", "1G")
    assert re.search(
        r"worker \S+: the emulator is out of GPU memory", refusal(shoal, "serve", *flags)
    )


@pytest.mark.parametrize(
    ("variable", "cause"),
    [("EMULATED_GPU_DIES", "fell off the bus"), ("EMULATED_GPU_ABORTS", "killed by signal 6")],
)
def test_the_cpu_takes_over_from_a_gpu_that_dies(shoal, assert_agrees, tmp_path, variable, cause):
    death = tmp_path / "death"
    server = shoal.serve("-m", model_path(DENSE), *SMALL, env={**GPU, variable: str(death)})
    death.touch()
    assert_agrees(server, DENSE)
    wait_for(lambda: roles(server)[1] == ("cpu", [0, 1, 2, 3]), "the new plan")
    server.wait_for_log(cause)


@pytest.mark.parametrize("flags", [(), ("--gpu-without", "graphs,wide-tiles")])
def test_does_without_graphs_if_they_are_faulty_or_if_told(shoal, assert_agrees, flags):
    env = {**GPU, "EMULATED_GPU_FAULT": "graphs"}
    server = shoal.serve("-m", model_path(DENSE), *SMALL, *flags, env=env)
    assert ("cuda:0 will do without its graphs" in server.log) == (not flags)
    assert roles(server)[0] == ("emulator", [0, 1, 2, 3])
    assert_agrees(server, DENSE)


def test_remembers_its_tuning_for_the_same_card_driver_and_build(shoal):
    def start(slow, *flags):
        log = shoal.worker(*flags, env={**GPU, "EMULATED_GPU_SLOW": slow}).log
        return "tuning cuda:0" in log, re.search(r"emulator \(none(?:, without )?(.*?)\)", log)[1]

    assert start("relays", "--gpu-without=graphs") == (True, "graphs and relays")
    assert start("wide tiles") == (True, "wide tiles")
    assert start("relays") == (False, "wide tiles")
    assert start("relays", "--gpu-without=graphs") == (False, "graphs and wide tiles")

    (path,) = shoal.folder.rglob("tuning/*.json")
    record = json.loads(path.read_text())
    for spoiled in [record | {"of": "another"}, record | {"format": 2}, record | {"uses": 1}, []]:
        path.write_text(json.dumps(spoiled))
        assert start("") == (True, "")
    path.write_text("{")
    assert start("relays") == (True, "relays")
    assert start("", "--cache-dir", path / "no folder") == (True, "")


def test_workers_on_one_card_tune_by_turns(shoal):
    shoal.worker(env=GPU)
    (path,) = shoal.folder.rglob("tuning/*.json")
    record = path.read_text()
    path.unlink()
    with Path(f"{path}.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        waiting = [shoal.start("worker", "--listen", "127.0.0.1:0", env=GPU) for _ in range(2)]
        for worker in waiting:
            worker.wait_for_log("waiting for another worker to tune cuda:0")
        assert waiting[1].stop() == 0
        path.write_text(record)
    waiting[0].wait_for_log("cuda:0 is emulator")
    assert "tuning cuda:0" not in waiting[0].log


def test_an_exchange_that_comes_too_late_loses_no_answer(shoal, assert_agrees, tmp_path):
    stall = tmp_path / "stall"
    workers = [
        shoal.worker(env={**GPU, "EMULATED_GPU_STALLS": str(stall)}),
        shoal.worker("--device", "cpu", env=GPU),
    ]
    addresses = ",".join(worker.address for worker in workers)
    flags = ("--workers", addresses, "--split", "tensor", "--no-cache-prompt")
    server = shoal.serve("-m", model_path(DENSE), *SMALL, *flags, "--fault-backoff", 0)
    assert_agrees(server, DENSE)
    # Only a replayed step's kernels run ahead of the host, and by the third time each step is one.
    assert_agrees(server, DENSE)
    stall.touch()
    assert_agrees(server, DENSE)
    workers[0].wait_for_log("waited 20 s for its partners' sums")
    assert [worker["state"] for worker in server.cluster()["workers"]] == ["ready", "ready"]


@pytest.mark.parametrize(("least", "calls_the_cpu"), [(10, False), (11, True)])
def test_long_steps_borrow_the_cpus_experts(shoal, assert_agrees, least, calls_the_cpu):
    flags = ("--n-cpu-moe", 3, "--borrow-experts-from", least, "--no-cache-prompt")
    server = shoal.serve("-m", model_path(MOE), *SMALL, *flags, env=GPU)

    def bytes_read():
        io = Path(f"/proc/{server.children()[0]}/io").read_text()
        return int(re.search(r"rchar: (\d+)", io)[1])

    before = bytes_read()
    assert_agrees(server, MOE)
    # Three layers of eight experts, each three F32 matrices of 128 by 64.
    borrowed = 0 if calls_the_cpu else 3 * 8 * 3 * 128 * 64 * 4
    assert bytes_read() - before == pytest.approx(borrowed, abs=100_000)


def test_doctor_examines_a_gpu(shoal):
    flags = ("-m", model_path(DENSE), "--timed-size", "16K", "-t", 1, "--json")
    result = shoal.run("doctor", *flags, env={"EMULATED_GPUS": "64i"})
    assert result.returncode == 0, result.stderr
    gpu, cpu = json.loads(result.stdout)["devices"]
    assert (gpu["device"], gpu["memory_pool"], gpu["memory_bytes"]) == ("cuda:0", "RAM", 60 << 20)
    assert cpu["device"] == "cpu"
    assert gpu["checks"] and all(each["error"] <= each["tolerance"] for each in gpu["checks"])
    assert min(each["bytes_per_second"] for each in gpu["kernels"]) > 0


def test_a_file_is_fitted_to_the_gpu_alone_unless_the_cpu_is_given_a_part(shoal):
    def fit(*flags):
        command = (
            "fit",
            "-m",
            model_path(MOE),
            *SMALL,
            "--json",
            "-o",
            shoal.folder / "fitted.gguf",
        )
        result = shoal.run(*command, *flags, env=GPU)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    whole = fit("--dry-run")
    memory = whole["plan"]["workers"][0]["planned_bytes"]["total"] - whole["bytes"] * 3 // 4
    alone = fit("--memory", memory)
    assert alone["bytes"] < whole["bytes"] // 3
    assert [worker["spare"] for worker in alone["plan"]["workers"]] == [False, True]
    assert fit("--memory", memory, "--n-cpu-moe", 2)["bytes"] > alone["bytes"]


def test_an_embedder_shares_a_gpu_with_a_model_that_generates(shoal, assert_agrees):
    embedder = TinyBert().convert(shoal, "embedder")
    server = shoal.serve("-m", model_path(DENSE), "-m", embedder, *SMALL, env=GPU)
    [found] = embed(server, "embedder", "a cod")
    assert found == pytest.approx(TinyBert().embedding("a cod"), abs=0.01)
    assert not server.get("/cluster?model=embedder").json["workers"][0]["device"].startswith("cpu")
    assert_agrees(server, DENSE)
