"""How far the planner's predictions miss after a while of serving, for each set-up in turn.

python -m tests.bench.predictions MODEL.gguf [SETUP...] [--serve 60] [--rounds 7]

Each cluster serves a mix of requests, and then predicts the rates of tests that were not in the
mix. Only after that are they run. In brackets is the miss of the survey alone.
"""

import argparse
import contextlib
import statistics
from typing import Any

from tests.bench.setups import SETUPS
from tests.bench.turns import run_json
from tests.bench.two_workers import bench_command

EVERY_SPLIT = [
    split + kind for kind in ("", "-unequal") for split in ("layers", "experts", "tensor")
]
TESTS = ("-p", 256, "-n", 16, "--concurrency", "1,8")


def misses(test: dict[str, Any]) -> str:
    measured = statistics.median(test["samples"])
    learned, surveyed = (
        test[f"{kind}_tokens_per_second"] / measured - 1 for kind in ("predicted", "surveyed")
    )
    return f"{test['name']} {measured:5.1f} {learned:+4.0%} ({surveyed:+4.0%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("setups", nargs="*", default=EVERY_SPLIT, metavar="SETUP")
    parser.add_argument("--serve", type=int, default=60, help="seconds before the predictions")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--corrections", action="store_true", help="print what was learned")
    args = parser.parse_args()
    if unknown := set(args.setups) - set(SETUPS):
        parser.error(f"there is no set-up called {', '.join(unknown)}")
    for setup in args.setups:
        with contextlib.ExitStack() as stack:
            command = bench_command(stack, setup, args.model)
            report = run_json(*command, *TESTS, "--warm-up", args.serve, "-r", args.rounds)
        print(f"{setup:16}", "; ".join(map(misses, report["tests"])), flush=True)
        for worker in report["plan"]["workers"] if args.corrections else []:
            print(" ", *(f"{name} {value:.2f}" for name, value in worker["corrections"].items()))


if __name__ == "__main__":
    main()
