"""Ask transformers for REAP's scores.

pip install torch transformers gguf
python -m tests.models.oracle.saliency                       # writes what the tests expect
python -m tests.models.oracle.saliency REPO TEXT IMATRIX...  # checks a pretrained model's

IMATRIX is from `shoal fit -f TEXT --save-imatrix IMATRIX`, with a text of under 256 chunks.
"""

import json
import re
import sys

import gguf
import numpy as np
import torch
import transformers

from .. import model_path
from ..presets import PRESETS
from ..vocabulary import Vocabulary
from .calibration import CHUNK, PLAIN_TEXT, SCORED_MODELS, SCORES
from .from_transformers import pretrained
from .in_transformers import loader_of


def calibration_chunks(tokens, length, divisors):
    """What is left once `shoal fit` has set aside each of those parts of the text."""
    chunks = [tokens[at : at + length] for at in range(0, len(tokens) - length + 1, length)]
    for count in [min(max(len(chunks) // divisor, 1), 8) for divisor in divisors]:
        aside = {(2 * index + 1) * len(chunks) // (2 * count) for index in range(count)}
        chunks = [chunk for at, chunk in enumerate(chunks) if at not in aside]
    return chunks


def scores_of(model, chunks):
    """By layer: the mean over each expert's tokens of its weight times the length of its result,
    and how many tokens those are."""
    terms = {}

    def note(layer, experts, states, picks, weights):
        for place in range(picks.shape[1]):
            one = picks[:, place : place + 1]
            results = experts.forward(states, one, torch.ones_like(weights[:, :1]))
            found = weights[:, place] * results.norm(dim=-1)
            terms.setdefault(layer, []).append((one.ravel().numpy(), found.numpy()))

    for name, module in model.named_modules():
        if found := re.search(r"layers\.(\d+)\..*\.experts$", name):
            module.register_forward_pre_hook(
                lambda experts, inputs, layer=int(found[1]): note(layer, experts, *inputs)
            )
    for chunk in chunks:
        model.base_model(torch.tensor([chunk]), use_cache=False)
    scores, counts = {}, {}
    for layer, pairs in terms.items():
        picks, values = (np.concatenate(column) for column in zip(*pairs, strict=True))
        counts[layer] = np.bincount(picks)
        scores[layer] = (np.bincount(picks, values) / counts[layer].clip(1)).tolist()
    return scores, counts


def write_expected():
    expected = {"source": f"transformers {transformers.__version__}, in F32"}
    for name in SCORED_MODELS:
        preset = PRESETS[name]
        tokens = [Vocabulary(preset.vocabulary).tokens.index(letter) for letter in PLAIN_TEXT]
        model = loader_of(preset, model_path(name)).model()
        expected[name], _ = scores_of(model, calibration_chunks(tokens, CHUNK, [16]))
    SCORES.write_text(json.dumps(expected) + "\n")


def compare(imatrix, scores, counts):
    """Where a router is all but tied, the two programs may give a token to different experts."""
    ours = {tensor.name: tensor.data.ravel() for tensor in gguf.GGUFReader(imatrix).tensors}
    errors = []
    for layer, expected in scores.items():
        name = f"blk.{layer}.ffn_down_exps.weight"
        our_counts = ours[f"{name}.counts"]
        found = abs(ours[f"{name}.saliency"] / our_counts / expected - 1)
        errors += list(found)
        for expert in np.flatnonzero((found > 1e-3) | (our_counts != counts[layer])):
            tokens = f"{our_counts[expert]:.0f} tokens for their {counts[layer][expert]}"
            print(f"layer {layer}, expert {expert}: {found[expert]:.1e}, with {tokens}")
    print(f"{len(errors)} scores: median error {np.median(errors):.1e}, largest {max(errors):.1e}")


def check(repository, text, *imatrices):
    with open(text) as file:
        words = file.read().removesuffix("\n")
    tokens = transformers.AutoTokenizer.from_pretrained(repository)(words)["input_ids"]
    scores, counts = scores_of(pretrained(repository), calibration_chunks(tokens, 512, [8, 16]))
    for imatrix in imatrices:
        print(imatrix)
        compare(imatrix, scores, counts)


if __name__ == "__main__":
    with torch.no_grad():
        check(*sys.argv[1:]) if sys.argv[1:] else write_expected()
