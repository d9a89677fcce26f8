"""How far the planner's predictions miss after a while of serving, for each set-up in turn.

python -m tests.bench.predictions MODEL.gguf [SETUP...] [--serve 60] [--rounds 7]

Each cluster serves a mix of requests, and then predicts the rates of tests that were not in the
mix. Only after that are they run, in turns. In brackets is the miss of the survey alone.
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


def turns_of_tests(rounds: int) -> tuple[object, ...]:
    """Each combination is run once, so a list that repeats itself makes the tests take turns."""
    return ("-p", 256, "-n", 16, "--concurrency", ",".join(["1,8"] * rounds), "-r", 1)


def misses(turns: list[dict[str, Any]]) -> str:
    measured = statistics.median(turn["tokens_per_second"] for turn in turns)
    learned, surveyed = (
        turns[0][f"{kind}_tokens_per_second"] / measured - 1 for kind in ("predicted", "surveyed")
    )
    return f"{turns[0]['name']} {measured:5.1f} {learned:+4.0%} ({surveyed:+4.0%})"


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
            report = run_json(*command, *turns_of_tests(args.rounds), "--warm-up", args.serve)
        by_name: dict[str, list[dict[str, Any]]] = {}
        for turn in report["tests"]:
            by_name.setdefault(turn["name"], []).append(turn)
        print(f"{setup:16}", "; ".join(map(misses, by_name.values())), flush=True)
        for worker in report["plan"]["workers"] if args.corrections else []:
            print(" ", *(f"{name} {value:.2f}" for name, value in worker["corrections"].items()))


if __name__ == "__main__":
    main()
