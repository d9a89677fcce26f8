"""How unevenly a pretrained MoE routes, and how well pick counts level an expert split.

python -m tests.bench.routing [--model REPOSITORY]

Two workers read a text with their experts dealt in order. One is then restarted, so that the
cluster plans again from that text's counts. Both deals are judged on texts that were not counted.
"""

import argparse
import signal
import time
from pathlib import Path

import numpy as np

from tests.e2e.disruption import Fleet, scratch_shoal
from tests.e2e.harness import ROOT, wait_for
from tests.e2e.real_models import GRANITE_MOE

LICENCES = Path("/usr/share/common-licenses")
COUNTED = LICENCES / "GPL-3"
OTHERS = {"like prose": LICENCES / "Apache-2.0", "code": ROOT / "engine/runtime/weights.cc"}
CHARACTERS = 8000
USAGE_REPORT_SECONDS = 2.5


def picks_so_far(server):
    time.sleep(USAGE_REPORT_SECONDS)
    return np.array(server.cluster()["expert_picks"], dtype=float)


def picks_for(server, path):
    """By layer and expert. The last layer is left out, since a prompt skips its experts."""
    before = picks_so_far(server)
    request = {"prompt": path.read_text()[:CHARACTERS], "max_tokens": 1, "cache_prompt": False}
    response = server.post("/v1/completions", request)
    assert response.status == 200, response.text
    after = picks_so_far(server)
    return (after - before if before.size else after)[:-1]


def deal_of(server):
    return [worker["experts"] for worker in server.cluster()["workers"]]


def busier_share(picks, deal):
    """For each layer, the part of its picks that falls on the busier worker."""
    return np.array(
        [
            max(counts[held.get(str(layer), [])].sum() for held in deal) / counts.sum()
            for layer, counts in enumerate(picks)
        ]
    )


def print_unevenness(name, picks):
    ranked = np.sort(picks / picks.mean(axis=1, keepdims=True))
    hottest, coldest = ranked[:, -1], ranked[:, 0]
    quarter = ranked[:, -ranked.shape[1] // 4 :].sum(axis=1) / ranked.shape[1]
    print(
        f"{name}: against the mean, a layer's hottest expert is picked {np.median(hottest):.1f}×"
        f" ({hottest.min():.1f} to {hottest.max():.1f}) and its coldest {np.median(coldest):.2f}×;"
        f" the hottest quarter takes {np.median(quarter):.0%}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=GRANITE_MOE)
    args = parser.parse_args()
    with scratch_shoal() as shoal:
        flags = ("-hf", args.model, "-c", 4096, "--split", "experts", "--grace-period", 0)
        fleet = Fleet(shoal, 2, *flags)
        server = fleet.server
        deals = {"in order": deal_of(server)}
        texts = {"counted": picks_for(server, COUNTED)}

        fleet.signal(1, signal.SIGKILL)
        wait_for(lambda: server.cluster()["recoveries"] == 1, "a plan for one worker")
        fleet.revive(1)
        fleet.wait_until_whole()
        deals["by counts"] = deal_of(server)
        texts |= {name: picks_for(server, path) for name, path in OTHERS.items()}

    for how, deal in deals.items():
        held = [sum(map(len, experts.values())) for experts in deal]
        print(f"Dealt {how}, the workers hold {held[0]} and {held[1]} experts")
    for name, picks in texts.items():
        print_unevenness(name, picks)
        for how, deal in deals.items():
            shares = busier_share(picks, deal)
            print(f"  {how}: the busier worker has {shares.mean():.1%}, at most {shares.max():.1%}")


if __name__ == "__main__":
    main()
