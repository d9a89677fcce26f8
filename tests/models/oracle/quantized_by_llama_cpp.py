"""Hold Shoal to the accuracy rule on files that llama-quantize makes, in every type that it runs.

    cmake --build build --target print_logits
    python -m tests.models.oracle.quantized_by_llama_cpp PEER [--model F16.gguf] [MIX...]

The exact answer is that of the file widened to F32. Shoal's mean distance from it may be at most
1.5 times llama.cpp's. PEER is as for from_llama_cpp, and needs llama-imatrix too.
"""

import argparse
import tempfile
from pathlib import Path

import gguf

from .. import model_path
from .expected import Expected, made_up_tokens
from .from_llama_cpp import Peer, printed_logits

ROOT = Path(__file__).parents[3]
# Rounding is chaotic, and may also change a token's experts.
POSITIONS = 512
LARGEST_RATIO = 1.5
# fmt: off
MIXES = ("Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q3_K_M", "Q2_K", "Q5_1", "Q5_0", "Q4_1", "Q4_0",
         "IQ4_NL", "IQ4_XS", "IQ3_S", "IQ3_XXS", "IQ2_M", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S",
         "MXFP4_MOE")
# fmt: on


def holds(peer: Peer, model: Path) -> bool:
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(model).tensors}
    tokens = made_up_tokens("quantized", POSITIONS, int(tensors["token_embd.weight"].shape[1]))
    exact = Expected.sample(tokens, peer.logits(peer.widen(model), tokens))
    theirs = exact.distances(peer.logits(model, tokens)).mean()
    ours = exact.distances(printed_logits(ROOT / "build/tests/models/print_logits", model, tokens))
    ratio = float(ours.mean() / theirs)
    types = " ".join(sorted({tensor.tensor_type.name for tensor in tensors.values()} - {"F32"}))
    print(f"{model.stem:10} {ours.mean():.4f} / {theirs:.4f} = {ratio:.2f}  {types}", flush=True)
    return ratio <= LARGEST_RATIO


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("peer", type=Path)
    parser.add_argument("mixes", nargs="*", default=MIXES, metavar="MIX")
    parser.add_argument("--model", type=Path, help="by default a small MoE with made-up weights")
    args = parser.parse_intermixed_args()
    source = args.model or model_path("wide-moe")
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        peer = Peer(args.peer, Path(scratch))
        importance = peer.scratch / "imatrix.gguf"
        text = ROOT / "README.md"
        peer.run("llama-imatrix", "-m", source, "-f", text, "--chunks", "1", "-o", importance)
        for mix in args.mixes:
            model = peer.scratch / f"{mix}.gguf"
            peer.run("llama-quantize", "--imatrix", importance, source, model, mix, "1")
            if not holds(peer, model):
                failed.append(mix)
            model.unlink()
    if failed:
        raise SystemExit(f"too far from the exact answer: {', '.join(failed)}")


if __name__ == "__main__":
    main()
