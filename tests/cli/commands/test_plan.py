"""`shoal plan`, for described workers and live ones."""

import json
import re

import pytest

from tests.models import model_path, scripted_model_path

MODEL = "tiny-qwen35moe"
LAYERS, EXPERTS = 8, 13
TWO_NODES = ("--node", "count=2,memory=1G,bandwidth=20G")


def plan(shoal, *flags):
    result = shoal.run("plan", "-m", model_path(MODEL), "--json", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_described_nodes_of_two_kinds(shoal):
    report = plan(
        shoal,
        *("--node", "memory=1G,bandwidth=30GB/s,compute=300G"),
        *("--node", "bandwidth=5G,memory=2GB,compute=50G,count=2"),
        *("--rtt", "50us", "--link-speed", "1Gbit", "--split", "layers", "-c", 1000, "-np", 3),
    )
    workers = report["workers"]
    assert [worker["memory_bytes"] for worker in workers] == [2**30, 2e9, 2e9]
    assert [worker["speed"]["peak_bytes_per_second"] for worker in workers] == [30e9, 5e9, 5e9]
    assert workers[0]["link"] == pytest.approx(
        {"round_trip_seconds": 50e-6, "bytes_per_second": 125e6}
    )
    assert (report["context_tokens"], report["slots"]) == (1000, 3)
    assert [stage["owner"] for stage in report["stages"]] == [0, 1, 2]
    assert workers[0]["end_layer"] > LAYERS / 2
    assert workers[2]["end_layer"] == LAYERS


def test_a_tensor_split_is_chosen_below_the_round_trip_that_is_shown(shoal):
    nodes = ("--node", "count=2,memory=1G,bandwidth=0.01G")
    near = plan(shoal, *nodes, "--rtt", "50us")
    assert near["split"] == "tensor"
    assert sorted(near["stages"][0]["partners"]) == [0, 1]
    tokens = [worker["portion"]["tokens"] for worker in near["workers"]]
    assert tokens == [{"first": 0, "end": 512}, {"first": 512, "end": 1024}]

    limit = near["tensor_split_round_trip_seconds"]
    far = plan(shoal, *nodes, "--rtt", f"{1.2 * limit}s")
    assert far["split"] != "tensor"
    assert far["workers"][0]["portion"] is None
    text = shoal.run("plan", "-m", model_path(MODEL), *nodes, "--rtt", "50us").stdout
    assert f"wins below a round trip of {1e3 * limit:.2f} ms" in text
    assert "PORTION ON" in text


def test_an_expert_split_places_every_expert_once(shoal):
    report = plan(shoal, *TWO_NODES, "--split", "experts")
    assert report["split"] == "experts"
    for layer in range(LAYERS):
        first, second = (worker["experts"][str(layer)] for worker in report["workers"])
        assert min(len(first), len(second)) > 1
        assert sorted(first + second) == list(range(EXPERTS))


def test_the_text_says_what_the_json_says(shoal):
    flags = (*TWO_NODES, "--split", "experts")
    report = plan(shoal, *flags)
    text = shoal.run("plan", "-m", model_path(MODEL), *flags).stdout
    assert f"{MODEL}, split by experts" in text
    assert f"{report['workers'][1]['planned_bytes']['total'] / 2**20:.1f} MiB" in text
    assert f"decode {report['predicted']['decode_tokens_per_second']:.1f} tokens/s" in text


@pytest.mark.parametrize("asked", [65536, 8192 + 64, 8192, 1000, 0])
def test_it_says_what_one_request_can_use_of_a_larger_pool(shoal, asked):
    model = scripted_model_path(["Hi"], "{{ messages }}", context=8192)
    flags = ("plan", "-m", model, *TWO_NODES, "-c", asked)
    report = json.loads(shoal.run(*flags, "--json").stdout)
    assert report["context_tokens"] == min(asked or 8192, 8192) and report["pool_tokens"] >= asked
    said = re.findall(r"One request can use (\d+) ", shoal.run(*flags).stdout)
    assert said == (["8192"] if report["pool_tokens"] > 8192 else [])


def test_live_workers_are_measured_and_get_what_was_planned(shoal):
    addresses = [shoal.worker("--memory", "1G").address for _ in range(2)]
    flags = ("--workers", ",".join(addresses), "--split", "layers", "-c", 512, "-ub", 64)
    flags += ("--spec-type", "draft-mtp")  # or each survey would judge the head for itself
    planned = plan(shoal, *flags)["workers"]
    assert [worker["address"] for worker in planned] == addresses
    for worker in planned:
        assert worker["speed"]["decode_bytes_per_second"] > 0
        assert worker["link"]["round_trip_seconds"] > 0

    served = shoal.serve("-m", model_path(MODEL), *flags).cluster()["workers"]
    totals = [sum(each["planned_bytes"]["total"] for each in side) for side in (planned, served)]
    assert totals[0] == totals[1]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--node", "count=2,memory=2M,bandwidth=20G"), "MiB short"),
        (("--node", "memory=40M,bandwidth=20G", "-c", 1000000), "would fit with -c "),
        (("--node", "memory=1G"), "needs its memory and bandwidth"),
        (("--node", "memory=1G,bandwidth=0G"), "expected a bandwidth"),
        (("--node", "memory=1G,speed=1G"), "not 'speed'"),
        ((*TWO_NODES, "--rtt", "5"), "--rtt: expected a time"),
        ((*TWO_NODES, "--local-workers", 2), "give only one kind"),
        (("--cluster-listen", "127.0.0.1:0"), "does not wait for workers to join"),
    ],
)
def test_refusals_name_their_cause(shoal, flags, cause):
    result = shoal.run("plan", "-m", model_path(MODEL), *flags)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr


def test_a_layer_with_no_experts_is_not_hosted(shoal):
    flags = ("-m", model_path("tiny-glm4moe"), *TWO_NODES, "--split", "experts", "--json")
    stages = json.loads(shoal.run("plan", *flags).stdout)["stages"]
    assert [layer for stage in stages for layer in stage["hosted_layers"]] == [1, 2, 3]
