"""`shoal fit` and our encoders beside llama-quantize, on a pretrained model.

    python -m tests.bench.fit PEER/build/bin F16.gguf CALIBRATION HELD_OUT WORK PART...

Every file is judged by `shoal perplexity`, by its mean KL divergence from the model on HELD_OUT.
The folder WORK keeps what llama.cpp has made and scored, so that a second run repeats only ours.
"""

import argparse
import json
import shutil
from pathlib import Path

import gguf
import numpy as np

from tests.bench.quality import print_pair, shoal
from tests.models.oracle.quality import run, types_of

MIXES = ("Q4_K_M", "Q3_K_M", "IQ2_M")
TYPES = ("Q6_K", "Q5_K", "Q4_K", "IQ4_XS", "Q3_K", "IQ3_S", "IQ3_XXS", "Q2_K", "IQ2_S")
SCORES = ".saliency"


class Bench:
    def __init__(self, args):
        self.args = args
        self.threads = ("-t", args.threads)
        args.work.mkdir(parents=True, exist_ok=True)
        self.file, self.base = args.work / "model.gguf", args.work / "base.kld"
        self.imatrix = args.work / "imatrix.gguf"
        if not self.base.exists():
            text = ("-f", args.held_out, "--chunks", args.chunks, *self.threads)
            shoal("perplexity", "-m", args.model, *text, "--kl-divergence-base", self.base)
        if not self.imatrix.exists():
            text = ("-f", args.calibration, "-c", 512, "--no-ppl", "--process-output")
            program = args.binaries / "llama-imatrix"
            run(program, "-m", args.model, *text, "-o", self.imatrix, *self.threads)

    def judge(self):
        against = ("--kl-divergence-base", self.base, "--kl-divergence", "--json")
        report = json.loads(shoal("perplexity", "-m", self.file, *against, *self.threads))
        return {
            "divergence": report["mean_kl_divergence"],
            "uncertainty": report["mean_kl_divergence_uncertainty"],
            "bytes": self.file.stat().st_size,
            "types": types_of(self.file),
        }

    def theirs(self, name, mix, *flags):
        kept = self.args.work / f"theirs-{name}.json"
        if not kept.exists():
            files = ("--imatrix", self.imatrix, *flags, self.args.model, self.file)
            run(self.args.binaries / "llama-quantize", *files, mix, self.args.threads)
            kept.write_text(json.dumps(self.judge()))
        return json.loads(kept.read_text())

    def fit(self, size, *flags):
        # Given a text, it would go by that one's scores.
        text = () if "--imatrix" in flags else ("-f", self.args.calibration)
        files = ("-m", self.args.model, *text, "-o", self.file)
        lenient = ("--max-divergence", 100, *self.threads, "--json")
        return json.loads(shoal("fit", *files, "--size", size, *lenient, *flags))

    def sizes(self):
        """Each of their mixes, and our file of at most its size."""
        for mix in self.args.mixes:
            theirs = self.theirs(mix, mix)
            report = self.fit(theirs["bytes"])
            ours = self.judge()
            print(mix, {key: report.get(key) for key in ("experts", "expected_kl_divergence")})
            for key in ("bytes", "divergence", "uncertainty"):
                print_pair(key, ours[key], theirs[key])

    def flags_for(self, kind):
        """llama-quantize is slow at few bits, so only every fourth layer gets such a type."""
        layers = r"blk\.[0-9]+\." if kind in ("Q6_K", "Q5_K") else r"blk\.(2|6|10|14|18|22)\."
        rest = self.args.rest
        ends = ("--token-embedding-type", rest, "--output-tensor-type", rest)
        return *ends, "--tensor-type", f"{layers}={kind}", "--tensor-type", f"blk={rest}"

    def types(self):
        """The same types from both, with their importance matrix."""
        floor = self.theirs("rest", "Q8_0", *self.flags_for(self.args.rest))["divergence"]
        print(f"The floor, with everything in {self.args.rest}: {floor:.5f}")
        for kind in self.args.types:
            flags = self.flags_for(kind)
            theirs = self.theirs(kind, "Q8_0", *flags)
            files = (self.args.model, "--imatrix", self.imatrix, "-o", self.file)
            shoal("convert", *files, *flags, *self.threads)
            ours = self.judge()
            assert ours["types"] == theirs["types"]
            print_pair(kind, ours["divergence"], theirs["divergence"])
            print_pair("  less the floor", ours["divergence"] - floor, theirs["divergence"] - floor)

    def pruning(self):
        """A quarter of the experts gone, by three orders, with no tensor rounded."""
        gathered = self.args.work / "gathered.gguf"
        whole = self.args.model.stat().st_size
        report = self.fit(whole // 2, "--save-imatrix", gathered, "--dry-run")
        keep = report["source_experts"] * 3 // 4
        orders = {"REAP": None, "frequency": lambda counts: counts}
        for seed in range(2):
            orders[f"random {seed}"] = lambda counts, seed=seed: np.random.default_rng(
                [seed, int(counts[0])]
            ).random(len(counts))
        for name, scores_from in orders.items():
            scores = shutil.copy(gathered, self.args.work / "scores.gguf")
            tensors = {each.name: each.data for each in gguf.GGUFReader(scores, "r+").tensors}
            for key, values in tensors.items():
                if key.endswith(SCORES) and scores_from:
                    counts = tensors[key.removesuffix(SCORES) + ".counts"].ravel()
                    values.flat = scores_from(counts) * counts
            self.fit(whole, "--keep-experts", keep, "--imatrix", scores)
            print(f"{keep} experts by {name}: {self.judge()['divergence']:.4f}", flush=True)

    def counts(self):
        """The search's own count of experts beside others, at three sizes."""
        weights = sum(each.n_elements for each in gguf.GGUFReader(self.args.model).tensors)
        for bits in self.args.bits:
            size = int(weights * bits / 8)
            report = self.fit(size)
            chosen, experts = report["experts"], report["source_experts"]
            found = {chosen: self.judge()["divergence"]}
            for keep in {experts * part // 16 for part in (16, 15, 14, 12)} - {chosen}:
                self.fit(size, "--keep-experts", keep)
                found[keep] = self.judge()["divergence"]
            ratio = found[chosen] / min(found.values())
            print(
                f"{bits} bits a weight: {chosen} experts, {ratio:.3f} of the best of {found}",
                flush=True,
            )


def parse(words=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="has llama-imatrix and llama-quantize")
    for name in ("model", "calibration", "held_out", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("parts", nargs="+", choices=("sizes", "types", "pruning", "counts"))
    parser.add_argument("--mixes", nargs="+", default=MIXES)
    parser.add_argument("--types", nargs="+", default=TYPES)
    parser.add_argument("--bits", nargs="+", type=float, default=(4, 2.8, 2.2), help="for `counts`")
    parser.add_argument("--rest", default="q8_0", help="the type of what `types` leaves alone")
    parser.add_argument("--chunks", type=int, default=12, help="of HELD_OUT")
    parser.add_argument("--threads", type=int, default=2)
    return parser.parse_args(words)


def main():
    bench = Bench(parse())
    for part in bench.args.parts:
        getattr(bench, part)()
    bench.file.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
