"""Ask llama-imatrix and llama-quantize for what the tests of importance matrices expect.

    python -m tests.models.oracle.importance PEER/build/bin REVISION

It also checks that llama-quantize reads our importance matrix, and that llama.cpp runs what
`shoal fit` makes of each family.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np

from tests.e2e.harness import PROGRAM
from tests.models import model_path
from tests.models.presets import PRESETS

from .calibration import CHUNK, PLAIN_TEXT
from .quality import EXACT, EXPECTED, perplexity_in, run, values_of

MODEL = "tiny-f16"  # its rows are multiples of 256
THEIR_MATRIX = EXPECTED / f"{MODEL}.imatrix.gguf"
THEIR_OLDER_MATRIX = EXPECTED / f"{MODEL}.imatrix.dat"
ERRORS = EXPECTED / "weighted_errors.json"
TENSOR = "blk.0.ffn_down.weight"
TYPES = (
    *("Q6_K", "Q5_K", "Q5_1", "Q5_0", "Q4_K", "Q4_1", "Q4_0", "IQ4_NL", "IQ4_XS"),
    *("Q3_K", "IQ3_S", "IQ3_XXS", "Q2_K", "IQ2_S", "IQ2_XS", "IQ2_XXS"),
)

PRUNED_MODELS = (
    *("tiny-granitemoe", "tiny-qwen35moe", "tiny-qwen35moe-fused", "tiny-glm4moe-mtp"),
    *("tiny-minimax-m2", "tiny-gpt-oss", "tiny-qwen4exp-mtp", "tiny-glm5-next-borrowing"),
    *("tiny-glm5-next-mtp", "tiny-deepseek4-mtp"),
)


def write_matrix(path, arrays):
    writer = gguf.GGUFWriter(path, "imatrix")
    writer.add_type("imatrix")
    for name, values in arrays.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_uneven_matrix(path):
    """Theirs, but TENSOR's columns differ as a pretrained model's do: tenfold, and a few far more."""
    shutil.copy(THEIR_MATRIX, path)
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(path, "r+").tensors}
    squares = tensors[f"{TENSOR}.in_sum2"]
    columns = np.arange(squares.size)
    squares.flat = 10.0 ** (columns * 37 % 64 / 64) * np.where(columns % 97 == 5, 100, 1)
    return path


def weighted_error(path, matrix):
    exact, rounded = values_of(model_path(MODEL))[TENSOR], values_of(path)[TENSOR]
    weights = values_of(matrix)[f"{TENSOR}.in_sum2"]
    return float((weights * (rounded - exact) ** 2).sum() / (weights * exact**2).sum())


def perplexities(binaries, path, text):
    """Ours and theirs."""
    scoring = ("-m", path, "-f", text, "-c", CHUNK, "--chunks", 2, *EXACT[:4])
    ours = run(PROGRAM, "perplexity", *scoring, "--json")
    # It often exits before its log is written.
    logs = (run(binaries / "llama-perplexity", *scoring, *EXACT[4:]) for _ in range(20))
    theirs = perplexity_in(next(log for log in logs if "Final estimate" in log))
    return json.JSONDecoder().raw_decode(ours)[0]["perplexity"], theirs["perplexity"]


def check_that_they_run_ours(binaries, folder, text):
    ours, matrix = folder / "ours.gguf", folder / "ours.imatrix.gguf"
    for name in PRUNED_MODELS:
        source, kept = model_path(name), PRESETS[name].experts - 1
        flags = ("-f", text, "--chunk-size", CHUNK, "--keep-experts", kept, "--max-divergence", 100)
        files = ("-m", source, "--cache-dir", folder, "--save-imatrix", matrix, "-o", ours)
        for divisor in (1, 4):
            run(PROGRAM, "fit", *files, *flags, "--size", source.stat().st_size // divisor)
            own, theirs = perplexities(binaries, ours, text)
            print(f"{name} in 1/{divisor} of its size: {theirs / own:.4f} of our perplexity")
        log = run(binaries / "llama-quantize", "--imatrix", matrix, source, folder / "q", "Q4_K_M")
        assert "importance matrix entries" in log


def main():
    binaries, revision = Path(sys.argv[1]), sys.argv[2]
    errors = {"source": f"llama.cpp {revision}"}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (text := folder / "text.txt").write_text(PLAIN_TEXT)
        # It writes the text's path into the file.
        command = ("env", "-C", folder, binaries / "llama-imatrix", "-m", model_path(MODEL))
        flags = ("-f", text.name, "-c", CHUNK, "-b", CHUNK, "--process-output", *EXACT)
        run(*command, *flags, "-o", THEIR_MATRIX)
        run(*command, *flags, "-o", THEIR_OLDER_MATRIX, "--output-format", "dat")
        uneven = write_uneven_matrix(folder / "uneven.gguf")
        for kind in TYPES:
            flags = ("--imatrix", uneven, "--tensor-type", f"{TENSOR}={kind}", model_path(MODEL))
            run(binaries / "llama-quantize", *flags, folder / "theirs.gguf", "Q8_0", 1)
            errors[kind] = weighted_error(folder / "theirs.gguf", uneven)
        ERRORS.write_text(json.dumps(errors, indent=1) + "\n")
        check_that_they_run_ours(binaries, folder, text)


if __name__ == "__main__":
    main()
