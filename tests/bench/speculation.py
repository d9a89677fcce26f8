"""What drafts gain with a real model, on prose and on code, beside llama-server.

python -m tests.bench.speculation MODEL.gguf [--spec-type draft-mtp]
python -m tests.bench.speculation MODEL.gguf --draft-model SMALL.gguf [--llama-server PROGRAM]

Shoal runs with drafts and without, on one worker with two threads and on two one-core workers. The
servers take turns with the same prompts and seeds, and Shoal's must all give the same text.
"""

import argparse
import contextlib
import os
import socket
import statistics
from dataclasses import dataclass
from typing import Any

from tests.bench.setups import Served
from tests.e2e.disruption import scratch_shoal
from tests.e2e.harness import Server, wait_for

FILE = '''import csv


def load_orders(path):
    """Read the orders from a CSV file."""
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def total_price(order):
    """Return the price of an order, with tax."""
    price = float(order["unit_price"]) * int(order["quantity"])
    return round(price * 1.2, 2)


def group_by_customer(orders):
    """Map each customer to a list of their orders."""
    groups = {}
    for order in orders:
        groups.setdefault(order["customer"], []).append(order)
    return groups


def print_report(path):
    """Print how much each customer has spent."""
    for customer, orders in sorted(group_by_customer(load_orders(path)).items()):
        spent = sum(total_price(order) for order in orders)
        print(f"{customer}: {len(orders)} orders, {spent:.2f} in all")
'''
EDIT = "Rename the function total_price to order_cost in this file. Reply with the whole file."
# Each round takes the next prompt, since a greedy answer to the same one would be the same.
PROSE = [
    "Write a long story about a lighthouse keeper.",
    "Explain in detail why the sky is blue.",
    "Write a long essay on how the printing press changed Europe.",
    "Describe a day in a mountain village, from dawn to dusk.",
    "Write a long letter to a friend who is moving to another city.",
    "Explain in detail how vaccines work.",
    "Write a long review of a small restaurant by the sea.",
]
CODE = [
    f"Write {what}. Reply with the code alone."
    for what in (
        "a Python class for an LRU cache",
        "a C function that reverses a linked list, and a main that tests it",
        "a Python script that counts the words of a file and prints the ten most common",
        "a JavaScript class for a queue with a limited size",
        "merge sort in Python",
        "a Java class for a bank account, with deposits and withdrawals",
        "Dijkstra's algorithm in Python",
    )
]
# Prompts, and a temperature.
TASKS = {
    "prose": (PROSE, 0),
    "prose-sampled": (PROSE, 0.8),
    "code": (CODE, 0),
    "code-sampled": (CODE, 0.8),
    "edit": ([f"```python\n{FILE}```\n\n{EDIT}"], 0),
}
SAMPLING = {"top_k": 40, "top_p": 0.95, "min_p": 0.05}


@dataclass(frozen=True)
class Entrant:
    name: str
    server: Server
    is_shoal: bool


def start_llama_server(stack: contextlib.ExitStack, program: str, *flags: object) -> Server:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["taskset", "-c", "0,1", program, "--host", "127.0.0.1", "--port", port, "--offline"]
    command += ["-t", 2, "-c", 2048, "-np", 1, *flags]
    shoal = stack.enter_context(scratch_shoal())
    env = shoal.environment({"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"})
    server = Server(list(map(str, command)), env, shoal.folder / "llama-server.log")
    shoal.processes.append(server)
    server.port = port
    server.wait_for_log("listening on")
    wait_for(lambda: server.get("/health").status == 200, "llama-server to load")
    return server


