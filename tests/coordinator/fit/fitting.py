import json

import gguf

from tests.models import model_path
from tests.models.oracle.calibration import CHUNK, PLAIN_TEXT

# Made-up weights are far more fragile than trained ones.
LENIENT = ("--max-divergence", 100)
NODE = ("--node", "memory=1G,bandwidth=50G")


class Fitting:
    """`shoal fit` on one model, with a text to calibrate on and another to measure on."""

    def __init__(self, shoal, name):
        self.shoal = shoal
        self.source = model_path(name) if isinstance(name, str) else name
        self.bytes = self.source.stat().st_size
        self.text, self.held_out = shoal.folder / "text.txt", shoal.folder / "held-out.txt"
        self.text.write_text(PLAIN_TEXT)
        self.held_out.write_text(PLAIN_TEXT[::-1][: 3 * CHUNK])
        self.output, self.matrix = shoal.folder / "fitted.gguf", shoal.folder / "matrix.gguf"
        self.texts = ("-f", self.text, "--held-out", self.held_out, "--chunk-size", CHUNK)

    def command(self, *flags, text=True):
        workers = () if {"--node", "--workers", "--local-workers"} & set(flags) else NODE
        files = ("-m", self.source, "-o", self.output, *(self.texts if text else ()))
        return ("fit", *files, *workers, "-t", 1, *flags)

    def run(self, *flags, text=True):
        return self.shoal.run(*self.command(*flags, text=text))

    def report(self, *flags, text=True):
        result = self.run(*flags, *LENIENT, "--json", text=text)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def refusal(self, *flags, text=True):
        result = self.run(*flags, text=text)
        assert result.returncode == 1, result.stderr
        assert not self.output.exists()
        return result.stderr

    def gather(self):
        """The arrays of the importance matrix."""
        self.report("--dry-run", "--save-imatrix", self.matrix)
        return arrays_of(self.matrix)

    def divergence(self, path):
        """By `shoal perplexity`, on the held-out text."""
        base = self.shoal.folder / "base.kld"
        flags = ("-f", self.held_out, "-c", CHUNK, "--kl-divergence-base", base, "-t", 1)
        if not base.exists():
            self.shoal.run("perplexity", "-m", self.source, *flags).check_returncode()
        result = self.shoal.run("perplexity", "-m", path, *flags, "--kl-divergence", "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)["mean_kl_divergence"]


def arrays_of(path, mode="r"):
    return {tensor.name: tensor.data for tensor in gguf.GGUFReader(path, mode).tensors}


def scores_in(arrays, layer):
    name = f"blk.{layer}.ffn_down_exps.weight"
    return (arrays[f"{name}.saliency"] / arrays[f"{name}.counts"].clip(1)).ravel()
