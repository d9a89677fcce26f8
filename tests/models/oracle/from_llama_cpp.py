"""Ask llama.cpp for the synthetic GGUF files' answers, or check what it makes of our conversions.

    python -m tests.models.oracle.from_llama_cpp PEER --write 34af94cd9
    python -m tests.models.oracle.from_llama_cpp PEER --check hf-qwen35 converted.gguf

PEER is a checkout of llama.cpp with its shared libraries and llama-quantize in build/bin.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .. import model_path
from ..presets import PRESETS
from ..weights import Floats
from .expected import POSITIONS, Expected, made_up_tokens

# Rounding is chaotic, so a mean distance needs many positions to be steady.
QUANTIZED_POSITIONS = 192


class Peer:
    def __init__(self, checkout: Path, scratch: Path) -> None:
        self.binaries = checkout.resolve() / "build" / "bin"
        self.scratch = scratch
        self.driver = scratch / "print_logits"
        includes = [f"-I{checkout / 'include'}", f"-I{checkout / 'ggml' / 'include'}"]
        libraries = [f"-L{self.binaries}", f"-Wl,-rpath,{self.binaries}", "-lllama"]
        source = Path(__file__).with_name("print_logits.c")
        subprocess.run(["cc", source, *includes, *libraries, "-o", self.driver], check=True)

    def logits(self, model: Path, tokens: Sequence[int]) -> Floats:

        output = subprocess.check_output([self.driver, model, *map(str, tokens)])
        return np.frombuffer(output, np.float32).reshape(len(tokens), -1)

    def widen(self, model: Path) -> Path:
        wide = self.scratch / "wide.gguf"
        quantize = self.binaries / "llama-quantize"
        subprocess.run(
            [quantize, "--allow-requantize", model, wide, "F32", "1"],
            check=True,
            capture_output=True,
        )
        return wide


def write_expected(peer: Peer, revision: str, name: str) -> None:
    preset, model = PRESETS[name], model_path(name)
    exact = preset.types == "F32"
    tokens = made_up_tokens(name, POSITIONS if exact else QUANTIZED_POSITIONS, preset.vocabulary)
    expected = Expected.sample(tokens, peer.logits(model if exact else peer.widen(model), tokens))
    if exact:
        expected.write(name, f"By llama.cpp {revision}.")
        return
    distance = float(expected.distances(peer.logits(model, tokens)).mean())
    expected.write(name, f"Widened to F32, by llama.cpp {revision}.", distance)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("peer", type=Path)
    job = parser.add_mutually_exclusive_group(required=True)
    job.add_argument(
        "--write", metavar="REVISION", help="the peer's revision, to note in the files"
    )
    job.add_argument("--check", nargs=2, action="append", metavar=("EXPECTED", "GGUF"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        peer = Peer(args.peer, Path(scratch))
        if args.check:
            for name, model in args.check:
                expected = Expected.read(name)
                distances = expected.distances(peer.logits(Path(model), expected.tokens))
                print(
                    f"{model}: largest distance {distances.max():.5f}, mean {distances.mean():.5f}"
                )
            return
        for name, preset in PRESETS.items():
            if name.startswith("tiny-") and not preset.fused and preset.parts == 1:
                write_expected(peer, args.write, name)


if __name__ == "__main__":
    main()
