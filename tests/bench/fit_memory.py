"""The memory and the time that `shoal fit` takes, on a made-up model of 10 GB.

python -m tests.bench.fit_memory TEXT
"""

import argparse
import json
import re
import subprocess
import time

import gguf

from tests.e2e.disruption import scratch_shoal
from tests.models.preset import Preset
from tests.models.synthetic import write_model

# Many small layers, so that the model is over ten times the bound.
MODEL = Preset(
    "qwen3moe", layers=48, hidden=1024, ffn=512, heads=8, kv_heads=2, head_size=128,
    experts=64, experts_used=2, vocabulary=32768, types="BF16",
)  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--chunks", type=int, default=16)
    args = parser.parse_args()
    with scratch_shoal() as shoal:
        source = write_model(MODEL, shoal.folder / "source.gguf")
        size = source.stat().st_size
        tensors = gguf.GGUFReader(source).tensors
        layer = sum(each.n_bytes for each in tensors if each.name.startswith("blk.0."))
        files = ("-m", source, "-f", args.text, "-o", shoal.folder, "--chunks", args.chunks)
        flags = ("--size", size // 5, "--keep-experts", 56, "--max-divergence", 100, "--json")
        # A child inherits the peak of the process that it is forked from, so `time` goes between.
        command = ["/usr/bin/time", "-f", "peak %M", shoal.program, "fit", *files, *flags]
        report = shoal.folder / "report.json"
        with report.open("w") as out:
            process = subprocess.Popen(
                [str(word) for word in command],
                env=shoal.environment(None),
                stdout=out,
                stderr=subprocess.PIPE,
                text=True,
            )
            start = time.monotonic()
            for line in process.stderr:
                if ": 100% of" in line:
                    print(f"{time.monotonic() - start:4.0f} s  {line}", end="", flush=True)
            assert process.wait() == 0, line
        seconds, peak = time.monotonic() - start, 1024 * int(re.match(r"peak (\d+)", line)[1])
        tokens = json.loads(report.read_text())["calibration_tokens"]
        bound = 2 * layer + 4 * MODEL.hidden * tokens + 500e6
        print(f"{peak / 1e6:.0f} MB of a bound of {bound / 1e6:.0f}, for {size / 1e6:.0f} of model")
        print(f"{seconds:.0f} s, or {seconds / size * 1e9:.0f} for each GB")


if __name__ == "__main__":
    main()
