"""Both stages of a visit, rehearsed on an emulated GPU. `./run test gpu` runs it."""

import json
import os
import subprocess
import sys

import pytest

from tests.e2e.harness import ROOT, Shoal
from tests.models import model_path

PROGRAM = ROOT / "build/tests/engine/gpu/shoal_gpu_check_emulated"
SHOAL = PROGRAM.with_name("shoal_emulated")
STAGES = [
    "versions",
    "start-up",
    "widths",
    "graphs",
    "model",
    "tuning",
    "types",
    "kernels",
    "steps",
]
SMALL = ("tiny", "--types", "Q4_K", "--longest-step", "3", "--timed-bytes", "8000", "--json")


def run(*arguments, fault="", gpus="256"):
    env = {**os.environ, "EMULATED_GPUS": gpus, "EMULATED_GPU_FAULT": fault}
    return subprocess.run([PROGRAM, *arguments], env=env, capture_output=True, text=True)


def visit(*arguments, **settings):
    result = run(*SMALL, *arguments, **settings)
    report = json.loads(result.stdout)
    assert result.returncode == (0 if report["passed"] else 1)
    return {stage["name"]: stage for stage in report["stages"]}


def verdicts(stages):
    return {name: stage["passed"] for name, stage in stages.items()}


def test_a_sound_gpu_passes_every_stage():
    stages = visit()
    assert verdicts(stages) == dict.fromkeys(STAGES, True), stages
    assert stages["versions"]["findings"][-1]["name"] == "emulator"
    kernels = stages["kernels"]["findings"][1:]
    launches = {each["name"]: each["launches"] for each in kernels if each["tokens"] == 1}
    # Of its two layers, one attends. In each, two experts and a shared one have a gate and an up matrix.
    assert (launches["Attend"], launches["Product, 3 of 512 x 256 in Q4_K"]) == (1, 2)
    (attend,) = [each for each in kernels if (each["tokens"], each["name"]) == (3, "Attend")]
    # Three tokens after twelve see 13, 14 and 15, with four heads of 64, for scores and for values.
    work = attend["share_of_multiply_adds"] * attend["seconds"] * 2e12
    assert work == pytest.approx(42 * 4 * 64 * 2, rel=0.01)
    steps = [(each["position"], each["tokens"]) for each in stages["steps"]["findings"][2:]]
    assert steps == [(1, 1), (1, 2), (12, 1), (12, 2)]


def test_times_the_kernels_of_a_step_whose_choices_are_grouped():
    stage = visit("--only", "kernels", "--longest-step", "12")["kernels"]
    assert stage["passed"], stage
    launches = {each["name"]: each["launches"] for each in stage["findings"] if "launches" in each}
    assert (launches["GroupChoices"], launches["Product, 4 of 512 x 256 in Q4_K"]) == (2, 2)


def test_wrong_matrix_cores_fail_the_visit_though_the_fallback_works():
    stage = visit("--only", "widths", fault="matrix-cores")["widths"]
    failed = [each["name"] for each in stage["findings"] if not each["passed"]]
    assert failed == [
        f"Q4_K product of 256 columns, batch of {count}" for count in (12, 20, 40, 70)
    ]
    assert not stage["passed"]


def test_a_wrong_replay_fails_and_later_stages_go_on():
    stages = visit("--only", "graphs,versions", fault="graphs")
    assert verdicts(stages) == {"graphs": False, "versions": True}


def test_wrong_products_fail_against_the_cpu():
    assert verdicts(visit("--only", "model", fault="products")) == {"model": False}


@pytest.mark.parametrize(
    ("fault", "limit", "message"),
    [("attention-aborts", "60", "killed by signal 6"), ("attention-hangs", "5", "took over 5 s")],
)
def test_a_stage_that_crashes_or_hangs_keeps_what_it_had_found(fault, limit, message):
    stages = visit("--only", "widths,versions", "--limit", limit, fault=fault)
    assert verdicts(stages) == {"widths": False, "versions": True}
    first, *_, last = stages["widths"]["findings"]
    assert first["passed"] and message in last["message"]


def count(shapes):
    return json.loads(run("--count", shapes, "--json", gpus="").stdout)


