"""What drafts from an MTP head gain on two one-core workers, at a set rate of right guesses.

python -m tests.bench.drafts MODEL.gguf [--tests hits misses] [--rounds 7] [-- SERVE FLAGS]

The model has made-up weights, so its head guesses at random. `hits` sets the rate with biases on
eight tokens and a high temperature; `misses` has no biases, so that every guess is wrong. The
servers take turns with the same seeds, and must give the same text. The 1 ms link needs root.
"""

import argparse
import contextlib
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gguf import GGUFReader

from tests.bench.setups import Served

# Each is a set-up, and whether it drafts as it does by default.
HITS = [
    ("threads", False),
    ("one", False),
    ("one", True),
    ("layers", True),
    ("layers-1ms", True),
]
MISSES = [("layers", False), ("layers", True)]


def vocabulary_of(model: str) -> int:
    [embedding] = (each for each in GGUFReader(model).tensors if each.name == "token_embd.weight")
    return int(embedding.shape[1])


def eight_tokens(vocabulary: int, spread: float, temperature: float) -> dict[str, Any]:
    """Evenly over the first `spread` of the vocabulary, with the likeliest first."""
    tokens = [int(vocabulary * spread * (place + 0.5) / 8) for place in range(8)]
    biases = [[token, 1000 - 0.7 * temperature * place] for place, token in enumerate(tokens)]
    return {"logit_bias": biases, "temperature": temperature, "top_k": 8, "top_p": 1, "min_p": 0}


def answers(server: Served, fields: dict[str, Any], seeds: range) -> list[dict[str, Any]]:
    def answer(seed: int) -> dict[str, Any]:
        prompt = [300 + seed, 400 + seed]
        return server.ask(
            "/v1/completions", {"prompt": prompt, "seed": seed, "ignore_eos": True, **fields}
        )

    with ThreadPoolExecutor(len(seeds)) as pool:
        return list(pool.map(answer, seeds))


def compare(servers: dict[str, Served], fields: dict[str, Any], streams: int, rounds: int) -> None:
    """After one round that is not counted, in which the servers learn their odds and costs.

    A rate is all of a turn's tokens over the client's time for it.
    """
    timings: dict[str, list[list[dict[str, float]]]] = {name: [] for name in servers}
    rates: dict[str, list[float]] = {name: [] for name in servers}
    for turn in range(rounds + 1):
        texts = set()
        for name in list(servers)[:: 1 if turn % 2 else -1]:
            start = time.monotonic()
            replies = answers(servers[name], fields, range(turn * streams, (turn + 1) * streams))
            seconds = time.monotonic() - start
            texts.add(tuple(reply["choices"][0]["text"] for reply in replies))
            if turn:
                timings[name].append([reply["timings"] for reply in replies])
                rates[name].append(streams * fields["max_tokens"] / seconds)
        if len(texts) != 1:
            raise SystemExit("the servers gave different texts")

    first = next(iter(servers))
    for name, own in rates.items():
        ratios = [ours / base for ours, base in zip(own, rates[first])]
        low, middle, high = statistics.quantiles(ratios, n=4, method="inclusive")
        tokens, sent, accepted = (
            sum(each[key] for turn in timings[name] for each in turn)
            for key in ("predicted_n", "draft_n", "draft_n_accepted")
        )
        print(
            f"  {name:26} {statistics.median(own):6.1f} tokens/s, {middle:.3f}x {first}"
            f" (quartiles {low:.2f} to {high:.2f}); {accepted} of {sent} guesses in {tokens} tokens",
            flush=True,
        )


def hit_rate(server: Served, fields: dict[str, Any]) -> float:
    """Of a server that sends exactly one guess in each step."""
    timings = [each["timings"] for each in answers(server, fields | {"max_tokens": 160}, range(8))]
    return sum(each["draft_n_accepted"] for each in timings) / sum(e["draft_n"] for e in timings)


def main() -> None:
    cut = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--tests", nargs="+", choices=("rate", "hits", "misses"))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--streams", type=int, nargs="+", default=[1, 16], help="for `misses`")
    parser.add_argument("--temperature", type=float, default=17, help="higher for more hits")
    parser.add_argument("--spread", type=float, default=0.2, help="of the eight tokens")
    args = parser.parse_args(sys.argv[1:cut])
    tests = args.tests or ("rate", "hits", "misses")
    biased = eight_tokens(vocabulary_of(args.model), args.spread, args.temperature)

    def start(stack: contextlib.ExitStack, setup: str, *flags: object) -> Served:
        return Served(stack, setup, args.model, "-c", 8192, "-np", 16, *flags, *sys.argv[cut + 1 :])

    def start_all(stack: contextlib.ExitStack, field: list[tuple[str, bool]]) -> dict[str, Served]:
        return {
            f"{setup}{', drafts' if drafts else ''}": start(
                stack, setup, *(() if drafts else ("--spec-type", "none"))
            )
            for setup, drafts in field
        }

    if "rate" in tests:
        with contextlib.ExitStack() as stack:
            flags = ("--spec-type", "draft-mtp", "--draft-min", 1, "--draft-max", 1)
            print(f"{hit_rate(start(stack, 'threads', *flags), biased):.1%} of guesses are right")
    if "hits" in tests:
        # In two groups, since five such models do not fit in 16 GB.
        for group in (HITS[1:3], HITS[3:]):
            with contextlib.ExitStack() as stack:
                print("One stream")
                servers = start_all(stack, [HITS[0], *group])
                compare(servers, biased | {"max_tokens": 128}, 1, args.rounds)
    if "misses" in tests:
        with contextlib.ExitStack() as stack:
            servers = start_all(stack, MISSES)
            for streams in args.streams:
                print(f"{streams} at once, with every guess wrong")
                compare(servers, {"max_tokens": 32}, streams, args.rounds)


if __name__ == "__main__":
    main()
