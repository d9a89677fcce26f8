"""--device, the flags that keep weights on the CPU, and `shoal doctor`, with no GPU.

emulated_gpus.py has the cases with one.
"""

import json
import re

import pytest

from tests.models import model_path

MOE = "tiny-qwen35moe"  # eight layers of 13 experts, and an MTP layer
CARD_AND_CPU = ("--node", "memory=1G,bandwidth=500G", "--node", "memory=1G,bandwidth=50G")


@pytest.mark.parametrize(
    ("model", "flags", "cpu_layers", "cpu_experts"),
    [
        (MOE, ("--n-cpu-moe", 2), 0, [0, 1]),
        (MOE, ("-ngl", 99, "-ncmoe", 99), 0, range(8)),
        (MOE, ("-ngl", -1, "--cpu-moe"), 0, range(8)),
        (MOE, ("-ot", ".ffn_.*_exps.=CPU"), 0, range(8)),
        (f"{MOE}-fused", ("-ot", r"blk\.[25]\.ffn_.*_exps=CPU,blk\.7.*exps=CPU"), 0, [2, 5, 7]),
        # As in llama.cpp, the output head is one of the N.
        (MOE, ("-ngl", 8), 1, [0]),
        (MOE, ("--gpu-layers", 7, "--n-cpu-moe", 3), 2, [0, 1, 2]),
        (MOE, ("--n-gpu-layers", 0), 8, range(8)),
        ("tiny-qwen3", ("-ngl", 3, "--cpu-moe", "-ot", "exps=CPU"), 2, []),
    ],
)
def test_llama_cpps_flags_place_layers_and_experts(shoal, model, flags, cpu_layers, cpu_experts):
    result = shoal.run("plan", "-m", model_path(model), "--json", *CARD_AND_CPU, *flags)
    assert result.returncode == 0, result.stderr
    cpu = json.loads(result.stdout)["workers"][1]
    assert (cpu["first_layer"], cpu["end_layer"]) == (0, cpu_layers)
    assert cpu["experts"] == {str(layer): list(range(13)) for layer in cpu_experts}


def test_the_report_names_the_layers_whose_experts_are_away(shoal):
    result = shoal.run("plan", "-m", model_path(MOE), *CARD_AND_CPU, "-ot", r"\.[0156]\..*exps=CPU")
    assert re.search(r"0-1,5-6 +node-1 +0 +0%\n +node-2 +13 +100%", result.stdout)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("-ot", "attn=CPU"), r"-ot matches blk\.0\.\w*attn"),
        (("-ot", "ffn_(up|down)_exps=CPU"), r"but not blk\.0\.ffn_gate_exps\.weight"),
        (("-ot", "exps=CUDA0"), "only to CPU, not to 'CUDA0'"),
        (("-ot", "exps"), "expected PATTERN=CPU"),
        (("-ot", "(=CPU"), "not a regular expression"),
        (("-ngl", "many"), "--n-gpu-layers: expected"),
    ],
)
def test_refuses_what_it_cannot_honour(shoal, flags, message):
    result = shoal.run("plan", "-m", model_path(MOE), *CARD_AND_CPU, *flags)
    assert result.returncode == 1
    assert re.search(message, result.stderr)


def test_with_no_gpu_those_flags_get_one_line(shoal):
    server = shoal.serve("-m", model_path(MOE), "-ngl", 99, "--n-cpu-moe", 4, "-ot", "attn=CPU")
    assert server.log.count("no effect, since no GPU is in use") == 1
    assert len(server.cluster()["workers"]) == 1


@pytest.mark.parametrize(
    ("device", "message"),
    [("cuda:0", "there is no device cuda:0: "), ("tpu", "expected auto"), ("cpu,none", "twice")],
)
def test_a_device_that_is_not_there_is_an_error(shoal, device, message):
    result = shoal.run("plan", "-m", model_path(MOE), "--device", device)
    assert result.returncode == 1
    assert message in result.stderr


def test_doctor_checks_and_times_every_kernel_of_the_cpu(shoal):
    result = shoal.run("doctor", "-t", 1, "--timed-size", "1M", "--json")
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert "no GPU can be used" in report["why_no_gpu"]
    (cpu,) = report["devices"]
    assert cpu["error"] is None and cpu["memory_bytes"] > 0
    assert all(each["error"] <= each["tolerance"] for each in cpu["checks"])
    for listed in (cpu["checks"], cpu["kernels"]):
        assert {"F16", "Q4_K", "Q6_K"} <= {each["name"].split()[0] for each in listed}
    assert min(each["bytes_per_second"] for each in cpu["kernels"]) > 0


def test_doctor_keeps_to_what_a_model_needs(shoal):
    result = shoal.run("doctor", "-t", 1, "--timed-size", "1M", "-m", model_path("tiny-llama-q8_0"))
    assert re.search(r"Q8_0 feed-forward +\S+ +\S+ +passed", result.stdout)
    assert not re.search("Q4_K|delta rule|experts", result.stdout)