def test_a_token_of_the_122b_takes_few_kernels_and_one_wait():
    report = count("122B-A10B")
    # Five for each block, but six for attention; and six for the embedding and the head.
    assert report["kernels_per_step"] == 36 * 5 + 12 * 6 + 48 * 5 + 6
    assert report["kernels_per_layer"] <= 11
    assert (report["graphs_per_token"], report["host_waits_per_token"]) == (1, 1)
    # For the embedding, and for two blocks in each of 48 layers.
    assert report["relayed_exchanges_per_token"] == 1 + 2 * 48


@pytest.mark.parametrize(
    ("shapes", "too_small"),
    # The routers, with the shared expert's gate; and the 35B's shared expert.
    [("2B", ""), ("27B", ""), ("35B-A3B", "1024 x 2048, 257 x 2048"), ("122B-A10B", "257 x 3072")],
)
def test_short_steps_have_blocks_enough(shapes, too_small):
    report = count(shapes)
    assert 256 <= report["fewest_blocks"] < 512
    assert report["matrices_too_small"] == too_small


def test_doctor_gives_the_same_report(tmp_path):
    flags = ("-m", model_path("micro"), "--longest-step", 2, "--timed-size", "8K", "--json")
    env = {"EMULATED_GPUS": "256,256", "EMULATED_GPU_FAULT": "graphs"}
    result = Shoal(tmp_path, SHOAL).run("doctor", "--full", "--device", "cuda:1", *flags, env=env)
    report = json.loads(result.stdout)
    assert (result.returncode, report["passed"], report["gpu"]) == (1, False, 1)
    assert report.keys() == json.loads(run(*SMALL, "--only", "versions").stdout).keys()
    assert [stage["name"] for stage in report["stages"]] == STAGES
    passed = {stage["name"]: stage["passed"] for stage in report["stages"]}
    assert passed["widths"] and not passed["start-up"]


@pytest.mark.parametrize("family", ["qwen4exp", "glm5-next", "gpt-oss", "deepseek4"])
def test_takes_the_shapes_of_a_file(family):
    flags = ("--longest-step", "1", "--only", "graphs,kernels", "--json")
    graphs, kernels = json.loads(run(model_path(f"tiny-{family}"), *flags).stdout)["stages"]
    assert graphs["passed"] and kernels["passed"], (graphs, kernels)
    shares = {each["name"]: each["share_of_bandwidth"] for each in kernels["findings"][1:]}
    assert shares["AttendWithin"] > 0


def test_doctor_takes_stages_and_a_limit(tmp_path):
    flags = ("-m", model_path("micro"), "--only", "graphs,versions", "--limit", 1, "--json")
    env = {"EMULATED_GPUS": "256", "EMULATED_GPU_FAULT": "attention-hangs"}
    result = Shoal(tmp_path, SHOAL).run("doctor", "--full", *flags, env=env)
    hung, versions = json.loads(result.stdout)["stages"]
    assert "took over 1 s" in hung["findings"][-1]["message"] and versions["passed"]


def second_stage(tmp_path, **env):
    report = tmp_path / "report.json"
    report.write_text(run(*SMALL, "--only", "versions").stdout)
    command = [sys.executable, "-m", "tests.visit.serving", report, "--program", SHOAL]
    env = {**os.environ, "EMULATED_GPUS": "256", **env}
    result = subprocess.run([*command, "--tokens", "6"], cwd=ROOT, env=env)
    report = json.loads(report.read_text())
    assert result.returncode == (0 if report["passed"] else 1)
    assert [stage["name"] for stage in report["stages"]] == ["versions", "serving"]
    return report["passed"], report["stages"][1]["findings"]


def test_the_second_stage_serves_through_a_kill(tmp_path):
    passed, findings = second_stage(tmp_path)
    assert passed and [each["device"] for each in findings] == ["emulator (none)"] * 2


def test_the_second_stage_goes_on_after_a_failure(tmp_path):
    passed, findings = second_stage(tmp_path, EMULATED_GPU_FAULT="kernels")
    assert not passed and ["no kernel" in each["message"] for each in findings] == [True, True]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (("--only", "speed"), 1, "'speed' is none of versions"),
        (("--limit", "0"), 1, "--limit must be"),
        (("7B",), 1, "no shapes called 7B"),
        (("tiny", "1", "--only", "versions"), 1, "there is no GPU 1"),
        (("--help",), 2, "usage:"),
    ],
)
def test_says_what_is_wrong_with_its_arguments(arguments, status, message):
    result = run(*arguments)
    assert (result.returncode, message in result.stderr) == (status, True), result.stderr