def start_entrants(stack: contextlib.ExitStack, args: argparse.Namespace) -> list[Entrant]:
    kind = args.spec_type or ("draft-simple" if args.draft_model else "ngram-mod")
    drafting = ["--spec-type", kind, *(("-md", args.draft_model) if args.draft_model else ())]
    entrants = []
    for setup in args.setups:
        for name, flags in (setup, ["--spec-type", "none"]), (f"{setup}, drafts", drafting):
            served = Served(stack, setup, args.model, "-c", 2048, *flags)
            entrants.append(Entrant(name, served.server, is_shoal=True))
    for setting in args.llama_drafts if args.llama_server else ():
        most, _, least_chance = setting.partition(",")
        limits = ["--spec-draft-n-max", most, "--spec-draft-p-min", least_chance or 0]
        flags = [*drafting, *limits, "--spec-draft-sampling", "probabilistic"] if int(most) else []
        server = start_llama_server(stack, args.llama_server, "-m", args.model, *flags)
        name = f"llama.cpp, drafts {setting}" if flags else "llama.cpp"
        entrants.append(Entrant(name, server, is_shoal=False))
    return entrants


def answer(server: Server, prompt: str, **fields: object) -> Any:
    body = {"messages": [{"role": "user", "content": prompt}], "enable_thinking": False}
    response = server.post("/v1/chat/completions", body | SAMPLING | fields)
    if response.status != 200:
        raise SystemExit(response.text)
    return response.json


def take_turns(entrants: list[Entrant], task: str, rounds: int, tokens: int) -> list[list[Any]]:
    """Each entrant's timings, by round."""
    prompts, temperature = TASKS[task]
    timings: dict[Entrant, list[Any]] = {entrant: [] for entrant in entrants}
    for turn in range(rounds):
        prompt, texts = prompts[turn % len(prompts)], set()
        for entrant in entrants[:: -1 if turn % 2 else 1]:
            reply = answer(
                entrant.server, prompt, temperature=temperature, seed=turn, max_tokens=tokens
            )
            timings[entrant].append(reply["timings"])
            if entrant.is_shoal:
                texts.add(reply["choices"][0]["message"]["content"])
        if len(texts) != 1:
            raise SystemExit(f"Shoal's servers gave different texts: {texts}")
    return list(timings.values())


def ratio_text(ours: list[float], theirs: list[float]) -> str:
    ratios = [one / other for one, other in zip(ours, theirs)]
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def report(entrants: list[Entrant], timings: list[list[Any]]) -> None:
    """Against the first entrant, and against the quickest llama-server."""
    rates = [[each["predicted_per_second"] for each in own] for own in timings]
    rivals = [own for entrant, own in zip(entrants, rates) if not entrant.is_shoal]
    for entrant, own, replies in zip(entrants, rates, timings):
        line = f"  {entrant.name:26} {statistics.median(own):5.1f} tokens/s, "
        line += f"{ratio_text(own, rates[0])} {entrants[0].name}"
        if rivals and entrant.is_shoal:
            line += f", {ratio_text(own, max(rivals, key=statistics.median))} the best llama.cpp"
        tokens, sent, accepted = (
            sum(each.get(key, 0) for each in replies)
            for key in ("predicted_n", "draft_n", "draft_n_accepted")
        )
        if sent:
            line += f"; {accepted / sent:.0%} of {sent} guesses accepted, in {tokens} tokens"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=os.path.abspath)
    parser.add_argument("--draft-model", type=os.path.abspath)
    parser.add_argument("--spec-type", help="draft-simple with a draft model, or else ngram-mod")
    parser.add_argument("--setups", nargs="+", default=["threads", "layers"])
    parser.add_argument("--llama-server", metavar="PROGRAM", help="of a release build")
    parser.add_argument(
        "--llama-drafts",
        nargs="+",
        default=["0", "3,0.5"],  # of five settings with SmolLM2, this was the quickest
        metavar="N_MAX,P_MIN",
        help="a llama-server for each; 0 for one without drafts",
    )
    parser.add_argument("--tasks", nargs="+", choices=TASKS)
    parser.add_argument(
        "--tokens", type=int, help="in an answer: 48 with a draft model, or else 256"
    )
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()

    usual = list(TASKS)[:4] if args.draft_model else ["edit", "prose-sampled"]
    tokens = args.tokens or (48 if args.draft_model else 256)
    with contextlib.ExitStack() as stack:
        entrants = start_entrants(stack, args)
        for entrant in entrants:
            answer(entrant.server, "Say hello.", max_tokens=8)
        for task in args.tasks or usual:
            print(task)
            report(entrants, take_turns(entrants, task, args.rounds, tokens))


if __name__ == "__main__":
    main()
